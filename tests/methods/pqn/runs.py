"""A tiny PQN."""

from sequoia.methods import PQN


def pqn(*strategies, **options):
    defaults = {"horizon": 8, "epochs": 1, "minibatches": 2, "hidden": [8], "lr": "linear(0.02,0)"}
    return PQN(strategies=strategies, **defaults | options)
