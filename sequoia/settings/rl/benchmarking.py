"""The presets that a Setting's benchmark lends to a Method."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sequoia.config.component import Component
from sequoia.config.names import LATER_NAMES, fold, resolve_keys
from sequoia.config.options import as_json, option_names, read_option
from sequoia.config.setting_options import DEFAULT_VALID_PERCENT, TEST_EPISODES
from sequoia.core.method import Method
from sequoia.results.records import BenchmarkRecord, keeps_reference
from sequoia.settings.benchmarks import benchmark_names

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting

#: Of the Methods and the strategies, whose classes load only on first use.
BUILT_IN_NAMES = (
    *("random", "ppo", "appo", "base", "sac", "dqn", "mbpo", "mapo"),
    *("sb3_ppo", "sb3_a2c", "sb3_dqn", "sb3_sac", "sb3_td3"),
    *("ewc", "mas", "l2", "clone", "agem", "packnet", "replay", "clear"),
    *("l2_init", "shrink_perturb", "redo", "reset"),
    *LATER_NAMES,
)


def adopt_presets(setting: RLSetting, method: Method) -> str:
    """Fill in what the user left unset. Return `tuned`, `untuned`, `overridden` or `none`."""
    benchmark, components = setting.benchmark, method.components()
    presets = benchmark.presets if benchmark else {}
    if benchmark and benchmark.name in benchmark_names():
        # Our presets under such a name are for our class, and not for the user's namesake.
        taken = {fold(each.get_name()) for each in components if not _is_built_in(each)}
        taken &= {*LATER_NAMES}
        presets = {name: each for name, each in presets.items() if not taken & {*name.split("+")}}
    learner = method.adopt_presets(presets)
    prefix = f"{learner}+"
    for_learner = {name.removeprefix(prefix): name for name in presets if name.startswith(prefix)}
    offered = presets | {name: presets[key] for name, key in for_learner.items()}
    names = [learner, *(each.adopt_presets(offered) for each in components[1:])]
    found = [for_learner.get(name or "", name) for name in names]
    if benchmark and benchmark.name not in benchmark_names():
        _warn_of_misspellings(
            presets.keys() - found, [c for c, f in zip(components, found, strict=True) if not f]
        )
    if not any(found):
        return "none"
    standing = "tuned"
    # A strategy's bare presets were tuned on PPO, if the benchmark knows PPO.
    lends_bare_presets = bool(for_learner) or (learner != "ppo" and "ppo" in presets)
    for name, component in zip(found, components, strict=True):
        if name and _differs_from(presets[name], component.hparams):
            return "overridden"
        # A subclass gets its ancestor's presets, which were not tuned for it.
        own = fold(component.get_name())
        own = prefix + own if lends_bare_presets and component is not method else own
        is_tuned = name == own and name not in benchmark.untuned
        if not is_tuned and (name or component.needs_tuning):
            standing = "untuned"
    return standing


def _is_built_in(component: Component) -> bool:
    return type(component).__module__.startswith("sequoia.")


def _differs_from(presets: Mapping[str, Any], hparams: Any) -> bool:
    presets = resolve_keys(presets, option_names(type(hparams)), "preset option")
    return any(
        getattr(hparams, name) != read_option(type(hparams), name, value)
        for name, value in presets.items()
    )


def _warn_of_misspellings(unused: Iterable[str], without_presets: list[Component]) -> None:
    known = {*BUILT_IN_NAMES, *_registered_names(Component)}
    for component in without_presets:
        own = fold(component.get_name())
        # Another Method's presets are no misspelling, however like this one's its name is.
        doubtful = [name for name in unused if name == own or not known >= {*name.split("+")}]
        if near := difflib.get_close_matches(own, doubtful, n=1):
            warnings.warn(
                f"The benchmark has presets for {near[0]!r}, and none apply to "
                f"{component.get_name()}. Presets go by registered names.",
                stacklevel=2,
            )


def _registered_names(kind: type[Component]) -> Iterator[str]:
    for each in kind.__subclasses__():
        yield fold(vars(each).get("_registered_name", ""))
        yield from _registered_names(each)


def record_of(
    setting: RLSetting, batch_size: int, valid_steps: int, presets: str
) -> BenchmarkRecord:
    """Describe the benchmark as this Setting uses it."""
    benchmark, schedule = setting.benchmark, setting.schedule
    count = len(schedule.tasks)
    steps = schedule.total_steps // len(schedule.starts)
    has_its_tasks = as_json(setting.listed_tasks) == as_json(benchmark.tasks[:count])
    has_its_test_tasks = as_json(setting.resolved_test_tasks) == as_json(benchmark.test_tasks or [])
    limit = (
        setting.family.max_episode_steps
        if benchmark.max_episode_steps
        else setting.max_episode_steps
    )
    is_kept = {
        "dataset": setting.resolved_dataset == benchmark.first_environments(count),
        "dataset_kwargs": setting.dataset_kwargs is None
        or as_json(setting.dataset_kwargs) == as_json(benchmark.dataset_kwargs),
        "train_task_schedule": has_its_tasks and set(schedule.spans) == {steps},
        "task_order": setting.task_order in (None, tuple(range(count))),
        "test_tasks": has_its_test_tasks,
        "nb_tasks": count == len(benchmark.tasks),
        "train_steps_per_task": steps == benchmark.train_steps_per_task,
        "cycles": schedule.cycles == benchmark.cycles,
        "score": setting.family.score == benchmark.score,
        "valid_steps_per_task": valid_steps == steps * DEFAULT_VALID_PERCENT // 100,
        "test_episodes_per_task": setting.test_episodes_per_task == TEST_EPISODES,
        "reset_every": setting.reset_every is None,
        "max_episode_steps": limit == benchmark.max_episode_steps,
    }
    modified = [name for name, kept in is_kept.items() if not kept]
    other_problem = {"dataset", "dataset_kwargs", "max_episode_steps", "score"} & {*modified}
    constants_hold = has_its_tasks and not other_problem

    def constants(scores: Any) -> list[float] | None:
        return list(scores[:count]) if constants_hold and scores else None

    of_test_tasks = benchmark.test_scores if constants_hold and has_its_test_tasks else None
    test_random, test_solved = of_test_tasks or (None, None)
    certificate = (benchmark.valid_certificate or {}) if keeps_reference(modified) else {}
    # A learning curve lags by an episode of each environment, so its area depends on their number.
    if certificate.get("batch_size", batch_size) != batch_size:
        certificate = {}
    return BenchmarkRecord(
        name=benchmark.name,
        fingerprint=benchmark.config_fingerprint,
        modified=modified,
        random_scores=constants(benchmark.random_score),
        solved_scores=constants(benchmark.solved_score),
        reference_auc=certificate.get("reference_auc"),
        presets=presets,
        test_random_scores=test_random,
        test_solved_scores=test_solved,
    )
