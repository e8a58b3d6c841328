"""What a learner that trains from replay adds to the agent."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError
from sequoia.core.seeding import RandomStream, derive_seed
from sequoia.methods.agent import MOST_RECENT_ROWS, Agent
from sequoia.methods.footprint import Footprint, outputs_for, require_room
from sequoia.methods.networks.policy import Minibatch, Samples
from sequoia.methods.networks.users_network import UsersNetwork
from sequoia.methods.off_policy.replay import ReplayBuffer, Transitions, bytes_of
from sequoia.methods.ops.returns import clipped_rewards
from sequoia.methods.strategies.learner import Forgetful
from sequoia.methods.terms import EpisodeTotals, Means


class Target(nn.Module):
    """A slow copy of a network. Each `interval` calls of `follow` move it `tau` of the way."""

    def __init__(self, online: nn.Module, tau: float, interval: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        # A tuple, so that the online weights are not saved a second time.
        self._online = (*online.parameters(), *_statistics(online))
        # Buffers, so that runs with other values share compiled code.
        self.tau = nn.Buffer(torch.tensor(tau), persistent=False)
        self.interval = nn.Buffer(torch.tensor(interval), persistent=False)
        self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def follow(self) -> None:
        self.calls.add_(1)
        self._move((self.calls % self.interval == 0) * self.tau)

    def forget(self) -> None:
        """Become the online network."""
        self._move(1.0)

    @torch.no_grad()
    def _move(self, share: Tensor | float) -> None:
        followers = (*self.network.parameters(), *_statistics(self.network))
        for own, online in zip(followers, self._online, strict=True):
            own.lerp_(online, share)


def _statistics(network: nn.Module) -> list[Tensor]:
    """Return the running statistics of a user's network, such as those of a batch norm."""
    users = (each for each in network.modules() if isinstance(each, UsersNetwork))
    return [buffer for each in users for buffer in each.buffers() if buffer.is_floating_point()]


# A smaller replay is not cut down to the budget, so that runs of any length share compiled code.
_BYTES_WORTH_SAVING = 2**28
_ROWS_AT_ONCE = 1024


@dataclass
class Counts:
    """The learner's clocks, on the host."""

    steps: int = 0
    updates: int = 0
    #: Steps since replay was last empty, and those that the strategies have not heard of.
    in_replay: int = 0
    unheard: int = 0
    unremembered: int = 0
    owed_updates: float = 0.0


class OffPolicyAgent(Agent):
    """A subclass builds its networks, explores, and makes one update."""

    renamed: ClassVar = {"normalizer.": "observation_normalizer."}
    #: The steps that replay must hold before any update.
    fewest_steps: ClassVar[int] = 0
    #: The options that `footprint` depends on.
    size_options: ClassVar[tuple[str, ...]] = ("hidden",)

    def build_other_parts(self) -> list[Forgetful]:
        setting, self.counts = self.setting, Counts()
        self.random = RandomStream(derive_seed(setting.seed, "training"), setting.device)
        self.is_starting = nn.Buffer(torch.ones((), dtype=torch.bool))
        self.is_warming_up = nn.Buffer(torch.ones((), dtype=torch.bool))
        self.episodes = EpisodeTotals(self.stream_names, setting.batch_size)
        names = (*self.term_names, "grad_norm")
        self.terms = Means((*names, "penalty") if len(self.strategies) else names)
        return []

    def open_experience(self) -> dict[str, Any]:
        hparams, setting, self.example = self.hparams, self.setting, self._example_step()
        capacity = hparams.capacity
        if capacity * bytes_of(self.example) > _BYTES_WORTH_SAVING and not hparams.load_replay:
            one_replay = max(setting.fit_steps) if hparams.clear_replay else setting.train_steps
            capacity = min(capacity, one_replay)
        self.replay = ReplayBuffer(
            self.example, capacity, setting.batch_size, f"{self.name}.capacity"
        )
        one_step = ReplayBuffer(self.example, 1, 1, "capacity")
        one_step.add(self.example.map(lambda row: row[None]))
        experience = one_step.windows(self.example.labels, self.window)
        functions = {"loss_on": self.loss_on, "draw_samples": self._draw_samples}
        return {"experience": experience, "steps_in_a_row": self.window, **functions}

    def _draw_samples(self, count: int, random: RandomStream) -> Samples:
        return _samples_of(self.replay.draw(count, random, 1).flat())

    def ticks_in(self, steps: int) -> int:
        return math.ceil(steps / (self.hparams.horizon * self.setting.batch_size))

    def useful_threads(self) -> int:
        # Each transition passes through the networks twice, before and after its step.
        return self.optimizer.useful_threads(2 * self.hparams.batch)

    def begin_task(self) -> None:
        self.is_starting.fill_(True)
        if self.counts.steps and self.hparams.clear_replay:
            self.clear_replay()
        if self.hparams.restart_optimizer:
            self.restart_optimizer()
        super().begin_task()

    @property
    def stream_names(self) -> tuple[str, ...]:
        """What the log calls each reward stream's sum over an episode."""
        return ("episode_reward",)

    @property
    def term_names(self) -> tuple[str, ...]:
        """The names of the terms that `update` gives to `descend`."""
        raise NotImplementedError

    @property
    def window(self) -> int:
        """The steps of each window that an update reads."""
        return 1

    @property
    def windows_in_a_batch(self) -> int:
        return self.hparams.batch

    @property
    def kind(self) -> str:
        """What a state must have been saved from, to be loaded."""
        learner = type(self).__name__.removesuffix("Agent")
        return f"{learner} with actions in {self.setting.action_space}"

    def footprint(self) -> Footprint:
        """Count the networks that an update passes each step through."""
        outputs = outputs_for(self.setting.action_space, self.heads)
        return Footprint.of_network(self.layout, self.hparams.hidden, outputs)

    def require_room(self) -> None:
        """Refuse networks and batches that cannot fit."""
        footprint, hparams = self.footprint(), self.hparams
        sizes = {f"{self.name}.{name}": getattr(hparams, name) for name in self.size_options}
        # Any row of the batch may be the start of a window.
        steps = math.ceil(self.window * self.windows_in_a_batch / hparams.batch)
        row_bytes = steps * 2 * self.layout.row_bytes + footprint.row_bytes
        batches = {f"{self.name}.batch": (hparams.batch, row_bytes)}
        require_room(footprint, sizes, batches, self.setting.device)

    def explore(self, seen: Samples, first: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return training's actions, and what each recurrent network carried into them."""
        raise NotImplementedError

    def update(self) -> None:
        """Take one gradient step. It is captured."""
        raise NotImplementedError

    def loss_on(self, windows: Transitions) -> Tensor:
        """Return the loss that `update` descends, and train nothing."""
        raise NotImplementedError

    def before_updates(self) -> None:
        """Do, on the host, whatever the next round of updates needs."""

    def stream_rewards(self, steps: Transitions) -> Tensor:
        """Return [rows, streams]."""
        return steps.rewards[:, None]

    def restart_optimizer(self) -> None:
        self.optimizer.forget()

    def clear_replay(self) -> None:
        self.replay.clear()
        self.counts.in_replay, self.counts.owed_updates = 0, 0.0

    def take_terms(self) -> dict[str, float]:
        """Return a line for the log."""
        in_force = {name: self.schedules[name].item() for name in self.scheduled()}
        return self.terms.take() | self.episodes.take() | in_force

    def draw(self) -> Transitions:
        """Return an update's windows."""
        return self.real_windows(self.windows_in_a_batch)

    def real_windows(self, count: int) -> Transitions:
        """Draw from replay, and from whatever the strategies mix in."""
        return self.strategies.mix(self.replay.draw(count, self.random, self.window))

    def rewards_of(self, steps: Transitions) -> Tensor:
        """Return the rewards to learn from. Replay keeps them as they were paid."""
        return clipped_rewards(steps.rewards, self.hparams.clip_rewards)

    def descend(self, loss: Tensor, steps: Transitions, terms: Sequence[Tensor]) -> None:
        """Take the optimiser's step on the loss of some rows, and note `terms` for the log."""
        seen = (*steps.inputs, *steps.carries[:1]), steps.labels, steps.masks
        minibatch = Minibatch(*seen, actions=steps.actions, rewards=steps.rewards)
        step_terms = self.strategies.descend(loss, [self.schedules["lr"]], minibatch)
        self.terms.add(torch.stack([*terms, *step_terms.values()]))

    @torch.no_grad()
    def take_in_replay(self) -> None:
        """Treat a loaded replay as steps that were just taken, though none of this run's."""
        self.counts.in_replay = len(self.replay)
        for recency in self._recencies(0, len(self.replay)).split(_ROWS_AT_ONCE):
            if self.observation_normalizer is not None:
                self.observation_normalizer.update(self.replay.windows(recency).flat().inputs[0])
            self.remember(recency)

    def remember(self, recency: Tensor) -> None:
        """Offer the strategies windows that start at some of these steps, and hold as many."""
        if len(recency) and len(self.strategies):
            # The phase shifts, or the same environments and steps would always be chosen.
            phase = self.counts.steps // len(recency) % min(self.window, len(recency))
            self.strategies.remember(
                self.replay.windows(recency[phase :: self.window], self.window)
            )

    @torch.no_grad()
    def tell_strategies(self, is_last: bool) -> None:
        """Give the strategies the steps since they last heard."""
        counts = self.counts
        count, counts.unheard = counts.unheard, 0
        if not (count and len(self.strategies)):
            return
        # A window waits until the steps that follow its start have been taken.
        waiting = min(counts.unremembered + count, len(self.replay))
        unripe = 0 if is_last else (self.window - 1) * self.replay.num_envs
        counts.unremembered = min(waiting, unripe)
        self.remember(self._recencies(counts.unremembered, waiting))
        self.strategies.after_update(self._latest_samples(count))

    def recent_samples(self, present: Observations) -> Samples:
        if not len(self.replay):
            return super().recent_samples(present)
        return self._latest_samples(MOST_RECENT_ROWS)

    def _latest_samples(self, count: int) -> Samples:
        return _samples_of(self.replay.latest(count))

    def get_extra_state(self) -> dict[str, Any]:
        return {"kind": self.kind, "counts": asdict(self.counts)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.counts = Counts(**state["counts"])

    def migrated(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """It also refuses the state of another kind of policy, before any of it is loaded."""
        state = super().migrated(state)
        extra = state.get("_extra_state")
        found = extra.get("kind") if isinstance(extra, Mapping) else None
        if found != self.kind:
            raise UsageError(f"The state is of {found or 'another learner'}, not of {self.kind}.")
        own = self.state_dict()
        for name in own | dict(state):
            shapes = [getattr(each.get(name), "shape", name in each) for each in (state, own)]
            if shapes[0] != shapes[1]:
                raise UsageError(
                    f"The state is of a policy with other options or strategies: {name} differs."
                )
        return state

    def _recencies(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.setting.device)

    @torch.no_grad()
    def _example_step(self) -> Transitions:
        policy = self.policy
        carries = tuple(self.memories.carried[:, :1].clone()) if self.memories else ()
        seen = policy.completed(Samples(self.layout.example(self.setting.device)))
        assert seen.labels is not None
        zero, flag = seen.labels.float(), seen.labels.bool()
        actions = policy(seen).mode()
        return Transitions(
            *(seen.inputs, seen.labels, seen.masks, carries, ~flag, actions),
            *(zero, flag, seen.inputs, seen.masks),
        )


def _samples_of(steps: Transitions) -> Samples:
    return Samples((*steps.inputs, *steps.carries[:1]), steps.labels, steps.masks)
