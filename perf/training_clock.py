"""Timing all that a run does but its tests."""

import time

from sequoia import Method
from sequoia.settings import RLSetting
from sequoia.settings.monitor import Monitor


class TrainingClock(Monitor):
    def __init__(self) -> None:
        self.seconds, self._since = 0.0, None

    def on_stage(self, description: str) -> None:
        now = time.perf_counter()
        if self._since is not None:
            self.seconds += now - self._since
        self._since = now if description.startswith("Training") else None


def time_training(setting: RLSetting, method: Method) -> tuple[float, int]:
    """Return the seconds in `on_task_switch` and `fit`, checks included, and the steps."""
    clock = TrainingClock()
    steps = setting.apply(method, monitors=[clock]).env_steps["train"]
    return clock.seconds, steps
