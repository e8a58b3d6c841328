"""What scores are called, in every table and figure."""


def mean_score_name(score: str | None, kind: str) -> str:
    """Name the mean score of a `kind` of episodes: test or training."""
    return f"{kind} success rate" if score == "success" else f"mean {kind} return"


def raw_unit(score: str | None) -> str:
    """Name the unit of scores that are not normalised."""
    return "success rate" if score == "success" else "raw return"
