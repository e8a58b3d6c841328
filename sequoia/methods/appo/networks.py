"""APPO's trained networks, and the optimiser for two of them."""

from collections.abc import Callable, Iterable
from functools import partial

from gymnasium import spaces
from torch import Tensor, nn

from sequoia.methods.appo.hparams import APPOHParams
from sequoia.methods.models.distributions import Distribution
from sequoia.methods.models.encoders import Encoder, InputLayout, Inputs
from sequoia.methods.models.heads import TaskHeads, make_action_head
from sequoia.methods.optimizer import Optimizer


class Networks(nn.Module):
    """The policy, and a value head on its features or on a `critic` of its own."""

    def __init__(
        self, hparams: APPOHParams, layout: InputLayout, action_space: spaces.Space, heads: int
    ) -> None:
        super().__init__()
        encoder = partial(Encoder, layout, activation=hparams.activation)
        self.actor = encoder(hparams.hidden)
        self.action_head = make_action_head(self.actor.output_size, action_space, heads)
        widths = hparams.hidden if hparams.value_hidden is None else hparams.value_hidden
        self.critic = None if hparams.share_layers else encoder(widths)
        self.value_head = TaskHeads((self.critic or self.actor).output_size, 1, heads, gain=1.0)

    def forward(
        self, inputs: Inputs, labels: Tensor | None, masks: Tensor | None
    ) -> tuple[Distribution, Tensor]:
        features = self.actor(inputs)
        values = self.value_head(features if self.critic is None else self.critic(inputs), labels)
        return self.action_head(features, labels, masks), values[:, 0]

    def value(self, inputs: Inputs, labels: Tensor | None) -> Tensor:
        return self.value_head((self.critic or self.actor)(inputs), labels)[:, 0]

    def bodies(self) -> list[tuple[Encoder, list[nn.Linear]]]:
        """Return each encoder, with the layers that read its features."""
        actions, values = self.action_head.linear, self.value_head.linear
        if self.critic is None:
            return [(self.actor, [actions, values])]
        return [(self.actor, [actions]), (self.critic, [values])]


class TwoOptimizers(Optimizer):
    """An Adam for the policy and one for the value network, which strategies see as one.

    Each clips its own gradient. `weights` lists the policy's first, and `policy_weights` again.
    """

    def __init__(
        self,
        weights: Iterable[nn.Parameter],
        policy_weights: Iterable[nn.Parameter],
        max_grad_norm: float,
        value_lr: Callable[[], Tensor],
    ) -> None:
        # It has no moments of its own.
        nn.Module.__init__(self)
        self.weights, count = tuple(weights), len(list(policy_weights))
        self.policy = Optimizer(self.weights[:count], max_grad_norm)
        self.value = Optimizer(self.weights[count:], max_grad_norm)
        self._sizes = [len(self.policy.first_moments), len(self.value.first_moments)]
        self._value_lr = value_lr

    def descend(self, gradient: Tensor, lr: Tensor) -> Tensor:
        of_policy, of_value = gradient.split(self._sizes)
        self.policy.descend(of_policy, lr)
        self.value.descend(of_value, self._value_lr())
        return gradient.square().sum().sqrt()

    def forget_momentum(self, weights: Tensor) -> None:
        for optimizer, part in zip(
            (self.policy, self.value), weights.split(self._sizes), strict=True
        ):
            optimizer.forget_momentum(part)
