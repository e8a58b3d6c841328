"""One rollout and its update, as functions over static buffers that any backend can run."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from sequoia.capture import Capturer
from sequoia.envs import GymDataLoader
from sequoia.methods.networks.policy import Minibatch
from sequoia.methods.on_policy.agent import OnPolicyAgent
from sequoia.methods.on_policy.rollout import Decisions, Rollout


class OnPolicyIteration:
    """Collects `horizon` steps from every environment, then trains on them in minibatches."""

    Rollout: ClassVar[type[Rollout]] = Rollout
    #: The names of the terms that `train_minibatch` gives to `note`, less any penalty.
    logged: ClassVar[tuple[str, ...]]

    def __init__(
        self, agent: OnPolicyAgent, env: GymDataLoader, horizon: int, capture: Capturer
    ) -> None:
        self.agent, self.hparams = agent, (hparams := agent.hparams)
        self.rollout = self.Rollout(agent, env, horizon, capture)
        self.samples = horizon * env.num_envs
        # A short last rollout makes fewer minibatches, not smaller and noisier ones.
        minibatches = max(1, hparams.minibatches * horizon // hparams.horizon)
        # With a memory, a minibatch is made of sequences, each from one environment.
        longest = hparams.sequence_length if hparams.memory else 1
        self.length = max(each for each in range(1, longest + 1) if horizon % each == 0)
        self.sequences = self.samples // self.length
        self.minibatches = min(minibatches, self.sequences)
        self.minibatch_size = self.sequences // self.minibatches * self.length
        gradient_steps = hparams.epochs * self.minibatches

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=env.device)

        self.returns = zeros(self.samples)
        self.minibatch_rows = zeros(gradient_steps, self.minibatch_size, dtype=torch.int64)
        self.names = (*self.logged, "penalty") if len(agent.strategies) else self.logged
        self.terms = zeros(gradient_steps, len(self.names))
        self.minibatch_index = zeros(1, dtype=torch.int64)
        self.stages: tuple[Callable[[], None], ...] = (
            self.rollout.run,
            capture(self.prepare_update),
            agent.capture_update(self.train_minibatch, gradient_steps, capture),
        )

    def prepare_update(self) -> None:
        """Fill in `returns`, and `shuffle`."""
        raise NotImplementedError

    def train_minibatch(self) -> None:
        """Take `next_minibatch`, `descend` its loss, and `note` the terms."""
        raise NotImplementedError

    def run(self) -> dict[str, float]:
        """Collect and train. Return each logged term's mean, for which the host waits."""
        self.agent.latest_rollout = self.rollout.samples
        for stage in self.stages:
            stage()
        if len(self.agent.strategies):
            self.agent.strategies.after_update(self.rollout.samples())
        return dict(zip(self.names, self.terms.double().mean(0).tolist(), strict=True))

    def shuffle(self) -> None:
        """Draw the rows of each gradient step."""
        # Samples that do not fill a minibatch are skipped for that epoch.
        used = self.minibatches * self.minibatch_size // self.length
        orders = [self.agent.random.permutation(self.sequences) for _ in range(self.hparams.epochs)]
        rows = torch.stack(orders)[:, :used]
        if self.length > 1:
            envs, steps = self.rollout.env.num_envs, torch.arange(self.length, device=rows.device)
            times = (rows // envs * self.length)[..., None] + steps
            rows = times * envs + (rows % envs)[..., None]
        self.minibatch_rows.copy_(rows.reshape_as(self.minibatch_rows))
        self.minibatch_index.zero_()

    def next_minibatch(self) -> tuple[Tensor, Decisions]:
        """Return the rows of this gradient step, and what was seen and done in them."""
        rows = self.minibatch_rows.index_select(0, self.minibatch_index)[0]
        decisions = self.rollout.decisions
        return rows, decisions.map(lambda each: each.flatten(0, 1).index_select(0, rows))

    def unrolled(self, batch: Decisions) -> list[Tensor]:
        """Return the features of each body with a memory, along a minibatch's sequences."""
        sides = zip(self.agent.model.bodies_with_memory(), batch.carries, strict=True)
        sequences = ((body, each.unflatten(0, (-1, self.length))) for body, each in sides)
        return [
            body.unroll(batch.inputs, carries, batch.labels, batch.first)[0]
            for body, carries in sequences
        ]

    def descend(
        self, loss: Tensor, batch: Decisions, policy_loss: Tensor | None = None, **estimates: Tensor
    ) -> list[Tensor]:
        """Take the optimiser's step. Return the gradient's norm, and any penalty."""
        fields: dict[str, Any] = {**vars(batch.as_samples()), **estimates}
        minibatch = Minibatch(**fields, actions=batch.actions)
        rates = [self.agent.schedules["lr"]]
        return list(self.agent.strategies.descend(loss, rates, minibatch, policy_loss).values())

    @torch.no_grad()
    def note(self, terms: Sequence[Tensor]) -> None:
        """Keep a gradient step's terms for the log, and go on to the next minibatch."""
        self.terms.index_copy_(0, self.minibatch_index, torch.stack(list(terms))[None])
        self.minibatch_index += 1
