"""The network of the Q-learners, and their way to explore."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sequoia.methods.networks.distributions import Distribution, Stream
from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.heads import POLICY_GAIN, DiscreteHead
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.model import Model


class QNetwork(Model):
    """Its head's logits are the action values, so strategies see their softmax as the policy."""

    def __init__(
        self, actor: Encoder, action_space: Any, heads: int, gain: float = POLICY_GAIN
    ) -> None:
        super().__init__()
        self.actor = actor
        self.action_head = DiscreteHead(actor.output_size, action_space, heads, gain)

    def forward(self, inputs: Inputs, labels: Tensor | None) -> Tensor:
        return self.action_head.logits(self.actor(inputs, labels), labels)

    def bodies_with_memory(self) -> Sequence[Any]:
        return (self.actor,)

    def value_of(self, table: Tensor, actions: Tensor) -> Tensor:
        """Pick each row's value from those of all its choices. Branches add up."""
        return (table * self.action_head.as_vector(actions)).sum(1)

    def epsilon_greedy(
        self, policy: Distribution, masks: Tensor | None, epsilon: Tensor, random: Stream
    ) -> Tensor:
        """Return the best action of each row or, with a chance of `epsilon`, any legal one."""
        greedy = policy.mode()
        explores = random.uniform(len(greedy), *[1] * (greedy.ndim - 1)) < epsilon
        uniform = self.action_head.uniform(len(greedy), masks, random)
        return torch.where(explores, uniform, greedy)
