"""Making any vector environment reset a finished row in the step that finishes it."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, NormalizeObservation, NormalizeReward

from sequoia.core.errors import UsageError
from sequoia.core.nested import row_of

Info = dict[str, Any]
Step = tuple[Any, Any, Any, Any, Info]
_WHOLE_BATCH_WRAPPERS = (DictInfoToList, NormalizeObservation, NormalizeReward)


def layers_of(env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, and then the environment itself."""
    yield env
    while env is not env.unwrapped and hasattr(env, "env"):
        env = env.env
        yield env


def as_same_step(env: VectorEnv) -> VectorEnv:
    """Return `env` if it resets in the same step, and otherwise a wrapper of it that does."""
    return env if _mode_of(env) is AutoresetMode.SAME_STEP else SameStepReset(env)


class SameStepReset(VectorWrapper):
    """Resets finished rows at once, so that the environment never takes its extra reset step."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        require_row_resets(env)
        self.metadata = {**env.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        if ended.any():
            # The reset may write into the arrays that the step returned.
            rewards, terminated, truncated = deepcopy((rewards, terminated, truncated))
            final = np.full(self.num_envs, None, dtype=object)
            for row in np.flatnonzero(ended):
                final[row] = deepcopy(row_of(observations, row))
            ends = {"final_obs": final, "final_info": _select(info, ended)}
            ends |= {f"_{name}": ended.copy() for name in ends}
            observations, info = reset_rows(self.env, ended, info)
            info |= ends
        return observations, rewards, terminated, truncated, info


class ResetOptions(Info):
    """A copy of reset options, whose `reset_mask` every layer can take out in its turn.

    Gymnasium's vector takes it out before `RecordEpisodeStatistics` looks for it, which would
    then forget the episodes of all rows.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._mask = options["reset_mask"]

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, *((self._mask,) if key == "reset_mask" else default))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def reset_rows(env: VectorEnv, rows: np.ndarray, info: Info) -> tuple[Any, Info]:
    """Reset the marked rows. Return all observations, and `info` with those rows' part replaced."""
    observations, reset_info = env.reset(options=ResetOptions({"reset_mask": rows.copy()}))
    return observations, _merge(_select(info, ~rows), reset_info)


def _select(info: Info, rows: np.ndarray) -> Info:
    """Return the entries of `rows`. In a vector's info, `_key` marks the rows that gave `key`."""
    selected: Info = {}
    for key, values in info.items():
        if key.startswith("_") and key[1:] in info:
            continue
        given = info.get(f"_{key}", True) & rows
        if given.any():
            selected[key] = _select(values, rows) if isinstance(values, dict) else values
            selected[f"_{key}"] = given
    return selected


def _merge(kept: Info, fresh: Info) -> Info:
    merged = kept | fresh
    for key in kept.keys() & fresh.keys():
        if f"_{key}" not in fresh:
            continue
        if isinstance(fresh[key], dict):
            merged[key] = _merge(kept[key], fresh[key])
        else:
            is_fresh = fresh[f"_{key}"].reshape(-1, *[1] * (fresh[key].ndim - 1))
            merged[key] = np.where(is_fresh, fresh[key], kept[key])
        merged[f"_{key}"] = kept[f"_{key}"] | fresh[f"_{key}"]
    return merged


def _mode_of(env: VectorEnv) -> AutoresetMode:
    if any(isinstance(layer, SameStepReset) for layer in layers_of(env)):
        return AutoresetMode.SAME_STEP
    # The attribute comes first: some Gymnasium versions share one metadata dict among vectors.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def require_row_resets(env: VectorEnv) -> None:
    """Refuse a vector that would not honour a `reset_mask`."""
    inner = env.unwrapped
    for layer in layers_of(env):
        if isinstance(layer, _WHOLE_BATCH_WRAPPERS):
            raise UsageError(
                f"Gymnasium's vector wrapper {type(layer).__name__} cannot reset a single row. "
                "Leave it out, or wrap each copy: `make_batched_env(..., wrappers=[...])`."
            )
    if _mode_of(inner) is not AutoresetMode.NEXT_STEP:
        return
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        raise UsageError(
            f"{type(inner).__name__} resets in the next step and cannot reset a single row. "
            'Make it with `gymnasium.make_vec(..., vectorization_mode="sync")`.'
        )
    if isinstance(inner, AsyncVectorEnv) and not inner.shared_memory:
        # Its workers forget that a row has been reset, and would spend a step on another reset.
        raise UsageError(
            "An AsyncVectorEnv without shared memory cannot reset a single row in next-step mode. "
            'Give it `shared_memory=True` or `autoreset_mode="SameStep"`, or make it with '
            '`vectorization_mode="sync"`.'
        )
