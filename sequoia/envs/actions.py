"""Checking a Method's actions before an environment takes them."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.core.capture import is_recording
from sequoia.core.errors import UsageError, shown
from sequoia.core.objects import Actions


class ActionGuard:
    """Turns actions into a tensor on the device, and refuses a wrong shape, type or range."""

    def __init__(self, single_space: spaces.Space, rows: int, device: torch.device) -> None:
        if isinstance(single_space, spaces.Discrete):
            bounds = np.array([single_space.start, single_space.start + single_space.n - 1])
            self._dtype = torch.int64
        elif isinstance(single_space, spaces.Box):
            bounds = np.stack([single_space.low, single_space.high])
            self._dtype = torch.float32
        else:
            raise UsageError(f"Actions must be Discrete or Box, not {single_space}.")
        self._low, self._high = torch.as_tensor(bounds, dtype=self._dtype, device=device)
        self._space, self._device = single_space, device
        self._shape = (rows, *self._low.shape)
        self._strayed = torch.zeros(self._shape, dtype=torch.bool, device=device)

    def admit(self, given: object) -> Tensor:
        """Return `given` as the tensor that the environment takes."""
        actions = self._as_tensor(given.y_pred if isinstance(given, Actions) else given)
        if actions.shape != self._shape:
            raise UsageError(
                f"Actions must have shape {self._shape}, a row for each environment in "
                f"{self._space}, not {tuple(actions.shape)}."
            )
        if actions.is_floating_point() and not self._dtype.is_floating_point:
            raise UsageError(f"Actions in {self._space} must be integers, not {actions.dtype}.")
        actions = actions.detach().to(self._device, self._dtype)

        outside = ~((actions >= self._low) & (actions <= self._high))
        if is_recording():
            # A replay cannot raise, so the fault waits for `raise_if_faulty`.
            self._strayed |= outside
        elif outside.any():
            row = int(outside.nonzero()[0, 0])
            raise UsageError(
                f"The action {actions[row].tolist()} in row {row} is outside {self._space}."
            )
        return actions

    def raise_if_faulty(self) -> None:
        """Raise the error for an action that was out of range in a captured function."""
        if self._strayed.any():
            row = int(self._strayed.nonzero()[0, 0])
            raise UsageError(
                f"A captured function's action in row {row} was outside {self._space}."
            )

    def _as_tensor(self, given: object) -> Tensor:
        if isinstance(given, Tensor):
            return given
        try:
            if isinstance(given, list | tuple) and given and isinstance(given[0], Tensor):
                return torch.stack(list(given))
            return torch.from_numpy(np.array(given))
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(
                f"Actions must be an array or tensor of shape {self._shape}, not {shown(given)}."
            ) from None
