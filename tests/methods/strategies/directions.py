"""Which way each strategy must move a run, on any learner and in any Setting.

Each watcher returns hooks that note a gain, which is positive for a move in the right direction.
"""

from contextlib import contextmanager
from functools import partial

import pytest
import torch


def _gradient(learner, loss):
    weights = learner.optimizer.weights
    parts = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    return learner.flatten(dict(zip(weights, parts, strict=True)))


def _pulls_back(away_of, note):
    """What the strategy adds to a gradient points away from its goal, so descent nears that."""
    own = []

    def penalty(strategy, hook):
        own.append(_gradient(strategy.learner, strategy.learner.loss))
        return hook()

    def edit_gradient(strategy, hook, gradient):
        edited = hook(gradient)
        note((edited - own.pop()) @ away_of(strategy))
        return edited

    return penalty, edit_gradient


def _from_anchor(strategy):
    return strategy.learner.weights() - strategy.anchor


def _from_first_weights(strategy):
    return strategy.learner.weights() - strategy.first_weights


@torch.enable_grad()
def _from_kept_outputs(strategy):
    policy = strategy.learner.policy(strategy.memory.samples)
    return _gradient(strategy.learner, policy.kl_from(strategy.targets).mean())


def _nears_fresh_weights(note):
    def act(strategy, hook):
        learner = strategy.learner
        before, fresh = learner.weights(), learner.fresh_weights(strategy.get_name())
        hook()
        note(before.dist(fresh) - learner.weights().dist(fresh))

    return [act]


def _renews_or_cuts_connections(note):
    def consolidate(strategy, hook, samples):
        learner = strategy.learner
        in_matrices = learner.mask_of(each for each in learner.optimizer.weights if each.ndim > 1)
        fresh = learner.fresh_weights("redo")[in_matrices]

        def distance():
            weights = learner.weights()[in_matrices]
            return torch.minimum((weights - fresh).abs(), weights.abs()).sum()

        before = distance()
        hook(samples)
        note(before - distance())

    return [consolidate]


def _keeps_the_largest(note):
    def _prune(strategy, hook):
        sizes, before = strategy.learner.weights().abs(), strategy.owners.clone()
        hook()
        kept = strategy.owners != before
        if kept.any() and strategy.learner.task == 0:
            note(sizes[kept].mean() - sizes[strategy.packable & ~kept].mean())

    return [_prune]


def _brings_back_earlier_tasks(note):
    def mix(strategy, hook, batch):
        mixed = hook(batch)
        note(batch.labels.float().mean() - mixed.labels.float().mean())
        return mixed

    return [mix]


_WATCHERS = {
    **dict.fromkeys(("ewc", "mas", "l2"), partial(_pulls_back, _from_anchor)),
    **dict.fromkeys(("clone", "agem"), partial(_pulls_back, _from_kept_outputs)),
    **dict.fromkeys(("shrink_perturb", "reset"), _nears_fresh_weights),
    **dict.fromkeys(("replay", "clear"), _brings_back_earlier_tasks),
    "l2_init": partial(_pulls_back, _from_first_weights),
    "redo": _renews_or_cuts_connections,
    "packnet": _keeps_the_largest,
}


@contextmanager
def acting_the_right_way(strategy):
    """Watch the eager run within, and then require that most of what `strategy` did was a gain."""
    gains, kind = [], type(strategy)

    def wrapped(watch, hook):
        return lambda self, *arguments: watch(self, partial(hook, self), *arguments)

    with pytest.MonkeyPatch.context() as patch:
        for watch in _WATCHERS[strategy.get_name()](lambda gain: gains.append(gain.item())):
            patch.setattr(kind, watch.__name__, wrapped(watch, getattr(kind, watch.__name__)))
        yield strategy
    assert sum(gains) > sum(map(abs, gains)) / 2, gains
