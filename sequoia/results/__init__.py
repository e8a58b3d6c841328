"""What a run measured: Results, their metrics and their plots."""

from sequoia.results.records import BenchmarkRecord, TrainingCurve
from sequoia.results.results import Results

__all__ = ["BenchmarkRecord", "Results", "TrainingCurve"]
