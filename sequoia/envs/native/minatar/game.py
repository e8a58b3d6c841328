"""What the games share: the screen, the actions and their stickiness, and how a state is kept."""

import random
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace as Parts
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.config.values import check_range
from sequoia.core.errors import UsageError
from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, TaskValues
from sequoia.envs.native.minatar.screens import SIDE

NOTHING, LEFT, UP, RIGHT, DOWN, FIRE = range(6)
#: Only Freeway ends by itself under a good player, and a test must end.
EPISODE_LIMIT = 10_000


@dataclass(frozen=True)
class Game(Dynamics):
    """A game on a screen of 10 by 10 cells, with a binary channel for each kind of thing.

    A game sees its state, and its task's attributes, as named parts of shape [rows, width]. It
    plays by binding new tensors to the state's names.

    Args:
        sticky_action_prob: The chance that a step repeats the last action instead of the given one.
        difficulty_ramping: Whether Asterix and Space Invaders quicken as an episode goes on.
    """

    sticky_action_prob: float = 0.1
    difficulty_ramping: bool = True

    state_dtype = torch.int32
    interpolates = False
    render_fps = 10
    channels: ClassVar[tuple[str, ...]]
    #: The width of each part of the state.
    layout: ClassVar[Mapping[str, int]]
    #: The random numbers that `start` takes, and those that `play` takes.
    nb_start_draws: ClassVar[int] = 0
    nb_play_draws: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        """Add what every game has: its last action, a draw for stickiness, and ways to be shown."""
        last = len(cls.channels) - 1
        cls.layout = {"action": 1, **cls.layout}
        cls.state_size = sum(cls.layout.values())
        cls.nb_step_draws = 1 + cls.nb_play_draws
        cls.attributes = {
            **cls.attributes,
            "mirrored": whole(0, 0, 1),
            "channel_order": Attribute(
                tuple(map(float, range(last + 1))), at_least=0, at_most=last, whole=True
            ),
        }

    def __post_init__(self) -> None:
        check_range("sticky_action_prob", self.sticky_action_prob, at_least=0, at_most=1)

    @abstractmethod
    def start(self, rules: Parts, uniform: Tensor) -> Mapping[str, Tensor | int]:
        """Return the parts of a first state that are not 0."""

    @abstractmethod
    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Take `now.action`, and return the reward and whether the game is over."""

    @abstractmethod
    def draw(self, now: Parts, rules: Parts) -> Tensor:
        """Return the screen."""

    @property
    def nb_draws(self) -> int:
        return self.nb_start_draws

    def observation_space(self) -> spaces.Box:
        return spaces.Box(0, 1, (SIDE, SIDE, len(self.channels)), np.uint8)

    def action_space(self) -> spaces.Space:
        return spaces.Discrete(FIRE + 1)

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        first = self.start(self._rules(task), uniform)
        zero = uniform.new_zeros(len(uniform), 1, dtype=torch.int32)
        return self._joined({name: zero + first.get(name, 0) for name in self.layout})

    def step(
        self, state: Tensor, action: Tensor, task: Task, uniform: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        now = self._parts(state)
        sticks = uniform[:, :1] < self.sticky_action_prob
        now.action = torch.where(sticks, now.action, action[:, None].int())
        reward, is_over = self.play(now, self._rules(task), uniform[:, 1:])
        return self._joined(vars(now)), reward[:, 0].float(), is_over[:, 0]

    def observe(self, state: Tensor, task: Task) -> Tensor:
        return self.draw(self._parts(state), self._rules(task))

    def sample_tasks(self, count: int, seed: int) -> list[TaskValues]:
        """Return the published game, then games with other rules that are shown in other ways."""
        # Python promises to keep the stream of `random()`, and not that of `shuffle`.
        stream = random.Random(seed)
        tasks = super().sample_tasks(count, seed)
        for task in tasks[1:]:
            task["mirrored"] = float(stream.random() < 0.5)
            task["channel_order"].sort(key=lambda _: stream.random())
        return tasks

    def check_task(self, task: TaskValues, index: int) -> None:
        order = [int(each) for each in task["channel_order"]]
        if sorted(order) != list(range(len(self.channels))):
            raise UsageError(
                f"channel_order of task {index} must hold each of 0 to {len(self.channels) - 1} "
                f"once, not be {order}."
            )

    def _parts(self, state: Tensor) -> Parts:
        parts = state.split(list(self.layout.values()), dim=1)
        return Parts(**dict(zip(self.layout, parts, strict=True)))

    def _joined(self, parts: Mapping[str, Tensor]) -> Tensor:
        return torch.cat(
            [parts[name].int().expand(-1, width) for name, width in self.layout.items()], dim=1
        )

    def _rules(self, task: Task) -> Parts:
        rules = {name: task[name].reshape(len(task[name]), -1) for name in self.attributes}
        wholes = {name: rules[name].int() for name, each in self.attributes.items() if each.whole}
        return Parts(**rules | wholes)


def whole(
    default: int, at_least: int, at_most: int, sampled: tuple[int, int] | None = None
) -> Attribute:
    """Return an attribute that counts cells or steps."""
    return Attribute(float(default), sampled, at_least=at_least, at_most=at_most, whole=True)


def interval(default: int, sampled: tuple[int, int]) -> Attribute:
    """Return an attribute for the steps from one event to the next."""
    return whole(default, 1, EPISODE_LIMIT, sampled)


def heading(action: Tensor, back: int, forth: int) -> Tensor:
    """Return -1 for the action `back`, 1 for `forth`, and 0 for any other."""
    return (action == forth).int() - (action == back).int()


def tick(wait: Tensor, happens: Tensor, steps: Tensor) -> Tensor:
    """Count a `wait` down to 0. After an event that `happens` now, it ends `steps` from now."""
    return (torch.where(happens, steps, wait) - 1).clamp(min=0)
