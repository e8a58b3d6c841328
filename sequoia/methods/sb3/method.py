"""The loop that every Stable-Baselines3 Method shares: its agent learns one rollout at a time."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space

from sequoia.config.extras import require_extra
from sequoia.config.schedules import Schedule
from sequoia.core.batches import Observations
from sequoia.core.devices import cpu_threads
from sequoia.core.errors import RunError, UsageError
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import GymDataLoader
from sequoia.methods.footprint import Footprint, outputs_for, require_room
from sequoia.methods.sb3.spaces import ActionAdapter, ObservationAdapter
from sequoia.methods.sb3.state import load_state, state_of
from sequoia.methods.sb3.terms import Terms
from sequoia.methods.schedules import ScheduleBuffers
from sequoia.settings import RLSetting, SettingView


class SB3Method(Method, target_setting=RLSetting):
    """One agent, `model`, trained through all tasks by its own `learn`."""

    extra = "sb3"
    marks_checkpoints = True
    #: Stable-Baselines3's agent, once configured.
    model: Any
    #: The networks that it trains.
    _networks: ClassVar[int] = 2
    #: The agent's class in `stable_baselines3`, and the options that it takes as they are.
    _algorithm: ClassVar[str]
    _plain_options: ClassVar[tuple[str, ...]]

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        """Take the options as keywords (`options`), as one `hparams`, or both."""
        if options.pop("strategies", None):
            raise UsageError(
                f"The Method {self.get_name()} takes no strategies: Stable-Baselines3 takes its "
                "own gradient steps. Sequoia's learners, such as ppo, do."
            )
        require_extra(self.extra, f"The Method {self.get_name()}")
        super().__init__(hparams, **options)

    def configure(self, setting: SettingView) -> None:
        self._setting, self._terms = setting, Terms()
        self._observations = ObservationAdapter(setting.observation_space.x, self.hparams.cnn)
        self._actions = ActionAdapter(setting.action_space, self.get_name())
        self.model = self._build_model()
        schedules = self._schedules()
        self._scheduled_names, self._clock = list(schedules), ScheduleBuffers(schedules)
        self._clock.restart(sum(map(self._rollouts_in, setting.fit_steps)))

    def on_task_switch(self, task_id: int | None) -> None:
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            normalizer.returns[:] = 0
        if self.hparams.restart_schedules:
            fit_ends = np.cumsum(self._setting.fit_steps)
            fit = int(fit_ends.searchsorted(self.model.num_timesteps, "right"))
            self._clock.restart(self._rollouts_in(self._setting.fit_steps[fit]))

    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        self._attach(train_env)
        with cpu_threads(self._useful_threads()):
            while train_env.steps_left:
                lines_before = self.model.num_timesteps // self.hparams.log_every
                self._learn(self._next_horizon(train_env.steps_left // train_env.num_envs))
                is_due = self.model.num_timesteps // self.hparams.log_every > lines_before
                if is_due or not train_env.steps_left or not self._terms.are_finite():
                    self._setting.log(**self._terms.take_means())
                self._setting.checkpoint()
        self._raise_if_diverged()

    def get_actions(self, observations: Observations, action_space: Space) -> np.ndarray:
        x = self._normalized(self._observations(observations.x))
        with cpu_threads(self._useful_threads()):
            # Not the agent's own `predict`, which in DQN draws from a training generator.
            actions, _ = self.model.policy.predict(x, deterministic=self.hparams.deterministic)
        if not self.hparams.deterministic:
            actions = self._exploring(actions)
        return self._actions(actions, observations.action_mask)[0]

    def trained_parameters(self) -> list[torch.Tensor]:
        # Its target networks are not frozen, so only the optimisers tell which are trained.
        holders = self.model.policy.modules()
        optimizers = [each.optimizer for each in holders if hasattr(each, "optimizer")]
        groups = [group for each in optimizers for group in each.param_groups]
        return list(dict.fromkeys(weight for group in groups for weight in group["params"]))

    def gradient_steps_taken(self) -> int | None:
        policy = self.model.policy
        # TD3's actor skips steps, and the agents' own count is of epochs.
        states = getattr(policy, "critic", policy).optimizer.state.values()
        return max((int(each["step"]) for each in states), default=0)

    def state_dict(self) -> dict[str, Any]:
        """Return the weights, optimisers, replay, normaliser, counters and schedule clock."""
        own = {"schedules": self._clock.state_dict(), "terms": dict(self._terms.totals)}
        return state_of(self.model) | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load a state. Configure first."""
        load_state(self.model, state)
        self._clock.load_state_dict(state["schedules"])
        self._terms.totals = dict(state["terms"])

    @property
    @abstractmethod
    def _horizon(self) -> int:
        """The steps of each environment in a usual rollout."""

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """Return the agent's arguments beside the plain options, or refuse the run."""

    @abstractmethod
    def _prepare(self, horizon: int, scheduled: dict[str, float]) -> None:
        """Set the agent up for its next rollout and update."""

    def _policy(self) -> Any:
        """Return the policy's class, or its name."""
        return self._observations.policy

    def _schedules(self) -> dict[str, Schedule]:
        return {name: each for name, each in vars(self.hparams).items() if type(each) is Schedule}

    def _exploring(self, actions: np.ndarray) -> np.ndarray:
        """Add the exploration that the policy does not hold itself."""
        return actions

    def _build_model(self) -> Any:
        import stable_baselines3
        from stable_baselines3.common.logger import Logger

        from sequoia.methods.sb3.normalizing import normalized
        from sequoia.methods.sb3.vec_env import SettingVecEnv

        setting, hparams, observations = self._setting, self.hparams, self._observations
        self._env = SettingVecEnv(setting.batch_size, observations, self._actions, self._terms)
        policy_kwargs: dict[str, Any] = {}
        if hparams.net_arch is not None:
            policy_kwargs["net_arch"] = list(hparams.net_arch)
        if observations.has_images:
            # Lets the CNN take float images too. Byte images are scaled all the same.
            policy_kwargs["features_extractor_kwargs"] = {"normalized_image": True}
        arguments = {name: getattr(hparams, name) for name in self._plain_options}
        arguments |= self._arguments()
        self._require_room()
        # It gets no `seed`, with which it would also change cuDNN's flags for the whole process.
        # On one thread, since an orthogonal start rounds differently with each number of them.
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device), cpu_threads(1):
            model = getattr(stable_baselines3, self._algorithm)(
                self._policy(),
                normalized(self._env, observations, hparams),
                policy_kwargs=policy_kwargs,
                device=setting.device,
                **arguments,
            )
        model.action_space.seed(derive_seed(setting.seed, "actions"))
        # Its default logger makes a temporary folder at each call of `learn`.
        model.set_logger(Logger(None, []))
        return model

    def _require_room(self) -> None:
        setting, hidden, name = self._setting, self.hparams.net_arch, self.get_name()
        # The agents' own defaults are at least this wide.
        widths = (64, 64) if hidden is None else hidden
        outputs = outputs_for(setting.action_space)
        footprint = Footprint.of_network(self._observations.layout, widths, outputs)
        footprint += (self._networks - 1) * Footprint.of_layers(0, *widths)
        option, rows = self._gradient_batch()
        batches = {f"{name}.{option}": (rows, footprint.row_bytes)}
        require_room(footprint, {f"{name}.net_arch": hidden}, batches, setting.device)

    def _gradient_batch(self) -> tuple[str, int]:
        """Return the rows of a gradient step, with the option that sets them."""
        return "batch_size", self.hparams.batch_size

    def _attach(self, loader: GymDataLoader) -> None:
        """Go on from the present observations, which a normaliser must not count twice."""
        self._env.loader = loader
        self.model._last_original_obs = x = self._env.reset()
        self.model._last_obs = self._normalized(x)
        self.model._last_episode_starts = np.ones(loader.num_envs, dtype=bool)

    def _learn(self, horizon: int) -> None:
        from stable_baselines3.common.utils import ConstantSchedule

        model, steps = self.model, horizon * self._setting.batch_size
        self._clock.advance(steps)
        scheduled = {name: self._clock[name].item() for name in self._scheduled_names}
        model.lr_schedule = ConstantSchedule(scheduled["learning_rate"])
        self._prepare(horizon, scheduled)
        try:
            model.learn(steps, log_interval=None, reset_num_timesteps=False)
        except ValueError:
            # A NaN shows first as a refused distribution, or as an action outside its space.
            self._raise_if_diverged()
            raise
        terms = {key.partition("/")[2]: each for key, each in model.logger.name_to_value.items()}
        model.logger.dump()
        terms.pop("n_updates", None)
        # It is undefined where all returns are the same, which is no divergence.
        if not math.isfinite(terms.get("explained_variance", 0)):
            del terms["explained_variance"]
        self._terms.add(scheduled | terms)

    def _next_horizon(self, batches_left: int) -> int:
        # An update from a few samples, just before a test, could undo much. They join the last.
        return batches_left if 2 * batches_left <= 3 * self._horizon else self._horizon

    def _rollouts_in(self, steps: int) -> int:
        whole, rest = divmod(steps // self._setting.batch_size, self._horizon)
        return max(1, whole + (2 * rest > self._horizon))

    def _normalized(self, x: Any) -> Any:
        normalizer = self.model.get_vec_normalize_env()
        return x if normalizer is None else normalizer.normalize_obs(x)

    def _useful_threads(self) -> int:
        return torch.get_num_threads() if self._observations.has_images else 1

    def _raise_if_diverged(self) -> None:
        if not all(weight.isfinite().all() for weight in self.model.policy.parameters()):
            steps = self.model.num_timesteps
            raise RunError(f"Training diverged by step {steps:,}: a weight is not finite.")
