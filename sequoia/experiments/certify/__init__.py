"""Measuring whether a benchmark shows what it is meant to."""

from sequoia.experiments.certify.text import certificate_text

__all__ = ["certificate_text"]
