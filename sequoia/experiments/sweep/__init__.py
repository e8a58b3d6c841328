"""Searching for a Method's best options, with Optuna proposing and a grid training."""
