"""What a run measured: Results, their metrics and their plots."""

from sequoia.results.results import BenchmarkRecord, Results, TrainingCurve

__all__ = ["BenchmarkRecord", "Results", "TrainingCurve"]
