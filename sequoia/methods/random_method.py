"""The floor that every Method should beat."""

from typing import Any

from gymnasium import Space

from sequoia.core.method import Method
from sequoia.core.objects import Observations
from sequoia.envs import GymDataLoader
from sequoia.methods.registry import register_method
from sequoia.settings import RLSetting


@register_method(name="random")
class RandomMethod(Method, target_setting=RLSetting):
    """Acts uniformly at random, and learns nothing."""

    preferred_batch_size = 64

    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        # It spends its budget, so that its online performance is a floor too.
        for _ in train_env:
            train_env.send(train_env.action_space.sample())

    def get_actions(self, observations: Observations, action_space: Space) -> Any:
        return action_space.sample()
