"""The `list` and `info` commands."""

import contextlib
import dataclasses
import inspect
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sequoia.cli import flags
from sequoia.config.extras import EXTRAS, install_command, is_installed
from sequoia.config.names import fold, resolve_name
from sequoia.config.options import as_json
from sequoia.config.yaml_files import is_path
from sequoia.core.errors import UsageError, printable, printable_lines
from sequoia.core.method import Method
from sequoia.core.terminal import show
from sequoia.envs.native import NATIVE_ENVS, Dynamics
from sequoia.envs.native.dynamics import Attribute
from sequoia.envs.native.family import options_of
from sequoia.envs.suites import SUITES, ids_in
from sequoia.experiments.certificates import certificate_text
from sequoia.experiments.config_files import choose_method
from sequoia.methods.registry import METHODS, Registry
from sequoia.methods.strategies.strategy import STRATEGIES, Strategy
from sequoia.settings.benchmarks import Benchmark, benchmark_names, read_benchmark
from sequoia.settings.tree import SETTINGS, AnySetting


def list_command(_: flags.Flags) -> None:
    """Carry out `sequoia list`."""
    list_all()


def info_command(given: flags.Flags) -> None:
    """Carry out `sequoia info NAME`."""
    describe(given.operands[0])


def list_all() -> None:
    """Print every Setting, benchmark, Method, strategy, environment, suite and extra."""
    _print_table(["Setting", ""], ([name, _headline(each)] for name, each in SETTINGS.items()))
    _print_table(
        ["Benchmark", "", "Certificate", "Extra"],
        (
            [each.name, each.description, _standing(each), _needs(each.extras)]
            for each in map(_benchmark, benchmark_names())
        ),
    )
    for kind, registry in (("Method", METHODS), ("Strategy", STRATEGIES)):
        _print_table(
            [kind, ""], ([name, _headline_in(registry, name)] for name in registry.names())
        )
    _print_table(
        ["Environment", "Actions", "Episode limit"],
        (
            [name, str(each.action_space()), str(each.max_episode_steps)]
            for name, each in NATIVE_ENVS.items()
        ),
    )
    _print_table(
        ["Suite", "", "For example"],
        ([name, each.description, f"{name}/{each.example}"] for name, each in SUITES.items()),
    )
    _print_table(
        ["Extra", "Installed", "To install it, in a clone"],
        (
            [name, "yes", ""] if is_installed(name) else [name, "no", install_command(name)]
            for name in EXTRAS
        ),
    )


def describe(name: str) -> None:
    """Print what there is to know of one name, or of a benchmark's file."""
    if not (is_path(name) or ":" in name or "+" in name):
        known = [*SETTINGS, *benchmark_names(), *METHODS.names(), *STRATEGIES.names(), *NATIVE_ENVS]
        name = resolve_name(name, [*known, *SUITES], "name")
    if name in SETTINGS:
        _describe_setting(SETTINGS[name])
    elif name in benchmark_names() or is_path(name):
        _describe_benchmark(_benchmark(name))
    elif name in STRATEGIES.names():
        _describe_strategy(STRATEGIES.find(name))
    elif name in SUITES:
        show(f"{name}\n{SUITES[name].description}\n")
        show(textwrap.fill(f"Datasets: {', '.join(ids_in(name))}", 100, break_on_hyphens=False))
    elif name in NATIVE_ENVS:
        _describe_environment(name, NATIVE_ENVS[name])
    else:
        choice = choose_method(name)
        _describe_method(choice.method_class)
        for strategy in choice.strategy_classes:
            _describe_strategy(strategy)


def _describe_setting(setting: type[AnySetting]) -> None:
    methods = [name for name in METHODS.names() if _applies(name, setting)]
    show(f"{setting.name} ({setting.__name__})\n{_headline(setting)}\n")
    show(f"Parents: {', '.join(parent.__name__ for parent in setting.__bases__)}")
    show(f"Calls of fit: {'one a task' if setting.assumptions.fits_each_task else 'one'}")
    show(f"Methods: {', '.join(methods)}")
    _print_options(setting, "")


def _describe_method(method: type[Method]) -> None:
    settings = [name for name, setting in SETTINGS.items() if method.is_applicable(setting)]
    show(f"{printable(method.get_name())} ({method.__name__})\n{_headline(method)}\n")
    show(f"Settings: {', '.join(settings)}")
    show(f"Preferred batch size: {method.preferred_batch_size}")
    _print_options(method.HParams, f"{fold(method.get_name())}.")


def _describe_strategy(strategy: type[Strategy]) -> None:
    show(f"{printable(strategy.get_name())} ({strategy.__name__})\n{_headline(strategy)}\n")
    with contextlib.suppress(TypeError):
        usual = strategy()
        settings = [name for name, each in SETTINGS.items() if not usual.refusal(each.assumptions)]
        show(f"Settings, with its default options: {', '.join(settings)}")
    _print_options(strategy.HParams, f"{fold(strategy.get_name())}.")


def _describe_benchmark(benchmark: Benchmark) -> None:
    limit = benchmark.max_episode_steps or "the environment's own"
    show(f"{printable(benchmark.name)}\n{benchmark.description}\n")
    dataset = as_json(benchmark.dataset)
    names = ", ".join(map(str, dataset)) if isinstance(dataset, list) else dataset
    show(f"Dataset: {names}\nEpisode limit: {limit}")
    if benchmark.dataset_kwargs:
        show(f"Its arguments: {as_json(benchmark.dataset_kwargs)}")
    for extra in benchmark.extras:
        remedy = f"not installed. In a clone, run: {install_command(extra)}"
        show(f"Extra: {extra}, {'installed' if is_installed(extra) else remedy}")
    cycles = f", for {benchmark.cycles} cycles" if benchmark.cycles > 1 else ""
    steps = f"{benchmark.train_steps_per_task:,} steps each{cycles}"
    show(f"Tasks: {len(benchmark.tasks)}, of {steps}")
    if benchmark.test_tasks:
        show(f"Held-out tasks: {len(benchmark.test_tasks)}")
    unit = "success rate" if benchmark.score == "success" else "return"
    show(f"Score: {unit}")
    if benchmark.random_score and benchmark.solved_score:
        low, high = map(_span, (benchmark.random_score, benchmark.solved_score))
        show(f"Normalised score: 0 at a {unit} of {low}, and 1 at {high}")
    if benchmark.published_score:
        show(f"Published {unit}: {_span(benchmark.published_score)}. {benchmark.published_in}")
    show(f"Fingerprint: {benchmark.fingerprint}")
    if benchmark.presets:
        _print_table(
            ["Preset", "Options", ""],
            (
                [
                    name,
                    ", ".join(f"{key} {_plain(value)}" for key, value in options.items())
                    or "its defaults",
                    "untuned" if name in benchmark.untuned else "tuned",
                ]
                for name, options in benchmark.presets.items()
            ),
        )
    if (certificate := benchmark.valid_certificate) is not None:
        show(certificate_text(certificate))
    else:
        stale = " Its certificate is of another definition." if benchmark.certificate else ""
        how = "`sequoia certify` measures it."
        if benchmark.random_score is None:
            how = "A certificate needs normalised scores, and it has none."
        show(f"Not certified.{stale} {how}")


def _benchmark(name: str) -> Benchmark:
    benchmark = read_benchmark(name)
    assert benchmark is not None
    return benchmark


def _standing(benchmark: Benchmark) -> str:
    if (certificate := benchmark.valid_certificate) is None:
        return "not certified"
    standing = benchmark.measures if certificate["earned"] else f"fails {benchmark.measures}"
    state = certificate.get("headroom", {}).get("state")
    return standing + {"earned": ", headroom", "none": ", no headroom"}.get(state, "")


def _needs(extras: Iterable[str]) -> str:
    return ", ".join(name if is_installed(name) else f"{name} (missing)" for name in extras)


def _plain(value: Any) -> str:
    return f"[{', '.join(map(_plain, value))}]" if isinstance(value, list) else str(value)


def _span(scores: Sequence[float]) -> str:
    low, high = min(scores), max(scores)
    return f"{low:g}" if low == high else f"{low:g} to {high:g}, by task"


def _describe_environment(name: str, dynamics: Dynamics) -> None:
    def origin(key: str, attribute: Attribute) -> str:
        if attribute.sampled:
            return " to ".join(map(str, attribute.sampled))
        return (
            "its own generator" if any(task[key] != first[key] for task in later) else "not sampled"
        )

    first, *later = dynamics.sample_tasks(10, seed=0)
    show(f"{name}\n{_headline(type(dynamics))}\n")
    show(f"Observations: shape {dynamics.observation_space().shape}")
    show(f"Actions: {dynamics.action_space()}\nEpisode limit: {dynamics.max_episode_steps}")
    if options := {key: getattr(dynamics, key) for key in options_of(dynamics)}:
        show(f"Options, for dataset_kwargs: {options}")
    _print_table(
        ["Task attribute", "Default", "Sampled from"],
        ([key, _default_of(each), origin(key, each)] for key, each in dynamics.attributes.items()),
    )


def _default_of(attribute: Attribute) -> str:
    default = attribute.default
    return f"a list of {len(default)} numbers" if isinstance(default, tuple) else str(default)


def _print_options(options: type, prefix: str) -> None:
    if fields := [each for each in dataclasses.fields(options) if each.init]:
        _print_table(["Flag", ""], ([f"--{prefix}{f.name}", flags.describe(f)] for f in fields))


def _headline(described: type) -> str:
    return inspect.cleandoc(described.__doc__ or "").partition("\n")[0]


def _headline_in(registry: Registry[Any], name: str) -> str:
    # One broken package must not hide the others.
    try:
        found = registry.find(name)
    except UsageError as error:
        return str(error)
    extra = getattr(found, "extra", None)
    needs = f" Extra: {_needs([extra])}." if isinstance(extra, str) and extra in EXTRAS else ""
    return _headline(found) + needs


def _applies(name: str, setting: type[AnySetting]) -> bool:
    try:
        return METHODS.find(name).is_applicable(setting)
    except UsageError:
        return False


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*map(printable_lines, row))
    Console(markup=False, emoji=False, highlight=False).print(table)
