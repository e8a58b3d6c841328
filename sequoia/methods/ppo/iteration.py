"""PPO's advantages and gradient step."""

from functools import partial

import torch
from torch import Tensor

from sequoia.capture import Capturer
from sequoia.envs import GymDataLoader
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.on_policy.iteration import OnPolicyIteration
from sequoia.methods.on_policy.rollout import Decisions
from sequoia.methods.ops.losses import clipped_surrogate_loss, standardized, value_loss
from sequoia.methods.ops.returns import generalized_advantages
from sequoia.methods.ppo.agent import PPOAgent

LOGGED_TERMS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "total_loss",
    "approx_kl",
    "clip_fraction",
    "lr",
    "ent_coef",
    "clip",
    "grad_norm",
)


class Iteration(OnPolicyIteration):
    logged = LOGGED_TERMS

    def __init__(
        self, agent: PPOAgent, env: GymDataLoader, horizon: int, capture: Capturer
    ) -> None:
        super().__init__(agent, env, horizon, capture)
        self.advantages = torch.zeros_like(self.returns)

    @torch.no_grad()
    def prepare_update(self) -> None:
        decisions, outcomes = self.rollout.decisions, self.rollout.outcomes

        def values_of(inputs: Inputs) -> Tensor:
            labels = None if decisions.labels is None else decisions.labels.flatten()
            rows = tuple(each.flatten(0, 1) for each in inputs)
            return self.agent.model.value(rows, labels).view_as(outcomes.rewards)

        values = values_of((*decisions.inputs, *decisions.carries[1:]))
        rewards, hparams = self.rollout.learned_rewards(), self.hparams
        parts = values_of(outcomes.next_inputs), outcomes.terminated, outcomes.truncated
        estimate = partial(generalized_advantages, rewards, values, *parts, gamma=hparams.gamma)
        advantages = errors = estimate(gae_lambda=hparams.gae_lambda)
        if hparams.value_lambda is not None:
            errors = estimate(gae_lambda=hparams.value_lambda)
        self.advantages.copy_(advantages.flatten())
        self.returns.copy_((errors + values).flatten())
        self.shuffle()

    @training_mode()
    def train_minibatch(self) -> None:
        schedules = self.agent.schedules
        lr, ent_coef, clip = schedules["lr"], schedules["ent_coef"], schedules["clip"]
        rows, batch = self.next_minibatch()
        advantages = standardized(self.advantages.index_select(0, rows))
        returns = self.returns.index_select(0, rows)

        policy, values = self._policy_and_values(batch)
        log_ratios = policy.log_prob(batch.actions) - batch.estimates
        ratios = log_ratios.exp()
        policy_loss = clipped_surrogate_loss(ratios, advantages, clip)
        critic_loss = value_loss(values, returns)
        entropy = policy.entropy().mean()
        total_loss = policy_loss + self.hparams.vf_coef * critic_loss - ent_coef * entropy
        actors = policy_loss - ent_coef * entropy if len(self.agent.strategies) else None
        step_terms = self.descend(total_loss, batch, actors, advantages=advantages, returns=returns)

        with torch.no_grad():
            approx_kl = (ratios - 1 - log_ratios).mean()
            clip_fraction = ((ratios - 1).abs() > clip).float().mean()
            losses = [policy_loss, critic_loss, entropy, total_loss]
            self.note([*losses, approx_kl, clip_fraction, lr, ent_coef, clip, *step_terms])

    def _policy_and_values(self, batch: Decisions) -> tuple[Distribution, Tensor]:
        model, labels = self.agent.model, batch.labels
        if not batch.carries:
            return model(batch.inputs, labels, batch.masks)
        acting, judging = self.unrolled(batch)
        policy = model.action_head(acting, labels, batch.masks)
        return policy, model.value_head(judging, labels)[:, 0]
