"""What a Setting lets a Method assume. None of it is particular to RL."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """How tasks change, and what a Method is told about it."""

    #: Tasks drift into each other, follow each other, or are drawn anew for each episode.
    task_change: Literal["smooth", "stepwise", "drawn"]
    #: Whether `on_task_switch` precedes each `fit`.
    known_boundaries: bool = False
    labels_in_training: bool = False
    labels_in_testing: bool = False

    @property
    def fits_each_task(self) -> bool:
        """Whether there is a `fit` call for each task, and not one for all."""
        return self.known_boundaries and self.task_change == "stepwise"
