"""The gradient step that every learner takes, over one flat buffer of weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from sequoia.capture import is_recording
from sequoia.core.errors import UsageError
from sequoia.methods.options import OptimizerOptions

# Weights times rows in a batch. With less than this each, threads lose more time than they save.
_WORK_FOR_A_THREAD = 16_000_000
# torch's defaults.
_RMSPROP_DECAY, _ADAMW_WEIGHT_DECAY = 0.99, 0.01
_BETAS, _EPSILON = (0.9, 0.999), 1e-5
_ADAM = OptimizerOptions()


def trained(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    """Leave out the parameters that are frozen."""
    return [each for each in parameters if each.requires_grad]


def gradient_of(loss: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return each weight's gradient, which is zero for one that the loss does not use."""
    return torch.autograd.grad(loss, weights, materialize_grads=True)


def flat(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in parts])


class Optimizer(nn.Module):
    """Clips a gradient, and moves the weights by one of the built-in rules.

    Each of `groups` is a list of parameters with a learning rate and a clipping of its own. torch's
    optimisers need other flags on each device to be captured, make their state in their first
    step, and replace it when it is loaded. This does none of those.
    """

    def __init__(
        self,
        groups: Sequence[Iterable[nn.Parameter]],
        max_grad_norm: float,
        options: OptimizerOptions = _ADAM,
    ) -> None:
        super().__init__()
        self.groups = [trained(group) for group in groups]
        # A tuple, so that the model's state is not saved a second time with this module's.
        self.weights = tuple(weight for group in self.groups for weight in group)
        if others := {weight.dtype for weight in self.weights} - {torch.float32}:
            raise UsageError(f"Trained weights must be torch.float32, and some are {others.pop()}.")
        self.options, self._max_grad_norm = options, max_grad_norm
        self._betas, self._eps = options.betas or _BETAS, options.eps or _EPSILON
        self._sizes = [weight.numel() for weight in self.weights]
        self._group_sizes = [sum(map(Tensor.numel, group)) for group in self.groups]
        #: The memory of all weights, once `link` has made them views of it.
        self.flat = nn.Buffer(torch.zeros(sum(self._sizes)), persistent=False)
        self._byte_offsets = [4 * each for each in accumulate(self._sizes, initial=0)][:-1]
        self.make_state()

    def make_state(self) -> None:
        self.first_moments = nn.Buffer(torch.zeros_like(self.flat))
        self.second_moments = nn.Buffer(torch.zeros_like(self.flat))
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def link(self) -> None:
        """Make each weight a view of `flat`, again if `.to` or `.data = ...` has replaced it."""
        start = self.flat.data_ptr()
        is_linked = [each.data_ptr() - start for each in self.weights] == self._byte_offsets
        # A recording undoes its writes, and the capture's checks report the new tensor.
        if not is_linked and not is_recording():
            with torch.no_grad():
                self.flat.copy_(flat(self.weights))
            for weight, view in self.split(self.flat).items():
                weight.data = view

    def split(self, vector: Tensor) -> dict[Tensor, Tensor]:
        """Return each weight's part of a flat vector, as a view in its shape."""
        parts = zip(self.weights, vector.split(self._sizes), strict=True)
        return {weight: part.view_as(weight) for weight, part in parts}

    def step(self, loss: Tensor, *rates: Tensor) -> Tensor:
        """Descend `loss` once, at a rate for each group. Return the gradient's norm."""
        return self.descend(flat(gradient_of(loss, self.weights)), *rates)

    @torch.no_grad()
    def descend(self, gradient: Tensor, *rates: Tensor) -> Tensor:
        """Clip a flat gradient and move the weights. Return its norm before clipping."""
        clipped, norm = self.clip(gradient)
        self.move(clipped, rates)
        return norm

    def clip(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return a flat gradient with each group's part clipped, and its norm before that."""
        self.link()
        norm = _norm(gradient)
        if len(self.groups) == 1:
            return self._clipped(gradient, norm), norm
        parts = gradient.split(self._group_sizes)
        return torch.cat([self._clipped(each, _norm(each)) for each in parts]), norm

    def rate_of_each(self, rates: Sequence[Tensor]) -> Tensor:
        """Turn the groups' rates into one number, or if they are several into a flat vector."""
        if len(rates) == 1:
            return rates[0]
        return torch.cat([each.expand(n) for each, n in zip(rates, self._group_sizes, strict=True)])

    def move(self, gradient: Tensor, rates: Sequence[Tensor]) -> None:
        name, decay, lr = (
            self.options.optimizer,
            self.options.weight_decay,
            self.rate_of_each(rates),
        )
        if name == "adamw":
            self.flat.mul_(1 - lr * (_ADAMW_WEIGHT_DECAY if decay is None else decay))
        elif decay:
            gradient = gradient + decay * self.flat
        self.steps.add_(1)
        self.flat.sub_(_RULES[str(name)](self, gradient, lr))

    def useful_threads(self, rows: int) -> int:
        """Return the CPU threads that steps on batches of so many rows can keep busy."""
        return max(1, min(len(self.flat) * rows // _WORK_FOR_A_THREAD, torch.get_num_threads()))

    def forget(self) -> None:
        """Become a new optimiser, in place."""
        for state in (self.first_moments, self.second_moments, self.steps):
            state.zero_()

    def forget_momentum(self, weights: Tensor) -> None:
        """Drop the momentum of the weights that a flat mask marks.

        Their second moments stay: with the step count shared, zeros there would make the next
        steps several times too long.
        """
        self.first_moments.masked_fill_(weights, 0)

    def count_steps_by_weight(self) -> None:
        """Get ready for `forget_weights`, in a strategy's `configure`. It slows each step."""
        self.steps = nn.Buffer(self.steps.expand_as(self.flat).clone())

    def forget_weights(self, weights: Tensor) -> None:
        """Become a new optimiser for the `weights` that a flat mask marks."""
        for state in (self.first_moments, self.second_moments, self.steps):
            state.masked_fill_(weights, 0)

    def _clipped(self, gradient: Tensor, norm: Tensor) -> Tensor:
        if self._max_grad_norm == math.inf:
            return gradient
        return gradient * (self._max_grad_norm / (norm + 1e-6)).clamp(max=1)

    def _follow_moments(self, gradient: Tensor) -> list[Tensor]:
        """Update both moments, and return what each falls short by for having begun at zero."""
        first, second = self._betas
        self.first_moments.lerp_(gradient, 1 - first)
        self.second_moments.lerp_(gradient.square(), 1 - second)
        return [(1 - beta**self.steps).float() for beta in (first, second)]

    def _adam(self, gradient: Tensor, lr: Tensor) -> Tensor:
        """Kingma and Ba (2015)."""
        first_bias, second_bias = self._follow_moments(gradient)
        deviations = (self.second_moments / second_bias).sqrt() + self._eps
        return (lr / first_bias) * self.first_moments / deviations

    def _radam(self, gradient: Tensor, lr: Tensor) -> Tensor:
        """Liu et al. (2020): plain momentum, until the second moment has enough samples."""
        first_bias, second_bias = self._follow_moments(gradient)
        beta = self._betas[1]
        most = 2 / (1 - beta) - 1
        length = most - 2 * self.steps * beta**self.steps / (1 - beta**self.steps)
        rectifier = (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
        scale = (rectifier * second_bias).sqrt().float()
        adapted = scale / (self.second_moments.sqrt() + self._eps)
        return (lr / first_bias) * self.first_moments * torch.where(length > 5, adapted, 1)

    def _rmsprop(self, gradient: Tensor, lr: Tensor) -> Tensor:
        self.second_moments.lerp_(gradient.square(), 1 - _RMSPROP_DECAY)
        return lr * gradient / (self.second_moments.sqrt() + self._eps)


_RULES: dict[str, Callable[[Optimizer, Tensor, Tensor], Tensor]] = {
    "adam": Optimizer._adam,
    "adamw": Optimizer._adam,
    "radam": Optimizer._radam,
    "rmsprop": Optimizer._rmsprop,
    "sgd": lambda _, gradient, lr: lr * gradient,
}


def _norm(vector: Tensor) -> Tensor:
    return vector.square().sum().sqrt()


class OwnTraining(nn.Module):
    """A network beside a learner's own, with an Adam that no strategy takes part in."""

    def start_training(self) -> None:
        """Call this once all weights are made."""
        self.optimizer = Optimizer([self.parameters()], math.inf)
        self.first_weights = nn.Buffer(flat(self.optimizer.weights).detach(), persistent=False)

    def forget(self) -> None:
        """Go back to the first weights, in place."""
        self.optimizer.flat.copy_(self.first_weights)
        self.optimizer.forget()
