"""Counting steps against a limit."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sequoia.core.errors import UsageError


class BudgetListener:
    """Hears of a budget's use, and does nothing with it."""

    def before_turn(self) -> None:
        """A loop over the environment is about to get its next observations."""

    def before_spend(self, steps: int) -> None:
        """So many steps are about to be taken, and are not yet counted."""

    def after_spend(self, total: int) -> None:
        """So many steps have been spent from all grants."""


@dataclass(eq=False)
class StepBudget:
    """Steps granted and spent. With `granted` None there is no limit."""

    name: str
    granted: int | None = None
    #: Steps spent from the latest grant.
    spent: int = 0
    #: Steps spent from all grants.
    total_spent: int = 0
    listener: BudgetListener = field(default_factory=BudgetListener)
    #: Returns that many shards, which from then on spend it. Only a training budget has this.
    splitter: Callable[[int], Any] | None = None
    #: The process that got the latest grant, if there has been one.
    _process: int | None = field(default=None, init=False, repr=False)

    @property
    def left(self) -> int | None:
        return None if self.granted is None else self.granted - self.spent

    def grant(self, steps: int) -> None:
        """Allow `steps` more steps. What was left of the last grant lapses."""
        self.granted, self.spent, self._process = steps, 0, os.getpid()

    def allows(self, steps: int) -> bool:
        return self.granted is None or self.spent + steps <= self.granted

    def require(self, steps: int) -> None:
        """Raise an error unless `steps` more steps are allowed."""
        if not self.allows(steps):
            raise UsageError(
                f"The {self.name} budget has {self.left:,} of its {self.granted:,} steps left, and "
                f"{steps:,} were asked for. Check the environment's `steps_left` first."
            )

    def refuse_fork(self) -> None:
        """Raise an error in a forked process, which has its own copy of the whole grant."""
        if self._process not in (None, os.getpid()):
            raise UsageError(
                f"The {self.name} environment cannot be used in a forked process: the copy's steps "
                "would go uncounted. `train_env.split` gives shards for other processes."
            )

    def spend(self, steps: int) -> None:
        self.refuse_fork()
        self.require(steps)
        self.listener.before_spend(steps)
        self.spent += steps
        self.total_spent += steps
        self.listener.after_spend(self.total_spent)

    def state_dict(self) -> dict[str, int | None]:
        return {"granted": self.granted, "spent": self.spent, "total_spent": self.total_spent}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.granted, self.spent = state["granted"], state["spent"]
        self.total_spent, self._process = state["total_spent"], os.getpid()
