"""Sequoia: continual reinforcement-learning Settings, and Methods to apply to them."""

# Nothing here may import torch: `sequoia --help` has to answer at once.
from sequoia.core.errors import RunError, UsageError
from sequoia.core.method import Method
from sequoia.core.options import Options, option
from sequoia.core.schedules import Schedule
from sequoia.core.search import Range

__version__ = "0.1.0"
__all__ = ["Method", "Options", "Range", "RunError", "Schedule", "UsageError", "option"]
