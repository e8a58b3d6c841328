"""The supervised Settings."""

from sequoia.settings.sl.setting import SLSetting
from sequoia.settings.sl.tree import (
    ClassIncrementalSetting,
    ContinualSLSetting,
    DiscreteTaskAgnosticSLSetting,
    DomainIncrementalSLSetting,
    IncrementalSLSetting,
    MultiTaskSLSetting,
    TaskIncrementalSLSetting,
    TraditionalSLSetting,
)

__all__ = [
    "ClassIncrementalSetting",
    "ContinualSLSetting",
    "DiscreteTaskAgnosticSLSetting",
    "DomainIncrementalSLSetting",
    "IncrementalSLSetting",
    "MultiTaskSLSetting",
    "SLSetting",
    "TaskIncrementalSLSetting",
    "TraditionalSLSetting",
]
