"""What a Setting's benchmark does to a run: it lends presets, and notes what was overridden."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sequoia.core.method import Method
from sequoia.core.names import fold
from sequoia.core.options import as_json
from sequoia.core.setting_options import DEFAULT_VALID_PERCENT, TEST_EPISODES
from sequoia.results import BenchmarkRecord

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting


def adopt_presets(setting: RLSetting, method: Method) -> str:
    """Fill in what the user left unset. Return `tuned`, `untuned`, or `none` if nothing was."""
    benchmark = setting.benchmark
    presets = benchmark.presets if benchmark else {}
    found = [component.adopt_presets(presets) for component in method.components()]
    if not any(found):
        return "none"
    # A subclass gets its ancestor's presets, which were not tuned for it.
    is_tuned = all(
        name == fold(component.get_name()) and name not in benchmark.untuned
        for name, component in zip(found, method.components(), strict=True)
        if name or component.needs_tuning
    )
    return "tuned" if is_tuned else "untuned"


def record_of(setting: RLSetting, valid_steps: int, presets: str) -> BenchmarkRecord:
    """Describe the benchmark as this Setting uses it."""
    benchmark, schedule = setting.benchmark, setting.schedule
    count = len(schedule.tasks)
    steps = schedule.total_steps // count
    has_its_tasks = as_json(schedule.tasks) == as_json(benchmark.tasks[:count])
    is_kept = {
        "dataset": setting.resolved_dataset == benchmark.dataset,
        "train_task_schedule": has_its_tasks and set(schedule.spans) == {steps},
        "nb_tasks": count == len(benchmark.tasks),
        "train_steps_per_task": steps == benchmark.train_steps_per_task,
        "valid_steps_per_task": valid_steps == steps * DEFAULT_VALID_PERCENT // 100,
        "test_episodes_per_task": setting.test_episodes_per_task == TEST_EPISODES,
        "max_episode_steps": setting.family.max_episode_steps == benchmark.max_episode_steps,
    }
    modified = [name for name, kept in is_kept.items() if not kept]
    constants_hold = has_its_tasks and is_kept["dataset"] and is_kept["max_episode_steps"]

    def constants(scores: Any) -> list[float] | None:
        return list(scores[:count]) if constants_hold and scores else None

    certificate = {} if modified else benchmark.valid_certificate or {}
    return BenchmarkRecord(
        name=benchmark.name,
        fingerprint=benchmark.fingerprint,
        modified=modified,
        random_scores=constants(benchmark.random_score),
        solved_scores=constants(benchmark.solved_score),
        reference_auc=certificate.get("reference_auc"),
        presets=presets,
    )
