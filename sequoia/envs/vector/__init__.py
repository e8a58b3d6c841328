"""Copies of any Gymnasium environment, stepped together in this process or in workers."""

# Nothing here may import torch: every worker process would pay for it.
from sequoia.envs.vector.env import make_batched_env
from sequoia.envs.vector.factories import make_env, name_of

__all__ = ["make_batched_env", "make_env", "name_of"]
