"""Stable-Baselines3 agents as Methods. The library itself loads when one is configured."""

from sequoia.methods.sb3.off_policy import SB3DQN, SB3SAC, SB3TD3
from sequoia.methods.sb3.on_policy import SB3A2C, SB3PPO

__all__ = ["SB3A2C", "SB3DQN", "SB3PPO", "SB3SAC", "SB3TD3"]
