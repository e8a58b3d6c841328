"""Measuring whether a benchmark shows what it is meant to."""
