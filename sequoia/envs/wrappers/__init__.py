"""Wrappers for Gymnasium environments. Each takes a single or a vector environment."""
