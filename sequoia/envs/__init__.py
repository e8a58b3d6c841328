"""Batched environments, their task schedules, and the dataloaders that Methods receive."""

from sequoia.envs.dataset import EnvDataset
from sequoia.envs.loader import GymDataLoader

__all__ = ["EnvDataset", "GymDataLoader"]
