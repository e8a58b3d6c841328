"""The optimiser step that every learner's gradient updates go through."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

_BETAS = (0.9, 0.999)
_EPSILON = 1e-5
# Weights times rows in a batch. With less than this each, threads lose more time than they save.
_WORK_FOR_A_THREAD = 16_000_000


class Optimizer(nn.Module):
    """Backward pass, gradient clipping and Adam (Kingma and Ba, 2015), over one flat gradient.

    torch.optim.Adam needs different flags on each device to be captured, creates its state on its
    first step, and replaces that state when it is loaded. This one does none of those.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], max_grad_norm: float) -> None:
        super().__init__()
        # A tuple, so that the model's state is not saved a second time with this module's.
        self.weights = tuple(parameters)
        self._sizes = [weight.numel() for weight in self.weights]
        self._max_grad_norm = max_grad_norm
        self.first_moments = nn.Buffer(torch.zeros(sum(self._sizes)))
        self.second_moments = nn.Buffer(torch.zeros(sum(self._sizes)))
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def step(
        self, loss: Tensor, lr: Tensor, edit: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Descend `loss` once. Return the gradient's norm, after `edit` and before clipping."""
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            gradient = torch.cat([each.flatten() for each in gradients])
            return self.descend(gradient if edit is None else edit(gradient), lr)

    def descend(self, gradient: Tensor, lr: Tensor) -> Tensor:
        """Clip a flat gradient and move the weights, with autograd off. Return its norm."""
        norm = gradient.square().sum().sqrt()
        if self._max_grad_norm < math.inf:
            gradient = gradient * (self._max_grad_norm / (norm + 1e-6)).clamp(max=1)

        self.steps.add_(1)
        self.first_moments.lerp_(gradient, 1 - _BETAS[0])
        self.second_moments.lerp_(gradient.square(), 1 - _BETAS[1])
        first_bias, second_bias = ((1 - beta**self.steps).float() for beta in _BETAS)
        deviations = (self.second_moments / second_bias).sqrt() + _EPSILON
        changes = (lr / first_bias) * self.first_moments / deviations
        for weight, change in zip(self.weights, changes.split(self._sizes), strict=True):
            weight.sub_(change.view_as(weight))
        return norm

    def useful_threads(self, rows: int) -> int:
        """Return the CPU threads that steps on batches of so many rows can keep busy."""
        return max(1, min(sum(self._sizes) * rows // _WORK_FOR_A_THREAD, torch.get_num_threads()))

    def forget(self) -> None:
        """Become a new optimiser, in place."""
        for state in self.buffers():
            state.zero_()

    def forget_momentum(self, weights: Tensor) -> None:
        """Drop the momentum of the weights that a flat mask marks.

        Their second moments stay: with the step count shared, zeros there would make the next
        steps several times too long.
        """
        self.first_moments.masked_fill_(weights, 0)


class OwnTraining(nn.Module):
    """A network beside a learner's own, with an optimiser that no strategy takes part in."""

    def start_training(self, max_grad_norm: float) -> None:
        """Call this once all weights are made."""
        self.optimizer = Optimizer(self.parameters(), max_grad_norm)
        first = torch.cat([each.detach().flatten() for each in self.parameters()])
        self.first_weights = nn.Buffer(first, persistent=False)

    @torch.no_grad()
    def forget(self) -> None:
        """Go back to the first weights, in place."""
        weights = self.optimizer.weights
        parts = self.first_weights.split([each.numel() for each in weights])
        for weight, first in zip(weights, parts, strict=True):
            weight.copy_(first.view_as(weight))
        self.optimizer.forget()
