"""The floor that every Method should beat."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from sequoia.core.batches import Observations
from sequoia.core.method import Method
from sequoia.envs import GymDataLoader
from sequoia.methods.registry import register_method
from sequoia.settings import Setting, SettingView

_MOST_NUMBERS_DRAWN_AHEAD = 2**25


class _DrawnAhead:
    """What a space would give at each step of a test. Every test of a run gets the same."""

    def __init__(self, space: Space, steps: int, device: torch.device) -> None:
        self.space, own = space, copy.deepcopy(space)
        self._actions = torch.from_numpy(np.stack([own.sample() for _ in range(steps)])).to(device)
        self.is_in_use = False
        self.step = torch.zeros(1, dtype=torch.int64, device=device)

    def take(self) -> torch.Tensor:
        return self._actions.index_select(0, self.step.add_(1) % len(self._actions))[0]


@register_method(name="random")
class RandomMethod(Method, target_setting=Setting):
    """Acts uniformly at random, among the legal actions, and learns nothing."""

    preferred_batch_size = 64
    marks_checkpoints = captures_get_actions = True
    _drawn: _DrawnAhead | None = None

    def configure(self, setting: SettingView) -> None:
        self._space: Any = setting.action_space
        self._checkpoint = setting.checkpoint

    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        # It spends its budget, so that its online performance is a floor too.
        for observations in train_env:
            train_env.send(self.get_actions(observations, train_env.action_space))
            self._checkpoint()

    def get_actions(self, observations: Observations, action_space: Space) -> Any:
        if self._drawn is not None and self._drawn.is_in_use:
            return self._drawn.take()
        if observations.action_mask is None:
            return action_space.sample()
        # The legal choice with the highest draw, in each branch.
        legal = observations.action_mask.numpy(force=True)
        draws = np.where(legal, action_space.np_random.random(legal.shape), -1)
        ends = np.cumsum(getattr(self._space, "nvec", 0))
        choices = [branch.argmax(1) for branch in np.split(draws, ends[:-1], axis=1)]
        return np.stack(choices, axis=1).reshape(-1, *self._space.shape) + self._space.start

    @contextmanager
    def _in_test(self, first: Observations, action_space: Space, steps: int) -> Iterator[None]:
        """Draw ahead, so that a captured test takes the very actions that any other would."""
        if steps * math.prod(action_space.shape or ()) <= _MOST_NUMBERS_DRAWN_AHEAD:
            if self._drawn is None or self._drawn.space is not action_space:
                self._drawn = _DrawnAhead(action_space, steps, first.x.device)
            self._drawn.step.fill_(-1)
            self._drawn.is_in_use = first.action_mask is None
        try:
            yield
        finally:
            if self._drawn is not None:
                self._drawn.is_in_use = False

    def state_dict(self) -> dict[str, Any]:
        """Return nothing: it draws from the action spaces, whose generators the Setting saves."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load nothing."""
