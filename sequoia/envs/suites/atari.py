"""Atari games with DQN's preprocessing, and no sticky actions, as CORA has them."""

import ale_py
import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

EPISODE_STEPS = 10_000


def names() -> list[str]:
    specs = gymnasium.registry.values()
    return sorted({spec.kwargs["game"] for spec in specs if spec.namespace == "ALE"})


def make(name: str) -> gymnasium.Env:
    # Or each process would print the emulator's banner.
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    game = ale_py.AtariEnv(
        name,
        obs_type="grayscale",
        frameskip=1,
        repeat_action_probability=0.0,
        full_action_space=True,
    )
    frames = AtariPreprocessing(game, noop_max=30, frame_skip=4, screen_size=84)
    return TimeLimit(FrameStackObservation(frames, 4), EPISODE_STEPS)
