"""What one step through an encoder and a head leaves behind."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from sequoia.core.objects import Actions


@dataclass(frozen=True, eq=False)
class PolicyActions(Actions):
    """Sampled actions, with their log-probabilities and the policy's entropy, each [rows].

    A continuous `y_pred` is clipped to its space; the log-probability is the unclipped sample's.
    """

    log_probs: Tensor
    entropy: Tensor

    @property
    def actions(self) -> Tensor:
        """Another name for `y_pred`."""
        return self.y_pred


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """A batch of observations, their representations, and the actions that a head chose."""

    observations: Any
    representations: Tensor
    actions: PolicyActions
    #: The representations of the step's `rewards.final_x`. Only a head that bootstraps needs them.
    final_representations: Tensor | None = None
