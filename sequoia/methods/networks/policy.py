"""A learner's way from observations to a distribution over actions, as one module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.core.batches import Batch
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.heads import ActionHead, DiscreteHead
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.normalizers import ObservationNormalizer, normalized


@dataclass(frozen=True, eq=False)
class Samples(Batch):
    """Observations as a policy takes them. They are not normalised, so they do not go stale."""

    inputs: Inputs
    labels: Tensor | None = None
    masks: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Minibatch(Samples):
    """The rows of one gradient step. A field that a learner does not have is None."""

    #: As the policy's distribution gives them.
    actions: Tensor | None = None
    #: On-policy learners' estimates for each row.
    advantages: Tensor | None = None
    returns: Tensor | None = None
    #: As they were paid, in the learners that train on old experience.
    rewards: Tensor | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples(Samples):
    """A classifier's experience."""

    classes: Tensor
    #: What it gave for each row before it heard the class.
    logits: Tensor


class Policy(nn.Module):
    """Holds a learner's own modules, so it has no state to save."""

    def __init__(
        self, normalizer: ObservationNormalizer | None, encoder: Encoder, head: ActionHead
    ) -> None:
        super().__init__()
        self.normalizer, self.encoder, self.head = normalizer, encoder, head

    def forward(self, samples: Samples) -> Distribution:
        return self.head(self.features(samples), samples.labels, samples.masks)

    def features(self, samples: Samples) -> Tensor:
        """Return what the head reads, as [rows, features]."""
        return self.encoder(self.inputs_of(samples), samples.labels)

    def inputs_of(self, samples: Samples) -> Inputs:
        """Normalise by the present statistics."""
        return normalized(samples.inputs, self.normalizer, learn=False)

    def with_carry(self, samples: Samples) -> Samples:
        """Add an empty memory, if the policy reads one and the samples have none."""
        return samples

    def completed(self, samples: Samples) -> Samples:
        """Fill in absent labels and masks, so that all samples fit the same buffers."""
        vector, labels, masks = samples.inputs[0], samples.labels, samples.masks
        if labels is None:
            labels = vector.new_zeros(len(vector), dtype=torch.int64)
        if not isinstance(self.head, DiscreteHead):
            masks = None
        elif masks is None:
            masks = vector.new_ones((len(vector), sum(self.head.sizes)), dtype=torch.bool)
        return Samples(samples.inputs, labels, masks)
