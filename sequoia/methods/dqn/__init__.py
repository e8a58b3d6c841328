"""Deep Q-learning."""

from sequoia.methods.dqn.method import DQN

__all__ = ["DQN"]
