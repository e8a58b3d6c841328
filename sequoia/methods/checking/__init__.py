"""Running a Method briefly on every Setting that it claims, and explaining what is wrong."""

from sequoia.methods.checking.check import CheckedRun, CheckRecord, check_method

__all__ = ["CheckRecord", "CheckedRun", "check_method"]
