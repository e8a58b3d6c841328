"""The states of random generators, as data that loads with `weights_only=True`."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from sequoia.core.nested import map_leaves
from sequoia.core.seeding import default_generator


class Streams:
    """The global generators of Python, NumPy and torch, and those of some flat spaces."""

    def __init__(self, device: torch.device, spaces: Sequence[Space] = ()) -> None:
        gpus = [device] if device.type == "cuda" else []
        self._generators = [default_generator(each) for each in [torch.device("cpu"), *gpus]]
        self._spaces = spaces

    def saved(self, only_torchs: bool = False) -> Callable[[], None]:
        """Return a function that puts the global generators back as they are now."""
        others = None if only_torchs else (random.getstate(), np.random.get_state(legacy=False))
        states = [each.get_state() for each in self._generators]

        def restore() -> None:
            if others is not None:
                random.setstate(others[0])
                np.random.set_state(others[1])
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)

        return restore

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": _as_lists(np.random.get_state(legacy=False)),
            "torch": [each.get_state() for each in self._generators],
            "spaces": [_as_lists(each.np_random.bit_generator.state) for each in self._spaces],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        for generator, saved in zip(self._generators, state["torch"], strict=True):
            generator.set_state(saved)
        for space, saved in zip(self._spaces, state["spaces"], strict=True):
            space.np_random.bit_generator.state = saved


@contextmanager
def undoing_draws() -> Iterator[None]:
    """Put the host's global generators back afterwards, so that a run cannot tell what happened."""
    restore = Streams(torch.device("cpu")).saved()
    try:
        yield
    finally:
        restore()


def _as_lists(state: Any) -> Any:
    return map_leaves(lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf, state)
