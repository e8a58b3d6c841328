"""Slow versions of APPO's arithmetic, and small runs of it."""

import numpy as np
import torch

from sequoia.methods import APPO
from sequoia.methods.strategies import Strategy


class Witness(Strategy):
    def configure(self):
        self.fresh = []

    def remember(self, experience):
        self.fresh.append(experience.map(torch.clone))


def appo(*strategies, **options):
    defaults = {"horizon": 8, "batch_fragments": 4, "hidden": [8, 8], "lr": 0.01}
    return APPO(strategies=strategies, **defaults | options)


def slow_vtrace(ratios, rewards, values, next_values, terminated, truncated, gamma, trace_lambda):
    """Equation 1 of Espeholt et al. (2018) for one row, as the sum that it is written as."""
    steps, rho = len(rewards), np.minimum(1, ratios)
    bootstraps = np.where(terminated, 0, next_values)
    targets = np.array(values, dtype=float)
    for s in range(steps):
        for t in range(s, steps):
            trace = np.prod([trace_lambda * rho[i] for i in range(s, t)])
            delta = rho[t] * (rewards[t] + gamma * bootstraps[t] - values[t])
            targets[s] += gamma ** (t - s) * trace * delta
            if terminated[t] or truncated[t]:
                break
    advantages = []
    for s in range(steps):
        is_last = terminated[s] or truncated[s] or s == steps - 1
        following = bootstraps[s] if is_last else targets[s + 1]
        advantages.append(rho[s] * (rewards[s] + gamma * following - values[s]))
    return targets, np.array(advantages)


def used_ent_coef(line, vf_coef=0.5):
    """Return the coefficient that the loss must have had, to come to its total."""
    return (line["policy_loss"] + vf_coef * line["value_loss"] - line["total_loss"]) / line[
        "entropy"
    ]
