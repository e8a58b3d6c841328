"""The object that a Method trains on."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import gymnasium
import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from torch.utils.data import DataLoader

from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError, shown
from sequoia.envs.base import Step
from sequoia.envs.dataset import DESCRIPTIONS, EnvDataset
from sequoia.envs.wrappers.base import EnvOrVector
from sequoia.envs.wrappers.typed import caller_that_needs_arrays

P = ParamSpec("P")
R = TypeVar("R")


class _DatasetMethod:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, loader: Any, kind: type | None = None) -> Any:
        return self._method if loader is None else getattr(loader.dataset, self._method.__name__)


def of_dataset(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """Make a dataset's method its loader's too. A call goes straight to the dataset."""
    return cast(Any, _DatasetMethod(method))


class GymDataLoader(EnvOrVector, DataLoader[Observations]):
    """Both a DataLoader and an environment. It never batches again, forks or prefetches.

    It is a `VectorEnv`, or a `gymnasium.Env` where its dataset holds a single environment.

    Args:
        dataset: The `EnvDataset` whose methods and limits it shares.
    """

    dataset: EnvDataset
    num_envs: int
    device: torch.device
    #: Whether the steps are tensor operations, which a captured function may take.
    is_native: bool
    observation_space: Space
    action_space: Space
    reward_space: Space
    single_observation_space: Space
    single_action_space: Space
    single_reward_space: Space

    observe = of_dataset(EnvDataset.observe)
    send = of_dataset(EnvDataset.send)
    seed = of_dataset(EnvDataset.seed)
    reset = of_dataset(EnvDataset.reset)
    split = of_dataset(EnvDataset.split)
    render = of_dataset(EnvDataset.render)
    close = of_dataset(EnvDataset.close)

    @staticmethod
    def _base_for(given: Any) -> type:
        if not isinstance(given, EnvDataset):
            raise UsageError(
                f"GymDataLoader takes an EnvDataset, not {shown(given)}. "
                "Write `GymDataLoader(EnvDataset(env))`."
            )
        return gymnasium.Env if given.batch_size is None else VectorEnv

    def __init__(self, dataset: EnvDataset) -> None:
        super().__init__(dataset, batch_size=None)
        if dataset.batch_size is not None:
            self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        for name in DESCRIPTIONS:
            setattr(self, name, getattr(dataset, name))
        # A DataLoader refuses a new batch size, which here is only a description.
        vars(self)["batch_size"] = dataset.batch_size

    @property
    def steps_left(self) -> int:
        """The transitions that may still be taken."""
        return sys.maxsize if self.dataset.steps_left is None else self.dataset.steps_left

    def __len__(self) -> int:
        """Return the batches that the limit on steps leaves."""
        return self.dataset._batches_in(self.steps_left)

    def __iter__(self) -> Iterator[Observations]:  # type: ignore[override]
        return iter(self.dataset)

    def step(self, actions: Any) -> Step:
        """Take a step with `actions` of shape [rows, *action shape], as `EnvDataset.step` does."""
        if (wrapper := caller_that_needs_arrays()) and is_dataclass(self.observe()):
            raise UsageError(
                f"Gymnasium's {wrapper} takes arrays, and this environment gives Observations and "
                f"Rewards of tensors. Write `{wrapper}(sequoia.envs.ToNumpy(env))`."
            )
        return self.dataset.step(actions)
