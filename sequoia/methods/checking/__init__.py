"""Running a Method briefly on every Setting that it claims, and explaining what is wrong."""

from sequoia.methods.checking.check import check_method

__all__ = ["check_method"]
