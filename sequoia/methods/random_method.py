"""The floor that every Method should beat."""

from typing import Any

import numpy as np
from gymnasium import Space

from sequoia.core.method import Method
from sequoia.core.objects import Observations
from sequoia.envs import GymDataLoader
from sequoia.methods.registry import register_method
from sequoia.settings import RLSetting, SettingView


@register_method(name="random")
class RandomMethod(Method, target_setting=RLSetting):
    """Acts uniformly at random, among the legal actions, and learns nothing."""

    preferred_batch_size = 64
    marks_checkpoints = True

    def configure(self, setting: SettingView) -> None:
        self._space: Any = setting.action_space
        self._checkpoint = setting.checkpoint

    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        # It spends its budget, so that its online performance is a floor too.
        for observations in train_env:
            train_env.send(self.get_actions(observations, train_env.action_space))
            self._checkpoint()

    def get_actions(self, observations: Observations, action_space: Space) -> Any:
        if observations.action_mask is None:
            return action_space.sample()
        # The legal choice with the highest draw, in each branch.
        legal = observations.action_mask.numpy(force=True)
        draws = np.where(legal, action_space.np_random.random(legal.shape), -1)
        ends = np.cumsum(getattr(self._space, "nvec", 0))
        choices = [branch.argmax(1) for branch in np.split(draws, ends[:-1], axis=1)]
        return np.stack(choices, axis=1).reshape(-1, *self._space.shape) + self._space.start

    def state_dict(self) -> dict[str, Any]:
        """Return nothing: it draws from the action spaces, whose generators the Setting saves."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load nothing."""
