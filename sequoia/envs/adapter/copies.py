"""One copy of a Setting's Gymnasium environment. Workers import this, so it loads no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sequoia.core.errors import UsageError
from sequoia.envs.vector import make_env
from sequoia.envs.wrappers import MultiTaskEnvironment, SmoothTransitions
from sequoia.envs.wrappers.pixels import Camera


def time_limit_of(env: gymnasium.Env) -> list[TimeLimit]:
    """Return the wrappers that truncate an environment's episodes."""
    found = []
    while isinstance(env, gymnasium.Wrapper):
        found += [env] if isinstance(env, TimeLimit) else []
        env = env.env
    return found


def make_limited(entry: Any, max_episode_steps: int | None) -> gymnasium.Env:
    """Make an environment whose episode limit is `max_episode_steps`, where that is given."""
    env = make_env(entry)
    if max_episode_steps is None:
        return env
    # A further wrapper could only shorten episodes.
    limits = time_limit_of(env)
    for limit in limits:
        limit._max_episode_steps = max_episode_steps
    return env if limits else TimeLimit(env, max_episode_steps)


@dataclass(frozen=True)
class CopyRecipe:
    """Makes a copy. `dataset` is an id, a factory, or a tuple with one of those for each task."""

    dataset: Any
    max_episode_steps: int | None
    tasks: Mapping[int, Any]
    task_change: str

    def __call__(self) -> gymnasium.Env:
        tasks = dict(self.tasks)
        if isinstance(self.dataset, tuple):
            env: gymnasium.Env = _EnvPerTask(
                self.dataset, list(tasks.values()), self.max_episode_steps
            )
            tasks = {start: partial(_select, index) for index, start in enumerate(tasks)}
        else:
            env = make_limited(self.dataset, self.max_episode_steps)
        if self.task_change == "smooth":
            return _Copy(SmoothTransitions(env, tasks))
        drawn = self.task_change == "drawn"
        return _Copy(
            MultiTaskEnvironment(
                env, tasks, add_task_id_to_obs=True, new_random_task_on_reset=drawn
            )
        )


class _Copy(gymnasium.Wrapper):
    """Keeps the user's observation under `x`, apart from the label, and takes the host's clock."""

    env: Any

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._has_labels = isinstance(env, MultiTaskEnvironment)
        self._clock = (0, 1, None)
        if not self._has_labels:
            self.observation_space = spaces.Dict({"x": env.observation_space})

    @property
    def task_clock(self) -> tuple[int, int, int | None]:
        """The step count, what each step adds to it, and where it stops, as last set."""
        return self._clock

    @task_clock.setter
    def task_clock(self, clock: Any) -> None:
        self._clock = steps, stride, last_step = clock
        self.env.set_clock(steps, stride=stride, last_step=last_step)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return observation if self._has_labels else {"x": observation}, _mask_alone(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # No episode can go on in another environment.
        innermost = self.env.unwrapped
        truncated = truncated or (isinstance(innermost, _EnvPerTask) and innermost.is_outdated())
        observation = observation if self._has_labels else {"x": observation}
        return observation, reward, terminated, truncated, _mask_alone(info)

    def frame(self) -> Any:
        """Return an RGB frame of the user's environment, or else the reason why there is none."""
        innermost = self.env.unwrapped
        env = innermost.running_env() if isinstance(innermost, _EnvPerTask) else self.env
        try:
            return Camera(env, 0).frame()
        except (UsageError, gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            return str(error) or f"{env.unwrapped} does not render."


class _EnvPerTask(gymnasium.Env):
    """Runs each episode in the environment of the task that was `selected` when it began."""

    def __init__(self, entries: Sequence[Any], tasks: Sequence[Any], limit: int | None) -> None:
        self._entries, self._tasks, self._limit = entries, tasks, limit
        self._envs: dict[int, gymnasium.Env] = {}
        self._seeded: set[int] = set()
        self.selected = self._running = 0
        self.observation_space = self._env(0).observation_space
        self.action_space = self._env(0).action_space
        self.metadata = {"render_fps": self._env(0).metadata.get("render_fps")}

    def running_env(self) -> gymnasium.Env:
        return self._envs[self._running]

    def is_outdated(self) -> bool:
        return self.selected != self._running

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._seeded.clear()
        self._running = self.selected
        own_seed = None if self._running in self._seeded else int(self.np_random.integers(2**31))
        self._seeded.add(self._running)
        return self._env(self._running).reset(seed=own_seed, options=options)

    def step(self, action: Any) -> Any:
        return self._envs[self._running].step(action)

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _env(self, task: int) -> gymnasium.Env:
        if task not in self._envs:
            env = make_limited(self._entries[task], self._limit)
            self._envs[task] = MultiTaskEnvironment(env, {0: self._tasks[task]})
        return self._envs[task]


def _select(task: int, env: Any) -> None:
    env.unwrapped.selected = task


def _mask_alone(info: dict[str, Any]) -> dict[str, Any]:
    # Anything else in it could tell the task, and would be slow to send between processes.
    return {"action_mask": info["action_mask"]} if "action_mask" in info else {}
