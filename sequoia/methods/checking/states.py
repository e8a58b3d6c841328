"""Comparing what `state_dict` returned at two times."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

#: Each leaf of a state, by its path.
FlatState = dict[str, Any]

# The state of a torch generator on the CPU, and on CUDA.
_GENERATOR_SHAPES = (torch.Generator().get_state().shape, (16,))


class GeneratorState(NamedTuple):
    content: object


def flatten(state: Any, path: str = "") -> FlatState:
    """Return a copy of each leaf, as a value that compares exactly, NaN included."""
    if isinstance(state, Mapping) and "bit_generator" in state:
        return {path: GeneratorState(repr(state))}
    if isinstance(state, Mapping | list | tuple):
        parts = state.items() if isinstance(state, Mapping) else enumerate(state)
        return {
            name: leaf
            for key, part in parts
            for name, leaf in flatten(part, f"{path}.{key}" if path else str(key)).items()
        }
    if isinstance(state, torch.Tensor):
        dense = state.detach().to_dense().cpu().flatten().contiguous()
        content = dense.view(torch.uint8).numpy().tobytes() if len(dense) else b""
        is_generator = state.dtype == torch.uint8 and state.shape in _GENERATOR_SHAPES
        return {path: GeneratorState(content) if is_generator else (state.shape, content)}
    if isinstance(state, np.ndarray):
        return {path: (state.shape, state.tobytes())}
    # Any other object is refused by `weights_only`, and reported for that.
    return {path: repr(state) if isinstance(state, int | float | str | bytes) else type(state)}


def changed(before: FlatState, after: FlatState) -> list[str]:
    """List the paths whose leaves differ."""
    return [path for path in before | after if before.get(path) != after.get(path)]


def listed(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
