"""Turning Settings, benchmarks and Methods into runs, and into pairs that do not apply."""

import functools
import hashlib
import itertools
import json
import pickle
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import gymnasium

from sequoia.config.fingerprints.sources import main_script
from sequoia.config.names import resolve_keys
from sequoia.config.stored import are_same, dotted_options
from sequoia.config.yaml_files import is_path
from sequoia.core.errors import NotApplicable, UsageError, shown
from sequoia.core.method import Method
from sequoia.experiments.config_files import (
    MethodChoice,
    SettingChoice,
    choose_method,
    choose_setting,
)
from sequoia.experiments.grid.ablations import combinations, read_varied
from sequoia.experiments.grid.options import SETTING_OPTIONS
from sequoia.experiments.grid.runs import GridRun, MethodFactory, build_method
from sequoia.settings import RLSetting
from sequoia.settings.benchmarks import read_benchmark
from sequoia.settings.held_out import datasets_in
from sequoia.settings.monitor import Monitor
from sequoia.settings.plan import plan_run
from sequoia.settings.tree import AnySetting


@dataclass(frozen=True)
class Skipped:
    """A Setting, benchmark and Method that do not go together."""

    setting: str
    benchmark: str | None
    method: str
    reason: str


@dataclass
class Grid:
    """The runs to train, in order."""

    runs: list[GridRun] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def plan_grid(
    settings: Sequence[Any],
    benchmarks: Sequence[Any],
    methods: Sequence[Any],
    seeds: Iterable[int],
    options: Mapping[str, Any],
    vary: Mapping[str, Any] | None = None,
) -> Grid:
    """Plan every combination. `options` and `vary` hold a Setting's, and those such as `ppo.lr`."""
    choices = [read_method(each) for each in methods]
    setting_options, method_options = split_options(options, choices)
    varied = read_varied(vary or {}, _options_of(choices), {*setting_options, *method_options})
    entrants = [
        (given, _source_of(each), _factory_of(each, method_options | values), values)
        for given, each in zip(methods, choices, strict=True)
        for values in combinations(varied, _options_of([each]))
    ]

    grid, taken = Grid(), dict[str, GridRun]()
    sources: dict[str, tuple[Any, ...]] = {}
    for setting, benchmark, (method, source, make, values) in itertools.product(
        settings, benchmarks or [None], entrants
    ):
        own = setting_options | {name: values[name] for name in SETTING_OPTIONS if name in values}
        choice = with_options(read_setting(setting), benchmark, own)
        names = _label(choice.setting_class.name, setting), _label(make().full_name(), method)
        try:
            run = plan_pair(choice, make)
        except NotApplicable as reason:
            name = getattr(choice.options.get("benchmark"), "name", None)
            grid.skipped.append(Skipped(names[0], name, names[1] + _marks(values), str(reason)))
            continue
        tasks = run.benchmark["name"] if run.benchmark else run.environment
        # As they were read, so that 1e-3 and 0.001 are one row.
        read = run.config["setting"] | dotted_options(run.config["method"])
        row = names[1] + _marks({name: read[name] for name in values})
        folder = "/".join(map(safe_name, [names[0], tasks, row]))
        twins = [name for name in taken if name.partition("~")[0] == folder]
        same = next((name for name in twins if _is_same_problem(taken[name], run)), None)
        if same is None:
            folder += f"~{len(twins) + 1}" if twins else ""
            taken[folder] = replace(run, folder=f"{folder}/seed0")
            sources[folder] = (choice.setting_class, source)
        elif sources[same] != (choice.setting_class, source):
            raise UsageError(
                f"Two entries for {names[1]} in {names[0]} are different objects with the same "
                "configuration, so no folder or board could tell their runs apart. Leave one out, "
                "or give them different names, options or constructor arguments."
            )
    # Seed by seed: workers then start on different graphs to compile, and a grid that is
    # cut short has as many seeds of each Method.
    grid.runs = [run.with_seed(seed) for seed in seeds for run in taken.values()]
    grid.skipped = list(dict.fromkeys(grid.skipped))
    return grid


def plan_pair(choice: SettingChoice, make: MethodFactory) -> GridRun:
    """Plan seed 0 of one pair, with no folder yet. Raise `NotApplicable` if it cannot run."""
    setting = choice.build({"seed": 0})
    method = build_method(make, setting)
    plan = plan_run(setting, method)
    _check_accepted(setting, method)
    ids = []
    if isinstance(setting, RLSetting):
        dataset = setting.resolved_dataset
        ids = [*dataset] if isinstance(dataset, tuple) else [dataset]
        ids += datasets_in(setting.resolved_test_tasks)
    return GridRun(
        folder="",
        # With `auto`, a machine of another kind would train another run.
        setting=replace(choice, options=choice.options | {"device": str(plan.device)}),
        make_method=make,
        config=json.loads(json.dumps(plan.config)),
        benchmark=asdict(plan.benchmark) if plan.benchmark else None,
        environment=plan.environment,
        fingerprints=plan.fingerprints,
        component_names={type(each): each.get_name() for each in method.components()},
        env_specs={id: spec for id, spec in gymnasium.registry.items() if id in ids},
        script=main_script(),
        is_pinned=":" in setting.device,
    )


def read_setting(given: Any) -> SettingChoice:
    """Read a Setting's name, file or class."""
    if isinstance(given, type) and issubclass(given, AnySetting):
        return SettingChoice(given, {})
    if not isinstance(given, str | Path):
        raise UsageError(f"A grid's Setting is a name, a YAML file or a class, not {shown(given)}.")
    return choose_setting(str(given))


def read_method(given: Any) -> MethodChoice | Method:
    """Read a Method's name, file or class. An instance stands for itself."""
    if isinstance(given, Method):
        return given
    if isinstance(given, type) and issubclass(given, Method):
        return MethodChoice(given)
    if not isinstance(given, str | Path):
        raise UsageError(
            f"A grid's Method is a name, a YAML file, a class or an instance, not {shown(given)}."
        )
    return choose_method(str(given))


def split_options(
    options: Mapping[str, Any], methods: Sequence[MethodChoice | Method]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the Setting's options, and the Methods'. One that fits neither is an error."""
    options = resolve_keys(options, _options_of(methods), "option")
    shared = {name: options.pop(name) for name in SETTING_OPTIONS if name in options}
    return shared, options


def with_options(choice: SettingChoice, benchmark: Any, given: Mapping[str, Any]) -> SettingChoice:
    """Put a benchmark, if there is one, and other options over those of a Setting's file."""
    benchmark = read_benchmark(choice.options.get("benchmark") if benchmark is None else benchmark)
    named = {"benchmark": benchmark} if benchmark else {}
    return replace(choice, options={**choice.options, **given, **named})


def safe_name(name: str) -> str:
    """Return a folder's name for any text. Different texts get different names."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+@-]{0,99}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:10]
    # The leading mark keeps it apart from every name that needed no change.
    return f"_{re.sub(r'[^A-Za-z0-9+-]+', '_', name)[:60].strip('_')}-{digest}"


def _options_of(methods: Sequence[MethodChoice | Method]) -> list[str]:
    choices = [each for each in methods if isinstance(each, MethodChoice)]
    return [*SETTING_OPTIONS, *(name for each in choices for name in each.option_names)]


def _marks(values: Mapping[str, Any]) -> str:
    """Name the values of the varied options, as a folder can."""
    texts = ("-".join(map(str, x)) if isinstance(x, list) else x for x in values.values())
    return "".join(f"@{name}_{text}" for name, text in zip(values, texts, strict=True))


def _is_same_problem(first: GridRun, second: GridRun) -> bool:
    ours, theirs = first.fingerprints, second.fingerprints
    differs = ours.other_inputs(theirs) or ours.edited(theirs, "environment")
    return are_same(first.config, second.config) and not differs


def _label(name: str, given: Any) -> str:
    is_file = isinstance(given, str | Path) and is_path(str(given))
    return f"{name}@{Path(given).stem}" if is_file else name


def _source_of(method: MethodChoice | Method) -> object:
    """Return what tells Methods apart beside their configuration."""
    if isinstance(method, Method):
        return id(method)
    return method.method_class, method.strategy_classes


def _factory_of(method: MethodChoice | Method, options: Mapping[str, Any]) -> MethodFactory:
    if isinstance(method, Method):
        try:
            return functools.partial(pickle.loads, cloudpickle.dumps(method))
        except Exception as error:
            raise UsageError(
                f"The Method {method.full_name()} cannot be copied for each run: {error}. "
                "Give its class."
            ) from None
    own = {name: value for name, value in options.items() if name in method.option_names}
    return functools.partial(method.build, own)


class _Accepted(Exception):
    pass


class _StopAtStart(Monitor):
    def on_start(self, train_steps: int) -> None:
        raise _Accepted


def _check_accepted(setting: AnySetting, method: Method) -> None:
    """Let the Method's `configure` refuse the Setting, now and not once for every seed."""
    # Any other error will come again in a worker, which records it with its traceback.
    with warnings.catch_warnings(action="ignore"):
        try:
            setting.apply(method, monitors=[_StopAtStart()])
        except UsageError as error:
            raise NotApplicable(str(error)) from None
        except Exception:
            return
