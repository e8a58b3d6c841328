"""Strategies that keep a learner able to learn. They act on the critic as well."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.policy import Samples
from sequoia.methods.ops.dormancy import DORMANT_BELOW, dormant_units
from sequoia.methods.strategies.memory import Consolidating
from sequoia.methods.strategies.periodic import Periodic, PeriodicHParams
from sequoia.methods.strategies.strategy import Strategy, register_strategy
from sequoia.settings import Assumptions


@register_strategy(name="l2_init")
class L2Init(Strategy):
    """Pulls every weight towards its first value.

    Kumar et al. (2023).
    """

    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of L2Init."""

        strength: float = option(
            0.0003,
            "The weight of half the squared distance.",
            at_least=0,
            search=Range(1e-5, 1, log=True),
        )

    def configure(self) -> None:
        self.strength = self.scalar(self.hparams.strength)
        self.first_weights = nn.Buffer(self.learner.weights())

    def penalty(self) -> Tensor:
        return self.strength / 2 * (self.learner.weights() - self.first_weights).square().sum()


class _Renewing(Periodic):
    """Acts as a task begins, so that the task before is tested on what was learned."""

    order = 1
    retains = False

    def begin_task(self) -> None:
        if self.follows_boundaries and self.learner.task > 0:
            self.act()

    def has_time_to_act(self) -> bool:
        # Too near the test that ends a fit, there would be no time to learn again.
        budget = self.learner.task_budget
        return budget - self.learner.task_steps >= min(self.period, budget) / 2


@register_strategy(name="shrink_perturb")
class ShrinkPerturb(_Renewing):
    """Shrinks every weight, and adds a part of a newly drawn one.

    Ash and Adams (2020), who choose `shrink` and `perturb` apart. `strength` ties them.
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(PeriodicHParams):
        """The options of ShrinkPerturb."""

        strength: float = option(
            0.5,
            "The part of the way to new weights.",
            at_least=0,
            at_most=1,
            search=Range(0.05, 0.95),
        )
        shrink: float | None = option(
            None, "What the weights are multiplied by. Unset: 1 - strength.", at_least=0, at_most=1
        )
        perturb: float | None = option(
            None, "The multiple of the new weights that is added. Unset: strength.", at_least=0
        )

    def act(self) -> None:
        hparams, weights = self.hparams, self.learner.weights()
        fresh = self.learner.fresh_weights("shrink_perturb")
        perturb = hparams.strength if hparams.perturb is None else hparams.perturb
        shrink = 1 - hparams.strength if hparams.shrink is None else hparams.shrink
        self.learner.set_weights(shrink * weights + perturb * fresh)


@register_strategy(name="reset")
class Reset(_Renewing):
    """A fresh learner for each task: new weights, optimiser, normalisers and schedules."""

    needs_tuning = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(PeriodicHParams):
        """The options of Reset."""

    @property
    def restarts_schedules(self) -> bool:
        return self.follows_boundaries

    def refusal(self, assumptions: Assumptions) -> str | None:
        if assumptions.task_change == "drawn" and self.hparams.interval is None:
            return (
                "reset needs tasks that come one after the other. "
                "With reset.interval, it goes by a clock."
            )
        return None

    def act(self) -> None:
        self.learner.set_weights(self.learner.fresh_weights("reset"))
        self.learner.optimizer.forget()
        for moments in self.learner.statistics:
            moments.forget()


@register_strategy(name="redo")
class ReDo(Consolidating):
    """Recycles dormant hidden units: new incoming weights, and outgoing weights of zero.

    Sokar et al. (2023).
    """

    order = 1
    retains = False
    usual_interval = 10_000

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of ReDo."""

        threshold: float = option(
            DORMANT_BELOW,
            "A unit is dormant at or below this share of its layer's mean activity.",
            at_least=0,
            at_most=1,
            search=Range(0.01, 0.7, log=True),
        )
        interval: int | None = option(
            None,
            "Steps between its acts. Unset: 10,000, or an eleventh of a shorter run.",
            at_least=1,
        )
        samples: int = option(512, "Observations that activity is measured on.", at_least=2)

    @property
    def follows_boundaries(self) -> bool:
        return False

    def configure(self) -> None:
        super().configure()
        self.keep_recent("samples")
        if self.learner.layout.network:
            self.learner.require_hidden_layers(self)

    def has_time_to_act(self) -> bool:
        return self.learner.task_steps < self.learner.task_budget

    def consolidate(self, samples: Samples) -> None:
        learner = self.learner
        if samples.batch_size < 2:
            return
        weights = learner.weights()
        recycled = torch.zeros_like(weights, dtype=torch.bool)
        own, marked = learner.split(weights), learner.split(recycled)
        fresh = learner.split(learner.fresh_weights("redo"))
        # From the last layer back, so that a unit's new weights stay cut off from older units.
        for layer in reversed(learner.hidden_layers(samples)):
            linear, outputs = layer.linear, layer.activations
            units = dormant_units(outputs, self.hparams.threshold, linear.out_features)
            for parameter in own.keys() & {linear.weight, linear.bias}:
                own[parameter][units], marked[parameter][units] = fresh[parameter][units], True
            columns = layer.columns_of(units)
            for reader in layer.readers:
                # A saturated unit has acted as a bias, which the reader's own takes over.
                if reader.bias in own:
                    own[reader.bias] += own[reader.weight][:, columns] @ outputs.mean(0)[columns]
                own[reader.weight][:, columns], marked[reader.weight][:, columns] = 0, True
        learner.set_weights(weights)
        learner.optimizer.forget_momentum(recycled)
