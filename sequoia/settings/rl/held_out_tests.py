"""Testing the held-out tasks, and what a reader should know of those tests."""

from dataclasses import replace

import torch
from torch import Tensor

from sequoia.capture import Capturer
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import TaskClock
from sequoia.settings.held_out import HeldOut
from sequoia.settings.plan import Plan
from sequoia.settings.rl.evaluation import Evaluator
from sequoia.settings.rl.plan import request_of


class HeldOutTests:
    """They have an environment and a seed of their own, so the other tests stay as they are."""

    def __init__(self, plan: Plan, held_out: HeldOut, seed: int) -> None:
        self._setting, self._held_out = plan.setting, held_out
        self._shows_labels = plan.setting.assumptions.labels_in_testing
        self._is_drawn = plan.setting.assumptions.task_change == "drawn"
        self.request = replace(
            request_of(plan, "test", TaskClock()),
            schedule=held_out.schedule,
            task_change="fixed",
            seed=derive_seed(seed, "held_out"),
            shows_labels=False,
        )

    def inspect(self) -> list[str]:
        """Try the tasks, and return the notes on them and the trained ones together."""
        return self._held_out.family.inspect(replace(self.request, shows_labels=self._shows_labels))

    def open(self, method: Method, episodes: int, capturer: Capturer) -> None:
        family, count = self._held_out.family, len(self._held_out.tasks)
        self._evaluator = Evaluator(method, family, self.request, episodes, capturer, count)
        self._episodes = count * episodes

    def test(self, latest_label: int) -> tuple[list[list[float]], int]:
        """Return each task's returns and the steps taken, given the label that trained last."""
        return self._evaluator.test(shown=self.labels(self._episodes, latest_label))

    def labels(self, episodes: int, latest_label: int) -> Tensor | None:
        """Return the label to show in each episode. It is a trained task's, which has a head."""
        if not self._shows_labels:
            return None
        device = self.request.device
        if self._is_drawn:
            return torch.arange(episodes, device=device) % len(self._setting.schedule.tasks)
        return torch.full((episodes,), latest_label, device=device)

    def notes(self) -> list[str]:
        """Say which labels the tests showed, if any."""
        label = "each trained task's in turn" if self._is_drawn else "that of the latest task"
        note = f"Held-out tasks have no labels of their own, so their episodes showed {label}."
        return [note] if self._shows_labels else []
