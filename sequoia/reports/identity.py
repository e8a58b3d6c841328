"""What a run is: which runs are ranked together, and the command that runs it again."""

import json
import shlex
import sys
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sequoia.config.names import fold
from sequoia.config.setting_options import Backend, RLSettingOptions, SLSettingOptions
from sequoia.config.stored import (
    WHERE_RUNNERS_RUN,
    NoCommand,
    defaults_of,
    flag_words,
    has_default_valid_steps,
)
from sequoia.core.errors import UsageError
from sequoia.results.fingerprints import CALLABLE_OPTIONS, Fingerprints
from sequoia.results.records import BenchmarkRecord

#: How and where a run was computed. Runs that differ only in these are seeds of one row.
EXECUTION_OPTIONS = ("seed", "device", "backend", "num_workers", "env_timeout", "checkpoint_every")
#: Options of the Setting that an entrant may choose. Any other option makes another board.
ENTRANT_OPTIONS = ("batch_size", "eval_every", "full_test_every")
METHOD_MARK = "code"
_METHOD_KEYS = ("name", "options", "strategies")
# They change no score, and the machine at hand may want others.
_LEFT_OUT = ("name", "seed", "num_workers", "env_timeout", "checkpoint_every")
_SET_BY_BENCHMARK = (
    "dataset",
    "dataset_kwargs",
    "nb_tasks",
    "train_steps_per_task",
    "cycles",
    "score",
    "valid_steps_per_task",
    "test_episodes_per_task",
    "max_episode_steps",
    "train_task_schedule",
    "test_tasks",
)
#: Whose options they are: its kind, its name, and the path of a class that is not built in.
_Owner = tuple[str, str, str | None]


@dataclass(frozen=True)
class Identity:
    """What a run is, whether or not it has finished."""

    config: dict[str, Any]
    #: With its constants by task number, as they are for every order.
    benchmark: BenchmarkRecord | None
    #: None for an unfinished run, whose folder names neither this nor the benchmark's version.
    environment: str | None
    #: The folder of the sweep that it is a trial of. Such runs were picked from by their scores.
    sweep: str | None = None
    fingerprints: Fingerprints | None = None
    #: What tells it from runs with the same configuration, where there are such: short digests of
    #: its `inputs`, its `environment_code` and its Method's `code`.
    marks: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setting, method = self.config["setting"], self.config["method"]
        texts = [setting["name"], method["name"], self.environment or ""]
        texts += [method.get("class", ""), *method.get("strategy_classes", {}).values()]
        if self.benchmark:
            record = self.benchmark
            texts += [record.name, record.fingerprint, record.presets, *record.modified]
        budget = "epochs_per_task" if setting.get("score") == "accuracy" else "train_steps_per_task"
        counts = [setting[name] for name in ("seed", "nb_tasks", budget)]
        counts += [setting["cycles"]] if setting.get("cycles") is not None else []
        if any(type(each) is not str for each in texts) or {*map(type, counts)} != {int}:
            raise TypeError("a name, seed or budget is of the wrong type")
        # Fails here, where the file can still be named, on NaN or on options that are no mapping.
        json.dumps([self.conditions, self.options, self.config], allow_nan=False)

    @property
    def seed(self) -> int:
        return self.config["setting"]["seed"]

    @property
    def method(self) -> str:
        return self.config["method"]["name"]

    @property
    def setting_options(self) -> dict[str, Any]:
        """The options that set the problem. An unset one equals one that a version lacked."""
        others = ("name", *EXECUTION_OPTIONS, *ENTRANT_OPTIONS)
        options = self.config["setting"].items()
        return {name: value for name, value in options if name not in others and value is not None}

    @property
    def conditions(self) -> dict[str, Any]:
        """Everything that the runs of one board share."""
        shared = {"setting": self.config["setting"]["name"], "environment": self.environment}
        shared |= self.setting_options | ({"sweep": self.sweep} if self.sweep else {})
        shared |= {name: each for name, each in self.marks.items() if name != METHOD_MARK}
        if record := self.benchmark:
            # By name and content, since a benchmark's file has another path on another machine.
            shared |= {
                "benchmark": record.name,
                "fingerprint": record.fingerprint,
                "modified": sorted(record.modified),
                "random_scores": record.random_scores,
                "solved_scores": record.solved_scores,
            }
            if not record.modified:
                shared.pop("train_task_schedule", None)
            if "test_tasks" not in record.modified:
                shared.pop("test_tasks", None)
        return shared

    @property
    def components(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and the options of the learner, and of each strategy."""
        method = self.config["method"]
        return [(self.learner, method["options"]), *method.get("strategies", {}).items()]

    @property
    def method_flags(self) -> dict[str, Any]:
        """The options of the learner and its strategies, under their flags' names."""
        return {
            f"{fold(component)}.{name}": value
            for component, options in self.components
            for name, value in options.items()
            if name not in WHERE_RUNNERS_RUN
        }

    @property
    def learner(self) -> str:
        strategies = self.config["method"].get("strategies", {})
        return self.method.rsplit("+", len(strategies))[0]

    @property
    def options(self) -> dict[str, Any]:
        """Everything besides the Method's name that the runs of one row share."""
        setting, method = self.config["setting"], self.config["method"]
        chosen = {name: setting.get(name) for name in ENTRANT_OPTIONS}
        if chosen["full_test_every"] is None:
            del chosen["full_test_every"]
        others = {name: value for name, value in method.items() if name not in _METHOD_KEYS}
        code = {name: each for name, each in self.marks.items() if name == METHOD_MARK}
        return self.method_flags | chosen | others | code

    @property
    def row_key(self) -> str:
        """Equal for the runs of one row, on one board."""
        return key_of([self.method, self.options])


def key_of(content: Any) -> str:
    """Return text that is equal for equal JSON values."""
    return json.dumps(content, sort_keys=True)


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
    if has_default_valid_steps(setting):
        flags.pop("valid_steps_per_task", None)
    flags |= identity.method_flags | {"seed": identity.seed}
    words = [word for name, value in flags.items() for word in flag_words(name, value)]
    return shlex.join(["sequoia", *words])


def _method_argument(identity: Identity) -> str:
    method = identity.config["method"]
    if method.get("arguments") or method.get("strategy_arguments"):
        raise NoCommand("it was built in Python with arguments that are no options")
    for component, options in identity.components:
        made = identity.fingerprints.python_options(component) if identity.fingerprints else []
        for name in CALLABLE_OPTIONS:
            if name in made or str(options.get(name)).startswith("__main__:"):
                raise NoCommand(f"its {name} was given in Python, and has no path to import")
    classes = method.get("strategy_classes", {})
    parts = [method.get("class", identity.learner)]
    parts += [classes.get(name, name) for name in method.get("strategies", {})]
    for part in parts:
        if part.startswith("__main__:") or "<locals>" in part:
            raise NoCommand(f"the class {part} cannot be imported")
    return "+".join(parts)


def fill_in_added_options(identities: Iterable[Identity]) -> None:
    """Complete the configs in place. Only Methods' options that some runs lack load torch."""
    groups: dict[_Owner, list[dict[str, Any]]] = defaultdict(list)
    for identity in identities:
        for owner, options in _options_by_owner(identity):
            groups[owner].append(options)
    for owner, group in groups.items():
        names = {name for options in group for name in options}
        if any(len(options) < len(names) for options in group):
            defaults = {name: each for name, each in _defaults(*owner).items() if name in names}
            for options in group:
                options |= defaults | options


def _options_by_owner(identity: Identity) -> Iterator[tuple[_Owner, dict[str, Any]]]:
    setting, method = identity.config["setting"], identity.config["method"]
    yield ("setting", setting["name"], None), setting
    yield ("method", identity.learner, method.get("class")), method["options"]
    for name, options in method.get("strategies", {}).items():
        yield ("strategy", name, method.get("strategy_classes", {}).get(name)), options


def _defaults(kind: str, name: str, path: str | None) -> dict[str, Any]:
    if kind == "setting":
        return defaults_of(SLSettingOptions if name.endswith("_sl") else RLSettingOptions)
    from sequoia.config.component import Component
    from sequoia.methods.registry import METHODS
    from sequoia.methods.strategies.strategy import STRATEGIES

    registry = METHODS if kind == "method" else STRATEGIES
    try:
        # A folder may be a stranger's, so nothing is imported only because it says so.
        component: Any = registry.find(name) if name in registry.names() else None
    except UsageError:
        return {}
    if path is not None:
        module, _, qualname = path.partition(":")
        component = getattr(sys.modules.get(module), "__dict__", {}).get(qualname)
    is_known = isinstance(component, type) and issubclass(component, Component)
    return defaults_of(component.HParams) if is_known else {}
