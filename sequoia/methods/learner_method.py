"""The base of the Methods that take strategies."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from gymnasium import Space
from torch import Tensor

from sequoia.config.component import Component
from sequoia.core.batches import Observations
from sequoia.core.devices import cpu_threads
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.envs import GymDataLoader
from sequoia.methods.strategies.strategy import Strategy
from sequoia.settings import SettingView

_LEARNERS_FROM = {
    "transitions": "transitions (sac, dqn, mbpo, mapo)",
    "fragments": "fragments (appo)",
    "examples": "examples (classifier)",
}


class LearnerMethod(Method):
    """A learner, plus any number of strategies: `PPO(strategies=[EWC()])`."""

    strategies: tuple[Strategy, ...] = ()
    #: The old experience that it can train on: `transitions`, `fragments`, `examples`, or none.
    experience: ClassVar[str | None] = None
    #: The module that `configure` builds, which holds the whole state and the stack of strategies.
    agent: Any
    Agent: ClassVar[Any]
    marks_checkpoints = captures_get_actions = True

    def __init__(
        self, hparams: Any = None, *, strategies: Iterable[Strategy] = (), **options: Any
    ) -> None:
        """Take the options as keywords (`options`), as one `hparams`, or both; and `strategies`."""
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
        for strategy in self.strategies:
            if (kinds := strategy.needs_experience) and self.experience not in kinds:
                learners = ", or ".join(_LEARNERS_FROM[kind] for kind in kinds)
                return f"{strategy.get_name()} needs a learner that trains on old {learners}."
        if not hasattr(setting, "assumptions"):
            return None
        reasons = (strategy.refusal(setting.assumptions) for strategy in self.strategies)
        return next(filter(None, reasons), None)

    def configure(self, setting: SettingView) -> None:
        self.agent = self.Agent(
            self._options_for(setting.action_space), setting, self.strategies, self.get_name()
        )

    def on_task_switch(self, task_id: int | None) -> None:
        with cpu_threads(self.agent.useful_threads()):
            self.agent.begin_task()

    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        with cpu_threads(self.agent.useful_threads()):
            self._train(train_env)
            self.agent.end_fit()

    def get_actions(self, observations: Observations, action_space: Space) -> Tensor:
        with cpu_threads(self.agent.useful_threads()):
            return self.agent.test_actions(observations)

    def dormant_share(self, observations: Observations) -> float | None:
        return self.agent.strategies.dormant_share(self.agent.learner.samples_of(observations))

    def gradient_steps_taken(self) -> int | None:
        steps = self.agent.strategies.gradient_steps.item()
        return None if math.isnan(steps) else int(steps)

    def state_dict(self) -> dict[str, Any]:
        """Return all that training uses: networks, optimisers, clocks, streams and strategies."""
        return self.agent.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load a `state` in place, so that captured functions go on from it. Configure first."""
        self.agent.load_state_dict(self.agent.migrated(state))

    def _options_for(self, action_space: Space) -> Any:
        """Return the options, with any default that depends on the kind of actions filled in."""
        return self.hparams

    @abstractmethod
    def _train(self, env: GymDataLoader) -> None:
        """Spend what is left of the environment's budget."""

    @contextmanager
    def _in_test(self, first: Observations, action_space: Space, steps: int) -> Iterator[None]:
        self.agent.prepare_test(first)
        with cpu_threads(self.agent.useful_threads()), self.agent.strategies.in_test(first):
            yield
