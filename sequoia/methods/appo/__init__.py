"""Asynchronous proximal policy optimisation."""

from sequoia.methods.appo.method import APPO

__all__ = ["APPO"]
