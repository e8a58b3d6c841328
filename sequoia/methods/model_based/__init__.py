"""SAC with a learned model of the environment."""

from sequoia.methods.model_based.mapo import MAPO
from sequoia.methods.model_based.mbpo import MBPO

__all__ = ["MAPO", "MBPO"]
