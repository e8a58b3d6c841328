"""Small environments for the vector tests. Workers import this module, so it avoids torch."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from sequoia import UsageError


class Counter(gymnasium.Env):
    """Counts in one buffer, which it overwrites at each step and reset, and ends at 3."""

    observation_space = spaces.Dict(
        count=spaces.Box(0, 9, (1,)), pair=spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)])
    )
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.buffer, self.info = np.zeros(1, np.float32), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = (options or {}).get("start", 0)
        return self.observe()

    def step(self, action):
        self.buffer += 1
        observation, info = self.observe()
        return observation, 1.0, self.buffer[0] >= 3, False, info

    def observe(self):
        self.info.update(count=self.buffer)
        return {"count": self.buffer, "pair": (int(self.buffer[0]), [0, 1])}, self.info


class Faulty(gymnasium.Env):
    """Commits its `fault` in its third step, or in the next reset if it is `in_reset`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.fault, self.in_reset, self.ends, self.steps = None, False, False, 0

    def reset(self, *, seed=None, options=None):
        return self.outcome(self.fault if self.in_reset else None)[0], {}

    def step(self, action):
        self.steps += 1
        is_due = self.steps == 3
        observation, reward = self.outcome(self.fault if is_due and not self.in_reset else None)
        return observation, reward, self.ends and is_due, False, {}

    def outcome(self, fault):
        if fault == "raises":
            raise KeyError("gearbox")
        if fault == "misused":
            raise UsageError("No such gear.")
        if fault == "exits":
            os._exit(7)
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "sleeps":
            time.sleep(600)
        if fault == "holds the GIL":
            print("hanging", flush=True)
            sum(range(10**13))
        while fault == "spins":
            try:
                sum(range(100))
            except Exception:
                continue
        observations = {"NaN": [0, np.nan], "infinite": [np.inf, 0], "huge": [1e300, 0], "flat": 0}
        rewards = {"NaN reward": np.nan, "infinite reward": -np.inf, "no reward": None}
        return np.array(observations.get(fault, [0, 0]), float), rewards.get(fault, 1.0)

    def pid(self):
        return os.getpid()

    def start_simulator(self):
        self.simulator = subprocess.Popen(["sleep", "600"])
        return self.simulator.pid


class GlobalNoise(gymnasium.Env):
    """Draws from the global generators, as many older environments do."""

    observation_space = spaces.Box(0, 1, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.array([np.random.rand(), random.random()]), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


class Configured(Faulty):
    """Pays a reward that a script may have changed on the class."""

    reward = 1.0

    def step(self, action):
        return np.zeros(2), self.reward, False, False, {}


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


def is_running(pid):
    """A zombie that waits for a container's init to collect it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def survivors(pids):
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return [pid for pid in pids if is_running(pid)]
