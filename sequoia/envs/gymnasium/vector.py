"""Copies of any Gymnasium environment, stepped together in this process or in workers."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from sequoia.config.values import check_range, read_float, read_int
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import spread_seed
from sequoia.envs.gymnasium.factories import EnvWrapper, IdOrFactory, Recipe, name_of
from sequoia.envs.gymnasium.faults import Fault
from sequoia.envs.gymnasium.group import Description, EnvGroup, Infos, Reset
from sequoia.envs.gymnasium.stacking import snapshot
from sequoia.envs.gymnasium.workers import WorkerPool, choose_num_workers
from sequoia.envs.spaces import ARRAY_SPACES
from sequoia.envs.tasks import ScheduledTask
from sequoia.parallel.process import Unportable

Seed = int | Sequence[int | None] | None


def make_batched_env(
    id_or_factory: IdOrFactory,
    batch_size: int,
    wrappers: Sequence[EnvWrapper] = (),
    *,
    num_workers: int | None = None,
    timeout: float | None = 60.0,
    shared_memory: bool = True,
) -> "BatchedVectorEnv":
    """Return `batch_size` copies of an environment, as a vector that resets in the same step.

    A copy that raises, returns a reward or observation that is not finite, takes more than
    `timeout` seconds over a step or reset, or loses its worker, closes the batch with a RunError.
    Without workers, the timeout can stop only Python code and blocking calls, on the main thread.

    Args:
        id_or_factory: A Gymnasium id, a function that makes an environment, or such a function's
            `package.module:name`.
        batch_size: The number of copies, which is the first dimension of all data.
        wrappers: Applied to each copy, in order.
        num_workers: The processes that share the copies. 0 keeps them in this process, and None
            uses workers only if that is faster. Results are the same for every count.
        timeout: The seconds that one copy's step or reset may take, or None.
        shared_memory: Accepted, and changes nothing.
    """
    batch_size = read_int("batch_size", batch_size)
    check_range("batch_size", batch_size, at_least=1)
    if num_workers is not None:
        num_workers = read_int("num_workers", num_workers)
        check_range("num_workers", num_workers, at_least=0)
    if timeout is not None:
        timeout = read_float("timeout", timeout)
        check_range("timeout", timeout, above=0)
    if not isinstance(wrappers, Sequence) or not all(map(callable, wrappers)):
        raise UsageError(f"wrappers must be a list of callables, not {shown(wrappers)}.")
    recipe = Recipe(id_or_factory, tuple(wrappers))
    return BatchedVectorEnv(recipe, batch_size, num_workers, timeout, name_of(id_or_factory))


class BatchedVectorEnv(VectorEnv):
    """Copies of one environment, which errors call `name`. See `make_batched_env`."""

    def __init__(
        self, recipe: Recipe, size: int, num_workers: int | None, timeout: float | None, name: str
    ) -> None:
        self.name, self.timeout = name, timeout
        self.num_envs = self.batch_size = size
        self._transitions = 0
        self._has_been_reset = False
        self._no_tasks = [()] * size
        self._next_seeds: list[int | None] = [None] * size
        self._group: EnvGroup | WorkerPool = EnvGroup(range(size), timeout)
        try:
            descriptions = self._start(recipe, num_workers)
            self._adopt(descriptions)
        except BaseException as error:
            self._fail(error)

    def seed(self, seed: Seed = None) -> list[int | None]:
        """Seed each copy's next reset, and return the copies' seeds."""
        self._next_seeds = self._spread(seed)
        return list(self._next_seeds)

    def reset(
        self,
        *,
        seed: Seed = None,
        options: dict[str, Any] | None = None,
        tasks: Sequence[ScheduledTask] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the copies, and return observations of shape [rows, ...] and the info.

        Args:
            seed: One seed, from which each copy gets its own, or a list with one for each copy.
            options: Passed to each copy. With `reset_mask`, bool [rows], only those rows are reset.
            tasks: Only where the copies are `TaskEnv`s: the task that each begins in.
        """
        mask = [True] * self.num_envs
        if options is not None and "reset_mask" in options:
            options = dict(options)
            mask = self._read_mask(options.pop("reset_mask"))
        seeds = self._next_seeds if seed is None else self._spread(seed)
        resets = [
            Reset(seeds[row], tasks[row] if tasks else None) if is_reset else None
            for row, is_reset in enumerate(mask)
        ]
        self._refuse_if_closed()
        try:
            observations, infos = self._group.reset(resets, options=options or None)
        except BaseException as error:
            self._fail(error)
        self._has_been_reset = True
        self._next_seeds = [
            None if is_reset else waiting
            for is_reset, waiting in zip(mask, self._next_seeds, strict=True)
        ]
        return observations, self._merge(infos)

    def step(
        self, actions: Any, *, tasks: Sequence[tuple[Any, ...]] | None = None
    ) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Step every copy. One that ends its episode returns the next one's first observation.

        Args:
            actions: Of shape [rows, *action shape].
            tasks: Only where the copies are `TaskEnv`s: what each takes after its action.

        Returns:
            Observations [rows, ...], then rewards, terminated and truncated [rows], and the info.
        """
        if not self._has_been_reset:
            raise UsageError(f"Reset the environment {self.name} before its first step.")
        rows = self._rows_of(actions)
        self._refuse_if_closed()
        try:
            outcome = self._group.step(rows, tasks or self._no_tasks)
        except BaseException as error:
            self._fail(error)
        observations, rewards, terminated, truncated, infos = outcome
        info = self._merge(infos)
        self._transitions += self.num_envs
        return observations, rewards, terminated, truncated, info

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call each copy's method `name`. An attribute that is not callable is returned."""
        return tuple(self._ask(self._group.call, name=name, args=args, kwargs=kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return each copy's attribute `name`."""
        return tuple(self._ask(self._group.get_attr, name=name))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute that exists. A list or tuple holds a value for each copy."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise UsageError(f"Expected {self.num_envs} values of {name}, not {len(values)}.")
        self._ask(self._group.set_attr, values, name=name)

    def render(self) -> tuple[Any, ...]:
        """Return each copy's frame."""
        return self.call("render")

    def close_extras(self, **kwargs: Any) -> None:
        self._group.close()

    def __enter__(self) -> "BatchedVectorEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"BatchedVectorEnv({self.name}, num_envs={self.num_envs})"

    def _start(self, recipe: Recipe, asked: int | None) -> list[Description]:
        size = self.num_envs
        count = choose_num_workers(recipe, size, self.timeout) if asked is None else asked
        self.num_workers = min(count, size)
        if self.num_workers:
            self._group = WorkerPool(recipe, size, self.num_workers, self.timeout)
        return self._group.make([recipe] * size)

    def _adopt(self, descriptions: list[Description]) -> None:
        first = descriptions[0]
        for index, other in enumerate(descriptions):
            for space in ("observation_space", "action_space"):
                if getattr(other, space) != getattr(first, space):
                    raise UsageError(
                        f"The copies of {self.name} differ in their {space}: copy 0 has "
                        f"{getattr(first, space)}, and copy {index} has {getattr(other, space)}."
                    )
        self.metadata = {**first.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self.render_mode = first.render_mode
        # Copied, so that sampling from them never moves a generator of copy 0.
        self.single_observation_space = deepcopy(first.observation_space)
        self.single_action_space = deepcopy(first.action_space)
        self.single_reward_space = spaces.Box(-np.inf, np.inf, shape=(), dtype=np.float64)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.reward_space = batch_space(self.single_reward_space, self.num_envs)
        is_array = isinstance(self.single_action_space, ARRAY_SPACES)
        self._action_shape = self.action_space.shape if is_array else None

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise UsageError(f"The environment {self.name} is closed.")

    def _ask(self, request: Callable[..., Any], *by_row: Any, **shared: Any) -> Any:
        """Make a request that a user's mistake leaves the batch open after."""
        self._refuse_if_closed()
        try:
            return request(*by_row, **shared)
        except BaseException as error:
            if isinstance(explained := self._explained(error), UsageError):
                raise explained from error.__cause__
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        # After half a step or reset, the copies no longer agree with what the caller saw.
        self.close()
        raise self._explained(error) from error.__cause__

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, Unportable):
            return UsageError(
                f"The environment {self.name}, or something that it takes or returns, {error}. "
                "Use num_workers=0."
            )
        return error.as_error(self.name, self._transitions) if isinstance(error, Fault) else error

    def _merge(self, infos: Infos) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for index, info in infos:
            try:
                self._add_info(merged, info, index)
            except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
                self.close()
                fault = Fault(index, f"returned an info that cannot be batched ({error})")
                raise self._explained(fault) from error
        return merged

    def _rows_of(self, actions: Any) -> Any:
        """Return an action for each copy, in memory that the copy may keep or change."""
        try:
            if self._action_shape is None:
                rows = [snapshot(row) for row in iterate(self.action_space, actions)]
                if len(rows) == self.num_envs:
                    return rows
            elif (array := np.asarray(actions)).shape == self._action_shape:
                return array.copy()
        except (LookupError, TypeError, ValueError):
            pass
        raise UsageError(
            f"The environment {self.name} takes a batch of actions from {self.action_space}, "
            f"not {shown(actions)}."
        )

    def _read_mask(self, given: Any) -> list[bool]:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise UsageError(f"reset_mask must be {self.num_envs} booleans, not {shown(given)}.")
        if not (self._has_been_reset or mask.all()):
            raise UsageError(f"The first reset of {self.name} must reset every copy.")
        return mask.tolist()

    def _spread(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if _is_seed(seed):
            return list(spread_seed(int(seed), self.num_envs))
        seeds = list(seed) if isinstance(seed, Iterable) else []
        if len(seeds) != self.num_envs or not all(s is None or _is_seed(s) for s in seeds):
            raise UsageError(
                f"seed must be a whole number from 0 up, or a list of {self.num_envs} of them, "
                f"not {shown(seed)}."
            )
        return [None if each is None else int(each) for each in seeds]


def _is_seed(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0
