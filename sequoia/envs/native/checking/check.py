"""`check_dynamics`, and the part of it that every run does."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import torch

from sequoia.config.names import resolve_name
from sequoia.config.values import check_range, read_int
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import seeded_globals
from sequoia.envs.actions import GUARDED_SPACES
from sequoia.envs.native.checking.episodes import idle_attributes, value_faults, varied_tasks
from sequoia.envs.native.checking.functions import (
    capture_faults,
    device_faults,
    global_draws,
    impurities,
    mixed_rows,
)
from sequoia.envs.native.checking.play import Fault
from sequoia.envs.native.dynamics import (
    Attribute,
    Dynamics,
    TaskValues,
    instance_of,
)
from sequoia.envs.native.tasks import read_task
from sequoia.envs.spaces import ARRAY_SPACES

_CPU = torch.device("cpu")
_STEPS_BEFORE_A_RUN = 200
_SAMPLED_TASKS = 8


def check_dynamics(
    dynamics: Any, reference: Any = None, *, steps: int = 500, rare: Collection[str] = ()
) -> str:
    """Play a `Dynamics` with random actions, and raise one `UsageError` that lists its faults.

    Args:
        dynamics: An instance, a class, a native id, or `package.module:name`.
        reference: A Gymnasium environment to compare it with, or an id or factory of one.
        steps: How many steps each trial plays, in 61 rows.
        rare: Attributes whose effect lies in states that random actions do not reach.

    Returns:
        A line that says what was checked.
    """
    from sequoia.envs.registry import native_of

    if (found := native_of(dynamics)) is None:
        raise UsageError(f"check_dynamics takes a Dynamics, not {shown(dynamics)}.")
    dynamics = instance_of(found) if isinstance(found, type) else found
    check_range("steps", steps := read_int("steps", steps), at_least=1)
    check_declarations(dynamics)
    skipped = {resolve_name(name, dynamics.attributes, "attribute") for name in rare}
    names = [name for name in dynamics.attributes if name not in skipped]
    sampled = dynamics.sample_tasks(_SAMPLED_TASKS, seed=0)
    tasks = [read_task(task, dynamics, index) for index, task in enumerate(sampled)]
    done = ["shapes", "capture", "devices", "spaces", f"{len(names)} attributes"]
    faults: list[str] = []
    with seeded_globals(0, _CPU), torch.no_grad():
        try:
            # First, since a branch on one shared task would raise a less helpful error below.
            faults += capture_faults(dynamics, tasks)
            faults += list(impurities(dynamics, tasks)) or mixed_rows(dynamics, tasks, steps)
            faults += filter(None, [draws := global_draws(dynamics, tasks)])
            faults += value_faults(dynamics, tasks, steps)
            if not draws:
                idle = idle_attributes(dynamics, varied_tasks(dynamics, tasks), names, steps)
                faults += [
                    f"{each} If random actions cannot show it, name it in `rare`." for each in idle
                ]
            if not faults:
                faults += device_faults(dynamics, tasks)
            if reference is not None and not faults:
                from sequoia.envs.native.checking.reference import compare

                done.append(compare(dynamics, reference, tasks, steps))
        except Fault as fault:
            faults.append(str(fault))
    _raise_any(dynamics, faults)
    return f"{type(dynamics).__name__} passed: {', '.join(done)}."


def inspect_dynamics(dynamics: Dynamics, tasks: Sequence[TaskValues]) -> list[str]:
    """Refuse what would make a run's scores wrong, and return notes on what is doubtful."""
    varied = [name for name in tasks[0] if any(task[name] != tasks[0][name] for task in tasks)]
    with seeded_globals(0, _CPU), torch.no_grad():
        try:
            _raise_any(dynamics, list(impurities(dynamics, tasks)))
            _raise_any(dynamics, list(mixed_rows(dynamics, tasks, _STEPS_BEFORE_A_RUN)))
            notes = value_faults(dynamics, tasks, _STEPS_BEFORE_A_RUN)
            draws = global_draws(dynamics, tasks)
            notes += (
                [draws] if draws else idle_attributes(dynamics, tasks, varied, _STEPS_BEFORE_A_RUN)
            )
        except Fault as fault:
            _raise_any(dynamics, [str(fault)])
    return [f"In {type(dynamics).__name__}: {each}" for each in notes]


def check_declarations(dynamics: Dynamics) -> None:
    """Refuse sizes, spaces and attributes that no run could work with."""
    name = type(dynamics).__name__
    least = {"max_episode_steps": 1, "state_size": 1, "nb_draws": 0, "nb_step_draws": 0}
    for field, bound in least.items():
        if not isinstance(value := getattr(dynamics, field, None), int) or value < bound:
            raise UsageError(f"{name}.{field} must be a whole number from {bound}, not {value!r}.")
    for field, kinds in (("observation_space", ARRAY_SPACES), ("action_space", GUARDED_SPACES)):
        method = getattr(dynamics, field)
        if not callable(method) or not isinstance(method(), kinds):
            allowed = " or ".join(each.__name__ for each in kinds)
            raise UsageError(f"{name}.{field} must be a method that returns a {allowed}.")
    for key, each in dynamics.attributes.items():
        if not isinstance(each, Attribute) or isinstance(each.default, list):
            raise UsageError(
                f"The attribute {key} of {name} must be an Attribute of a number or a tuple, not "
                f"{shown(each)}."
            )
        if each.sampled and not each.sampled[0] * each.sampled[1] > 0:
            raise UsageError(
                f"The attribute {key} of {name} is sampled log-uniformly, so its range cannot "
                "reach 0. For other draws, override sample_tasks."
            )


def _raise_any(dynamics: Dynamics, faults: list[str]) -> None:
    if faults := list(dict.fromkeys(faults)):
        head = f"{type(dynamics).__name__} has {len(faults)} problem{'s' * (len(faults) > 1)}."
        items = (
            f"{n}. {textwrap.indent(each, '   ').lstrip()}" for n, each in enumerate(faults, 1)
        )
        raise UsageError("\n\n".join([head, *items])) from None
