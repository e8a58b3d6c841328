"""Small environments as researchers write them. Workers import this, so it loads no torch."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    """Three steps an episode. Subclasses say what a step pays."""

    observation_space = spaces.Box(-99, 99, (1,))
    action_space = spaces.Discrete(2)
    length = 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.begin()
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), self.pay(action), self.steps == self.length, False, self.info()

    def begin(self):
        pass

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


def toy(**members):
    """A subclass of Toy."""
    return type("Toy", (Toy,), members)


class Priced(Toy):
    """Pays `price * count` at each step, as its constructor has worked out."""

    def __init__(self, price=1.0, count=1):
        self.price, self.total = price, price * count

    def pay(self, action):
        return self.total


class Configured(Toy):
    """Takes its settings as highway-env does."""

    def __init__(self, config=None):
        self.config = {"reward": {"base": 1.0, "doubled": False}, "bonus": 0} | (config or {})

    def pay(self, action):
        reward = self.config["reward"]
        return reward["base"] * (2 if reward["doubled"] else 1) + self.config["bonus"]


def lake(size: int, is_slippery=False):
    """A corridor of `size` cells, with the goal at its right end."""
    return gymnasium.make(
        "FrozenLake-v1", desc=["S" + "F" * (size - 2) + "G"], is_slippery=is_slippery
    )


class Guess(gymnasium.Env):
    """One step, which pays `score(action)`. It takes only actions of its own space."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, score, mask=None):
        self.action_space, self.score, self.mask = action_space, score, mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([1]), {} if self.mask is None else {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action), action
        return np.float32([1]), float(self.score(action)), True, False, {}
