"""Proximal policy optimisation."""

from sequoia.methods.ppo.method import PPO

__all__ = ["PPO"]
