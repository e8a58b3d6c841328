"""Leaving the cases that repeat others to `make test-slow`."""

from collections import Counter, defaultdict

import pytest


def slow_except(values, *quick):
    """Return the values of one parameter, with all but the `quick` ones marked slow."""
    values = list(values)
    assert all(each in values for each in quick), quick
    return [
        each
        if each in quick
        else pytest.param(*(each if isinstance(each, tuple) else [each]), marks=pytest.mark.slow)
        for each in values
    ]


def thin_out(items):
    """Of each test marked `covering`, mark slow all but a few cases that have every value.

    Each `parametrize` is one axis. The arguments that the mark names are taken out, to make
    one more axis, and so keep all their combinations.
    The cases for a GPU are run apart, so they get a cover of their own.
    """
    groups = defaultdict(list)
    for item in items:
        if item.get_closest_marker("covering") and not item.get_closest_marker("slow"):
            on_gpu = item.get_closest_marker("gpu") is not None
            groups[item.parent, item.originalname, on_gpu].append(item)
    for cases in groups.values():
        for item in _spare({item: _values_of(item) for item in cases}):
            item.add_marker(pytest.mark.slow)


def _values_of(item):
    def value(names):
        # By identity, since a value may be unhashable, or equal to another as 1 is to True.
        return tuple((name, id(item.callspec.params[name])) for name in names)

    axes = [mark.args[0] for mark in item.iter_markers("parametrize")]
    axes = [[names] if isinstance(names, str) else names for names in axes]
    if together := item.get_closest_marker("covering").args:
        axes = [together, *([name for name in names if name not in together] for names in axes)]
    return set(map(value, axes))


def _spare(left):
    """Choose cases greedily until no value is missing, and return the others."""
    uses = Counter()

    def merit(case):
        counts = [uses[value] for value in left[case]]
        return counts.count(0), -sum(counts)

    while left and merit(best := max(left, key=merit))[0]:
        uses.update(left.pop(best))
    return list(left)
