"""SAC's actor, and its twin critics with an output for each reward stream."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from sequoia.core.seeding import RandomStream
from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.heads import DiscreteHead, SquashedHead, TaskHeads
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.layout import InputLayout, Inputs
from sequoia.methods.networks.model import Model, layer_style, make_encoder
from sequoia.methods.networks.recurrent import RecurrentEncoder
from sequoia.methods.off_policy.replay import Transitions
from sequoia.methods.ops.freezing import call_frozen
from sequoia.methods.sac.hparams import SACHParams

_SPREAD_ACTIONS = 4096


class Critics(nn.Module):
    """Two value networks over one `trunk`, which holds any CNNs and memory."""

    def __init__(
        self,
        trunk: Encoder,
        extra_inputs: int,
        outputs: int,
        heads: int,
        hidden: Sequence[int],
        **style: Any,
    ) -> None:
        super().__init__()
        self.trunk, self.extra_inputs = trunk, extra_inputs
        twins = [Layers(trunk.output_size + extra_inputs, hidden, **style) for _ in range(2)]
        self.twins = nn.ModuleList(twins)
        self.heads = nn.ModuleList(TaskHeads(each.output_size, outputs, heads, 1) for each in twins)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """Return [twins, rows, outputs]."""
        pairs = zip(self.twins, self.heads, strict=True)
        return torch.stack([head(layers(x, labels), labels) for layers, head in pairs])

    def read(self, features: Tensor, labels: Tensor) -> Tensor:
        """Work out all that needs no action, for `taken` and `expected`."""
        raise NotImplementedError

    def taken(self, reading: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        """Return the values of actions, given as vectors, as [twins, rows, streams]."""
        raise NotImplementedError

    def expected(
        self, reading: Tensor, labels: Tensor, policy: Any, random: RandomStream
    ) -> tuple[Tensor, Tensor]:
        """Return a policy's lower value, [rows, streams], and its entropy, [rows, branches].

        Gradients reach the policy and the reading, and no weight of the twins.
        """
        raise NotImplementedError


class ContinuousCritics(Critics):
    """The action is an input, and expectations are taken from one sample."""

    def __init__(self, trunk: Encoder, head: SquashedHead, streams: int, **shape: Any) -> None:
        super().__init__(trunk, head.vector_size, streams, head.heads, **shape)

    def read(self, features: Tensor, labels: Tensor) -> Tensor:
        return features

    def taken(self, reading: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        return self(torch.cat([reading, actions], 1), labels)

    def expected(
        self, reading: Tensor, labels: Tensor, policy: Any, random: RandomStream
    ) -> tuple[Tensor, Tensor]:
        return self.at_noise(reading, labels, policy, random.normal(*policy.mean.shape))

    def at_noise(
        self, reading: Tensor, labels: Tensor, policy: Any, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        actions, log_probs = policy.squash(noise)
        values = call_frozen(self, torch.cat([reading, actions], 1), labels)
        return torch.minimum(*values), -log_probs[:, None]


class DiscreteCritics(Critics):
    """A value for each choice, so expectations are exact. The branches' values add up."""

    def __init__(self, trunk: Encoder, head: DiscreteHead, streams: int, **shape: Any) -> None:
        super().__init__(trunk, 0, streams * head.vector_size, head.heads, **shape)
        self.sizes = head.sizes

    def read(self, features: Tensor, labels: Tensor) -> Tensor:
        table = self(features, labels).unflatten(2, (-1, sum(self.sizes)))
        if len(self.sizes) == 1:
            return table
        # Only the sum is trained, so a constant could move from one branch to another. Each gets
        # the same mean, or the twins' minimum would pick the low side of every such move.
        branches = table.split(self.sizes, 3)
        means = [each.mean(3, keepdim=True) for each in branches]
        level = torch.stack(means).mean(0)
        return torch.cat([q - mean + level for q, mean in zip(branches, means, strict=True)], 3)

    def taken(self, reading: Tensor, labels: Tensor, actions: Tensor) -> Tensor:
        return (reading * actions[:, None]).sum(3)

    def expected(
        self, reading: Tensor, labels: Tensor, policy: Any, random: RandomStream
    ) -> tuple[Tensor, Tensor]:
        values = (torch.minimum(*reading) * policy.packed().exp()[:, None]).sum(2)
        branches = getattr(policy, "branches", [policy])
        return values, torch.stack([each.entropy() for each in branches], 1)


class SoftActorCritic(Model):
    """The actor shares nothing with the critics. With a memory, each side has its own."""

    def __init__(self, layout: InputLayout, space: Any, hparams: SACHParams, heads: int) -> None:
        super().__init__()
        is_discrete = not isinstance(space, spaces.Box)
        #: The size of the previous action, which only a discrete recurrent policy reads.
        self.previous_size = spaces.flatdim(space) if is_discrete and hparams.memory else 0

        self.actor = make_encoder(layout, hparams, previous=self.previous_size)
        head_kind: Any = DiscreteHead if is_discrete else SquashedHead
        self.action_head = head_kind(self.actor.output_size, space, heads)
        critics_kind = DiscreteCritics if is_discrete else ContinuousCritics
        streams = 2 if hparams.curiosity else 1
        self.critics: Critics = critics_kind(
            make_encoder(layout, hparams, (), self.previous_size),
            self.action_head,
            streams,
            hidden=hparams.hidden,
            **layer_style(hparams),
        )
        shape, generator = (
            (_SPREAD_ACTIONS, self.critics.extra_inputs),
            torch.Generator().manual_seed(0),
        )
        self.spread = nn.Buffer(2 * torch.rand(shape, generator=generator) - 1, persistent=False)

    def outputs(self, inputs: Inputs, labels: Tensor | None) -> list[Tensor]:
        """The critics are run on a spread of actions."""
        features = self.critics.trunk(inputs)
        rows = torch.arange(len(features), device=features.device) % len(self.spread)
        values = self.critics(torch.cat([features, self.spread[rows]], 1), labels)
        return [*super().outputs(inputs, labels), values]

    def hidden_stacks(self) -> list[tuple[nn.Module, str, str]]:
        return super().hidden_stacks() + [(self.critics.twins, twin, "critic") for twin in "01"]

    def bodies_with_memory(self) -> tuple[Encoder, Encoder]:
        return self.actor, self.critics.trunk

    def carry(self, memory: Tensor, actions: Tensor) -> Tensor:
        if not self.previous_size:
            return memory
        return torch.cat([memory, self.action_head.as_vector(actions)], 1)

    def through(
        self, encoder: Encoder, inputs: Inputs, carries: Tensor | None, steps: Transitions
    ) -> tuple[Tensor, Inputs]:
        """Return the features of some steps, and what to add to the inputs that follow them."""
        if carries is None:
            return encoder(inputs, steps.labels), ()
        assert isinstance(encoder, RecurrentEncoder)
        features, memories = encoder.unroll(inputs, carries, steps.labels)
        return features, (self.carry(memories.detach(), steps.actions),)
