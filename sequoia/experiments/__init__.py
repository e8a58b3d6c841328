"""Runs that are described by files and kept in folders."""

from sequoia.experiments.run_folder import load_results, run_in_folder

__all__ = ["load_results", "run_in_folder"]
