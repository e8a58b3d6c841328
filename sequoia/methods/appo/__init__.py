"""Asynchronous proximal policy optimisation."""

from sequoia.methods.appo.method import APPO
from sequoia.methods.strategies.clear import CLEAR

__all__ = ["APPO", "CLEAR"]
