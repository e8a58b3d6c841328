"""The reinforcement-learning branch of the Setting tree."""

from sequoia.settings.rl.setting import RLSetting
from sequoia.settings.rl.tree import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)

__all__ = [
    "ContinualRLSetting",
    "DiscreteTaskAgnosticRLSetting",
    "IncrementalRLSetting",
    "MultiTaskRLSetting",
    "RLSetting",
    "TaskIncrementalRLSetting",
    "TraditionalRLSetting",
]
