"""The faults that show in play: values out of range, and attributes with no effect."""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from sequoia.core.errors import UsageError
from sequoia.envs.common_spaces import branches_of
from sequoia.envs.native.checking.play import (
    ROWS,
    Transition,
    are_close,
    play,
    task_tensors,
)
from sequoia.envs.native.dynamics import (
    Attribute,
    Dynamics,
    TaskValues,
    checked_frame,
)
from sequoia.envs.native.tasks import read_task


def value_faults(dynamics: Dynamics, tasks: Sequence[TaskValues], steps: int) -> list[str]:
    """Find observations outside their space, numbers that are not finite, and empty masks."""
    space: Any = dynamics.observation_space()
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel(), space.high.ravel()
    else:
        low, sizes = branches_of(space)
        high = low + sizes - 1
    choices, faults = branches_of(dynamics.action_space())[1].tolist(), {}
    for each in play(dynamics, task_tensors(tasks), steps):
        # The last observation of an episode that has failed may lie outside, as in CartPole.
        x = torch.cat([each.x, each.final_x[~each.terminated]]).reshape(-1, len(low)).numpy()
        if not all(part.isfinite().all() for part in (each.following, each.reward, each.final_x)):
            faults["finite"] = "A state, a reward or an observation is not finite."
            break
        if "space" not in faults and len(outside := np.argwhere((x < low) | (x > high))):
            row, entry = outside[0]
            faults["space"] = (
                f"An observation is outside its space: entry {entry} is {x[row, entry]:g}, and "
                f"observation_space allows {low[entry]:g} to {high[entry]:g}."
            )
        if each.mask is not None and not all(m.any(1).all() for m in each.mask.split(choices, 1)):
            faults["mask"] = "action_mask allows no action in a state whose episode goes on."
    if (frame := dynamics.render(each.state[0].numpy(), tasks[0])) is not None:
        checked_frame(dynamics, frame)
    return list(faults.values())


def idle_attributes(
    dynamics: Dynamics, tasks: Sequence[TaskValues], names: Sequence[str], steps: int
) -> list[str]:
    """Play each row again with another row's value of one attribute, and look for a change."""
    task, idle = task_tensors(tasks), []
    for name in names:
        values = [each[name] for each in tasks]
        others = [
            _valid(dynamics, each, name, values[index + 1 :] + values[:index])
            for index, each in enumerate(tasks)
        ]
        if others == list(tasks):
            continue  # It can change only together with another.
        pairs = zip(
            *(play(dynamics, each, steps) for each in (task, task_tensors(others))), strict=True
        )
        if all(are_close(_what_is_seen(one), _what_is_seen(other), 0) for one, other in pairs):
            idle.append(
                f"The attribute {name} has no effect: other values of it changed no observation, "
                f"reward, mask or end of an episode in {steps} steps."
            )
    return idle


def _what_is_seen(step: Transition) -> Any:
    return step.x, step.mask, step.reward, step.terminated, step.final_x


def varied_tasks(dynamics: Dynamics, sampled: Sequence[TaskValues]) -> list[TaskValues]:
    """Return a task for each row. Several attributes change at once, since one may wake another."""
    stream, tasks = random.Random(0), list(sampled)
    while len(tasks) < ROWS:
        task = stream.choice(sampled)
        for name, attribute in dynamics.attributes.items():
            if stream.random() < 0.5:
                values = _other_values(attribute, task[name])
                task = _valid(dynamics, task, name, stream.sample(values, len(values)))
        tasks.append(task)
    return tasks


def _other_values(attribute: Attribute, value: Any) -> list[Any]:
    if isinstance(value, list):
        by_entry = zip(*(_other_values(attribute, each) for each in value), strict=True)
        return [value[::-1], value[1:] + value[:1], *map(list, by_entry)]
    bounds = [each for each in (attribute.at_least, attribute.at_most) if each is not None]
    return [2 * value, value / 2, -value, value + 1, value - 1, *bounds]


def _valid(dynamics: Dynamics, task: TaskValues, name: str, values: list[Any]) -> TaskValues:
    """Return the task with the first other value of an attribute that it may have, if any."""
    for value in values:
        if value != task[name]:
            with suppress(UsageError):
                return read_task(task | {name: value}, dynamics, 0)
    return task
