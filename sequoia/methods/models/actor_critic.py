"""A policy network and a value network that share nothing."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from gymnasium import spaces
from torch import Tensor, nn

from sequoia.methods.models.distributions import Categorical, Gaussian


class TaskHeads(nn.Module):
    """A linear layer, or one for each task, chosen row by row."""

    def __init__(self, inputs: int, outputs: int, heads: int, gain: float) -> None:
        super().__init__()
        self.heads = heads
        self.linear = _orthogonal_linear(inputs, outputs, gain, copies=heads)

    def forward(self, features: Tensor, labels: Tensor | None) -> Tensor:
        return _own_head(self.linear(features).unflatten(1, (self.heads, -1)), labels)


class DiscreteHead(nn.Module):
    """Turns features into a choice among the actions of a Discrete space."""

    def __init__(self, inputs: int, space: spaces.Discrete, heads: int) -> None:
        super().__init__()
        self.start = int(space.start)
        self.logits = TaskHeads(inputs, int(space.n), heads, gain=0.01)

    def forward(self, features: Tensor, labels: Tensor | None) -> Categorical:
        return Categorical(self.logits(features, labels))

    def to_env(self, actions: Tensor) -> Tensor:
        return actions + self.start


class GaussianHead(nn.Module):
    """Turns features into a Gaussian over a Box, with a deviation that no state changes."""

    def __init__(self, inputs: int, space: spaces.Box, heads: int) -> None:
        super().__init__()
        size = math.prod(space.shape)
        self.mean = TaskHeads(inputs, size, heads, gain=0.01)
        self.log_std = nn.Parameter(torch.zeros(1, heads, size))
        self.low = nn.Buffer(torch.tensor(space.low, dtype=torch.float32), persistent=False)
        self.high = nn.Buffer(torch.tensor(space.high, dtype=torch.float32), persistent=False)

    def forward(self, features: Tensor, labels: Tensor | None) -> Gaussian:
        log_std = _own_head(self.log_std.expand(len(features), -1, -1), labels)
        return Gaussian(self.mean(features, labels), log_std)

    def to_env(self, actions: Tensor) -> Tensor:
        """Clip to the space. The learner keeps the unclipped sample, whose density it knows."""
        return actions.view(-1, *self.low.shape).clamp(self.low, self.high)


class ActorCritic(nn.Module):
    """Two tanh networks. With several `heads`, each row's task label picks the last layer."""

    def __init__(
        self, inputs: int, action_space: spaces.Space, hidden: Sequence[int], heads: int
    ) -> None:
        super().__init__()
        features = [inputs, *hidden][-1]
        self.actor = _tanh_layers([inputs, *hidden])
        self.action_head: DiscreteHead | GaussianHead
        if isinstance(action_space, spaces.Box):
            self.action_head = GaussianHead(features, action_space, heads)
        else:
            assert isinstance(action_space, spaces.Discrete)
            self.action_head = DiscreteHead(features, action_space, heads)
        self.critic = _tanh_layers([inputs, *hidden])
        self.value_head = TaskHeads(features, 1, heads, gain=1.0)

    def policy(self, x: Tensor, labels: Tensor | None) -> Categorical | Gaussian:
        return self.action_head(self.actor(x), labels)

    def value(self, x: Tensor, labels: Tensor | None) -> Tensor:
        return self.value_head(self.critic(x), labels)[:, 0]


def _own_head(outputs: Tensor, labels: Tensor | None) -> Tensor:
    """Pick [rows, size] from [rows, heads, size]."""
    if outputs.shape[1] == 1:
        return outputs.squeeze(1)
    assert labels is not None
    return outputs.gather(1, labels[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)


def _tanh_layers(sizes: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        layers.extend([_orthogonal_linear(inputs, outputs, math.sqrt(2)), nn.Tanh()])
    return layers


def _orthogonal_linear(inputs: int, outputs: int, gain: float, copies: int = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs * copies)
    for weight in layer.weight.detach().chunk(copies):
        nn.init.orthogonal_(weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
