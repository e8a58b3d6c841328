"""Scheduled hyper-parameters, held where a captured function reads them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sequoia.core.schedules import Schedule


class ScheduleBuffers(nn.Module):
    """A device scalar for each schedule. A Python number would be frozen by the capture."""

    def __init__(self, schedules: Mapping[str, Schedule]) -> None:
        super().__init__()
        self._schedules = dict(schedules)
        self._updates = self._planned_updates = self._steps = 0
        for name, schedule in schedules.items():
            self.register_buffer(name, torch.tensor(schedule.value(progress=0, steps=0)))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)

    def restart(self, planned_updates: int) -> None:
        """Let the schedules span the next `planned_updates` updates."""
        self._updates, self._planned_updates, self._steps = 0, planned_updates, 0

    def advance(self, steps: int) -> None:
        """Set the buffers, in place, for the update that follows `steps` more steps."""
        self._steps += steps
        progress = self._updates / self._planned_updates
        for name, schedule in self._schedules.items():
            self[name].fill_(schedule.value(progress=progress, steps=self._steps))
        self._updates += 1

    def get_extra_state(self) -> list[int]:
        return [self._updates, self._planned_updates, self._steps]

    def set_extra_state(self, state: list[int]) -> None:
        self._updates, self._planned_updates, self._steps = state
