"""What a run measured: Results, their metrics and plots, and statistics across runs."""

from sequoia.results.results import Results
from sequoia.results.statistics import iqm_interval, mean_interval, probability_of_improvement

__all__ = ["Results", "iqm_interval", "mean_interval", "probability_of_improvement"]
