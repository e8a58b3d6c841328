"""The supervised side of a run: the stream of examples, the tests and the Results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from sequoia.capture import Capturer
from sequoia.core.batches import Observations
from sequoia.core.devices import describe_versions
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.core.streams import Streams
from sequoia.envs import GymDataLoader
from sequoia.envs.actions import ActionGuard
from sequoia.envs.base import TaskClock
from sequoia.envs.budget import StepBudget
from sequoia.envs.scores import TrainingCurves
from sequoia.envs.spaces import observation_space_of
from sequoia.envs.supervised.stream import ExampleStream, StreamDataset
from sequoia.envs.supervised.tasks import OrderedExamples
from sequoia.results import Results
from sequoia.results.records import TrainingCurve, within_stages
from sequoia.settings.base import SettingView
from sequoia.settings.loop import Phase
from sequoia.settings.measurements import Measurements, results_of
from sequoia.settings.plan import Plan, view_of

if TYPE_CHECKING:
    from sequoia.settings.sl.setting import SLSetting

_TEST_ROWS, _RECENT_ROWS = 1000, 256


class SLScenario:
    """The loop's `Scenario`, whose methods are described there."""

    nb_held_out = 0

    def __init__(self, plan: Plan[SLSetting], method: Method) -> None:
        self._plan, self._method, setting = plan, method, plan.setting
        self.phases: Sequence[Phase] = plan.phases
        self.assumptions, self.config, self.device = setting.assumptions, plan.config, plan.device
        self.seed, self.eval_every = setting.seed, setting.eval_every
        self.task_order: Sequence[int] = range(len(setting.schedule.tasks))
        self.versions = describe_versions()
        self.capturer = Capturer(setting.backend, plan.device, plan.train_steps // plan.batch_size)
        self.train_budget = StepBudget("training", granted=0)
        self.valid_budget = StepBudget("validation", granted=0)
        self._clock = TaskClock()
        self._curves = TrainingCurves(setting.schedule, self._clock, stepwise=False)

    def inspect(self) -> list[str]:
        return list(self._plan.setting.data.notes)

    def open(
        self, at_end: ExitStack, log: Callable[..., None], checkpoint: Callable[[], None]
    ) -> SettingView:
        plan, setting, assumptions = self._plan, self._plan.setting, self.assumptions
        data, tasks, masks = setting.data, setting.tasks, assumptions.labels_in_testing
        order = tasks.order(
            data.train,
            derive_seed(self.seed, "train"),
            setting.epochs_per_task,
            mixed=assumptions.task_change == "drawn",
            blur=self.config["setting"]["blur"] or 0,
        )
        labels = assumptions.labels_in_training
        self._stream = stream = ExampleStream(
            OrderedExamples(data.train, tasks, order, labels=labels, masks=masks),
            observation_space_of(data.space, len(tasks.classes) if labels else None),
            spaces.Discrete(tasks.nb_actions),
            num_envs=plan.batch_size,
            seed=derive_seed(self.seed, "train"),
            device=self.device,
            clock=self._clock,
            scores=self._curves,
        )
        self.train_env = GymDataLoader(StreamDataset(stream, self.train_budget))
        self.valid_env = GymDataLoader(StreamDataset(stream, self.valid_budget))
        # Shuffled, or a row's neighbours would tell its task.
        order = tasks.order(data.test, derive_seed(self.seed, "test"), mixed=True)
        self._tests = OrderedExamples(data.test, tasks, order, labels=masks, masks=masks)
        self._tests.to(self.device)

        view = view_of(plan, stream, self.capturer, log, checkpoint, at_end.callback)
        drawing = [view.action_space, stream.action_space, stream.single_action_space]
        self._parts: dict[str, Any] = {
            "train_env": stream,
            "train_budget": self.train_budget,
            "streams": Streams(self.device, drawing),
        }
        return view

    def begin_phase(self, phase: Phase) -> None:
        self._clock.enter(phase.start, phase.end)

    def fit(self, phase: Phase) -> None:
        self._method.fit(self.train_env, self.valid_env)

    @torch.no_grad()
    def test(self, tasks: Sequence[int] | None) -> tuple[list[list[float]], int]:
        examples, device, single = self._tests, self.device, self._stream.single_action_space
        steps, seed = torch.arange(len(examples), device=device), derive_seed(self.seed, "test")
        classes, labels = examples.answers(steps)
        if tasks is not None:
            (steps,) = torch.isin(labels, torch.tensor(tasks, device=device)).nonzero(as_tuple=True)
        predictions = []
        # Global generators are set aside, so that a Method's test actions leave its training alone.
        with seeded_globals(seed, device):
            for number, batch in enumerate(steps.split(_TEST_ROWS)):
                (space := batch_space(single, len(batch))).seed(seed + number)
                actions = self._method.get_actions(examples.observations(batch), space)
                predictions.append(ActionGuard(single, len(batch), device).admit(actions).clone())
        labels, is_right = labels[steps].cpu(), (torch.cat(predictions) == classes[steps]).cpu()
        right, asked = (
            each.bincount(minlength=len(self.task_order)).tolist()
            for each in (labels[is_right], labels)
        )
        return [[x / n] if n else [] for x, n in zip(right, asked, strict=True)], len(steps)

    def steps_taken(self) -> int:
        return self.train_budget.total_spent

    def current_task(self) -> int | None:
        is_drawn = self.assumptions.task_change == "drawn"
        return None if is_drawn else self._plan.setting.schedule.task_at(int(self._clock.steps))

    def latest_observations(self) -> Observations:
        end = int(self._clock.steps) + 1
        steps = torch.arange(max(0, end - _RECENT_ROWS), end, device=self.device)
        return self._stream.examples.observations(steps)

    def raise_if_faulty(self) -> None:
        self.train_env.dataset.raise_if_faulty()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        return []

    def results(self, measurements: Measurements) -> Results:
        schedule, change = self._plan.setting.schedule, self.assumptions.task_change
        curves = [TrainingCurve(*self._curves.of_task(task)) for task in self.task_order]
        return results_of(
            self._plan,
            self,
            measurements,
            training_curves=within_stages(curves, schedule.starts)
            if self.assumptions.fits_each_task
            else curves,
            # A blurred task's period still runs from its start to the next's, as a sharp one's.
            task_change="drawn" if change == "drawn" else "stepwise",
            total_steps=schedule.total_steps,
        )
