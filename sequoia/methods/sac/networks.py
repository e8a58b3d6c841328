"""SAC's actor and critics."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from sequoia.methods.models.encoders import Encoder, InputLayout, Inputs
from sequoia.methods.models.heads import DiscreteHead, SquashedHead
from sequoia.methods.models.recurrent import RecurrentEncoder
from sequoia.methods.sac.critics import ContinuousCritics, Critics, DiscreteCritics
from sequoia.methods.sac.hparams import SACHParams


class SoftActorCritic(nn.Module):
    """The actor shares nothing with the critics. With a memory, each side has its own."""

    def __init__(self, layout: InputLayout, space: Any, hparams: SACHParams, heads: int) -> None:
        super().__init__()
        is_discrete = not isinstance(space, spaces.Box)
        style = {"activation": hparams.activation, "layer_norm": hparams.layer_norm}
        #: The size of the previous action, which only a discrete recurrent policy reads.
        self.previous_size = spaces.flatdim(space) if is_discrete and hparams.memory else 0

        def encoder(hidden: tuple[int, ...]) -> Encoder:
            if hparams.memory:
                return RecurrentEncoder(layout, hidden, hparams.memory, self.previous_size, **style)
            return Encoder(layout, hidden, **style)

        self.actor = encoder(hparams.hidden)
        head_kind: Any = DiscreteHead if is_discrete else SquashedHead
        self.action_head = head_kind(self.actor.output_size, space, heads)
        critics_kind = DiscreteCritics if is_discrete else ContinuousCritics
        streams = 2 if hparams.curiosity else 1
        self.critics: Critics = critics_kind(
            encoder(()), self.action_head, streams, hidden=hparams.hidden, **style
        )

    def carry(self, memory: Tensor, actions: Tensor) -> Tensor:
        """Return what a recurrent network takes into the step after these actions."""
        if not self.previous_size:
            return memory
        return torch.cat([memory, self.action_head.as_vector(actions)], 1)

    def through(
        self, encoder: Encoder, inputs: Inputs, carries: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Inputs]:
        """Return the features of some steps, and what to add to the inputs that follow them."""
        if carries is None:
            return encoder(inputs), ()
        assert isinstance(encoder, RecurrentEncoder)
        features, memories = encoder.unroll(inputs, carries)
        return features, (self.carry(memories.detach(), actions),)
