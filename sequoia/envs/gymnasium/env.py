"""Gymnasium environments as a Setting's dataset: one for all tasks, or one for each."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from sequoia.capture import CaptureError, is_recording
from sequoia.config.setting_options import DEFAULT_NB_TASKS, Score
from sequoia.config.values import means_unset
from sequoia.core.batches import Observations, Rewards
from sequoia.core.devices import full_precision
from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.nested import map_leaves
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import EnvFamily, EnvRequest, ScoredEnv, TaskChange
from sequoia.envs.gymnasium.actions import flat_space
from sequoia.envs.gymnasium.factories import Constructor, Recipe
from sequoia.envs.gymnasium.inspection import inspect_tasks
from sequoia.envs.gymnasium.row_tasks import RowTasks
from sequoia.envs.gymnasium.sequence import (
    TaskSequence,
    check_makes_copies,
    check_supported,
    survey,
)
from sequoia.envs.gymnasium.task_env import TaskEnvRecipe
from sequoia.envs.gymnasium.task_keys import default_values, probe, read_arguments, read_keys
from sequoia.envs.gymnasium.vector import BatchedVectorEnv
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.scores import FirstEpisodes
from sequoia.envs.spaces import MaskReader, observation_space_of
from sequoia.envs.suites import SUITES, suite_of
from sequoia.envs.wrappers.attributes import physics_of, sample_physics


class GymnasiumEnv(ScoredEnv):
    """Works in NumPy until it hands out tensors: a small tensor operation costs five of NumPy's."""

    is_native = False

    def __init__(self, family: EnvFamily, recipe: TaskEnvRecipe, request: EnvRequest) -> None:
        nb_labels = len(request.schedule.tasks) if request.shows_labels else None
        super().__init__(
            observation_space_of(copy.deepcopy(family.observation_space), nb_labels),
            copy.deepcopy(family.action_space),
            num_envs=request.num_envs,
            seed=request.seed,
            device=request.device,
            clock=request.clock if request.advances_clock else None,
            scores=request.scores,
        )
        self._request, self._name = request, family.name
        self._vector = BatchedVectorEnv(
            Recipe(recipe, ()), request.num_envs, request.num_workers, request.timeout, family.name
        )
        self.render_fps = self._vector.metadata.get("render_fps")
        self._scores_success = recipe.reports_success
        #: Takes an array in memory of its own.
        self._tensor = torch.from_numpy if self.device.type == "cpu" else self._on_device
        self._host, self._tasks = _Host(self, request), RowTasks(request)

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        self._refuse_capture()
        host = self._host
        seeds = self._vector.seed(host.first_seed if seed is None else self._seed_for_reset(seed))
        host.first_seed = None
        with full_precision(self.device):
            host.latest, info = self._vector.reset(tasks=self._tasks.for_reset(seeds))
        host.done, host.mask = np.zeros(self.num_envs, dtype=bool), host.masks.read(info)
        host.returns[:], host.lengths[:] = 0, 0
        return self.observe(), {}

    def observe(self) -> Observations:
        self._refuse_capture()
        host, tensor = self._host, self._tensor
        return Observations(
            self._tensors(host.latest),
            tensor(self._tasks.labels()) if self._request.shows_labels else None,
            tensor(host.done.copy()),
            None if host.mask is None else tensor(host.mask.copy()),
        )

    def send(self, actions: Tensor) -> Rewards:
        self._refuse_capture()
        host, tensor = self._host, self._tensor
        taken = actions.numpy().astype(self.single_action_space.dtype, copy=False)
        with full_precision(self.device):
            host.latest, y, terminated, truncated, info = self._vector.step(
                taken, tasks=self._tasks.for_step()
            )
        host.done, host.mask = terminated | truncated, host.masks.read(info)

        paid = self._in_float32(y)
        host.returns += y
        host.lengths += 1
        final_x = host.latest
        if "final_obs" in info:
            final_x = _before_resets(final_x, info)
            self._end_episodes(info["final_info"])
        self._tasks.advance()
        # Scores keep the environment's precision; Methods get float32, as from a native one.
        return Rewards(tensor(paid), tensor(terminated), tensor(truncated), self._tensors(final_x))

    def assign_tasks(self, labels: Tensor) -> None:
        self._tasks.assign(labels.tolist())

    def restart(self, steps: int) -> None:
        # A new seed, or the run would see its first episodes again.
        self.reset(seed=derive_seed(steps, "resume"))
        # As after any other episode's end, so that no Method joins two episodes.
        self._host.done[:] = True

    def frames(self) -> list[Any]:
        """Return what each row renders, or else the reason why it cannot."""
        return list(self._vector.call("frame"))

    def close(self) -> None:
        self._vector.close()

    def _end_episodes(self, final_info: dict[str, Any]) -> None:
        """Score the episodes that this step has ended, and forget them."""
        host = self._host
        scored = host.done & ~final_info.get("cut_short", np.False_)
        if scored.any():
            scores = final_info["success"] if self._scores_success else host.returns
            totals = self._tasks.labels(), scores.astype(np.float64), host.lengths, scored
            self.scores.record(*map(torch.from_numpy, totals))
        host.returns[host.done], host.lengths[host.done] = 0, 0
        self._tasks.begin_episodes(np.flatnonzero(host.done).tolist())

    @np.errstate(over="raise", under="ignore")
    def _in_float32(self, rewards: np.ndarray) -> np.ndarray:
        try:
            return rewards.astype(np.float32)
        except FloatingPointError:
            raise RunError(
                f"The environment {self._name} paid a reward of {max(rewards, key=abs):g}, which "
                "is infinite in the float32 that Methods get. Scale its rewards down, as with "
                "gymnasium.wrappers.TransformReward."
            ) from None

    def _tensors(self, x: Any) -> Any:
        """Return an observation in memory of its own."""
        if type(x) is np.ndarray:
            return self._tensor(x.copy())
        return map_leaves(self._tensors, x)

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _refuse_capture(self) -> None:
        if is_recording():
            raise CaptureError(
                f"it uses {self._name}, which runs on the host. Where `env.is_native` is false, "
                "step outside the captured function, and copy the observations into a buffer"
            )


class _Host:
    """What changes at each step, apart from the Module, whose attributes are slow to set."""

    def __init__(self, env: ScoredEnv, request: EnvRequest) -> None:
        # Views of buffers, which are only ever changed in place.
        self.returns, self.lengths = env.episode_returns.numpy(), env.episode_lengths.numpy()
        self.masks = MaskReader(env.single_action_space, env.num_envs)
        self.first_seed: Any = request.row_seeds or request.seed
        self.latest: Any
        self.done: np.ndarray
        self.mask: np.ndarray | None


def _before_resets(x: Any, info: dict[str, Any]) -> Any:
    """Return `x` with the last observation of each episode that has ended, in its row."""
    rows = np.flatnonzero(info["_final_obs"])

    def fill(current: np.ndarray, *finals: Any) -> np.ndarray:
        dense = current.copy()
        dense[rows] = finals
        return dense

    return map_leaves(fill, x, *info["final_obs"][rows])


class GymnasiumFamily(EnvFamily):
    """Learns the spaces and attributes from throwaway copies, so that mistakes show at once."""

    most_test_rows = 128

    def __init__(
        self,
        dataset: Any,
        max_episode_steps: int | None,
        score: Score,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.score, self._is_list = score, isinstance(dataset, tuple)
        entries = dataset if self._is_list else (dataset,)
        self._bases: list[Constructor] = []
        for entry in entries:
            base = Constructor(entry, limit=max_episode_steps)
            if entry in entries[: len(self._bases)]:
                base = self._bases[entries.index(entry)]
            elif kwargs:
                base = base.given(read_arguments(base, kwargs))
            self._bases.append(base)
        self.kwargs = dict(self._bases[0].arguments) or None
        self.name = ", ".join(base.name for base in self._bases)
        suites = [SUITES[suite] for suite in map(suite_of, entries) if suite]
        most_rows = [each.most_test_rows or self.most_test_rows for each in suites]
        self.most_test_rows = min(most_rows, default=self.most_test_rows)
        self._tasks: list[Any] = [{}] * len(entries)
        self._change: TaskChange = "announced"

    @cached_property
    def observation_space(self) -> Space:  # type: ignore[override]
        return self._sequence.outline.observation_space

    @cached_property
    def action_space(self) -> Space:  # type: ignore[override]
        return flat_space(self._sequence.outline.action_space)

    @cached_property
    def max_episode_steps(self) -> int | None:  # type: ignore[override]
        limits = [limit or 0 for limit in self._sequence.limits]
        return max(limits) if all(limits) else None

    @cached_property
    def default_nb_tasks(self) -> int:  # type: ignore[override]
        return DEFAULT_NB_TASKS if self._sampling[0] else len(self._bases)

    @property
    def shared_episode_limit(self) -> int | None:
        return self.max_episode_steps if len({*self._sequence.limits}) == 1 else None

    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        twin, has_physics = self._sampling
        if twin:
            return NATIVE_ENVS[twin].sample_tasks(count, seed)
        if count > 1 and not self._is_list:
            if has_physics:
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
        base = self._bases[min(index, len(self._bases) - 1)]
        return read_keys(base, given, index) if given else {}

    def with_defaults(self, tasks: list[Any]) -> list[Any]:
        keys = {key: None for task in tasks if not callable(task) for key in task}
        defaults = {base: default_values(base, keys) for base in dict.fromkeys(self._bases)}
        bases = self._bases if self._is_list else self._bases * len(tasks)
        pairs = zip(bases, tasks, strict=True)
        return [task if callable(task) else defaults[base] | task for base, task in pairs]

    def with_tasks(self, tasks: list[Any], change: TaskChange) -> "GymnasiumFamily":
        if self._is_list and len(tasks) != len(self._bases):
            raise UsageError(
                f"There are {len(tasks)} tasks, but the dataset lists {len(self._bases)} "
                "environments."
            )
        bound = copy.copy(self)
        for name in ("observation_space", "action_space", "max_episode_steps", "_sequence"):
            vars(bound).pop(name, None)
        bound._tasks, bound._change = tasks, change
        _ = bound._sequence
        return bound

    def inspect(self, request: EnvRequest) -> list[str]:
        return inspect_tasks(self._sequence, self._recipe_for(request), request)

    def make(self, request: EnvRequest) -> GymnasiumEnv:
        return GymnasiumEnv(self, self._recipe_for(request), request)

    @cached_property
    def _sequence(self) -> TaskSequence:
        bases = self._bases if self._is_list else self._bases * len(self._tasks)
        return survey(bases, self._tasks, is_list=self._is_list, change=self._change)

    @cached_property
    def _sampling(self) -> tuple[str | None, bool]:
        """The native environment whose tasks it can take, and whether it has MuJoCo's physics."""
        if self._is_list:
            return None, False
        (base,) = self._bases
        if lacking := base.lacking():
            raise UsageError(
                f"{self.name} is called with no {' or '.join(lacking)}, which it needs. Give that "
                "in dataset_kwargs, or in each task."
            )
        with probe(base) as env:
            check_supported(env, self.name)
            check_makes_copies(base, env)
            return _native_twin(env), physics_of(env) is not None

    def _recipe_for(self, request: EnvRequest) -> TaskEnvRecipe:
        return replace(
            self._sequence.recipe,
            task_change=request.task_change,
            reports_success=self.score == "success",
            plays_once=isinstance(request.scores, FirstEpisodes),
        )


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
