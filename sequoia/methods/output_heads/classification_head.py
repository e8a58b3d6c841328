"""The head of the supervised Settings."""

from typing import Any

from torch import Tensor

from sequoia.config.options import Options
from sequoia.methods.loss import Loss
from sequoia.methods.output_heads.forward_pass import ForwardPass, PolicyActions
from sequoia.methods.output_heads.output_head import OutputHead


class ClassificationHead(OutputHead):
    """Predicts the likeliest class, and asks for an update after every batch."""

    HParams = Options

    def forward(self, observations: Any, representations: Tensor) -> PolicyActions:
        """Predict a class for each row of `representations`, within `observations`' mask."""
        policy = self.policy(observations, representations)
        classes = policy.mode()
        return PolicyActions(classes, policy.log_prob(classes), policy.entropy())

    def get_loss(self, forward_pass: ForwardPass, actions: Any, rewards: Any) -> Loss:
        """Return the cross-entropy of `forward_pass` on `rewards.y`, and `actions`' accuracy."""
        policy = self.policy(forward_pass.observations, forward_pass.representations)
        accuracy = (actions.y_pred == rewards.y).float().mean()
        return Loss(-policy.log_prob(rewards.y).mean(), {"accuracy": accuracy})

    def finish(self) -> Loss:
        """Return no loss, since none is ever owed."""
        return Loss()

    def clear_buffers(self) -> None:
        """Do nothing: it keeps no steps."""
