"""What scores are called and how they are rounded, in every table and figure."""

import math
from collections.abc import Iterable


def mean_score_name(score: str | None, kind: str) -> str:
    """Name the mean score of a `kind` of episodes: test or training."""
    return f"{kind} success rate" if score == "success" else f"mean {kind} return"


def raw_unit(score: str | None) -> str:
    """Name the unit of scores that are not normalised."""
    return "success rate" if score == "success" else "raw return"


def decimals_to_show(scores: Iterable[float]) -> int:
    """Return the decimals that give the largest score at least three digits."""
    largest = max(map(abs, scores), default=0)
    return max(1, 2 - math.floor(math.log10(largest or 1)))
