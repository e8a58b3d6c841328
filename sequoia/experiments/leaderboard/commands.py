"""The command that runs a stored configuration again."""

import json
import re
import shlex
import typing
from typing import Any

from sequoia.core.setting_options import Backend
from sequoia.experiments.leaderboard.identity import Identity

# They change no score, and the machine at hand may want others.
_LEFT_OUT = ("name", "seed", "num_workers", "env_timeout", "checkpoint_every")
_SET_BY_BENCHMARK = (
    "dataset",
    "nb_tasks",
    "train_steps_per_task",
    "valid_steps_per_task",
    "test_episodes_per_task",
    "max_episode_steps",
    "train_task_schedule",
)


class NoCommand(Exception):
    """Flags cannot express the run, so any command would train something else."""


def reproducing_command(identity: Identity, backend_used: str | None = None) -> str:
    """Return the shell command for one run, with every option of its Method spelled out."""
    setting = identity.config["setting"]
    is_published = identity.benchmark is not None and not identity.benchmark.modified
    left_out = (*_LEFT_OUT, *_SET_BY_BENCHMARK) if is_published else _LEFT_OUT
    flags = {"setting": setting["name"], "method": _method_argument(identity)}
    flags |= {n: value for n, value in setting.items() if n not in left_out and value is not None}
    if backend_used in typing.get_args(Backend):
        # What `auto` picks depends on the installed tools.
        flags["backend"] = backend_used
    _check_dataset(flags.get("dataset", []))
    flags |= identity.method_flags | {"seed": identity.seed}

    words = ["sequoia"]
    for name, value in flags.items():
        text = _as_text(name, value)
        if not (text.strip() and f"{name}{text}".isprintable()) or "=" in name:
            raise NoCommand(f"{name} cannot be given as a flag")
        words += [f"--{name}={text}"] if text.startswith("--") else [f"--{name}", text]
    return shlex.join(words)


def _method_argument(identity: Identity) -> str:
    method = identity.config["method"]
    if method.get("arguments") or method.get("strategy_arguments"):
        raise NoCommand("it was built in Python with arguments that are no options")
    classes = method.get("strategy_classes", {})
    parts = [method.get("class", identity.learner)]
    parts += [classes.get(name, name) for name in method.get("strategies", {})]
    for part in parts:
        if part.startswith("__main__:") or "<locals>" in part:
            raise NoCommand(f"the class {part} cannot be imported")
    return "+".join(parts)


def _check_dataset(dataset: Any) -> None:
    # A function is stored by its name, which cannot end as an id's version does.
    for entry in dataset if isinstance(dataset, list) else [dataset]:
        if not (isinstance(entry, str) and re.fullmatch(r"\S+-v\d+", entry)):
            raise NoCommand("its dataset is a Python function, or an id without a version")


def _as_text(name: str, value: Any) -> str:
    if name == "train_task_schedule":
        return json.dumps(value)
    if isinstance(value, dict):
        raise NoCommand(f"{name} cannot be given as a flag")
    if isinstance(value, list):
        return f"[{','.join(_as_text(name, item) for item in value)}]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
