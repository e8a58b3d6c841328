"""Action distributions that never wait for the device, as those of torch.distributions do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sequoia.core.seeding import GlobalStream, RandomStream

Stream = RandomStream | GlobalStream
_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class Categorical:
    """One choice in each row, from logits of shape [rows, choices]."""

    def __init__(self, logits: Tensor) -> None:
        self.logits, self.log_probs = logits, logits.log_softmax(1)

    def sample(self, random: Stream) -> Tensor:
        # A draw of exactly 0 would rule its choice out, even the only legal one.
        uniform = random.uniform(*self.log_probs.shape).clamp(min=1e-10)
        gumbel = -(-uniform.log()).log()
        return (self.log_probs + gumbel).argmax(1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(1)

    def log_prob(self, actions: Tensor) -> Tensor:
        choices = torch.arange(self.log_probs.shape[1], device=actions.device)
        # A mask, since the gradient of a gather is a scatter, which the compiler cannot fuse.
        return torch.where(actions[:, None] == choices, self.log_probs, 0).sum(1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(1)

    def packed(self) -> Tensor:
        """Return the distribution as [rows, numbers], for `kl_from`."""
        return self.log_probs

    def kl_from(self, packed: Tensor) -> Tensor:
        """Return each row's KL(other || this), where `packed` is the other's: [rows, numbers]."""
        return (packed.exp() * (packed - self.log_probs)).sum(1)

    def outputs(self) -> Tensor:
        """Return what the network gave, less any shift that changes nothing."""
        return self.log_probs - self.log_probs.mean(1, keepdim=True)

    def fisher_coordinates(self) -> Tensor:
        """Return columns whose squared gradients sum to a row's Fisher information."""
        return 2 * (self.log_probs / 2).exp()


@dataclass(frozen=True)
class Gaussian:
    """Independent normal dimensions. Both tensors have shape [rows, dimensions]."""

    mean: Tensor
    log_std: Tensor

    def sample(self, random: Stream) -> Tensor:
        return self.mean + self.log_std.exp() * random.normal(*self.mean.shape)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        deviations = (actions - self.mean) * (-self.log_std).exp()
        return -(0.5 * deviations.square() + self.log_std + _LOG_SQRT_TAU).sum(1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).sum(1)

    def packed(self) -> Tensor:
        """Return the distribution as [rows, numbers], for `kl_from`."""
        return torch.cat([self.mean, self.log_std], dim=1)

    def kl_from(self, packed: Tensor) -> Tensor:
        """Return each row's KL(other || this), where `packed` is the other's: [rows, numbers]."""
        mean, log_std = packed.chunk(2, dim=1)
        log_ratio, shift = log_std - self.log_std, (mean - self.mean) * (-self.log_std).exp()
        return (0.5 * ((2 * log_ratio).exp() + shift.square() - 1) - log_ratio).sum(1)

    def outputs(self) -> Tensor:
        return self.packed()

    def fisher_coordinates(self) -> Tensor:
        scaled_mean = self.mean * (-self.log_std.detach()).exp()
        return torch.cat([scaled_mean, math.sqrt(2) * self.log_std], dim=1)


class SquashedGaussian(Gaussian):
    """The tanh of a Gaussian. That changes no divergence, and no Fisher information."""

    def sample(self, random: Stream) -> Tensor:
        return super().sample(random).tanh()

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def squash(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions for some standard normal noise, and their log densities."""
        raw = self.mean + self.log_std.exp() * noise
        # log(1 - tanh(x)^2), in a form that stays finite where the tanh rounds to 1.
        log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        return raw.tanh(), -(0.5 * noise.square() + self.log_std + _LOG_SQRT_TAU + log_slope).sum(1)

    def log_prob(self, actions: Tensor) -> Tensor:
        raw = actions.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return self.squash((raw - self.mean) * (-self.log_std).exp())[1]

    def entropy(self) -> Tensor:
        raise NotImplementedError("It has no closed form. Estimate it from `squash`.")


class Branched:
    """An independent choice for each branch. Actions have shape [rows, branches]."""

    def __init__(self, logits: Sequence[Tensor]) -> None:
        self.branches = [Categorical(each) for each in logits]

    @property
    def logits(self) -> Tensor:
        return torch.cat([branch.logits for branch in self.branches], dim=1)

    def sample(self, random: Stream) -> Tensor:
        return torch.stack([branch.sample(random) for branch in self.branches], dim=1)

    def mode(self) -> Tensor:
        return torch.stack([branch.mode() for branch in self.branches], dim=1)

    def log_prob(self, actions: Tensor) -> Tensor:
        chosen = zip(self.branches, actions.unbind(1), strict=True)
        return torch.stack([branch.log_prob(each) for branch, each in chosen]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([branch.entropy() for branch in self.branches]).sum(0)

    def packed(self) -> Tensor:
        """Return the distribution as [rows, numbers], for `kl_from`."""
        return torch.cat([branch.packed() for branch in self.branches], dim=1)

    def kl_from(self, packed: Tensor) -> Tensor:
        """Return each row's KL(other || this), where `packed` is the other's: [rows, numbers]."""
        return (packed.exp() * (packed - self.packed())).sum(1)

    def outputs(self) -> Tensor:
        return torch.cat([branch.outputs() for branch in self.branches], dim=1)

    def fisher_coordinates(self) -> Tensor:
        return torch.cat([branch.fisher_coordinates() for branch in self.branches], dim=1)


Distribution = Categorical | Gaussian | Branched
