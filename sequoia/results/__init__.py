"""What a run measured: Results, their metrics and their plots."""

from sequoia.results.results import Results, TrainingCurve

__all__ = ["Results", "TrainingCurve"]
