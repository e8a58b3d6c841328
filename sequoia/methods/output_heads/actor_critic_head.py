"""Advantage actor-critic (Mnih et al., 2016), updated after a fixed number of steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.config.options import Options, option
from sequoia.core.batches import Batch
from sequoia.core.errors import UsageError
from sequoia.core.nested import map_leaves
from sequoia.methods.loss import Loss
from sequoia.methods.networks.heads import TaskHeads
from sequoia.methods.ops.losses import standardized, value_loss
from sequoia.methods.ops.returns import generalized_advantages
from sequoia.methods.output_heads.forward_pass import ForwardPass, field_of, one_for_each_row
from sequoia.methods.output_heads.output_head import OutputHead


@dataclass(frozen=True, kw_only=True)
class ActorCriticHeadHParams(Options):
    """The options of ActorCriticHead."""

    gamma: float = option(0.99, "The discount.", at_least=0, at_most=1)
    gae_lambda: float = option(0.95, "The decay of the advantage estimate.", at_least=0, at_most=1)
    horizon: int = option(16, "Steps of each environment between updates.", at_least=1)
    vf_coef: float = option(0.5, "The weight of the value loss.", at_least=0)
    ent_coef: float = option(0.0, "The weight of the entropy bonus.", at_least=0)


@dataclass(frozen=True, eq=False)
class _Step(Batch):
    log_probs: Tensor
    entropy: Tensor
    values: Tensor
    next_values: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor


class ActorCriticHead(OutputHead):
    """A policy and a critic. It asks for an update every `horizon` steps, and wastes none."""

    HParams = ActorCriticHeadHParams
    hparams: ActorCriticHeadHParams

    def __init__(
        self,
        input_space: spaces.Space,
        action_space: spaces.Space,
        reward_space: spaces.Space,
        hparams: ActorCriticHeadHParams | None = None,
        *,
        nb_tasks: int = 1,
    ) -> None:
        """Build the policy's layer and the critic's.

        It takes `input_space`, `action_space`, `reward_space`, `hparams` and `nb_tasks` as
        `OutputHead` does.
        """
        super().__init__(input_space, action_space, reward_space, hparams, nb_tasks=nb_tasks)
        self.critic = TaskHeads(self.input_size, 1, nb_tasks, gain=1.0)
        #: Maps an update's rewards, ends and terminations, [time, rows], to those to learn from.
        self.scale_rewards: Callable[[Tensor, Tensor, Tensor], Tensor] = _as_paid

    def value(self, observations: Any, representations: Tensor) -> Tensor:
        """Return the critic's estimate for each row."""
        features = self._features(representations)
        return self.critic(features, self._labels(observations, features))[:, 0]

    def get_loss(self, forward_pass: ForwardPass, actions: Any, rewards: Any) -> Loss:
        """Buffer this step. The loss is zero until the buffer holds `horizon` steps.

        `forward_pass` holds what the head returned, `actions` are those that were sent, and
        `rewards` what came of them, each [rows].
        """
        chosen, step_rewards = self._read_step(forward_pass, actions, rewards)
        if self._steps:
            self._refuse_new_batch_size(self._steps[-1].rewards, step_rewards)
        if forward_pass.final_representations is None:
            raise UsageError(
                "ActorCriticHead bootstraps from the observation that a step led to. Give the "
                "ForwardPass `final_representations=encoder(rewards.final_x)`."
            )
        terminated, truncated = (
            one_for_each_row(field_of(rewards, name), f"rewards.{name}", step_rewards, torch.bool)
            for name in ("terminated", "truncated")
        )
        # Both take this step's labels: after a reset, the next ones are another episode's.
        values = self.value(forward_pass.observations, forward_pass.representations)
        with torch.no_grad():
            next_values = self.value(forward_pass.observations, forward_pass.final_representations)
        policy_terms = chosen.log_probs, chosen.entropy
        self._steps.append(
            _Step(*policy_terms, values, next_values, step_rewards, terminated, truncated)
        )
        if len(self._steps) < self.hparams.horizon:
            return Loss(step_rewards.new_zeros(()))
        return self.finish()

    def finish(self) -> Loss:
        """Return the loss of the buffered steps, however few they are."""
        if not self._steps:
            return Loss()
        steps = _Step(**map_leaves(lambda *each: torch.stack(each), *map(vars, self._steps)))
        self.clear_buffers()
        hparams, estimates = self.hparams, steps.values.detach()
        advantages = generalized_advantages(
            self.scale_rewards(steps.rewards, steps.terminated | steps.truncated, steps.terminated),
            estimates,
            steps.next_values,
            steps.terminated,
            steps.truncated,
            gamma=hparams.gamma,
            gae_lambda=hparams.gae_lambda,
        )
        policy_loss = -(steps.log_probs.flatten() * standardized(advantages.flatten())).mean()
        critic_loss = value_loss(steps.values.flatten(), (advantages + estimates).flatten())
        entropy = steps.entropy.mean()
        terms = {"policy_loss": policy_loss, "value_loss": critic_loss, "entropy": entropy}
        return Loss(
            policy_loss + hparams.vf_coef * critic_loss - hparams.ent_coef * entropy,
            {name: term.detach() for name, term in terms.items()},
        )

    def clear_buffers(self) -> None:
        self._steps: list[_Step] = []


def _as_paid(rewards: Tensor, *_: Tensor) -> Tensor:
    return rewards
