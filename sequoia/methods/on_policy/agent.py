"""What a learner that trains on its latest rollout adds to the agent."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sequoia.core.batches import Observations
from sequoia.core.seeding import RandomStream, derive_seed
from sequoia.methods.agent import MOST_RECENT_ROWS, Agent
from sequoia.methods.footprint import Footprint, require_room
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.normalizers import RewardNormalizer
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.learner import Forgetful

REWARD_SCALE_HELP = "What the rewards to learn from are multiplied by."
HORIZON_HELP = "Steps of each environment in a rollout."
EPOCHS_HELP = "Passes over each rollout."
MINIBATCHES_HELP = "Gradient steps in each pass."
SEQUENCE_HELP = "With a memory: the most steps that a gradient goes back."


class OnPolicyAgent(Agent):
    """A subclass builds its networks, counts them, and chooses training's actions."""

    #: Returns the latest rollout's observations.
    latest_rollout: Callable[[], Samples] | None = None

    @property
    def rollout_steps(self) -> int:
        return self.hparams.horizon * self.setting.batch_size

    def choose(
        self, inputs: Inputs, labels: Tensor | None, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return an action for each row, and the one number that the update needs of this pass."""
        raise NotImplementedError

    def ticks_in(self, steps: int) -> int:
        return math.ceil(steps / self.rollout_steps)

    def build_other_parts(self) -> list[Forgetful]:
        hparams, setting = self.hparams, self.setting
        self.random = RandomStream(derive_seed(setting.seed, "training"), setting.device)
        is_scaled = hparams.normalize_rewards
        self.reward_normalizer = (
            RewardNormalizer(setting.batch_size, hparams.gamma) if is_scaled else None
        )
        return [self.reward_normalizer.moments] if self.reward_normalizer else []

    def recent_samples(self, present: Observations) -> Samples:
        if self.latest_rollout is None:
            return super().recent_samples(present)
        samples = self.latest_rollout()
        count, device = min(samples.batch_size, MOST_RECENT_ROWS), self.setting.device
        return samples.rows(torch.linspace(0, samples.batch_size - 1, count, device=device).long())

    def open_experience(self) -> dict[str, Any]:
        def draw_samples(count: int, random: RandomStream) -> Samples:
            assert self.latest_rollout is not None
            samples = self.latest_rollout()
            return self.policy.completed(samples.rows(random.integers(samples.batch_size, count)))

        return {"draw_samples": draw_samples}

    def useful_threads(self) -> int:
        return self.optimizer.useful_threads(self.rollout_steps // self.hparams.minibatches)

    def begin_task(self) -> None:
        if self.reward_normalizer is not None:
            self.reward_normalizer.restart_episodes()
        super().begin_task()

    def end_fit(self) -> None:
        # The Setting begins new episodes before the next fit, which does not show in `done`.
        if self.memories is not None:
            self.memories.carried.zero_()
        super().end_fit()

    def require_room_for(self, networks: Footprint, pass_bytes: int) -> None:
        """Refuse what cannot fit. `pass_bytes` is what the networks take for a rollout's step."""
        hparams, setting, name = self.hparams, self.setting, self.name
        # Each step keeps two observations, three memories, and its place in each epoch's order.
        kept = 2 * self.layout.row_bytes + 12 * hparams.memory + 16 * hparams.epochs
        steps = min(self.rollout_steps, max(setting.fit_steps))
        sizes = {f"{name}.{each}": getattr(hparams, each) for each in ("hidden", "memory")}
        batches = {f"{name}.horizon * batch_size": (steps, kept + pass_bytes)}
        require_room(networks, sizes, batches, setting.device)
