"""Testing a Method on its tasks: under capture where that can be, and else step by step."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.capture import CaptureError, Capturer, in_any_run
from sequoia.core.batches import Observations
from sequoia.core.errors import RunError
from sequoia.core.method import Method
from sequoia.core.seeding import RandomStream, derive_seed, seeded_globals, spread_seed
from sequoia.envs import EnvDataset
from sequoia.envs.base import EnvFamily, EnvRequest, ScoredEnv
from sequoia.envs.native.family import NativeFamily
from sequoia.envs.scores import FirstEpisodes

_MOST_STEPS_BETWEEN_WAITS = 64


class DrawsOfSomeRows(RandomStream):
    """Gives some `rows` of a batch of `size` the numbers that they would draw in the whole."""

    def __init__(self, seed: int, device: torch.device, rows: Tensor, size: int) -> None:
        super().__init__(seed, device)
        self.rows, self._size = nn.Buffer(rows.to(device, copy=True), persistent=False), size

    def uniform(self, *shape: int) -> Tensor:
        return super().uniform(self._size, *shape[1:]).index_select(0, self.rows)


@dataclass(frozen=True)
class Round:
    """Episodes that are played side by side."""

    request: EnvRequest
    #: Each row's task.
    labels: Tensor
    #: For a part of a native test: the places of its rows in the whole, and the size of that.
    part_of: tuple[Tensor, int] | None = None
    #: The labels that the Method sees, where they are not those of the rows' tasks.
    shown: Tensor | None = None

    def make(self, family: EnvFamily, scores: FirstEpisodes) -> Any:
        """Build its environments, which are yet to be reset."""
        request = self.request
        env = family.make(
            replace(request, task_change="fixed", num_envs=len(self.labels), scores=scores)
        )
        if self.part_of is not None:
            env.random = DrawsOfSomeRows(request.seed, request.device, *self.part_of)
        env.assign_tasks(self.labels)
        return env


#: The rounds of a test, each after the numbers of its episodes, which count through the tasks.
_Test = list[tuple[Tensor, Round]]


class CapturedTest:
    """Plays rounds of one size, always in one environment and from one state of its stream."""

    def __init__(self, method: Method, family: EnvFamily, first: Round, capturer: Capturer) -> None:
        self._method, self._capturer = method, capturer
        self._scores = FirstEpisodes(len(first.labels))
        self._env = first.make(family, self._scores)
        self._start = copy.deepcopy(self._env.state_dict())
        self._dataset = EnvDataset(self._env)
        self._shown = None if first.shown is None else first.shown.clone()

        self._limit = limit = self._env.max_episode_steps
        # Eager steps gain nothing from going on past the last episode's end.
        most = 1 if capturer.backend == "eager" else _MOST_STEPS_BETWEEN_WAITS
        self._calls = math.ceil(limit / most)
        self._repeat = math.ceil(limit / self._calls)
        self._steps: Callable[[], None] | None = None

    def play(self, round_: Round) -> FirstEpisodes:
        """Raise a `CaptureError` if the Method's `get_actions` cannot be captured."""
        if self._steps is None:
            self._steps = self._capturer(self._step, repeat=self._repeat)
        # So that each test checks that the Method still uses the tensors that were captured.
        self._capturer.phase += 1
        self._env.load_state_dict(self._start)
        self._env.assign_tasks(round_.labels)
        if round_.part_of is not None:
            self._env.random.rows.copy_(round_.part_of[0])
        if self._shown is not None and round_.shown is not None:
            self._shown.copy_(round_.shown)
        self._env.reset()
        # It tells a policy with a memory that an episode begins.
        self._env.done.fill_(True)
        with self._method._in_test(self._observe(), self._env.action_space, self._limit):
            for calls_left in reversed(range(self._calls)):
                self._steps()
                # A group goes on until all its runs are done. Later steps change no score.
                if calls_left and not in_any_run((self._scores.lengths == 0).any()):
                    break
        self._dataset.raise_if_faulty()
        return self._scores

    def forget_capture(self) -> None:
        self._steps = None

    def _observe(self) -> Observations:
        return _showing(self._shown, self._dataset.observe())

    def _step(self) -> None:
        self._dataset.send(self._method.get_actions(self._observe(), self._env.action_space))


def _showing(labels: Tensor | None, observations: Observations) -> Observations:
    return observations if labels is None else replace(observations, task_labels=labels.clone())


#: Where an environment has no episode limit, a test episode this long is taken to be endless.
LONGEST_UNLIMITED_EPISODE = 100_000


class Evaluator:
    """Tests a Method on every task or on some, as often as asked.

    Episodes run side by side, each in an environment that can remember nothing. A task's episodes
    get the same random numbers in every test of a run, whichever tasks are tested beside it, so a
    difference between two tests is the Method's doing.
    """

    def __init__(
        self,
        method: Method,
        family: EnvFamily,
        request: EnvRequest,
        episodes_per_task: int,
        capturer: Capturer,
        nb_tasks: int | None = None,
    ) -> None:
        """`nb_tasks` limits it to the first tasks of the request's schedule."""
        self._method, self._family, self._request = method, family, request
        self._episodes_per_task = episodes_per_task
        self._count = (nb_tasks or len(request.schedule.tasks)) * episodes_per_task
        # Shuffled, or a row's position would be its task label.
        shuffler = torch.Generator().manual_seed(derive_seed(request.seed, "order"))
        order = torch.randperm(self._count, generator=shuffler)
        self._rounds = order.chunk(math.ceil(self._count / family.most_test_rows))
        self._runs_capturer, self._capturer = capturer, capturer.for_tests()
        #: By the number of rows.
        self._captured: dict[int, CapturedTest] = {}
        self._may_capture = (
            isinstance(family, NativeFamily)
            and len(self._rounds) == 1
            and method._can_capture_tests()
        )

    @property
    def backend(self) -> str:
        """The backend that repeats the latest test exactly."""
        is_replayed = self._may_capture and "eager" not in self._capturer.backends_used
        return self._capturer.backend if is_replayed else "eager"

    def test(
        self, tasks: Sequence[int] | None = None, shown: Tensor | None = None
    ) -> tuple[list[list[float]], int]:
        """Test these tasks, or all. Return each task's returns, if any, and the steps taken.

        `shown` has a label to show in each episode, in the place of its task's.
        """
        rounds = self._full_test() if tasks is None else self._partial_test(tasks)
        if shown is not None:
            rounds = [(at, replace(each, shown=shown[at])) for at, each in rounds]
        if self._may_capture:
            try:
                return self._test_captured(rounds)
            except CaptureError as error:
                warnings.warn(
                    f"Tests run step by step, since get_actions cannot be captured: "
                    f"{error.__cause__ or error}.",
                    stacklevel=2,
                )
                self._may_capture, self._captured = False, {}
            finally:
                self._runs_capturer.seconds += self._capturer.seconds
                self._capturer.seconds = 0.0
                if self.backend != self._capturer.backend:
                    self._runs_capturer.backends_used.add("eager")
        return self._play_rounds(rounds, partial(play, self._method, self._family))

    def _full_test(self) -> _Test:
        request, rounds = self._request, []
        for number, episodes in enumerate(self._rounds):
            seeded = replace(request, seed=derive_seed(request.seed, f"round/{number}"))
            rounds.append((episodes, Round(seeded, episodes // self._episodes_per_task)))
        return rounds

    def _partial_test(self, tasks: Sequence[int]) -> _Test:
        """Return the rows of the full test that are in these tasks, still shuffled."""
        wholes = [each for _, each in self._full_test()]
        labels, episodes = torch.cat([each.labels for each in wholes]), torch.cat(self._rounds)
        (rows,) = torch.isin(labels, torch.tensor(tasks)).nonzero(as_tuple=True)
        if isinstance(self._family, NativeFamily):
            (whole,) = wholes
            return [(episodes[rows], Round(whole.request, labels[rows], (rows, self._count)))]
        seeds = [seed for x in wholes for seed in spread_seed(x.request.seed, len(x.labels))]
        rounds = []
        for part in rows.chunk(math.ceil(len(rows) / self._family.most_test_rows)):
            request = replace(self._request, row_seeds=[seeds[row] for row in part.tolist()])
            rounds.append((episodes[part], Round(request, labels[part])))
        return rounds

    def _test_captured(self, rounds: _Test) -> tuple[list[list[float]], int]:
        if captured := self._captured.get(len(rounds[0][0])):
            try:
                return self._play_rounds(rounds, self._play_captured)
            except CaptureError:
                # The Method has replaced a tensor since the last test, or uses other heads.
                captured.forget_capture()
        return self._play_rounds(rounds, self._play_captured)

    def _play_captured(self, round_: Round) -> FirstEpisodes:
        if (rows := len(round_.labels)) not in self._captured:
            self._captured[rows] = CapturedTest(self._method, self._family, round_, self._capturer)
        return self._captured[rows].play(round_)

    def _play_rounds(
        self, rounds: _Test, play_round: Callable[[Round], FirstEpisodes]
    ) -> tuple[list[list[float]], int]:
        request, returns, steps = self._request, torch.zeros(self._count, dtype=torch.float64), 0
        # Global generators are set aside, so that a Method's test actions leave its training alone.
        with seeded_globals(derive_seed(request.seed, "globals"), request.device), torch.no_grad():
            for episodes, round_ in rounds:
                scores = play_round(round_)
                returns[episodes], lengths = torch.stack([scores.returns, scores.lengths]).cpu()
                steps += int(lengths.sum())
        tested = {task for _, round_ in rounds for task in round_.labels.tolist()}
        by_task = returns.view(-1, self._episodes_per_task).tolist()
        return [each if task in tested else [] for task, each in enumerate(by_task)], steps


def play(
    method: Method,
    family: EnvFamily,
    round_: Round,
    before_step: Callable[[ScoredEnv, FirstEpisodes], None] | None = None,
) -> FirstEpisodes:
    """Play a round step by step."""
    scores = FirstEpisodes(rows := len(round_.labels))
    with closing(round_.make(family, scores)) as env:
        dataset = EnvDataset(env)
        starting = torch.ones(rows, dtype=torch.bool, device=env.device)
        observations = replace(dataset.observe(), done=starting)
        limit = family.max_episode_steps or LONGEST_UNLIMITED_EPISODE
        for _ in range(limit):
            if before_step is not None:
                before_step(env, scores)
            observations = _showing(round_.shown, observations)
            observations, *_ = dataset.step(method.get_actions(observations, env.action_space))
            if scores.are_complete():
                dataset.raise_if_faulty()
                return scores
    raise RunError(
        f"A test episode of {family.name} had not ended after {limit:,} steps. "
        "Set max_episode_steps."
    )
