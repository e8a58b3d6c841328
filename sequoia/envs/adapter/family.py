"""Gymnasium environments as a Setting's dataset: one for all tasks, or one for each."""

import json
import numbers
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.setting_options import DEFAULT_NB_TASKS, Score
from sequoia.core.values import means_unset, read_bool, read_float
from sequoia.envs.adapter.copies import CopyRecipe
from sequoia.envs.adapter.env import GymnasiumEnv
from sequoia.envs.adapter.limits import make_limited, time_limit_of
from sequoia.envs.adapter.per_task import Outline
from sequoia.envs.family import EnvFamily, EnvRequest
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.scores import FirstEpisodes
from sequoia.envs.suites import SUITES, suite_of
from sequoia.envs.vector import name_of
from sequoia.envs.wrappers.attributes import OwnAttributes
from sequoia.envs.wrappers.multi_task import MultiTaskEnvironment
from sequoia.envs.wrappers.physics import physics_of, sample_physics
from sequoia.envs.wrappers.same_step import layers_of
from sequoia.envs.wrappers.smooth import SmoothTransitions

_PLAIN_OBSERVATIONS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_ACTIONS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete)


class GymnasiumFamily(EnvFamily):
    """Learns the spaces and attributes from throwaway copies, so that mistakes show at once."""

    most_test_rows = 128

    def __init__(self, dataset: Any, max_episode_steps: int | None, score: Score) -> None:
        self._dataset, self._limit, self.score = dataset, max_episode_steps, score
        self._entries = dataset if isinstance(dataset, tuple) else (dataset,)
        self.name = ", ".join(map(name_of, self._entries))
        suites = [SUITES[suite] for suite in map(suite_of, self._entries) if suite]
        most_rows = [each.most_test_rows or self.most_test_rows for each in suites]
        self.most_test_rows = min(most_rows, default=self.most_test_rows)
        limits = []
        for index, entry in enumerate(self._entries):
            if entry in self._entries[:index]:
                continue
            with self._probe(index) as env:
                if index == 0:
                    self._take_spaces(env)
                self._check_same_spaces(env, index)
                self._refuse_running_statistics(env)
                own = [each._max_episode_steps for each in time_limit_of(env)]
                limits.append(min(own, default=0))
        self.max_episode_steps = max(limits) if all(limits) else None
        self.default_nb_tasks = DEFAULT_NB_TASKS if self._samples_like else len(self._entries)

    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        if self._samples_like:
            return NATIVE_ENVS[self._samples_like].sample_tasks(count, seed)
        if count > 1 and not isinstance(self._dataset, tuple):
            if self._has_physics:
                return sample_physics(count, seed)
            raise UsageError(
                f"nb_tasks is {count}, but Sequoia does not know what to vary in {self.name}. "
                "Give a train_task_schedule, or a dataset for each task."
            )
        return [{} for _ in range(count)]

    def read_task(self, given: Any, index: int) -> Any:
        given = {} if means_unset(given) else given
        if callable(given):
            return given
        if not isinstance(given, Mapping):
            raise UsageError(f"Task {index} must map attributes to values, not be {shown(given)}.")
        with self._probe(min(index, len(self._entries) - 1)) as env:
            attributes, task = OwnAttributes(env), {}
            for spelling, value in given.items():
                name = attributes.resolve(spelling)
                if name in task:
                    raise UsageError(f"The task attribute {name!r} is given twice.")
                task[name] = _read_like(attributes[name], value, f"{name} of task {index}")
        return task

    def check_tasks(self, tasks: list[Any], *, smooth: bool) -> None:
        if isinstance(self._dataset, tuple):
            if len(tasks) != len(self._entries):
                raise UsageError(
                    f"There are {len(tasks)} tasks, but the dataset lists {len(self._entries)} "
                    "environments."
                )
            if smooth:
                raise UsageError(
                    "Tasks cannot drift from one environment into another. Give one dataset and "
                    "a train_task_schedule, or choose discrete_task_agnostic_rl."
                )
        for index, task in enumerate(tasks):
            if task == {} and not (smooth and index == 0):
                continue
            with self._probe(min(index, len(self._entries) - 1)) as env:
                if smooth and index == 0:
                    SmoothTransitions(env, dict(enumerate(tasks)))
                MultiTaskEnvironment(env, {0: task})
                self._check_same_spaces(env, index)

    def make(self, request: EnvRequest) -> GymnasiumEnv:
        dataset, tasks = self._dataset, request.schedule.tasks
        if not isinstance(dataset, tuple) and any(map(callable, tasks)):
            # What a function has changed cannot be undone for the next task.
            dataset = (dataset,) * len(tasks)
        is_ordered = request.task_change in ("smooth", "stepwise")
        recipe = CopyRecipe(
            dataset=dataset,
            max_episode_steps=self._limit,
            tasks=tasks,
            starts=request.schedule.starts[: None if is_ordered else len(tasks)],
            task_change=request.task_change,
            outline=Outline(self.observation_space, self.action_space, self._render_fps),
            reports_success=self.score == "success",
            plays_once=isinstance(request.scores, FirstEpisodes),
        )
        return GymnasiumEnv(self, recipe, request)

    @contextmanager
    def _probe(self, index: int) -> Iterator[gymnasium.Env]:
        try:
            with closing(make_limited(self._entries[index], self._limit)) as env:
                yield env
        except (UsageError, RunError):
            raise
        except Exception as error:
            name = name_of(self._entries[index])
            raise RunError(f"Setting up {name} raised {error!r}, before step 0.") from error

    def _take_spaces(self, env: gymnasium.Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        if not isinstance(self.action_space, _ACTIONS):
            raise UsageError(
                f"{self.name} has actions in {self.action_space}. "
                "Sequoia supports Box, Discrete and MultiDiscrete actions."
            )
        if (unsupported := _unsupported_part(self.observation_space)) is not None:
            raise UsageError(
                f"{self.name} has observations in {unsupported}. Sequoia supports Box, Discrete, "
                "MultiDiscrete and MultiBinary observations, alone or in a Dict or Tuple."
            )
        with self._probe(0) as other:
            if other.unwrapped is env.unwrapped:
                raise UsageError(f"{self.name} must make a new environment at each call.")
        self._render_fps = env.metadata.get("render_fps")
        self._has_physics = physics_of(env) is not None
        self._samples_like = None if isinstance(self._dataset, tuple) else _native_twin(env)

    def _refuse_running_statistics(self, env: gymnasium.Env) -> None:
        for layer in layers_of(env):
            if (
                isinstance(layer, NormalizeObservation | NormalizeReward)
                and layer.update_running_mean
            ):
                raise UsageError(
                    f"{self.name} has Gymnasium's {type(layer).__name__}, whose statistics a test "
                    "would not share with training. Leave it out, and let the Method normalise, "
                    "as ppo.normalize_observations and ppo.normalize_rewards do."
                )

    def _check_same_spaces(self, env: gymnasium.Env, task: int) -> None:
        for kind, first, own in (
            ("observations", self.observation_space, env.observation_space),
            ("actions", self.action_space, env.action_space),
        ):
            if own != first:
                raise UsageError(
                    f"All tasks must share their spaces, but the {kind} of task {task} are in "
                    f"{own}, and those of {name_of(self._entries[0])} are in {first}."
                )


def _unsupported_part(space: spaces.Space) -> spaces.Space | None:
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = space.values() if isinstance(space, spaces.Dict) else space.spaces
        return next((bad for bad in map(_unsupported_part, parts) if bad is not None), None)
    return None if isinstance(space, _PLAIN_OBSERVATIONS) else space


def _native_twin(env: gymnasium.Env) -> str | None:
    """Return the native environment that `env` is, unless its maker has changed the physics."""
    core = env.unwrapped
    entry_point = f"{type(core).__module__}:{type(core).__name__}"
    for name, dynamics in NATIVE_ENVS.items():
        registered = getattr(gymnasium.registry.get(name), "entry_point", None)
        if registered == entry_point and all(
            getattr(core, key) == each.default for key, each in dynamics.attributes.items()
        ):
            return name
    return None


def _read_like(default: Any, value: Any, label: str) -> Any:
    """Convert the text in a value, as it comes from a file, to the kind of the default."""
    if isinstance(default, np.ndarray | list | tuple) and isinstance(value, list | tuple):
        items = [_read_like(default[0] if len(default) else None, each, label) for each in value]
        return tuple(items) if isinstance(default, tuple) else items
    if not isinstance(value, str) or isinstance(default, str):
        return value
    if isinstance(default, bool | np.bool_):
        return read_bool(label, value)
    if isinstance(default, numbers.Real):
        number = read_float(label, value)
        return int(number) if isinstance(default, numbers.Integral) and number % 1 == 0 else number
    # The default tells nothing, so only what is plainly a number becomes one.
    with suppress(ValueError):
        if isinstance(plain := json.loads(value), int | float):
            return plain
    return None if means_unset(value) else value
