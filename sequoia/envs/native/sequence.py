"""Rows that each play one of several native environments, as their task says.

Every environment is stepped for every row, and the row's own is selected. So a task switch changes
only the values of tensors, and one capture serves the whole sequence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from sequoia.envs.common_spaces import branches_of
from sequoia.envs.native.dynamics import Dynamics, Task, TaskValues, on_device
from sequoia.envs.native.env import NativeEnv, dtype_of, is_built_in, zero_states
from sequoia.envs.native.tasks import TaskSource

_PLAYED = "environment"
_LACKED, _IGNORED = -1, -2


def joint_task(members: Sequence[Dynamics], played: int, task: TaskValues) -> TaskValues:
    """Return a task of one member as a task of all, in which the others keep their defaults."""
    joint: TaskValues = {_PLAYED: played}
    for index, member in enumerate(members):
        values = task if index == played else member.default_task()
        joint |= {f"{index}.{name}": each for name, each in values.items()}
    return joint


def with_channels(space: Any, like: Sequence[Any]) -> Space:
    """Return an image's space with as many channels as any image in `like` of its size has."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return space
    alike = [each.shape[2] for each in like if each.shape[:-1] == space.shape[:-1]]
    widths = [(0, 0), (0, 0), (0, max(alike) - space.shape[2])]
    low, high = (np.pad(each, widths) for each in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype.type)


class Member(nn.Module):
    """One environment of a sequence: its rows' states, and its view of the shared spaces."""

    def __init__(
        self, index: int, dynamics: Dynamics, rows: int, observations: Any, actions: Any
    ) -> None:
        super().__init__()
        self.index, self.dynamics = index, dynamics
        self.state = nn.Buffer(zero_states(dynamics, rows))
        self._x_shape, self._x_dtype = observations.shape, dtype_of(observations)
        own: Any = dynamics.action_space()
        self._own, self._is_narrower = own, own != actions
        if isinstance(own, spaces.Box):
            low, high = own.low, own.high
        else:
            starts, sizes = branches_of(own)
            low, high = (each.reshape(own.shape) for each in (starts, starts + sizes - 1))
            places = _places_among(own, actions)
            self.places = nn.Buffer(torch.tensor(places).clamp(min=0), persistent=False)
            self.has = nn.Buffer(torch.tensor(places) >= 0, persistent=False)
            # In a branch that it lacks, it allows the first choice, which it then drops.
            self.ignores = nn.Buffer(torch.tensor(places) == _IGNORED, persistent=False)
        self.low = nn.Buffer(torch.tensor(low), persistent=False)
        self.high = nn.Buffer(torch.tensor(high), persistent=False)

    def task(self, joint: Task) -> Task:
        return {name: joint[f"{self.index}.{name}"] for name in self.dynamics.attributes}

    def action(self, shared: Tensor) -> Tensor:
        if not self._is_narrower:
            return shared
        action = shared[:, : len(self.low)] if self.low.ndim == 1 else shared
        if isinstance(self._own, spaces.Box):
            return action.to(self.low.dtype).clamp(self.low, self.high)
        return torch.where((action >= self.low) & (action <= self.high), action, self.low)

    def x(self, state: Tensor, joint: Task) -> Tensor:
        x = self.dynamics.observe(state, self.task(joint)).to(self._x_dtype)
        if x.shape[1:] == self._x_shape:
            return x
        return nn.functional.pad(x, (0, self._x_shape[-1] - x.shape[-1]))

    def mask(self, joint: Task) -> Tensor:
        own = self.dynamics.action_mask(self.state, self.task(joint))
        if own is None:
            return (self.has | self.ignores).expand(len(self.state), -1)
        return own.index_select(1, self.places) & self.has | self.ignores


class SequenceEnv(NativeEnv):
    """Its `tasks` are those of `joint_task`. A switch of environment truncates an episode."""

    def __init__(
        self,
        members: Sequence[Dynamics],
        observation_space: Space,
        action_space: Space,
        tasks: TaskSource,
        **options: Any,
    ) -> None:
        super().__init__(observation_space, action_space, tasks, **options)
        shared = self.num_envs, observation_space, action_space
        self.members: Any = nn.ModuleList(
            Member(index, on_device(each, self.device), *shared)
            for index, each in enumerate(members)
        )
        self.name = " or ".join(dict.fromkeys(type(each).__name__ for each in members))
        limits = [each.max_episode_steps for each in members]
        self.max_episode_steps, self._nb_draws = max(limits), max(m.nb_draws for m in members)
        self._starts_purely = all(map(is_built_in, members))
        self.limits = nn.Buffer(torch.tensor(limits), persistent=False)
        #: The member in which each row's episode began.
        self.playing = nn.Buffer(torch.zeros(self.num_envs, dtype=torch.int64))
        self._masks = not isinstance(action_space, spaces.Box) and any(
            each.action_space() != action_space
            or type(each).action_mask is not Dynamics.action_mask
            for each in members
        )
        self.to(self.device)

    def row_states(self) -> list[tuple[Dynamics, Tensor]]:
        states = [each.state.to("cpu", copy=True) for each in self.members]
        played = enumerate(self.playing.tolist())
        return [(self.members[index].dynamics, states[index][row]) for row, index in played]

    def _present(self) -> list[Tensor]:
        return [each.state for each in self.members]

    def _advance(self, actions: Tensor, task: Task) -> tuple[list[Tensor], Tensor, Tensor]:
        steps = [
            self._step_one(each.dynamics, each.state, each.action(actions), each.task(task))
            for each in self.members
        ]
        following, *outcomes = zip(*steps, strict=True)
        reward, terminated, faulty = map(self._of_played, outcomes)
        self.overflowed.logical_or_(faulty)
        # The others stand still at a first state, so none is ever stepped on past its end.
        states = [
            torch.where(self.playing[:, None] == each.index, state, each.state)
            for each, state in zip(self.members, following, strict=True)
        ]
        return states, reward, terminated

    def _keep(self, states: list[Tensor]) -> None:
        for each, state in zip(self.members, states, strict=True):
            each.state.copy_(state)

    def _restarted(
        self, states: list[Tensor], starting: Tensor, uniform: Tensor, task: Task
    ) -> list[Tensor]:
        self.playing.copy_(torch.where(starting, task[_PLAYED].long(), self.playing))
        restarted = []
        for each, state in zip(self.members, states, strict=True):
            draws = uniform[:, : each.dynamics.nb_draws]
            fresh = each.dynamics.initial_state(draws, each.task(task))
            restarted.append(torch.where(starting[:, None], fresh, state))
        return restarted

    def _x(self, states: list[Tensor], task: Task) -> Tensor:
        pairs = zip(self.members, states, strict=True)
        return self._of_played([each.x(state, task) for each, state in pairs])

    def _mask(self, task: Task) -> Tensor | None:
        if not self._masks:
            return None
        return self._of_played([each.mask(task) for each in self.members])

    def _limits(self) -> Tensor:
        return self.limits.index_select(0, self.playing)

    def _cut_short(self, truncated: Tensor) -> Tensor:
        """Such an episode goes unscored."""
        wanted = self.tasks.task(self.tasks.labels())[_PLAYED]
        cut = (self.playing != wanted) & ~self.done
        self._forget_episodes(cut)
        self.done.logical_or_(cut)
        return truncated | cut

    def _of_played(self, values: Sequence[Tensor]) -> Tensor:
        chosen, playing = values[0], self.playing.view(-1, *[1] * (values[0].ndim - 1))
        for index, each in enumerate(values[1:], 1):
            chosen = torch.where(playing == index, each, chosen)
        return chosen


def _places_among(own: Space, shared: Space) -> list[int]:
    """Return where each choice of `shared` lies among those of `own`, or else why it does not."""
    own_starts, own_sizes = branches_of(own)
    places = []
    for branch, (start, size) in enumerate(zip(*branches_of(shared), strict=True)):
        if branch >= len(own_sizes):
            places += [_IGNORED] + [_LACKED] * (size - 1)
            continue
        before, choices = own_sizes[:branch].sum(), np.arange(size) + start - own_starts[branch]
        has = (choices >= 0) & (choices < own_sizes[branch])
        places += np.where(has, before + choices, _LACKED).tolist()
    return places
