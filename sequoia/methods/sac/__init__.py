"""Soft actor-critic."""

from sequoia.methods.sac.method import SAC

__all__ = ["SAC"]
