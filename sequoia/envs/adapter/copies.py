"""One copy of a Setting's Gymnasium environment. Workers import this, so it loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import gymnasium
from gymnasium import spaces

from sequoia.core.errors import UsageError
from sequoia.envs.adapter.limits import make_limited
from sequoia.envs.adapter.per_task import EnvPerTask, Outline, select
from sequoia.envs.vector.stacking import snapshot
from sequoia.envs.wrappers.multi_task import MultiTaskEnvironment
from sequoia.envs.wrappers.pixels import Camera
from sequoia.envs.wrappers.smooth import SmoothTransitions

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
#: Meta-World's name, and Gymnasium-Robotics'.
_SUCCESS_KEYS = ("success", "is_success")


@dataclass(frozen=True, kw_only=True)
class CopyRecipe:
    """Makes a copy. `dataset` is an id, a factory, or a tuple with one of those for each task."""

    dataset: Any
    max_episode_steps: int | None
    tasks: Sequence[Any]
    #: The step at which each stage starts.
    starts: Sequence[int]
    task_change: str
    outline: Outline
    #: Whether the info of an episode's last step has `success`, for the whole episode.
    reports_success: bool
    #: Whether only the first episode counts, so that the simulation can rest after it.
    plays_once: bool

    def __call__(self) -> gymnasium.Env:
        tasks, drawn = self.tasks, self.task_change == "drawn"
        if isinstance(self.dataset, tuple):
            env: gymnasium.Env = EnvPerTask(
                self.dataset, tasks, self.max_episode_steps, self.outline, keeps_all=drawn
            )
            tasks = [partial(select, task) for task in range(len(tasks))]
        else:
            env = make_limited(self.dataset, self.max_episode_steps)
        schedule = dict(zip(self.starts, cycle(tasks)))
        if self.task_change == "smooth":
            env = SmoothTransitions(env, schedule)
        else:
            env = MultiTaskEnvironment(
                env, schedule, add_task_id_to_obs=True, new_random_task_on_reset=drawn
            )
        env = _Copy(env, reports_success=self.reports_success)
        return _OneEpisode(env) if self.plays_once else env


class _Copy(gymnasium.Wrapper):
    """Keeps the user's observation under `x`, apart from the label, and takes the host's clock."""

    env: Any

    def __init__(self, env: Any, *, reports_success: bool) -> None:
        super().__init__(env)
        self._has_labels = isinstance(env, MultiTaskEnvironment)
        self._per_task = env.unwrapped if isinstance(env.unwrapped, EnvPerTask) else None
        self._clock = (0, 1, None)
        self._reports_success = reports_success
        #: None until a step of this episode has told.
        self._has_succeeded: bool | None = None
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
        self._has_succeeded = None
        return observation if self._has_labels else {"x": observation}, _mask_alone(info)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        kept = _mask_alone(info)
        if self._reports_success:
            self._note_success(info, terminated or truncated)
        # No episode can go on in another environment.
        is_outdated = self._per_task is not None and self._per_task.is_outdated()
        if is_outdated and not (terminated or truncated):
            truncated = kept["cut_short"] = True
        if self._reports_success and (terminated or truncated):
            kept["success"] = bool(self._has_succeeded)
        observation = observation if self._has_labels else {"x": observation}
        return observation, reward, terminated, truncated, kept

    def frame(self) -> Any:
        """Return an RGB frame of the user's environment, or else the reason why there is none."""
        env = self._users_env()
        try:
            return Camera(env, 0).frame()
        except (UsageError, gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            return str(error) or f"{env.unwrapped} does not render."

    def _users_env(self) -> gymnasium.Env:
        return self.env if self._per_task is None else self._per_task.running_env()

    def _note_success(self, info: dict[str, Any], has_ended: bool) -> None:
        for key in _SUCCESS_KEYS:
            if key in info:
                self._has_succeeded = self._has_succeeded or bool(info[key])
        if has_ended and self._has_succeeded is None:
            raise UsageError(
                f"score is success, but an episode of {self._users_env().unwrapped} ended with "
                f"no {' or '.join(map(repr, _SUCCESS_KEYS))} in the info of any step."
            )


class _OneEpisode(gymnasium.Wrapper):
    """Stands still at the start of its second episode, while longer ones go on in other rows."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._has_ended = False
        self._still: Step | None = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._still = snapshot((observation, 0.0, False, False, info)) if self._has_ended else None
        self._has_ended = False
        return observation, info

    def step(self, action: Any) -> Step:
        if self._still is not None:
            return self._still
        step = self.env.step(action)
        self._has_ended = step[2] or step[3]
        return step


def _mask_alone(info: dict[str, Any]) -> dict[str, Any]:
    # Anything else in it could tell the task, and would be slow to send between processes.
    return {"action_mask": info["action_mask"]} if "action_mask" in info else {}
