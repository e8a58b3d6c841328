"""Collecting a rollout into static buffers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sequoia.core.nested import map_leaves
from sequoia.core.objects import Batch, Observations, Rewards
from sequoia.envs import GymDataLoader
from sequoia.methods.models.encoders import Inputs
from sequoia.methods.models.heads import DiscreteHead
from sequoia.methods.models.policy import Samples
from sequoia.methods.ppo.agent import Agent

Capture = Callable[..., Callable[[], Any]]


@dataclass(frozen=True, eq=False)
class Decisions(Batch):
    """What the policy saw and did."""

    inputs: Inputs
    labels: Tensor | None
    masks: Tensor | None
    actions: Tensor
    log_probs: Tensor
    #: The vector before it was normalised, if it was and strategies may keep it.
    raw_vector: Tensor | None


@dataclass(frozen=True, eq=False)
class Outcomes(Batch):
    """What came of it. `next_inputs` are from before any reset."""

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    next_inputs: Inputs


class Rollout:
    """`decisions` and `outcomes` hold tensors of shape [horizon, environments, ...]."""

    def __init__(self, agent: Agent, env: GymDataLoader, horizon: int, capture: Capture) -> None:
        self.agent, self.env, self.horizon = agent, env, horizon
        # A tensor, so that one captured step serves every position.
        self.position = torch.zeros(1, dtype=torch.int64, device=env.device)

        seen = self._observe()
        inputs, labels, masks = agent.encode(seen.x), seen.task_labels, seen.action_mask
        actions = agent.model.policy(inputs, labels, masks).mode()
        numbers = torch.zeros(env.num_envs, device=env.device)
        flags = numbers.bool()
        self._keeps_raw = agent.observation_normalizer is not None and len(agent.strategies) > 0
        raw = inputs[0] if self._keeps_raw else None
        self.decisions = self._over_time(Decisions(inputs, labels, masks, actions, numbers, raw))
        self.outcomes = self._over_time(Outcomes(numbers, flags, flags, inputs))

        if env.is_native:
            self.collect = capture(self._native_step, repeat=horizon)
        else:
            # The environment runs on the host, between two captures that read these copies.
            self._seen = seen
            self._came = Rewards(numbers, flags, flags.clone(), map_leaves(torch.clone, seen.x))
            self._captured_act = capture(self._act_on_copy)
            self._captured_record = capture(self._record_copy)
            self.collect = self._collect_on_host

    def samples(self) -> Samples:
        """Return the rollout's observations, one step after the other."""
        seen = self.decisions.map(lambda each: each.flatten(0, 1))
        vector = seen.inputs[0] if seen.raw_vector is None else seen.raw_vector
        return Samples((vector, *seen.inputs[1:]), seen.labels, seen.masks)

    def _observe(self) -> Observations:
        seen, head = self.env.observe(), self.agent.model.action_head
        if self.env.is_native or seen.action_mask is not None or not isinstance(head, DiscreteHead):
            return seen
        # A mask may first come in a later step or task, and the buffers need room for it.
        shape = (self.env.num_envs, sum(head.sizes))
        return replace(
            seen, action_mask=torch.ones(shape, dtype=torch.bool, device=self.env.device)
        )

    def _native_step(self) -> None:
        self._record(self.env.send(self._act(self.env.observe())))

    def _collect_on_host(self) -> None:
        for _ in range(self.horizon):
            map_leaves(Tensor.copy_, vars(self._seen), vars(self._observe()))
            map_leaves(Tensor.copy_, vars(self._came), vars(self.env.send(self._captured_act())))
            self._captured_record()

    def _act_on_copy(self) -> Tensor:
        return self._act(self._seen)

    def _record_copy(self) -> None:
        self._record(self._came)

    @torch.no_grad()
    def _act(self, observations: Observations) -> Tensor:
        inputs = self.agent.encode(observations.x, learn=True)
        labels, masks = observations.task_labels, observations.action_mask
        policy = self.agent.model.policy(inputs, labels, masks)
        actions = policy.sample(self.agent.random)
        raw = self.agent.layout(observations.x)[0] if self._keeps_raw else None
        log_probs = policy.log_prob(actions)
        self._store(self.decisions, Decisions(inputs, labels, masks, actions, log_probs, raw))
        return self.agent.model.action_head.to_env(actions)

    def _record(self, came: Rewards) -> None:
        rewards, terminated, truncated = came.y, came.terminated, came.truncated
        assert terminated is not None
        assert truncated is not None
        if self.agent.reward_normalizer is not None:
            rewards = self.agent.reward_normalizer(rewards, terminated | truncated)
        next_inputs = self.agent.encode(came.final_x)
        self._store(self.outcomes, Outcomes(rewards, terminated, truncated, next_inputs))
        self.position.copy_((self.position + 1) % self.horizon)

    def _store(self, buffers: Batch, step: Batch) -> None:
        def store(buffer: Tensor, values: Tensor) -> None:
            buffer.index_copy_(0, self.position, values[None])

        map_leaves(store, vars(buffers), vars(step))

    def _over_time(self, step: Batch) -> Any:
        return step.map(lambda values: values.new_zeros((self.horizon, *values.shape)))
