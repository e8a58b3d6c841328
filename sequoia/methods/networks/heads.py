"""From features to action distributions and values, with a last layer for each task if asked."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sequoia.core.errors import UsageError
from sequoia.methods.networks.distributions import (
    Branched,
    Categorical,
    Distribution,
    Gaussian,
    SquashedGaussian,
    Stream,
)
from sequoia.methods.networks.layers import WithLaterBuffers, orthogonal

# A larger bound, such as the largest float32, stands for none.
_LARGEST_BOUND = 1e36
# Further from zero than so many of its widths, an interval holds too few float32 numbers.
_MOST_WIDTHS_FROM_ZERO = 1000
_LARGEST_EXACT_INTEGER = 2**24


def bounds_of(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest action and the highest, in float64, and infinite where there is none."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    return (
        np.where(space.bounded_below & (low > -_LARGEST_BOUND), low, -np.inf),
        np.where(space.bounded_above & (high < _LARGEST_BOUND), high, np.inf),
    )


def is_bounded(space: spaces.Box) -> bool:
    return bool(np.isfinite(bounds_of(space)).all())


def center_and_radius(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return what makes an action of a policy's output: center + radius * output.

    Each bound is then at -1 or 1. A dimension that lacks a bound has a radius of 1.
    """
    low, high = bounds_of(space)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    high = np.where(has_high, high, low + 2)
    return np.asarray((low + high) / 2), np.asarray((high - low) / 2)


def needs_float64(space: spaces.Box) -> bool:
    """Tell whether float32 would merge actions that the space tells apart."""
    center, radius = center_and_radius(space)
    if not np.issubdtype(space.dtype, np.floating):
        return bool((abs(center) + radius > _LARGEST_EXACT_INTEGER).any())
    is_far = (radius > 0) & (abs(center) > 2 * radius * _MOST_WIDTHS_FROM_ZERO)
    return space.dtype == np.float64 and bool(is_far.any())


# Finite, since -inf would put NaN in the entropy. Its probability is exactly zero all the same.
_MASKED_LOGIT = -1e9
#: Of a last layer's first weights, so that a new policy is nearly uniform.
POLICY_GAIN = 0.01
_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -5.0, 2.0
# In deviations.
_MARGIN = 0.3


class TaskHeads(nn.Module):
    """A linear layer, or one for each task, chosen row by row."""

    def __init__(self, inputs: int, outputs: int, heads: int, gain: float) -> None:
        super().__init__()
        self.heads = heads
        self.linear = orthogonal(nn.Linear(inputs, outputs * heads), gain, copies=heads)

    def forward(self, features: Tensor, labels: Tensor | None) -> Tensor:
        return _own_head(self.linear(features).unflatten(1, (self.heads, -1)), labels)


class ActionHead(nn.Module):
    """Turns features into a distribution over an action space."""

    #: The numbers that stand for one action in a network's input.
    vector_size: int

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    @property
    def linear(self) -> nn.Linear:
        """The layer that reads the features."""
        return next(each for each in self.modules() if isinstance(each, nn.Linear))

    def forward(
        self, features: Tensor, labels: Tensor | None = None, mask: Tensor | None = None
    ) -> Distribution:
        """`mask` is true for each legal choice, with the branches' choices side by side."""
        raise NotImplementedError

    def to_env(self, actions: Tensor) -> Tensor:
        """Turn the distribution's samples into actions of the space."""
        raise NotImplementedError


class DiscreteHead(ActionHead):
    """A choice among the actions of a Discrete space, or one for each branch of a MultiDiscrete."""

    def __init__(
        self,
        inputs: int,
        space: spaces.Discrete | spaces.MultiDiscrete,
        heads: int,
        gain: float = POLICY_GAIN,
    ) -> None:
        super().__init__(heads)
        sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec.flat
        self.sizes = [int(size) for size in sizes]
        self.vector_size = sum(self.sizes)
        self.start = nn.Buffer(torch.tensor(space.start, dtype=torch.int64), persistent=False)
        self.logits = TaskHeads(inputs, sum(self.sizes), heads, gain)

    def forward(
        self, features: Tensor, labels: Tensor | None = None, mask: Tensor | None = None
    ) -> Distribution:
        return self.choice(self.logits(features, labels), mask)

    def uniform(self, rows: int, mask: Tensor | None, random: Stream) -> Tensor:
        """Draw legal actions, all equally likely."""
        logits = torch.zeros(rows, self.vector_size, device=self.start.device)
        return self.choice(logits, mask).sample(random)

    def as_vector(self, actions: Tensor) -> Tensor:
        """Return each branch's choice as one-hot, side by side."""
        branches = zip(actions.view(len(actions), -1).split(1, dim=1), self.sizes, strict=True)
        hot = [choice == torch.arange(size, device=actions.device) for choice, size in branches]
        return torch.cat(hot, 1).float()

    def choice(self, logits: Tensor, mask: Tensor | None) -> Distribution:
        """Return the distribution over the legal actions that `logits` stand for."""
        if mask is not None:
            logits = torch.where(mask, logits, _MASKED_LOGIT)
        return Branched(logits.split(self.sizes, 1)) if self.start.ndim else Categorical(logits)

    def to_env(self, actions: Tensor) -> Tensor:
        return actions.view(-1, *self.start.shape) + self.start


class _BoxHead(ActionHead):
    def __init__(self, space: spaces.Box, heads: int) -> None:
        super().__init__(heads)
        self.vector_size = math.prod(space.shape)
        self.is_whole = not np.issubdtype(space.dtype, np.floating)
        self._dtype = torch.float64 if needs_float64(space) else torch.float32
        self.low, self.high = self._constant(space.low), self._constant(space.high)

    def _constant(self, values: np.ndarray) -> Tensor:
        return nn.Buffer(torch.tensor(values, dtype=self._dtype), persistent=False)

    def to_env(self, actions: Tensor) -> Tensor:
        """Clip to the space. The learner keeps the unclipped sample, whose density it knows."""
        clipped = actions.view(-1, *self.low.shape).clamp(self.low, self.high)
        return clipped.round().long() if self.is_whole else clipped


class GaussianHead(_BoxHead):
    """A Gaussian whose deviation no state changes, in units where the bounds are -1 and 1."""

    def __init__(self, inputs: int, space: spaces.Box, heads: int) -> None:
        super().__init__(space, heads)
        self.mean = TaskHeads(inputs, self.vector_size, heads, POLICY_GAIN)
        self.log_std = nn.Parameter(torch.zeros(1, heads, self.vector_size))
        self.center, self.radius = map(self._constant, center_and_radius(space))
        self.is_rescaled = nn.Buffer(torch.ones((), dtype=torch.bool), persistent=False)
        bounds = np.where(np.isfinite(np.reshape(bounds_of(space), (2, -1))), 1, np.inf)
        self.own_bounds = nn.Buffer(torch.tensor(bounds * [[-1], [1]]).float(), persistent=False)

    def forward(
        self, features: Tensor, labels: Tensor | None = None, mask: Tensor | None = None
    ) -> Distribution:
        log_std = _own_head(self.log_std.expand(len(features), -1, -1), labels)
        return Gaussian(self.mean(features, labels), log_std)

    def to_env(self, actions: Tensor) -> Tensor:
        actions = actions.view(-1, *self.low.shape).to(self.low.dtype)
        rescaled = self.center + self.radius * actions
        return super().to_env(torch.where(self.is_rescaled, rescaled, actions))

    def overshoot(self, features: Tensor, labels: Tensor | None) -> Tensor:
        """Return the square of how far each row's mean is past a margin inside the bounds.

        Clipping spares a wide Gaussian half of its errors, so rewards alone draw the mean onto a
        bound, and beyond it none leads back. The margin narrows with the deviation.
        """
        policy: Any = self(features, labels)
        margin = (_MARGIN * policy.log_std.detach().exp()).clamp(max=1)
        inside = policy.mean.clamp(self.own_bounds[0] + margin, self.own_bounds[1] - margin)
        return (policy.mean - inside).square().sum(1)


class SavedActionUnits(WithLaterBuffers):
    """Saves whether a Gaussian head's actions are rescaled. Those of older runs were not.

    It is kept beside the head, since strategies hold copies of all of a policy's state.
    """

    later_buffers: ClassVar = {"is_rescaled": False}

    def __init__(self, head: GaussianHead) -> None:
        super().__init__()
        # In a tuple, so that the head is not saved a second time.
        self._heads = (head,)
        self.is_rescaled = nn.Buffer(head.is_rescaled.clone())

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._heads[0].is_rescaled.copy_(self.is_rescaled)


def saved_units_of(head: ActionHead) -> SavedActionUnits | None:
    return SavedActionUnits(head) if isinstance(head, GaussianHead) else None


class SquashedHead(_BoxHead):
    """Its actions lie from -1 to 1, and only `to_env` knows of the Box's bounds."""

    def __init__(self, inputs: int, space: spaces.Box, heads: int) -> None:
        super().__init__(space, heads)
        if not is_bounded(space):
            raise UsageError(f"A squashed policy needs bounded actions, unlike {space}.")
        self.moments = TaskHeads(inputs, 2 * self.vector_size, heads, POLICY_GAIN)

    def forward(
        self, features: Tensor, labels: Tensor | None = None, mask: Tensor | None = None
    ) -> Distribution:
        mean, spread = self.moments(features, labels).chunk(2, dim=1)
        # A clamp would leave a deviation at its bound with no gradient. This starts at log 1.
        share = (spread + math.log(-_LOWEST_LOG_STD / _HIGHEST_LOG_STD)).sigmoid()
        return SquashedGaussian(
            mean, _LOWEST_LOG_STD + (_HIGHEST_LOG_STD - _LOWEST_LOG_STD) * share
        )

    def uniform(self, rows: int, mask: Tensor | None, random: Stream) -> Tensor:
        return 2 * random.uniform(rows, self.vector_size) - 1

    def as_vector(self, actions: Tensor) -> Tensor:
        return actions

    def to_env(self, actions: Tensor) -> Tensor:
        shares = (actions.view(-1, *self.low.shape).to(self.low.dtype) + 1) / 2
        return super().to_env(self.low + shares * (self.high - self.low))


def make_action_head(inputs: int, space: spaces.Space, heads: int = 1) -> ActionHead:
    """Return the head for an action space. With several `heads`, labels choose among them."""
    if isinstance(space, spaces.Box):
        return GaussianHead(inputs, space, heads)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return DiscreteHead(inputs, space, heads)
    raise UsageError(f"Actions must be Box, Discrete or MultiDiscrete, not {space}.")


def _own_head(outputs: Tensor, labels: Tensor | None) -> Tensor:
    """Pick [rows, size] from [rows, heads, size]."""
    if outputs.shape[1] == 1:
        return outputs.squeeze(1)
    assert labels is not None
    return outputs.gather(1, labels[:, None, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
