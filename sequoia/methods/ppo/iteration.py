"""One rollout and its update, as functions over static buffers that any backend can run."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.envs import GymDataLoader
from sequoia.methods.ops.losses import clipped_surrogate_loss, standardized, value_loss
from sequoia.methods.ops.returns import generalized_advantages
from sequoia.methods.ppo.agent import Agent
from sequoia.methods.ppo.hparams import PPOHParams

LOGGED_TERMS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "total_loss",
    "approx_kl",
    "clip_fraction",
    "grad_norm",
    "lr",
    "ent_coef",
    "clip",
)


class Iteration:
    """Collects `horizon` steps from every environment, then trains on them."""

    def __init__(
        self,
        agent: Agent,
        hparams: PPOHParams,
        env: GymDataLoader,
        horizon: int,
        capture: Callable[..., Callable[[], Any]],
    ) -> None:
        self.agent, self.hparams, self.env, self.horizon = agent, hparams, env, horizon
        self.samples = horizon * env.num_envs
        # A short last rollout makes fewer minibatches, not smaller and noisier ones.
        self.minibatches = max(1, hparams.minibatches * horizon // hparams.horizon)
        self.minibatch_size = self.samples // self.minibatches
        gradient_steps = hparams.epochs * self.minibatches

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=env.device)

        space, steps = env.single_action_space, (horizon, env.num_envs)
        self.x, self.next_x = zeros(*steps, agent.inputs), zeros(*steps, agent.inputs)
        self.labels = zeros(*steps, dtype=torch.int64)
        if isinstance(space, spaces.Discrete):
            self.actions = zeros(*steps, dtype=torch.int64)
        else:
            self.actions = zeros(*steps, spaces.flatdim(space))
        self.log_probs, self.rewards = zeros(*steps), zeros(*steps)
        self.terminated = zeros(*steps, dtype=torch.bool)
        self.truncated = zeros(*steps, dtype=torch.bool)
        self.advantages, self.returns = zeros(*steps), zeros(*steps)
        self.minibatch_rows = zeros(gradient_steps, self.minibatch_size, dtype=torch.int64)
        self.terms = zeros(gradient_steps, len(LOGGED_TERMS))
        # Positions are tensors, so that one captured step serves every position.
        self.step_index = zeros(1, dtype=torch.int64)
        self.minibatch_index = zeros(1, dtype=torch.int64)

        self._stages = (
            capture(self.collect_step, repeat=horizon),
            capture(self.prepare_update),
            capture(self.train_minibatch, repeat=gradient_steps),
        )

    def run(self) -> dict[str, float]:
        """Collect and train. Return each logged term's mean, which is the only host sync."""
        for stage in self._stages:
            stage()
        return dict(zip(LOGGED_TERMS, self.terms.double().mean(0).tolist(), strict=True))

    @torch.no_grad()
    def collect_step(self) -> None:
        agent = self.agent
        observations = self.env.observe()
        x = agent.encode(observations.x, learn=True)
        policy = agent.model.policy(x, observations.task_labels)
        actions = policy.sample(agent.random)
        _, outcome, terminated, truncated, _ = self.env.step(
            agent.model.action_head.to_env(actions)
        )
        assert outcome.final_x is not None
        rewards = outcome.y
        if agent.reward_normalizer is not None:
            rewards = agent.reward_normalizer(rewards, terminated | truncated)

        for buffer, values in (
            (self.x, x),
            (self.labels, observations.task_labels),
            (self.actions, actions),
            (self.log_probs, policy.log_prob(actions)),
            (self.rewards, rewards),
            (self.terminated, terminated),
            (self.truncated, truncated),
            (self.next_x, agent.encode(outcome.final_x)),
        ):
            if values is not None:
                buffer.index_copy_(0, self.step_index, values[None])
        self.step_index += 1

    @torch.no_grad()
    def prepare_update(self) -> None:
        values, next_values = (
            self.agent.model.value(x.flatten(0, 1), self.labels.flatten()).view_as(self.rewards)
            for x in (self.x, self.next_x)
        )
        advantages = generalized_advantages(
            self.rewards,
            values,
            next_values,
            self.terminated,
            self.truncated,
            gamma=self.hparams.gamma,
            gae_lambda=self.hparams.gae_lambda,
        )
        self.advantages.copy_(advantages)
        self.returns.copy_(advantages + values)

        # Samples that do not fill a minibatch sit the epoch out; they differ in each epoch.
        used = self.minibatches * self.minibatch_size
        orders = [self.agent.random.permutation(self.samples) for _ in range(self.hparams.epochs)]
        self.minibatch_rows.copy_(torch.stack(orders)[:, :used].reshape_as(self.minibatch_rows))
        self.step_index.zero_()
        self.minibatch_index.zero_()

    def train_minibatch(self) -> None:
        model, schedules = self.agent.model, self.agent.schedules
        lr, ent_coef, clip = schedules["lr"], schedules["ent_coef"], schedules["clip"]
        rows = self.minibatch_rows.index_select(0, self.minibatch_index)[0]
        x, labels, actions, old_log_probs, advantages, returns = (
            buffer.flatten(0, 1).index_select(0, rows)
            for buffer in (
                self.x,
                self.labels,
                self.actions,
                self.log_probs,
                self.advantages,
                self.returns,
            )
        )

        policy = model.policy(x, labels)
        log_ratios = policy.log_prob(actions) - old_log_probs
        ratios = log_ratios.exp()
        policy_loss = clipped_surrogate_loss(ratios, standardized(advantages), clip)
        critic_loss = value_loss(model.value(x, labels), returns)
        entropy = policy.entropy().mean()
        total_loss = policy_loss + self.hparams.vf_coef * critic_loss - ent_coef * entropy
        grad_norm = self.agent.optimizer.step(total_loss, lr)

        with torch.no_grad():
            approx_kl = (ratios - 1 - log_ratios).mean()
            clip_fraction = ((ratios - 1).abs() > clip).float().mean()
            losses = [policy_loss, critic_loss, entropy, total_loss]
            terms = torch.stack([*losses, approx_kl, clip_fraction, grad_norm, lr, ent_coef, clip])
            self.terms.index_copy_(0, self.minibatch_index, terms[None])
            self.minibatch_index += 1
