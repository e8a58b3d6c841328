"""Playing a `Dynamics` with random actions, and refusing what it returns in the wrong form."""

import traceback
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.capture import CaptureError
from sequoia.capture.rules import tensors_in
from sequoia.core.errors import shown
from sequoia.core.seeding import RandomStream
from sequoia.envs.common_spaces import branches_of
from sequoia.envs.native.dynamics import Dynamics, Task, TaskValues, advance
from sequoia.envs.native.env import dtype_of

#: A prime, which no state's size is likely to be, so that a wrong broadcast shows.
ROWS = 61


class Fault(Exception):
    """What is wrong with a `Dynamics`, as a sentence."""


class Transition(NamedTuple):
    """The arguments of a step, and what came of it."""

    state: Tensor
    action: Tensor
    uniform: Tensor
    x: Tensor
    mask: Tensor | None
    reward: Tensor
    terminated: Tensor
    #: The state and the observation that it led to, before any reset.
    following: Tensor
    final_x: Tensor
    ended: Tensor


class Checked:
    """Calls the functions of a `Dynamics`, and raises a `Fault` for an error or a wrong result."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self._seen: Any = dynamics.observation_space()
        self._dtype = dtype_of(self._seen)
        self._choices = int(branches_of(dynamics.action_space())[1].sum())

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        state = self._call("initial_state", self.dynamics.initial_state, uniform, task)
        return self._state("initial_state", state, len(uniform))

    def step(
        self, state: Tensor, action: Tensor, task: Task, uniform: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        result, rows = (
            self._call("step", advance, self.dynamics, state, action, task, uniform),
            len(state),
        )
        if not isinstance(result, tuple) or len(result) != 3:
            raise Fault(
                "step must return three tensors: the next state, the reward, and terminated. "
                "Sequoia truncates episodes itself."
            )
        following = self._state("step", result[0], rows)
        reward = _expect("The reward of step", result[1], (rows,)).float()
        return following, reward, _expect("terminated of step", result[2], (rows,), torch.bool)

    def observe(self, state: Tensor, task: Task) -> Tensor:
        x = self._call("observe", self.dynamics.observe, state, task)
        shape, reason = (len(state), *self._seen.shape), ", as observation_space says"
        return _expect("The observation of observe", x, shape, self._dtype, reason)

    def action_mask(self, state: Tensor, task: Task) -> Tensor | None:
        if (mask := self._call("action_mask", self.dynamics.action_mask, state, task)) is None:
            return None
        if not self._choices:
            raise Fault("action_mask must return None, since actions in a Box have no mask.")
        return _expect("The mask of action_mask", mask, (len(state), self._choices), torch.bool)

    def _state(self, function: str, state: Any, rows: int) -> Tensor:
        shape, reason = (rows, self.dynamics.state_size), ", as state_size and state_dtype say"
        return _expect(f"The state of {function}", state, shape, self.dynamics.state_dtype, reason)

    def _call(self, name: str, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            if isinstance(error, CaptureError):
                text = f"{name} cannot be captured: {error}."
            elif "Boolean value of Tensor" in str(error):
                text = f"{name} has a branch on a tensor, which is for many rows. Use torch.where."
            else:
                text = f"{name} raised {type(error).__name__}: {error}"
            raise Fault(text + self._line_of(error)) from error

    def _line_of(self, error: Exception) -> str:
        """Point at the last line of the user's own that ran."""
        functions = [each for kind in type(self.dynamics).__mro__ for each in vars(kind).values()]
        files = {each.__code__.co_filename for each in functions if hasattr(each, "__code__")}
        files -= {advance.__code__.co_filename}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        return (
            f"\nat {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
        )


def _expect(
    what: str, value: Any, shape: tuple[int, ...], dtype: torch.dtype | None = None, why: str = ""
) -> Tensor:
    if isinstance(value, Tensor) and value.shape == shape and dtype in (None, value.dtype):
        return value

    def form(shape: Sequence[int], dtype: Any) -> str:
        sizes = ", ".join("rows" if size == rows else str(size) for size in shape)
        return f"{str(dtype or 'a tensor').removeprefix('torch.')} of shape [{sizes}]"

    rows = shape[0]
    found = form(value.shape, value.dtype) if isinstance(value, Tensor) else shown(value)
    raise Fault(f"{what} must be {form(shape, dtype)}{why}, not {found}.")


def task_tensors(tasks: Sequence[TaskValues], rows: int = ROWS) -> Task:
    """Return the tasks as a `Dynamics` gets them, dealt out in turn to `rows` rows."""
    dealt = list(islice(cycle(tasks), rows))
    return {
        name: torch.tensor([task[name] for task in dealt], dtype=torch.float32) for name in tasks[0]
    }


def play(
    dynamics: Dynamics, task: Task, steps: int, *, rows: int = ROWS, holds: bool = True
) -> Iterator[Transition]:
    """Yield the same transitions at each call. Episodes begin anew as they end.

    With `holds`, later rows keep an action for longer, which takes them to states far away.
    """
    checked, random = Checked(dynamics), RandomStream(0, torch.device("cpu"))
    space = dynamics.action_space()
    state = checked.initial_state(random.uniform(rows, dynamics.nb_draws), task)
    lengths, noise = torch.zeros(rows), _noise(space, rows, random)
    for _ in range(steps):
        keeps = random.uniform(rows) < torch.linspace(0, 0.98 * holds, rows)
        noise = torch.where(keeps[:, None], noise, _noise(space, rows, random))
        x, mask = checked.observe(state, task).clone(), checked.action_mask(state, task)
        action, uniform = _action(space, noise, mask), random.uniform(rows, dynamics.nb_step_draws)
        following, reward, terminated = checked.step(state.clone(), action.clone(), task, uniform)
        lengths += 1
        ended = terminated | (lengths >= dynamics.max_episode_steps)
        final_x = checked.observe(following, task)
        yield Transition(
            state, action, uniform, x, mask, reward, terminated, following, final_x, ended
        )
        fresh = checked.initial_state(random.uniform(rows, dynamics.nb_draws), task)
        state, lengths = torch.where(ended[:, None], fresh, following), lengths * ~ended


def _noise(space: Any, rows: int, random: RandomStream) -> Tensor:
    size = np.prod(space.shape) if isinstance(space, spaces.Box) else branches_of(space)[1].sum()
    return random.uniform(rows, int(size))


def _action(space: Any, noise: Tensor, mask: Tensor | None) -> Tensor:
    if isinstance(space, spaces.Box):
        low = np.where(space.bounded_below, space.low, np.minimum(space.high, 1) - 2)
        high = np.where(space.bounded_above, space.high, low + 2)
        shares = noise.numpy().reshape(-1, *space.shape)
        action = torch.from_numpy((low + shares * (high - low)).clip(low, high))
        return action.to(dtype_of(space)) if space.dtype.kind == "f" else action.round().long()
    starts, sizes = branches_of(space)
    scores = (noise if mask is None else noise + mask).split(sizes.tolist(), 1)
    chosen = torch.stack([each.argmax(1) for each in scores], 1) + torch.from_numpy(starts)
    return chosen.view(-1, *space.shape)


def are_close(first: Any, second: Any, tolerance: float = 1e-5) -> bool:
    def is_close(ours: Tensor, theirs: Tensor) -> bool:
        slack = tolerance * ours.is_floating_point()
        return torch.equal(ours, theirs) or torch.allclose(
            ours, theirs, slack, slack, equal_nan=True
        )

    return all(map(is_close, tensors_in(first), tensors_in(second)))
