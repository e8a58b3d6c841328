"""Acting in a batch of environments, for the learner itself or for a runner."""

from typing import Any

import torch
from torch import Tensor, nn

from sequoia.core.batches import Observations, Rewards
from sequoia.core.nested import map_leaves
from sequoia.core.seeding import RandomStream
from sequoia.envs import GymDataLoader
from sequoia.methods.appo.fragments import Fragments, padding
from sequoia.methods.networks.layout import InputLayout
from sequoia.methods.networks.policy import Policy, Samples
from sequoia.methods.ops.returns import clipped_rewards
from sequoia.methods.stepper import Capture, Stepper


class SamplingState(nn.Module):
    """What a sampler carries from one fragment to the next."""

    def __init__(
        self, rows: int, gamma: float, clip_rewards: float | None, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        self.gamma, self.clip_rewards = gamma, clip_rewards
        self.random = RandomStream(seed, device)
        self.reward_sums = nn.Buffer(torch.zeros(rows, device=device))


class Sampler(Stepper):
    """Fills one fragment for each environment."""

    def __init__(
        self,
        policy: Policy,
        layout: InputLayout,
        state: SamplingState,
        env: GymDataLoader,
        horizon: int,
        capture: Capture,
    ) -> None:
        super().__init__(env, policy.head, horizon, capture)
        self.policy, self.layout, self.state = policy, layout, state
        self._buffers = self._padding(horizon).map(lambda each: each.transpose(0, 1).contiguous())
        self._buffers.is_real.fill_(True)

    def sample(self, horizon: int) -> Fragments:
        """Take its steps, and pad them to `horizon`. The next call overwrites the result."""
        self.collect()
        taken = self._buffers.map(lambda each: each.transpose(0, 1))
        if self.horizon == horizon:
            return taken
        # As at a time limit: the last step bootstraps, and no trace runs into the padding.
        taken.truncated[:, -1] = True
        parts = vars(taken), vars(self._padding(horizon - self.horizon))
        return Fragments(**map_leaves(lambda *pair: torch.cat(pair, dim=1), *parts))

    @torch.no_grad()
    def act(self, observations: Observations) -> Tensor:
        labels, masks = observations.task_labels, observations.action_mask
        seen = Samples(self.layout(observations.x), labels, masks)
        distribution = self.policy(seen)
        actions = distribution.sample(self.state.random)
        self._keep(
            inputs=seen.inputs,
            labels=labels,
            masks=masks,
            actions=actions,
            log_probs=distribution.log_prob(actions),
            outputs=distribution.packed(),
        )
        return self.policy.head.to_env(actions)

    def record(self, rewards: Rewards) -> None:
        assert rewards.terminated is not None
        assert rewards.truncated is not None
        reward = clipped_rewards(rewards.y, self.state.clip_rewards)
        sums = self.state.gamma * self.state.reward_sums + reward
        self.state.reward_sums.copy_(torch.where(rewards.terminated | rewards.truncated, 0, sums))
        self._keep(
            rewards=reward,
            reward_sums=sums,
            terminated=rewards.terminated,
            truncated=rewards.truncated,
            next_inputs=self.layout(rewards.final_x),
        )

    def _keep(self, **parts: Any) -> None:
        for name, values in parts.items():
            if values is not None:
                self.store(self._buffers[name], values)

    def _padding(self, steps: int) -> Fragments:
        rows = torch.zeros(self.env.num_envs, dtype=torch.int64, device=self.env.device)
        return padding(self.policy, self.layout, steps, self.env.device).rows(rows)
