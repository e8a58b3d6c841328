"""The RL Settings, under the path that the original Sequoia gave them."""

from sequoia.envs import TypedObjectsWrapper
from sequoia.settings.rl import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    RLSetting,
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
    "TypedObjectsWrapper",
]
