"""Telling the end of an episode in the observation."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sequoia.core.errors import UsageError
from sequoia.envs.spaces import NamedParts, ObservationSpace, done_space
from sequoia.envs.wrappers.base import EnvWrapper, Seed, map_final
from sequoia.envs.wrappers.same_step import Info, Step


class AddDoneToObservation(EnvWrapper):
    """Adds `done`: whether the step terminated or truncated. It is false after `reset`.

    A dict gains the key. Any other observation becomes `x`, beside `done`.
    """

    #: Tells `make_batched_env` to carry a copy's `done` over the reset that would erase it.
    shows_done = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        inner = self._inner_row_space
        parts = inner.spaces if isinstance(inner, spaces.Dict) else {"x": inner}
        if "done" in parts:
            raise UsageError(f"The observations have a `done` already: {inner}.")
        self._keys = list(parts) if isinstance(inner, spaces.Dict) else None
        self._set_row_space(ObservationSpace([*parts.items(), ("done", done_space())]))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.is_vector:
            info = map_final(info, lambda final, _: self._with_done(final, np.array(True)))
        done = np.asarray(np.logical_or(terminated, truncated))
        return self._with_done(observation, done), reward, terminated, truncated, info

    def _reset(self, seed: Seed, options: Info | None) -> tuple[Any, Info]:
        observation, info = super()._reset(seed, options)
        return self._with_done(observation, np.zeros(self.batch_size or (), dtype=bool)), info

    def _with_done(self, observation: Any, done: np.ndarray) -> NamedParts:
        if self._keys is None:
            return NamedParts(x=observation, done=done)
        # In the order of the space, which the observation's own need not follow.
        return NamedParts({name: observation[name] for name in self._keys}, done=done)
