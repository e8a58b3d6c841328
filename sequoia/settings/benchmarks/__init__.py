"""Versioned task sequences, with their budgets, score constants, presets and certificates."""

from sequoia.settings.benchmarks.benchmark import Benchmark
from sequoia.settings.benchmarks.catalog import benchmark_names, read_benchmark

__all__ = ["Benchmark", "benchmark_names", "read_benchmark"]
