"""Averaging the logged terms of the updates between two lines of the log."""

import math
from collections.abc import Mapping


class Terms:
    """An off-policy agent updates at every step, which is too often for a line each."""

    def __init__(self) -> None:
        #: Each term's sum and count since the last line.
        self.totals: dict[str, tuple[float, int]] = {}

    def add(self, terms: Mapping[str, float]) -> None:
        for name, value in terms.items():
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = (total + float(value), count + 1)

    def are_finite(self) -> bool:
        return all(math.isfinite(total) for total, _ in self.totals.values())

    def take_means(self) -> dict[str, float]:
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}
