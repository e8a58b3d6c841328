"""A policy network and a value network that share nothing."""

from collections.abc import Sequence

from gymnasium import spaces
from torch import Tensor, nn

from sequoia.methods.models.distributions import Distribution
from sequoia.methods.models.encoders import Encoder, InputLayout, Inputs
from sequoia.methods.models.heads import TaskHeads, make_action_head


class ActorCritic(nn.Module):
    """An encoder and a head for each. With several `heads`, a row's task label picks its own."""

    def __init__(
        self, layout: InputLayout, action_space: spaces.Space, hidden: Sequence[int], heads: int
    ) -> None:
        super().__init__()
        self.actor = Encoder(layout, hidden)
        self.action_head = make_action_head(self.actor.output_size, action_space, heads)
        self.critic = Encoder(layout, hidden)
        self.value_head = TaskHeads(self.critic.output_size, 1, heads, gain=1.0)

    def policy(
        self, inputs: Inputs, labels: Tensor | None, mask: Tensor | None = None
    ) -> Distribution:
        return self.action_head(self.actor(inputs), labels, mask)

    def value(self, inputs: Inputs, labels: Tensor | None) -> Tensor:
        return self.value_head(self.critic(inputs), labels)[:, 0]
