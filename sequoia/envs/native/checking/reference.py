"""Comparing a `Dynamics` with the Gymnasium environment that it stands for."""

import math
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from sequoia.envs.gymnasium.factories import limit_of, make_env
from sequoia.envs.native.checking.play import Checked, Fault, play, task_tensors
from sequoia.envs.native.dynamics import Dynamics, Task, TaskValues
from sequoia.envs.wrappers.attributes import OwnAttributes
from sequoia.envs.wrappers.task_setters import Switcher

_TASKS_COMPARED = 3
_EPISODES, _MOST_STEPS = 400, 100_000
#: In standard errors. Chance alone goes past it in fewer than one comparison in 100,000.
_TOO_FAR = 4.5
_TOLERANCE = 1e-3


def compare(dynamics: Dynamics, reference: Any, tasks: Sequence[TaskValues], steps: int) -> str:
    """Raise a `Fault` for the first difference, or else say how the two were compared."""
    is_made = isinstance(reference, gymnasium.Env)
    with nullcontext(reference) if is_made else closing(make_env(reference)) as env:
        _compare_spaces(dynamics, env)
        env.action_space.seed(0)
        env.reset(seed=0)
        own, default = OwnAttributes(env), tasks[0]
        changes = [{k: v for k, v in task.items() if v != default[k]} for task in tasks]
        changes = [each for each in changes[1:] if each and all(map(own.can_set, each))]
        changes = [{}, *changes][:_TASKS_COMPARED]
        switcher, is_stepwise = Switcher(dict(enumerate(changes)), env), not dynamics.nb_step_draws
        try:
            for label, change in enumerate(changes):
                switcher.switch_to(label)
                task, place = (
                    task_tensors([default | change], 1),
                    f" in the task {change}" * bool(change),
                )
                _compare_starts(dynamics, task, env, place)
                is_stepwise = is_stepwise and _compare_steps(dynamics, task, env, steps, place)
                if not is_stepwise:
                    _compare_episodes(dynamics, task, env, place)
        finally:
            switcher.switch_to(0)
    how = "step for step" if is_stepwise else "in the means of random episodes"
    return f"and the reference {how} on {len(changes)} task{'s' * (len(changes) > 1)}"


def _compare_spaces(dynamics: Dynamics, env: gymnasium.Env) -> None:
    for name in ("observation_space", "action_space"):
        if (ours := getattr(dynamics, name)()) != (theirs := getattr(env, name)):
            raise Fault(f"{name} is {ours}, and the reference's is {theirs}.")
    if limit_of(env) not in (None, dynamics.max_episode_steps):
        raise Fault(
            f"max_episode_steps is {dynamics.max_episode_steps}, and the reference's limit is "
            f"{limit_of(env)}."
        )


def _compare_starts(dynamics: Dynamics, task: Task, env: gymnasium.Env, place: str) -> None:
    ours = next(play(dynamics, task, 1, rows=_EPISODES)).x.reshape(_EPISODES, -1).double().numpy()
    theirs = np.array([np.ravel(env.reset()[0]) for _ in range(_EPISODES)], np.float64)
    centre = theirs.mean(0)
    for entry in range(len(centre)):
        both = ours[:, entry], theirs[:, entry]
        what = f"entry {entry} of a first observation{place}"
        _compare_means(f"The mean of {what}", *both)
        _compare_means(f"The spread of {what}", *(abs(each - centre[entry]) for each in both))


def _compare_steps(
    dynamics: Dynamics, task: Task, env: gymnasium.Env, steps: int, place: str
) -> bool:
    """Return whether a state of ours could be found for each of the reference's."""
    checked, no_draws = Checked(dynamics), torch.zeros(1, 0)
    x, state, length = None, None, 0
    for _ in range(steps):
        if x is None:
            x, length = env.reset()[0], 0
            state = checked.initial_state(torch.full((1, dynamics.nb_draws), 0.5), task)
        if (state := _state_like(env, x, state, checked, task)) is None:
            return False
        action = _allowed_action(env, checked.action_mask(state, task))
        state, reward, terminated = checked.step(state, torch.tensor(action)[None], task, no_draws)
        before, (x, paid, has_ended, is_cut, _) = x, env.step(action)
        ours = {"the observation": checked.observe(state, task), "the reward": reward}
        theirs = (x, paid, has_ended)
        for (name, value), other in zip(
            (ours | {"terminated": terminated}).items(), theirs, strict=True
        ):
            if not _agree(value, other):
                raise Fault(
                    f"After the action {_text(action)} at {_text(before)}{place}, {name} is "
                    f"{_text(value[0])}, and the reference's is {_text(other)}."
                )
        length += 1
        if has_ended or is_cut or length == dynamics.max_episode_steps:
            x = None
    return True


def _state_like(env: Any, x: Any, ours: Any, checked: Checked, task: Task) -> Tensor | None:
    """Prefer the reference's own numbers, so that rounding does not grow over an episode."""
    for numbers in (getattr(env.unwrapped, "state", None), x):
        values = np.ravel(numbers if isinstance(numbers, np.ndarray | tuple | list | int) else [])
        if values.dtype.kind in "biuf" and len(values) == ours.shape[1]:
            state = torch.tensor(values).to(ours.dtype)[None]
            # An observation that hides a part of the state cannot tell whether this is it.
            if np.size(x) >= len(values) and _agree(checked.observe(state, task), x):
                return state
    return ours if _agree(checked.observe(ours, task), x) and np.size(x) >= ours.shape[1] else None


def _allowed_action(env: gymnasium.Env, mask: Tensor | None) -> Any:
    if mask is None or not isinstance(env.action_space, gymnasium.spaces.Discrete):
        return env.action_space.sample()
    return env.action_space.sample(mask[0].numpy().astype(np.int8))


def _compare_episodes(dynamics: Dynamics, task: Task, env: gymnasium.Env, place: str) -> None:
    limit = dynamics.max_episode_steps
    totals, playing = torch.zeros(2, _EPISODES), torch.ones(_EPISODES, dtype=torch.bool)
    for step in play(dynamics, task, limit, rows=_EPISODES, holds=False):
        totals += torch.stack([step.reward * playing, playing])
        if not (playing := playing & ~step.ended).any():
            break
    theirs: list[tuple[float, int]] = []
    while len(theirs) < _EPISODES and sum(length for _, length in theirs) < _MOST_STEPS:
        info, total = env.reset()[1], 0.0
        for length in range(1, limit + 1):  # noqa: B007
            mask = torch.tensor(info["action_mask"])[None] if "action_mask" in info else None
            _, reward, terminated, truncated, info = env.step(_allowed_action(env, mask))
            total += float(reward)
            if terminated or truncated:
                break
        theirs.append((total, length))
    for name, *both in zip(("return", "length"), totals.numpy(), np.array(theirs).T, strict=True):
        _compare_means(f"The mean {name} of a random policy's episodes{place}", *both)


def _compare_means(what: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    error = math.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    if abs(ours.mean() - theirs.mean()) > _TOO_FAR * error + 1e-5 * (1 + abs(theirs.mean())):
        raise Fault(f"{what} is {ours.mean():.4g}, and the reference's is {theirs.mean():.4g}.")


def _agree(ours: Tensor, theirs: Any) -> bool:
    return np.allclose(ours[0].double().numpy(), theirs, _TOLERANCE, _TOLERANCE / 10)


def _text(values: Any) -> str:
    return np.array2string(np.asarray(values), precision=4, threshold=12, separator=", ")
