"""Scheduled options, held where a captured function reads them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.schedules import Schedule


@dataclass(frozen=True)
class Shortened(Schedule):
    """A schedule whose curve takes only the first `share` of the updates, and is then level."""

    share: float = 1.0

    def value(self, *, progress: float, steps: int) -> float:
        return super().value(progress=progress / self.share, steps=steps)


class ScheduleBuffers(nn.Module):
    """A device scalar for each schedule. A Python number would be frozen by the capture.

    Its clock counts ticks: updates, or for some learners steps.
    """

    def __init__(self, schedules: Mapping[str, Schedule]) -> None:
        super().__init__()
        self._schedules = dict(schedules)
        self._ticks = self._planned_ticks = self._steps = 0
        for name, schedule in schedules.items():
            self.register_buffer(name, torch.tensor(schedule.value(progress=0, steps=0)))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)

    def restart(self, planned_ticks: int) -> None:
        """Let the schedules span the next `planned_ticks` ticks."""
        self._ticks, self._planned_ticks, self._steps = 0, planned_ticks, 0

    def advance(self, steps: int, ticks: int = 1) -> None:
        """Set the buffers, in place, for the update that follows `steps` more steps."""
        self._steps += steps
        # As of the update before, or a curve that ends at 0 would void the last steps.
        progress = self._ticks / self._planned_ticks
        for name, schedule in self._schedules.items():
            self[name].fill_(schedule.value(progress=progress, steps=self._steps))
        self._ticks += ticks

    def get_extra_state(self) -> list[int]:
        return [self._ticks, self._planned_ticks, self._steps]

    def set_extra_state(self, state: list[int]) -> None:
        self._ticks, self._planned_ticks, self._steps = state
