"""Separate streams for a copy that draws from `random` or `numpy.random`, not `self.np_random`."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

# Swapping the generators costs more than a cheap step, so only copies seen to draw keep paying.
_CALLS_WATCHED = 8


class GlobalStreams:
    """One copy's own state of the global generators, swapped in while the copy runs.

    Without it, such a copy would ignore its seed and depend on which others share its process.
    """

    def __init__(self, seed: int) -> None:
        python_seed, numpy_seed = np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(2)
        self._state = random.Random(int(python_seed)).getstate(), _seeded_numpy(int(numpy_seed))
        self._was_drawn_from = False
        self._calls = 0

    @property
    def is_needed(self) -> bool:
        return self._was_drawn_from or self._calls < _CALLS_WATCHED

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = self._state
        outside = _swap_in(before)
        try:
            return function(*args, **kwargs)
        finally:
            self._state = _swap_in(outside)
            self._calls += 1
            self._was_drawn_from = self._was_drawn_from or self._state != before


def _seeded_numpy(seed: int) -> tuple:
    return _comparable(np.random.RandomState(seed).get_state())


def _comparable(numpy_state: Any) -> tuple:
    # NumPy also loads a key much faster from a list than from an array.
    return (numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:])


def _swap_in(state: tuple[Any, Any]) -> tuple[Any, Any]:
    previous = random.getstate(), _comparable(np.random.get_state())
    random.setstate(state[0])
    np.random.set_state(state[1])
    return previous
