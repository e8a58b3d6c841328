"""C-CHAIN."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.core.errors import UsageError
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.strategy import Strategy, register_strategy

#: The updates that the weight is tuned over, and those after a boundary for which it is 1.
_WINDOW, _WARM_UP = 50, 10
_FOR_A_POLICY, _FOR_SQUARES = 10_000.0, 0.01


@register_strategy(name="c_chain")
class CChain(Strategy):
    """Reduces churn: how far a gradient step moves the outputs on rows outside its minibatch.

    Tang et al. (2025).
    """

    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of CChain."""

        strength: float | None = option(
            None,
            "The penalty's size, as a multiple of the policy loss's. Unset: 10,000 for a "
            "cross-entropy, and 0.01 for the squared changes of action values or Gaussian means.",
            at_least=0,
            search=Range(0.01, 1e7, log=True),
        )

    def configure(self) -> None:
        learner, given = self.learner, self.hparams.strength
        if learner.draw_samples is None:
            raise UsageError(
                "c_chain needs a second minibatch, which only a learner that draws minibatches "
                "has: ppo, pqn, dqn, sac, mbpo or mapo."
            )
        self._is_gaussian = hasattr(learner.policy(learner.example), "mean")
        self._takes_squares = learner.learns_action_values or self._is_gaussian
        usual = _FOR_SQUARES if self._takes_squares else _FOR_A_POLICY
        self._ratio = usual if given is None else given
        self.weight = self.scalar(self._ratio > 0)
        self.previous = nn.Buffer(learner.weights())
        #: The sums of the policy loss and the churn in this update, and its gradient steps.
        self.sums = nn.Buffer(torch.zeros(3, dtype=torch.float64))
        self.history = nn.Buffer(torch.zeros(_WINDOW, 2, dtype=torch.float64))
        self._updates = 0

    def penalty(self) -> Tensor:
        learner: Any = self.learner
        rows = learner.draw_samples(learner.minibatch.batch_size, self.random)
        with torch.no_grad():
            before = learner.policy_at(self.previous, rows)
        now = learner.policy(rows)
        if self._is_gaussian:
            churn = (now.mean - before.mean).square().mean()
        elif self._takes_squares:
            churn = (now.logits - before.logits).square().mean()
        else:
            churn = (now.kl_from(before.packed()) + before.entropy()).mean()
        terms = [learner.policy_loss, churn, torch.ones_like(churn)]
        self.sums.add_(torch.stack(terms).detach())
        learner.log(churn_weight=self.weight)
        return self.weight * churn

    def after_step(self) -> None:
        self.previous.copy_(self.learner.weights_before_step)

    def after_update(self, samples: Samples) -> None:
        if not (self._ratio and self.sums[2]):
            return
        self.history[self._updates % _WINDOW] = self.sums[:2] / self.sums[2]
        self.sums.zero_()
        self._updates += 1
        if self._updates > _WARM_UP:
            loss, churn = self.history[: self._updates].abs().mean(0)
            self.weight.copy_((self._ratio * loss / (churn + 1e-8)).clamp(min=1))

    def begin_task(self) -> None:
        self._updates = 0
        self.weight.fill_(self._ratio > 0)

    def get_extra_state(self) -> int:
        return self._updates

    def set_extra_state(self, state: int) -> None:
        self._updates = state
