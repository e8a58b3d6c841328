"""The agent under every built-in learner: what it carries from one update to the next."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from sequoia.capture import CaptureError, Capturer, check_capturable
from sequoia.config.schedules import Schedule
from sequoia.core.batches import Observations
from sequoia.core.errors import RunError, UsageError
from sequoia.core.seeding import GlobalStream, derive_seed, seeded_globals
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.layout import InputLayout, Inputs
from sequoia.methods.networks.model import Model
from sequoia.methods.networks.normalizers import ObservationNormalizer, normalized
from sequoia.methods.networks.policy import Policy, Samples
from sequoia.methods.networks.recurrent import Memories, RecurrentPolicy
from sequoia.methods.networks.users_network import UsersLayout, UsersNetwork, training_mode
from sequoia.methods.optimizers import Optimizer, gradient_of
from sequoia.methods.options import read_callable
from sequoia.methods.schedules import ScheduleBuffers
from sequoia.methods.strategies.learner import Forgetful, Learner
from sequoia.methods.strategies.stack import StrategyStack
from sequoia.methods.strategies.strategy import Strategy
from sequoia.methods.users_optimizer import capture_steps, make_optimizer
from sequoia.settings import SettingView

MOST_RECENT_ROWS = 1024


class Agent(nn.Module):
    """The networks, optimiser, normaliser, schedules and strategies.

    A learner's subclass says which networks, and adds the parts that only it has.
    """

    model: Any
    policy: Policy
    #: The prefixes of keys in a state of the first format, and those that they have now.
    renamed: ClassVar[dict[str, str]] = {}

    def __init__(
        self, hparams: Any, setting: SettingView, strategies: Sequence[Strategy], name: str
    ) -> None:
        super().__init__()
        self.hparams, self.setting, self.name = hparams, setting, name
        space, network = setting.observation_space.x, read_callable("network", hparams.network)
        cnn = hparams.cnn, hparams.cnn_filters
        self.layout = UsersLayout(space, network) if network else InputLayout(space, *cnn)
        self.heads = self.count_heads(strategies)
        self.require_room()
        is_normalized, size = hparams.normalize_observations, self.layout.vector_size
        self.observation_normalizer = ObservationNormalizer(size) if is_normalized else None
        self.test_random = GlobalStream(setting.device)
        self.schedules = ScheduleBuffers(self.scheduled())
        self.schedules.restart(sum(map(self.ticks_in, setting.fit_steps)))
        self.strategies = StrategyStack(strategies, setting)

        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.model = self.strategies.wrap_layers(self.build_model())
            has_memory = getattr(hparams, "memory", 0) > 0
            self.memories = Memories(self.model, setting.batch_size) if has_memory else None
            parts = self.observation_normalizer, self.model.actor, self.model.action_head
            # Not as a submodule, or its weights would be saved twice.
            vars(self)["policy"] = (RecurrentPolicy if has_memory else Policy)(*parts)
            forgetful = self.build_other_parts()
        self.to(setting.device)
        self.optimizer = self.make_optimizer(self.parameter_groups())
        for each in self.modules():
            if isinstance(each, Optimizer):
                each.link()
        self.capturer = self._capturer_for_model()

        forgetful += [each for each in self.model.modules() if isinstance(each, UsersNetwork)]
        self.learner = Learner(
            setting=setting,
            layout=self.layout,
            policy=self.policy,
            model=self.model,
            optimizer=self.optimizer,
            statistics=[each for each in [self.observation_normalizer, *forgetful] if each],
            build=lambda: self.strategies.wrap_layers(self.build_model(), is_a_copy=True),
            **self.open_experience(),
        )
        self.strategies.configure(self.learner, self.make_optimizer)

    def count_heads(self, strategies: Sequence[Strategy]) -> int:
        setting = self.setting
        if self.hparams.multihead and not setting.assumptions.labels_in_testing:
            branch = "sl" if setting.assumptions.supervised else "rl"
            raise UsageError(
                f"{self.name}.multihead needs task labels in testing, which {setting.name} "
                f"hides. task_incremental_{branch} and multi_task_{branch} show them."
            )
        return (setting.nb_tasks or 1) if self.hparams.multihead else 1

    def require_room(self) -> None:
        """Refuse networks and batches that cannot fit, before any is made."""
        raise NotImplementedError

    def scheduled(self) -> dict[str, Schedule]:
        """Return the options that follow a schedule."""
        return {"lr": self.hparams.lr}

    def ticks_in(self, steps: int) -> int:
        """Return how far the schedules' clock moves in so many steps."""
        return steps

    def build_model(self) -> Model:
        """Build the networks that the optimiser trains, from torch's global generator."""
        raise NotImplementedError

    def build_other_parts(self) -> list[Forgetful]:
        """Build the rest, and return those parts that a fresh learner would start anew."""
        return []

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the model's parameters in their order, cut where the learning rate changes."""
        return [list(self.model.parameters())]

    def open_experience(self) -> dict[str, Any]:
        """Make room for old experience, and return the fields of `Learner` that describe it."""
        return {}

    def useful_threads(self) -> int:
        """Return the CPU threads that its gradient steps can keep busy."""
        raise NotImplementedError

    def make_optimizer(self, groups: list[list[nn.Parameter]], options: Any = None) -> Optimizer:
        hparams = self.hparams
        norm, lr = hparams.max_grad_norm or math.inf, max(hparams.lr.values)
        return make_optimizer(groups, norm, options or hparams, lr, self.setting.device)

    def capture_update(
        self, function: Callable[[], None], repeat: int = 1, capturer: Capturer | None = None
    ) -> Callable[..., None]:
        """Capture a function that takes a gradient step."""
        optimizers = [each for each in self.modules() if isinstance(each, Optimizer)]
        return capture_steps(capturer or self.capturer, function, repeat, optimizers)

    def normalized(self, inputs: Inputs, *, learn: bool = False) -> Inputs:
        """Return the networks' inputs. With `learn`, the normaliser sees them first."""
        return normalized(inputs, self.observation_normalizer, learn)

    def log(self, **terms: Any) -> dict[str, Any]:
        """Add a line to the run's log, with the strategies' terms, and return it."""
        self.setting.log(**(line := self.strategies.terms.beside(terms)))
        return line

    def begin_task(self) -> None:
        """Hear of an announced task."""
        if self.hparams.restart_schedules or self.strategies.restarts_schedules:
            self.schedules.restart(self.ticks_in(self.learner.task_budget))
        self.strategies.begin_task()

    def end_fit(self) -> None:
        self.strategies.end_task()
        # The logged losses are those from before each step, so they cannot vouch for the last.
        if not torch.stack([weight.isfinite().all() for weight in self.parameters()]).all():
            raise RunError("Training diverged in its last update: a weight is not finite.")

    @torch.no_grad()
    def test_actions(self, observations: Observations) -> Tensor:
        """Choose an action for each row, with the weights that its task is tested with."""
        seen, as_tested = self.learner.samples_of(observations), self.strategies.as_tested
        if self.memories is not None:
            seen = self.memories.with_test_carry(seen, observations.done)
        actions = as_tested(seen, lambda policy, rows: self.test_choice(policy(rows), rows))
        if self.memories is not None:
            memory = as_tested(seen, lambda policy, rows: policy(rows, True))
            self.memories.keep_test_carry(self.model.carry(memory, actions))
        return self.policy.head.to_env(actions)

    def test_choice(self, policy: Distribution, seen: Samples) -> Tensor:
        return policy.mode() if self.hparams.deterministic else policy.sample(self.test_random)

    def recent_samples(self, present: Observations) -> Samples:
        """Return up to `MOST_RECENT_ROWS` that it has lately trained on, or else `present`."""
        return self.learner.samples_of(present)

    def prepare_test(self, first: Observations) -> None:
        """Do on the host what the captured steps of a test cannot."""
        if self.memories is not None:
            self.memories.make_room_for_test(first.batch_size)

    def migrated(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Return a state, of this format or an earlier one, with today's keys."""
        keys = {key: key for key in state}
        for old, new in self.renamed.items():
            keys |= {key: new + key[len(old) :] for key in state if key.startswith(old)}
        # A strategy's parameters were not trained at first, and so had no optimiser.
        own = self.strategies.optimizer
        unsaved = {} if own is None else own.state_dict(prefix="strategies.optimizer.")
        unsaved["strategies.gradient_steps"] = torch.tensor(math.nan)
        return unsaved | {keys[key]: value for key, value in state.items()}

    def _capturer_for_model(self) -> Capturer:
        """Under `auto`, a user's network that breaks a rule of capture is no reason to stop."""
        capturer, device = cast(Capturer, self.setting.capture), self.setting.device
        if self.layout.network is None or capturer.backend == "eager" or not capturer.may_fall_back:
            return capturer
        rows = Samples(self.layout.example(device)).rows(
            torch.zeros(2, dtype=torch.int64, device=device)
        )
        rows = self.policy.completed(rows)

        @training_mode()
        def backward_pass() -> None:
            gradient_of(self.policy(rows).packed().sum(), self.optimizer.weights)

        try:
            check_capturable(backward_pass, device)
        except CaptureError as error:
            warnings.warn(
                f"Training runs eagerly, which is slower, since the network cannot be captured: "
                f"{error}.",
                stacklevel=2,
            )
            return capturer.eagerly()
        return capturer
