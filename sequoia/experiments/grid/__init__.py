"""Grids of runs: planned here, trained in worker processes or on Ray, and kept in one folder."""
