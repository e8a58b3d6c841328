"""Strategies that act at each announced boundary, or by a clock where there are none."""

from dataclasses import dataclass
from typing import ClassVar

from sequoia.config.options import Options, option
from sequoia.core.errors import UsageError
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.strategy import Strategy

# Neither divides a usual task's length, so the clock does not find hidden boundaries by luck.
USUAL_INTERVAL = 47_000
_FEWEST_INTERVALS = 11


@dataclass(frozen=True, kw_only=True)
class PeriodicHParams(Options):
    interval: int | None = option(
        None,
        "Steps between its acts. Unset: each announced task, or else "
        f"{USUAL_INTERVAL:,}, or an eleventh of a shorter run.",
        at_least=1,
    )


class Periodic(Strategy):
    """Calls `act` between tasks, or every `interval` steps."""

    usual_interval: ClassVar[int] = USUAL_INTERVAL

    def act(self) -> None:
        """Do what is due at a boundary, or at a tick of the clock."""
        raise NotImplementedError

    @property
    def follows_boundaries(self) -> bool:
        """Whether it acts between announced tasks, and so has no clock."""
        return self.hparams.interval is None and self.learner.setting.assumptions.fits_each_task

    @property
    def period(self) -> int:
        """The steps from one act to the next."""
        if self.follows_boundaries:
            return self.learner.task_budget
        share = max(1, self.learner.setting.train_steps // _FEWEST_INTERVALS)
        return self.hparams.interval or min(self.usual_interval, share)

    def configure(self) -> None:
        self._last_act = 0
        steps = self.learner.setting.train_steps
        if not self.follows_boundaries and self.period >= steps:
            name = self.get_name()
            raise UsageError(
                f"{name} would never act: {name}.interval is {self.period:,}, and training ends "
                f"at {steps:,} steps."
            )

    def after_update(self, samples: Samples) -> None:
        if self.follows_boundaries or self.learner.task_steps <= self.learner.idle_steps:
            return
        # An anchor that moved with every gradient step would pull on nothing.
        period = max(self.period, 2 * samples.batch_size)
        # One that changes weights waits an update, so that a test at the tick comes first.
        steps = self.learner.steps - (samples.batch_size if self.order else 0)
        if steps // period > self._last_act // period and self.has_time_to_act():
            self._last_act = steps
            self.act()

    def has_time_to_act(self) -> bool:
        """Tell whether now is a good time. If not, the act is owed until it is."""
        return True

    def get_extra_state(self) -> int:
        return self._last_act

    def set_extra_state(self, state: int) -> None:
        self._last_act = state


class AtTaskEnds(Periodic):
    """Acts at the end of an announced task, while the weights are still that task's."""

    def end_task(self) -> None:
        if self.follows_boundaries:
            self.act()
