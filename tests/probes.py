"""Gymnasium environments whose right answers are known."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Constant(gymnasium.Env):
    """Shows and pays its `level`. Its episodes of `length` steps terminate or are truncated."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, level=1.0, length=3, terminates=True):
        self.level, self.length, self.terminates = level, length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([self.level, 0]), {"level": self.level}

    def step(self, action):
        self.steps += 1
        ended = self.steps == self.length
        x, info = np.float32([self.level, self.steps]), {"level": self.level}
        return x, self.level, ended and self.terminates, ended and not self.terminates, info


class Goal(Constant):
    """Pays 7 a step. It reports success in its second step alone, if that takes the `answer`."""

    def __init__(self, answer, key="success", terminates=True):
        super().__init__(7.0, terminates=terminates)
        self.answer, self.key = answer, key

    def step(self, action):
        *step, _ = super().step(action)
        return *step, {self.key: float(self.steps == 2 and action == self.answer)}


class Faulty(Constant):
    """Goes wrong in its tenth step in the task that arms it."""

    fault, armed_steps = "", 0

    def step(self, action):
        x, reward, *rest = super().step(action)
        self.armed_steps += bool(self.fault)
        if self.armed_steps == 10:
            if self.fault == "raise":
                raise KeyError("broken")
            if self.fault == "hang":
                time.sleep(60)
            if self.fault == "die":
                os._exit(3)
            reward = np.nan
        return x, reward, *rest


class Cue(gymnasium.Env):
    """One-step episodes that pay 1 for naming which of two observations was shown."""

    def __init__(self, observation_space, cues, action_space, answers, masks=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.cues, self.answers, self.masks = cues, answers, masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.cues[self.cue], self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.masks is None or self.masks[self.cue][action]
        reward = float(np.abs(action - np.array(self.answers[self.cue])).max() < 0.75)
        return self.cues[self.cue], reward, True, False, self.info()

    def info(self):
        return {} if self.masks is None else {"action_mask": np.int8(self.masks[self.cue])}
