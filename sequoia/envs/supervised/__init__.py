"""Labelled examples as an environment: each is an episode of one step, whose action is a class."""
