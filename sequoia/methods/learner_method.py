"""The base of the Methods that take strategies."""

from collections.abc import Iterable
from typing import Any

from sequoia.core.component import Component
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.methods.strategies.strategy import Strategy


class LearnerMethod(Method):
    """A learner, plus any number of strategies: `PPO(strategies=[EWC()])`."""

    strategies: tuple[Strategy, ...] = ()

    def __init__(
        self, hparams: Any = None, *, strategies: Iterable[Strategy] = (), **options: Any
    ) -> None:
        super().__init__(hparams, **options)
        is_many = isinstance(strategies, Iterable) and not isinstance(strategies, str)
        given: tuple[Any, ...] = tuple(strategies) if is_many else (strategies,)
        names = set()
        for strategy in given:
            if not isinstance(strategy, Strategy):
                raise UsageError(
                    f"strategies must be instances, as in [EWC()], and one is {shown(strategy)}."
                )
            if strategy.get_name() in names:
                raise UsageError(f"The strategy {strategy.get_name()} is given twice.")
            names.add(strategy.get_name())
        self.strategies = given

    def components(self) -> list[Component]:
        return [self, *self.strategies]

    def refusal(self, setting: Any) -> str | None:
        if not hasattr(setting, "assumptions"):
            return None
        reasons = (strategy.refusal(setting.assumptions) for strategy in self.strategies)
        return next(filter(None, reasons), None)
