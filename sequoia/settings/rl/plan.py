"""The plan of a run in an RL Setting, and the environments that it asks for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sequoia.config.options import as_json
from sequoia.config.setting_options import DEFAULT_VALID_PERCENT
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import EnvRequest, TaskClock
from sequoia.envs.scores import TrainingCurves
from sequoia.results.records import tested_after
from sequoia.settings.loop import Phase
from sequoia.settings.plan import Plan, batch_size_of, check_fit, config_of
from sequoia.settings.rl.benchmarking import adopt_presets, record_of
from sequoia.settings.rl.fingerprints import fingerprints_of

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting


def plan_rl(setting: RLSetting, method: Method) -> Plan[RLSetting]:
    presets = adopt_presets(setting, method)
    family = setting.family
    check_fit(setting, method, family.name, family.observation_space, family.action_space)
    schedule, device = setting.schedule, resolve_device(setting.device)
    batch_size = batch_size_of(setting, method)
    nb_tasks, stages = len(schedule.tasks), len(schedule.starts)
    steps_per_task = schedule.total_steps // stages
    valid_steps = setting.valid_steps_per_task
    if valid_steps is None:
        valid_steps = steps_per_task * DEFAULT_VALID_PERCENT // 100

    stretches: list[tuple[int | None, int, int]] = [(None, 0, schedule.total_steps)]
    if setting.assumptions.fits_each_task:
        stretches = list(zip(schedule.labels, schedule.starts, schedule.spans, strict=True))
    valid_per_fit = valid_steps * stages // len(stretches)
    _check_budgets(setting, batch_size, valid_per_fit)
    if setting.reset_every and setting.reset_every % batch_size:
        raise UsageError(f"reset_every must be a multiple of the batch size, {batch_size:,}.")
    every = setting.full_test_every or getattr(setting.benchmark, "full_test_every", 1)
    phases = tuple(
        Phase(
            task,
            start,
            start + span,
            span - span % batch_size,
            valid_per_fit - valid_per_fit % batch_size,
            tested_after(stage, len(stretches), nb_tasks, every),
        )
        for stage, (task, start, span) in enumerate(stretches)
    )

    resolved = {
        "benchmark": setting.benchmark and setting.benchmark.source,
        "dataset": as_json(setting.resolved_dataset),
        "dataset_kwargs": as_json(setting.resolved_dataset_kwargs),
        "nb_tasks": nb_tasks,
        "train_steps_per_task": steps_per_task,
        "cycles": _unless_plain(setting, "cycles", schedule.cycles, 1),
        "score": _unless_plain(setting, "score", setting.family.score, "return"),
        "valid_steps_per_task": valid_steps,
        "full_test_every": _unless_plain(setting, "full_test_every", every, 1),
        "task_order": None if _is_as_listed(setting) else as_json(setting.task_order),
        "test_tasks": _stored_test_tasks(setting),
        "batch_size": batch_size,
        "max_episode_steps": setting.family.shared_episode_limit,
        "device": str(device),
    }
    config = config_of(setting, resolved, method)
    if setting.benchmark:
        # A user's benchmark file may be edited between two runs.
        config["benchmark_fingerprint"] = setting.benchmark.config_fingerprint
    record = setting.benchmark and record_of(setting, batch_size, valid_steps, presets)
    return Plan(
        setting=setting,
        device=device,
        batch_size=batch_size,
        phases=phases,
        config=config,
        fingerprints=fingerprints_of(setting, method),
        environment=family.name,
        max_episode_steps=family.max_episode_steps,
        benchmark=record,
    )


def _unless_plain(setting: RLSetting, name: str, value: Any, plain: Any) -> Any:
    """Leave unset what needs no saying, so that the run joins those stored without the option."""
    return None if value == plain == getattr(setting.benchmark, name, plain) else value


def _is_as_listed(setting: RLSetting) -> bool:
    return setting.task_order in (None, tuple(range(len(setting.order))))


def _stored_test_tasks(setting: RLSetting) -> Any:
    """An empty list says something only where it takes a benchmark's away."""
    is_plain = not (setting.test_tasks or getattr(setting.benchmark, "test_tasks", None))
    return None if is_plain else as_json(setting.test_tasks)


def _check_budgets(setting: RLSetting, batch_size: int, valid_per_fit: int) -> None:
    one_batch = f"below one batch of {batch_size:,}"
    if setting.batch_size is None:
        one_batch += " (the Method's preferred batch_size)"
    schedule = setting.schedule
    if setting.assumptions.task_change == "drawn":
        if schedule.total_steps < batch_size:
            raise UsageError(
                f"nb_tasks * train_steps_per_task is {schedule.total_steps:,}, {one_batch}."
            )
    elif (shortest := min(schedule.spans)) < batch_size:
        if not isinstance(setting.train_task_schedule, dict):
            raise UsageError(f"train_steps_per_task is {shortest:,}, {one_batch}.")
        task = setting.order[schedule.labels[schedule.spans.index(shortest)]]
        raise UsageError(f"train_task_schedule gives task {task} {shortest:,} steps, {one_batch}.")
    elif not setting.assumptions.fits_each_task:
        last_batch = (schedule.total_steps // batch_size - 1) * batch_size
        if last_batch < schedule.starts[-1]:
            raise UsageError(
                f"The last task starts at step {schedule.starts[-1]:,}, after the last batch of "
                f"{batch_size:,} has begun. Raise train_steps_per_task, or lower batch_size."
            )
    if setting.valid_steps_per_task and valid_per_fit < batch_size:
        raise UsageError(f"valid_steps_per_task is {setting.valid_steps_per_task:,}, {one_batch}.")


def request_of(plan: Plan, stream: str, clock: TaskClock) -> EnvRequest:
    """Describe the environments of a stream: `train`, `valid` or `test`."""
    setting, assumptions = plan.setting, plan.setting.assumptions
    is_test = stream == "test"
    return EnvRequest(
        schedule=setting.schedule,
        task_change=assumptions.task_change,
        num_envs=plan.batch_size,
        seed=derive_seed(setting.seed, stream),
        device=plan.device,
        shows_labels=assumptions.labels_in_testing if is_test else assumptions.labels_in_training,
        clock=clock,
        # Few Methods validate, so that gets no worker processes.
        num_workers=0 if stream == "valid" else setting.num_workers,
        timeout=setting.env_timeout,
    )


def curves_of(plan: Plan, clock: TaskClock) -> TrainingCurves:
    """Return empty training curves for a plan's tasks."""
    stepwise = plan.setting.assumptions.task_change == "stepwise"
    schedule, stretch = plan.setting.schedule, plan.setting.reset_every
    return TrainingCurves(schedule, clock, stepwise=stepwise, stretch=stretch)
