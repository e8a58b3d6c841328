"""Meta-World v3 as Continual World runs it: a visible goal, drawn anew for each episode."""

import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

EPISODE_STEPS = 200


def names() -> list[str]:
    return [name.removesuffix("-v3") for name in ALL_V3_ENVIRONMENTS]


def make(name: str) -> gymnasium.Env:
    env = ALL_V3_ENVIRONMENTS[f"{name}-v3"]()
    # Meta-World's public way is a list of 50 fixed positions, which Continual World bypasses too.
    env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
    env._partially_observable = False
    # Steps are clipped to this cached space, in which the goal can only be zero.
    del env.sawyer_observation_space
    # So that `max_episode_steps` alone ends an episode.
    env.max_path_length = sys.maxsize
    return TimeLimit(_Seeded(env), EPISODE_STEPS)


class _Seeded(gymnasium.Wrapper):
    """Applies a reset's seed, which Meta-World ignores, and gives all tasks the same space."""

    env: Any

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (39,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset(options=options)
