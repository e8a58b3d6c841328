"""What an option declares for `sequoia sweep` to try."""

import math
import numbers
from dataclasses import dataclass, field

from sequoia.core.errors import UsageError


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, spread evenly, or with `log` evenly in their logarithm."""

    low: float
    high: float
    log: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        if not all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends):
            raise UsageError(f"The ends of {self} must be finite numbers.")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise UsageError(f"{self} needs low below high, and with log both above 0.")
