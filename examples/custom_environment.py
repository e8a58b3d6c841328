"""An environment of your own, with a task schedule."""

import gymnasium
import numpy as np
from gymnasium import spaces

from sequoia.methods import PPO
from sequoia.settings import TaskIncrementalRLSetting


class Corridor(gymnasium.Env):
    """Walk from the middle of a corridor to its exit. Each step costs 1."""

    observation_space = spaces.Box(-5, 5, shape=(1,))
    action_space = spaces.Discrete(2)

    def __init__(self) -> None:
        # Tasks may set any attribute.
        self.exit = 3

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(-1, 2))
        return np.float32([self.position]), {}

    def step(self, action: int) -> tuple:
        self.position = min(max(self.position + (1 if action else -1), -5), 5)
        return np.float32([self.position]), -1.0, self.position == self.exit, False, {}


setting = TaskIncrementalRLSetting(
    dataset=Corridor,
    train_task_schedule=[{"exit": 3}, {"exit": -3}],
    train_steps_per_task=8_000,
    max_episode_steps=20,
    batch_size=16,
)
print(setting.apply(PPO(multihead=True, restart_schedules=True)).summary())
