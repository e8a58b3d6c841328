"""A rollout's steps, kept in static buffers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sequoia.core.batches import Batch, Observations, Rewards
from sequoia.envs import GymDataLoader
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.policy import Samples
from sequoia.methods.on_policy.agent import OnPolicyAgent
from sequoia.methods.ops.returns import clipped_rewards
from sequoia.methods.stepper import Capture, Stepper


@dataclass(frozen=True, eq=False)
class Decisions(Batch):
    """What the policy saw and did."""

    inputs: Inputs
    labels: Tensor | None
    masks: Tensor | None
    actions: Tensor
    #: What `choose` gave beside them: PPO's log-probabilities, or PQN's best values.
    estimates: Tensor
    #: The vector before it was normalised, if it was and strategies may keep it.
    raw_vector: Tensor | None
    #: With a memory: what each body took into the step, and if it began an episode.
    carries: tuple[Tensor, ...]
    first: Tensor | None

    def as_samples(self) -> Samples:
        """Return the observations as strategies take them: not normalised."""
        vector = self.inputs[0] if self.raw_vector is None else self.raw_vector
        return Samples((vector, *self.inputs[1:], *self.carries[:1]), self.labels, self.masks)


@dataclass(frozen=True, eq=False)
class Outcomes(Batch):
    """What came of it. `next_inputs` are from before any reset, with the last body's carry."""

    #: As paid, within `clip_rewards`. With a normaliser, the episodes' discounted sums so far too.
    rewards: Tensor
    reward_sums: Tensor | None
    terminated: Tensor
    truncated: Tensor
    next_inputs: Inputs


class Rollout(Stepper):
    """`decisions` and `outcomes` hold tensors of shape [horizon, environments, ...]."""

    def __init__(
        self, agent: OnPolicyAgent, env: GymDataLoader, horizon: int, capture: Capture
    ) -> None:
        super().__init__(env, agent.model.action_head, horizon, capture)
        self.agent, seen = agent, self.seen
        inputs, labels, masks = agent.layout(seen.x), seen.task_labels, seen.action_mask
        actions = agent.policy(Samples(inputs, labels, masks)).mode()
        numbers = torch.zeros(env.num_envs, device=env.device)
        flags = numbers.bool()
        self._keeps_raw = agent.observation_normalizer is not None and len(agent.strategies) > 0
        raw = inputs[0] if self._keeps_raw else None
        carries, first = (agent.memories.entering(flags), flags) if agent.memories else ((), None)
        decisions = Decisions(inputs, labels, masks, actions, numbers, raw, carries, first)
        self.decisions = self.over_time(decisions)
        sums = None if agent.reward_normalizer is None else numbers
        outcomes = Outcomes(numbers, sums, flags, flags, (*inputs, *carries[-1:]))
        self.outcomes = self.over_time(outcomes)

    def run(self) -> None:
        """Take the steps, and fill all buffers."""
        self.collect()

    def samples(self) -> Samples:
        """Return the rollout's observations, one step after the other."""
        return self.decisions.map(lambda each: each.flatten(0, 1)).as_samples()

    def learned_rewards(self) -> Tensor:
        """Return the rewards to learn from. Any normaliser takes them in, so call it once."""
        outcomes, normalizer = self.outcomes, self.agent.reward_normalizer
        rewards, scale = outcomes.rewards, self.agent.hparams.reward_scale
        if normalizer is not None:
            parts = rewards, outcomes.reward_sums, outcomes.terminated
            rewards = normalizer.moments.step_by_step(*parts)
        return rewards if scale == 1 else scale * rewards

    @torch.no_grad()
    def act(self, observations: Observations) -> Tensor:
        agent, memories = self.agent, self.agent.memories
        labels, masks = observations.task_labels, observations.action_mask
        raw = agent.layout(observations.x)
        inputs = agent.normalized(raw, learn=True)
        first = observations.done if memories else None
        carries = memories.entering(first) if memories and first is not None else ()
        actions, estimates = agent.choose((*inputs, *carries[:1]), labels, masks)
        if memories:
            memories.advance(agent.model, inputs, carries, actions)
        vector = raw[0] if self._keeps_raw else None
        decisions = Decisions(inputs, labels, masks, actions, estimates, vector, carries, first)
        self.store(vars(self.decisions), vars(decisions))
        return agent.model.action_head.to_env(actions)

    def record(self, rewards: Rewards) -> None:
        reward = clipped_rewards(rewards.y, self.agent.hparams.clip_rewards)
        terminated, truncated = rewards.terminated, rewards.truncated
        assert terminated is not None
        assert truncated is not None
        normalizer = self.agent.reward_normalizer
        sums = None if normalizer is None else normalizer.add(reward, terminated | truncated)
        next_inputs = self.agent.normalized(self.agent.layout(rewards.final_x))
        if self.agent.memories:
            next_inputs += (self.agent.memories.carried[-1],)
        outcomes = Outcomes(reward, sums, terminated, truncated, next_inputs)
        self.store(vars(self.outcomes), vars(outcomes))
