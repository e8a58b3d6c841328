"""The episode limit of a Gymnasium environment."""

from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from sequoia.envs.vector import make_env


def time_limit_of(env: gymnasium.Env) -> list[TimeLimit]:
    """Return the wrappers that truncate an environment's episodes."""
    found = []
    while isinstance(env, gymnasium.Wrapper):
        found += [env] if isinstance(env, TimeLimit) else []
        env = env.env
    return found


def make_limited(entry: Any, max_episode_steps: int | None) -> gymnasium.Env:
    """Make an environment whose episode limit is `max_episode_steps`, where that is given."""
    env = make_env(entry)
    if max_episode_steps is None:
        return env
    # A further wrapper could only shorten episodes.
    limits = time_limit_of(env)
    for limit in limits:
        limit._max_episode_steps = max_episode_steps
    return env if limits else TimeLimit(env, max_episode_steps)
