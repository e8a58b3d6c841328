"""An environment as a dataset of observations, with limits on its steps and episodes."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import is_dataclass, replace
from typing import Any, NoReturn

import gymnasium
import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from torch.utils.data import IterableDataset

from sequoia.capture import CaptureError, charge, is_recording
from sequoia.config.values import check_range, read_int
from sequoia.core.batches import Observations, Rewards
from sequoia.core.errors import UsageError, shown
from sequoia.envs.actions import GUARDED_SPACES, ActionGuard
from sequoia.envs.base import ScoredEnv, Step
from sequoia.envs.budget import StepBudget
from sequoia.envs.wrappers.base import EnvWrapper, Seed, read_seed, single_reward_space_of
from sequoia.envs.wrappers.observations import AddDoneToObservation
from sequoia.envs.wrappers.tensors import as_action
from sequoia.envs.wrappers.vectors import Info, ResetOptions, as_same_step, layers_of

#: What a dataset and its loader say of their environment. None of it tells the task.
DESCRIPTIONS = (
    "num_envs",
    "device",
    "is_native",
    "observation_space",
    "action_space",
    "reward_space",
    "single_observation_space",
    "single_action_space",
    "single_reward_space",
)
_HOST = torch.device("cpu")


class EnvDataset(IterableDataset[Observations]):
    """An environment as a dataset: iteration yields observations, and `send` answers with actions.

    Both are of whatever type `env` gives. Any other public attribute is that of `env`, unless
    `env` is a Setting's.

    Args:
        env: A Gymnasium environment or vector environment.
        max_steps: The limit on steps, or None. A batched step counts once for each row, whether it
            comes by `send`, by `step` or from a captured function.
        max_episodes: The limit on ended episodes, over all rows, or None.
    """

    num_envs: int
    device: torch.device
    observation_space: Space
    action_space: Space
    #: The number of environments; None for a single one, whose data has no rows.
    batch_size: int | None
    _latest: Any

    def __new__(cls, env: Any = None, *limits: Any, **named: Any) -> "EnvDataset":
        is_settings = cls is EnvDataset and isinstance(env, ScoredEnv)
        return super().__new__(SettingDataset if is_settings else cls)

    def __init__(
        self, env: Any, max_steps: int | StepBudget | None = None, max_episodes: int | None = None
    ) -> None:
        if not isinstance(max_steps, StepBudget):
            max_steps = StepBudget("step", _read_limit("max_steps", max_steps))
        self._budget = max_steps
        self._max_episodes, self._episodes = _read_limit("max_episodes", max_episodes), 0
        self._next_seed: Seed = None
        self._is_split = self._has_begun = False
        #: Whether a single environment has ended its episode, and waits for a reset.
        self._has_ended = False
        self._open(env)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._attribute(name)

    @property
    def unwrapped(self) -> Any:
        """The environment under all wrappers. For a Setting's, which is hidden, this dataset."""
        return self._env.unwrapped

    @property
    def steps_left(self) -> int | None:
        """The transitions that may still be taken; None with no limit."""
        return self._budget.left

    def __iter__(self) -> Iterator[Observations]:
        self._refuse_if_used_up()
        while self._budget.allows(self._next_rows) and self._has_episodes_left:
            self._budget.listener.before_turn()
            spent = self._budget.total_spent
            yield self.observe()
            # A recording's steps are charged later, at each replay.
            if self._budget.total_spent == spent and not is_recording():
                raise UsageError("Call `send(actions)` before asking for the next observations.")

    def observe(self) -> Observations:
        """Return the observations that the next actions answer. It takes no step."""
        self._begin()
        _refuse_capture()
        if self._has_ended:
            self._begin_next_episode()
        return _own_copy(self._latest)

    def send(self, actions: Any) -> Rewards:
        """Take a step, in a new episode if the last has ended.

        Args:
            actions: A tensor, array, list or `Actions`, of shape [rows, *action shape]. A single
                environment's has no rows.

        Returns:
            The step's rewards. A Setting's `y`, `terminated` and `truncated` have shape [rows].
        """
        if self._has_ended:
            self._begin_next_episode()
        if type(self).step is not EnvDataset.step:
            # A subclass's `step` sees every step.
            return self.step(actions)[1]
        return self._after_step(self._env.step(self._before_step(actions)))[1]

    def step(self, actions: Any) -> Step:
        """Take a step with `actions`, which are as for `send`.

        Returns:
            Observations, rewards, terminated, truncated and info. The flags have shape [rows].
        """
        return self._after_step(self._env.step(self._before_step(actions)))

    def seed(self, seed: Seed = None) -> None:
        """Seed the next reset, with one `seed` or a list that holds one for each row."""
        self._next_seed = read_seed(seed, self.batch_size)

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Begin a new episode in every row, and return observations and info. It takes no step.

        Args:
            seed: One seed, or a list with one for each row. A Setting's environment takes one.
            options: Passed to the environment. A Setting's takes none.
        """
        self._refuse_if_split()
        self._refuse_if_used_up()
        seed = self._next_seed if seed is None else read_seed(seed, self.batch_size)
        self._next_seed = None
        return self._reset(seed, options)

    def split(self, count: int) -> Any:
        """Hand the rows of a Setting's `train_env` to `count` shards, for other processes to run.

        They last for the rest of the run, and a later call returns the same ones.
        """
        if self._budget.splitter is None:
            raise UsageError("Only the train_env of a Setting can be split into shards.")
        shards = self._budget.splitter(count)
        self._is_split = True
        return shards

    def raise_if_faulty(self) -> None:
        """Raise the errors that had to wait for a device. On the host there are none."""

    def render(self) -> Any:
        """Return what the environment renders."""
        return self._env.render()

    def close(self) -> None:
        """Close the environment, unless it is a Setting's."""
        self._env.close()

    def _before_step(self, actions: Any) -> Any:
        """Check the actions and the limits, count the step, and return the actions to take."""
        if self._max_episodes is not None:
            self._require_episodes()
        checked = self._checked(actions)
        self._begin()
        charge(self._budget.spend, self._next_rows)
        return checked

    def _after_step(self, step: Step) -> Step:
        self._latest = _own_copy(step[0])
        self._has_ended = self.batch_size is None and bool(step[2] or step[3])
        self._count_episodes(step[2], step[3])
        return step

    def _count_episodes(self, terminated: Any, truncated: Any) -> None:
        if self._max_episodes is not None:
            self._episodes += int((torch.as_tensor(terminated) | torch.as_tensor(truncated)).sum())

    def _open(self, env: Any) -> None:
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise UsageError(
                f"EnvDataset takes a Gymnasium environment or vector environment, not {shown(env)}."
            )
        self.batch_size = env.num_envs if isinstance(env, VectorEnv) else None
        self._env: Any = as_same_step(env) if isinstance(env, VectorEnv) else env
        vars(self).update(_describe(env, self.batch_size))
        space = self.single_action_space
        is_guarded = isinstance(space, GUARDED_SPACES)
        self._guard: Any = ActionGuard(space, self.batch_size, _HOST) if is_guarded else None
        self._adds_done = any(isinstance(each, AddDoneToObservation) for each in layers_of(env))
        self._latest = None

    def _attribute(self, name: str) -> Any:
        """Return an attribute of the outermost layer that has it."""
        if name == "env":
            return self._env
        for layer in layers_of(self._env):
            if hasattr(layer, name):
                return getattr(layer, name)
        hint = "" if self.batch_size is None else " `get_attr` reads those of its copies."
        raise AttributeError(f"Neither the dataset nor {self._env} has {name!r}.{hint}")

    def _checked(self, actions: Any) -> Any:
        """Return valid actions as the environment takes them, and refuse any others."""
        _refuse_capture()
        if self._has_ended:
            raise UsageError("The episode has ended. Call `reset` before the next `step`.")
        checked = actions if self._guard is None else self._guard.admit(actions)
        return as_action(checked, self._env.action_space)

    def _reset(self, seed: Seed, options: Info | None) -> tuple[Any, Info]:
        _refuse_capture()
        if self.batch_size is not None and options is not None and "reset_mask" in options:
            options = ResetOptions(options)
        observations, info = self._env.reset(seed=seed, options=options)
        self._latest, self._has_begun, self._has_ended = _own_copy(observations), True, False
        return observations, info

    def _begin(self) -> None:
        self._refuse_if_split()
        # Not at construction, so that `seed` can still come first.
        if not self._has_begun:
            self.reset()

    def _begin_next_episode(self) -> None:
        """Reset a single environment as a vector would: `done` comes with the next episode."""
        last = self._latest
        self._reset(None, None)
        if self._adds_done and isinstance(last, dict) and "done" in last:
            self._latest["done"] = last["done"]
        elif self._adds_done and is_dataclass(last) and "done" in vars(last):
            self._latest = replace(self._latest, done=vars(last)["done"])

    @property
    def _next_rows(self) -> int:
        return self.num_envs

    def _batches_in(self, steps: int) -> int:
        return steps // self.num_envs

    @property
    def _has_episodes_left(self) -> bool:
        return self._max_episodes is None or self._episodes < self._max_episodes

    def _require_episodes(self) -> None:
        if self._max_episodes is not None and is_recording():
            raise CaptureError("it steps a dataset with max_episodes, which counts on the host")
        if not self._has_episodes_left:
            raise UsageError(
                f"max_episodes is {self._max_episodes:,}, and {self._episodes:,} have ended."
            )

    def _refuse_if_split(self) -> None:
        if self._is_split:
            raise UsageError("The environment has been split. Its rows are in the shards now.")

    def _refuse_if_used_up(self) -> None:
        if self._budget.spent:
            self._require_episodes()
            self._budget.require(self._next_rows)


class SettingDataset(EnvDataset):
    """What `EnvDataset` makes of a Setting's environment, which it neither shows nor closes."""

    _env: ScoredEnv

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise UsageError(
            "A Setting's environment cannot be copied or pickled: the copy's steps would go "
            "uncounted. Use `valid_env` for a second environment."
        )

    @property
    def unwrapped(self) -> Any:
        return self

    def observe(self) -> Observations:
        self._refuse_if_split()
        return self._env.observe()

    def send(self, actions: Any) -> Rewards:
        # Unlike `step`, it makes no observations.
        rewards = self._env.send(self._before_step(actions))
        self._count_episodes(rewards.terminated, rewards.truncated)
        return rewards

    def raise_if_faulty(self) -> None:
        self._guard.raise_if_faulty()
        self._env.raise_if_faulty()

    def render(self) -> NoReturn:
        raise UsageError("A Setting's environment does not render: a frame could tell the task.")

    def close(self) -> None:
        """Do nothing: the Setting will need the environment again."""

    def _open(self, env: ScoredEnv) -> None:
        self._env, self.batch_size, self._has_begun = env, env.num_envs, True
        vars(self).update({name: getattr(env, name) for name in DESCRIPTIONS})
        # Actions for the host go there before their check, which then costs no second wait.
        device = env.device if env.is_native else _HOST
        self._guard = ActionGuard(env.single_action_space, env.num_envs, device)
        env.reset()

    def _attribute(self, name: str) -> NoReturn:
        raise AttributeError(
            f"A Setting's environment shows no attribute {name!r}: its attributes tell the task."
        )

    def _checked(self, actions: Any) -> Any:
        return self._guard.admit(actions)

    def _after_step(self, step: Step) -> Step:
        self._count_episodes(step[2], step[3])
        return step

    def _reset(self, seed: Seed, options: Info | None) -> tuple[Any, Info]:
        # A fork shares the pipes to a Gymnasium environment's workers.
        self._budget.refuse_fork()
        if options:
            raise UsageError(f"A Setting's environment takes no reset options, and got {options}.")
        if seed is not None and not isinstance(seed, int):
            raise UsageError(f"A Setting's environment takes one seed, not {shown(seed)}.")
        return self._env.reset(seed=seed)


def _refuse_capture() -> None:
    if is_recording():
        raise CaptureError(
            "it uses a Gymnasium environment, which runs on the host; step outside the "
            "captured function, and copy the observations into a buffer"
        )


def _describe(env: Any, batch_size: int | None) -> dict[str, Any]:
    own_layers = [each for each in layers_of(env) if isinstance(each, EnvWrapper)]
    device = next((each.device for each in own_layers if each.gives_tensors), _HOST)
    described = {"num_envs": batch_size or 1, "device": device, "is_native": False}
    for name in ("observation_space", "action_space"):
        described[name] = getattr(env, name)
        described[f"single_{name}"] = getattr(env, name if batch_size is None else f"single_{name}")
    reward = single_reward_space_of(env)
    rewards = reward if batch_size is None else batch_space(reward, batch_size)
    described["reward_space"] = getattr(env, "reward_space", rewards)
    return described | {"single_reward_space": reward}


def _own_copy(value: Any) -> Any:
    """Copy an observation, which its reader may edit and its environment may overwrite."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return type(value)({name: _own_copy(part) for name, part in value.items()})
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_own_copy(vars(value)))
    return tuple(map(_own_copy, value)) if type(value) is tuple else deepcopy(value)


def _read_limit(name: str, given: object) -> int | None:
    if given is None:
        return None
    limit = read_int(name, given)
    check_range(name, limit, at_least=0)
    return limit
