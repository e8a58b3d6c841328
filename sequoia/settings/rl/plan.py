"""Everything about a run that is settled, and can be refused, before it starts."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from sequoia.capture import Capturer
from sequoia.config.component import Component
from sequoia.config.options import as_json, options_as_json, read_option
from sequoia.config.setting_options import DEFAULT_VALID_PERCENT, RLSettingOptions
from sequoia.core.devices import resolve_device
from sequoia.core.errors import NotApplicable, UsageError, shown
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import EnvRequest, ScoredEnv, TaskClock
from sequoia.envs.scores import TrainingCurves
from sequoia.results.fingerprints import Fingerprints
from sequoia.results.records import BenchmarkRecord, tested_after
from sequoia.settings.base import SettingView
from sequoia.settings.loop import Phase
from sequoia.settings.rl.benchmarking import adopt_presets, record_of
from sequoia.settings.rl.fingerprints import fingerprints_of

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting


@dataclass(frozen=True)
class Plan:
    """A Setting, resolved for one Method on this machine."""

    setting: RLSetting
    device: torch.device
    batch_size: int
    phases: tuple[Phase, ...]
    #: Every option of the Setting and the Method, as JSON.
    config: dict[str, Any]
    #: With its constants by task number, so that it is the same for every seed.
    benchmark: BenchmarkRecord | None
    fingerprints: Fingerprints

    @property
    def train_steps(self) -> int:
        return sum(phase.train_steps for phase in self.phases)


def plan_run(setting: RLSetting, method: Method) -> Plan:
    """Resolve what the Setting left open, and fill in the Method's presets.

    Raise a `UsageError` if the pair cannot run.
    """
    if not isinstance(method, Method):
        raise UsageError(f"A Setting applies to an instance of a Method, not to {shown(method)}.")
    presets = adopt_presets(setting, method)
    _check_fit(setting, method)
    schedule, device = setting.schedule, resolve_device(setting.device)
    batch_size = setting.batch_size or read_option(
        RLSettingOptions, "batch_size", method.preferred_batch_size, "preferred_batch_size"
    )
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
    config: dict[str, Any] = {
        "setting": {"name": setting.name} | options_as_json(setting) | resolved,
        "method": _describe(method),
    }
    if setting.benchmark:
        # A user's benchmark file may be edited between two runs.
        config["benchmark_fingerprint"] = setting.benchmark.config_fingerprint
    record = setting.benchmark and record_of(setting, batch_size, valid_steps, presets)
    return Plan(
        setting, device, batch_size, phases, config, record, fingerprints_of(setting, method)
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


def _describe(method: Method) -> dict[str, Any]:
    described: dict[str, Any] = {"name": method.full_name(), "options": _options_of(method)}
    if path := _path_of(method):
        described |= {"class": path, "arguments": method._other_arguments}
    for strategy in method.components()[1:]:
        name = strategy.get_name()
        described.setdefault("strategies", {})[name] = _options_of(strategy)
        if path := _path_of(strategy):
            described.setdefault("strategy_classes", {})[name] = path
        if strategy._other_arguments:
            described.setdefault("strategy_arguments", {})[name] = strategy._other_arguments
    return described


def _options_of(component: Component) -> dict[str, Any]:
    hparams = getattr(component, "hparams", None)
    return options_as_json(hparams) if dataclasses.is_dataclass(hparams) else {}


def _path_of(component: Component) -> str | None:
    # Built-in ones go by name alone, so that stored runs outlast a move of their code.
    module, name = type(component).__module__, type(component).__qualname__
    return None if module.startswith("sequoia.") else f"{module}:{name}"


def _check_fit(setting: RLSetting, method: Method) -> None:
    if not method.is_applicable(setting):
        target = getattr(method.target_setting, "name", None)
        reason = f"It is for {target} and its descendants." if target else ""
        if isinstance(setting, method.target_setting or object):
            reason = method.refusal(type(setting)) or ""
        message = f"The Method {method.full_name()} does not apply to {setting.name}. {reason}"
        raise NotApplicable(message.strip())
    for kind, space, supported in (
        ("observations", setting.family.observation_space, method.supported_observation_spaces),
        ("actions", setting.family.action_space, method.supported_action_spaces),
    ):
        if supported is not None and not isinstance(space, supported):
            raise NotApplicable(
                f"The Method {method.get_name()} handles "
                f"{' or '.join(each.__name__ for each in supported)} {kind}, "
                f"and those of {setting.family.name} are {type(space).__name__}."
            )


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


def view_of(
    plan: Plan,
    train: ScoredEnv,
    capturer: Capturer,
    log: Callable[..., None],
    checkpoint: Callable[[], None],
    at_end: Callable[[Callable[[], Any]], Any] | None = None,
) -> SettingView:
    """Return the argument of `Method.configure`."""
    setting, assumptions = plan.setting, plan.setting.assumptions
    shows_tasks = assumptions.known_boundaries or assumptions.labels_in_training
    return SettingView(
        name=setting.name,
        assumptions=assumptions,
        observation_space=copy.deepcopy(train.single_observation_space),
        action_space=copy.deepcopy(train.single_action_space),
        reward_space=copy.deepcopy(train.single_reward_space),
        batch_size=plan.batch_size,
        max_episode_steps=setting.family.max_episode_steps,
        nb_tasks=len(setting.schedule.tasks) if shows_tasks else None,
        fit_steps=tuple(phase.train_steps for phase in plan.phases),
        device=plan.device,
        backend=capturer.backend,
        seed=derive_seed(setting.seed, "method"),
        capture=capturer,
        log=log,
        checkpoint=checkpoint,
        at_end=at_end,
    )


def curves_of(plan: Plan, clock: TaskClock) -> TrainingCurves:
    """Return empty training curves for a plan's tasks."""
    stepwise = plan.setting.assumptions.task_change == "stepwise"
    schedule, stretch = plan.setting.schedule, plan.setting.reset_every
    return TrainingCurves(schedule, clock, stepwise=stepwise, stretch=stretch)
