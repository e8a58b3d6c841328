"""The parallelised Q-network."""

from sequoia.methods.pqn.method import PQN

__all__ = ["PQN"]
