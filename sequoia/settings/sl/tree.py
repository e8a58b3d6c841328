"""The seven supervised Settings."""

from dataclasses import replace

from sequoia.settings.base import Assumptions
from sequoia.settings.sl.setting import SLSetting


class ContinualSLSetting(SLSetting):
    """One pass over tasks whose boundaries are blurred. No labels."""

    name = "continual_sl"
    assumptions = Assumptions(task_change="smooth", supervised=True)


class DiscreteTaskAgnosticSLSetting(ContinualSLSetting):
    """Tasks switch unannounced. No labels."""

    name = "discrete_task_agnostic_sl"
    assumptions = replace(ContinualSLSetting.assumptions, task_change="stepwise")


class IncrementalSLSetting(DiscreteTaskAgnosticSLSetting):
    """Class-incremental: tasks switch, announced. Labels in training only."""

    name = "incremental_sl"
    assumptions = replace(
        DiscreteTaskAgnosticSLSetting.assumptions, known_boundaries=True, labels_in_training=True
    )


ClassIncrementalSetting = IncrementalSLSetting


class DomainIncrementalSLSetting(IncrementalSLSetting):
    """The same, with every task's classes renumbered from 0."""

    name = "domain_incremental_sl"
    _renumbers_classes = True


class TaskIncrementalSLSetting(IncrementalSLSetting):
    """Tasks switch, announced. Labels in training and testing."""

    name = "task_incremental_sl"
    assumptions = replace(IncrementalSLSetting.assumptions, labels_in_testing=True)


class TraditionalSLSetting(IncrementalSLSetting):
    """All tasks are shuffled together. Labels in training only."""

    name = "traditional_sl"
    assumptions = replace(IncrementalSLSetting.assumptions, task_change="drawn")


class MultiTaskSLSetting(TaskIncrementalSLSetting, TraditionalSLSetting):
    """All tasks are shuffled together. Labels in training and testing."""

    name = "multi_task_sl"
    assumptions = replace(TraditionalSLSetting.assumptions, labels_in_testing=True)


SETTINGS: dict[str, type[SLSetting]] = {
    setting.name: setting
    for setting in (
        ContinualSLSetting,
        DiscreteTaskAgnosticSLSetting,
        IncrementalSLSetting,
        DomainIncrementalSLSetting,
        TaskIncrementalSLSetting,
        TraditionalSLSetting,
        MultiTaskSLSetting,
    )
}
