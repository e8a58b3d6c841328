"""Settings: the research questions that Methods are applied to."""

from sequoia.core.batches import Actions, Observations, Rewards
from sequoia.settings.base import Assumptions, Setting, SettingView
from sequoia.settings.benchmarks import Benchmark
from sequoia.settings.rl import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    RLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from sequoia.settings.sl import (
    ClassIncrementalSetting,
    ContinualSLSetting,
    DiscreteTaskAgnosticSLSetting,
    DomainIncrementalSLSetting,
    IncrementalSLSetting,
    MultiTaskSLSetting,
    SLSetting,
    TaskIncrementalSLSetting,
    TraditionalSLSetting,
)

__all__ = [
    "Actions",
    "Assumptions",
    "Benchmark",
    "ClassIncrementalSetting",
    "ContinualRLSetting",
    "ContinualSLSetting",
    "DiscreteTaskAgnosticRLSetting",
    "DiscreteTaskAgnosticSLSetting",
    "DomainIncrementalSLSetting",
    "IncrementalRLSetting",
    "IncrementalSLSetting",
    "MultiTaskRLSetting",
    "MultiTaskSLSetting",
    "Observations",
    "RLSetting",
    "Rewards",
    "SLSetting",
    "Setting",
    "SettingView",
    "TaskIncrementalRLSetting",
    "TaskIncrementalSLSetting",
    "TraditionalRLSetting",
    "TraditionalSLSetting",
]
