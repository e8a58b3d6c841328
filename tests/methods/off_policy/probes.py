"""Small environments, each of which only one feature of SAC can solve."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Recall(gymnasium.Env):
    """Shows a sign, then nothing, and in its fourth step pays 1 for naming that sign."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.steps += 1
        is_right = self.steps == 4 and bool(np.all(action > 0)) == (self.sign > 0)
        return np.float32([0, self.steps == 3]), float(is_right), self.steps == 4, False, {}


class TwoCameras(gymnasium.Env):
    """Each noisy camera is lit at the top or the bottom. The answer needs both."""

    camera = spaces.Box(0, 255, (40, 30, 3), np.uint8)
    observation_space = spaces.Dict(left=camera, right=camera)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers(4)
        self.x = {"left": self.picture(self.answer // 2), "right": self.picture(self.answer % 2)}
        return self.x, {}

    def step(self, action):
        return self.x, float(action == self.answer), True, False, {}

    def picture(self, half):
        picture = self.np_random.integers(0, 64, (40, 30, 3), dtype=np.uint8)
        picture[20 * half : 20 * half + 20] += 128
        return picture


class Tempting(gymnasium.Env):
    """Pays more for higher choices, and masks some anew in each step. A masked one is an error."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, sizes):
        self.sizes = sizes
        self.action_space = spaces.MultiDiscrete(sizes) if sizes[1:] else spaces.Discrete(sizes[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), self.new_mask()

    def step(self, action):
        choices = np.atleast_1d(action)
        assert all(mask[each] for mask, each in zip(self.masks, choices, strict=True)), "masked"
        self.steps += 1
        return np.float32([0]), float(choices.sum()), False, self.steps == 5, self.new_mask()

    def new_mask(self):
        self.masks = [self.np_random.random(size) < 0.4 for size in self.sizes]
        for mask in self.masks:
            mask[self.np_random.integers(len(mask))] = True
        return {"action_mask": np.int8(np.concatenate(self.masks))}


class Lock(gymnasium.Env):
    """Pays 1 only if all four branches are right for the code shown: 1 in 54 by chance."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.MultiDiscrete([3, 3, 3, 2])
    answers = ((0, 1, 2, 1), (2, 0, 1, 0), (1, 2, 2, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code = self.np_random.integers(3)
        return self.code, {}

    def step(self, action):
        return self.code, float(tuple(action) == self.answers[self.code]), True, False, {}


class Ladder(gymnasium.Env):
    """One of two actions climbs a rung, and the other slips two. Only the top pays."""

    RUNGS = 18
    observation_space = spaces.Discrete(RUNGS + 1)
    action_space = spaces.Discrete(2)
    # Which action climbs, so that no constant policy does.
    climbing = (0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.steps = 0
        return 0, {}

    def step(self, action):
        self.rung = self.rung + 1 if action == self.climbing[self.rung] else max(0, self.rung - 2)
        self.steps += 1
        is_on_top = self.rung == self.RUNGS
        return self.rung, float(is_on_top), is_on_top, self.steps == 40, {}
