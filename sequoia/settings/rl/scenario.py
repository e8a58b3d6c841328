"""The RL side of a run: the environments, the task clock, the tests and the Results."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from sequoia.capture import Capturer
from sequoia.config.extras import versions_of
from sequoia.config.options import as_json
from sequoia.core.batches import Observations
from sequoia.core.devices import describe_versions
from sequoia.core.errors import UsageError
from sequoia.core.method import Method
from sequoia.core.streams import Streams
from sequoia.envs import EnvDataset, GymDataLoader
from sequoia.envs.base import TaskClock
from sequoia.envs.budget import StepBudget
from sequoia.envs.suites import extras_of
from sequoia.results import Results
from sequoia.results.records import TrainingCurve, within_stages
from sequoia.settings.base import SettingView
from sequoia.settings.held_out import JOINT_NUMBERS, datasets_in
from sequoia.settings.loop import Phase
from sequoia.settings.measurements import Measurements, results_of
from sequoia.settings.plan import Plan, view_of
from sequoia.settings.rl.evaluation import Evaluator
from sequoia.settings.rl.held_out_tests import HeldOutTests
from sequoia.settings.rl.plan import curves_of, request_of
from sequoia.settings.rl.sharding import LOST_STEPS_NOTE, Ledger, Shards, read_shard_count


class RLScenario:
    """The loop's `Scenario`, whose methods are described there."""

    def __init__(self, plan: Plan, method: Method) -> None:
        self._plan, self._method, self._family = plan, method, (setting := plan.setting).family
        self.phases: Sequence[Phase] = plan.phases
        self.assumptions, self.config, self.device = setting.assumptions, plan.config, plan.device
        self.seed, self.eval_every = setting.seed, setting.eval_every
        self.versions = _versions_in_use(plan, method)
        updates = round(plan.train_steps * method._update_rate(self._family.action_space))
        batches = max(plan.train_steps // plan.batch_size, updates)
        self.capturer = Capturer(setting.backend, plan.device, batches)
        self.train_budget = StepBudget("training", granted=0, splitter=self._split)
        self.valid_budget = StepBudget("validation", granted=0)
        self._clock = TaskClock()
        self._curves = curves_of(plan, self._clock)
        self._ledger = Ledger(self.train_budget, self._clock, self._curves)
        self._shards: Shards | None = None
        self.task_order: Sequence[int] = setting.order
        self.nb_held_out = len(setting.resolved_test_tasks)
        self._held_out = setting.held_out and HeldOutTests(plan, setting.held_out, setting.seed)

    def inspect(self) -> list[str]:
        notes = self._family.inspect(request_of(self._plan, "test", self._clock))
        more = [x for x in self._held_out.inspect() if x not in notes] if self._held_out else []
        if list(self.task_order) != sorted(self.task_order):
            notes = [_numbered("Counting the tasks in the order of training", x) for x in notes]
        return notes + [_numbered(JOINT_NUMBERS, each) for each in more]

    def open(
        self, at_end: ExitStack, log: Callable[..., None], checkpoint: Callable[[], None]
    ) -> SettingView:
        plan, family = self._plan, self._family
        train, valid, test = (request_of(plan, x, self._clock) for x in ("train", "valid", "test"))
        train = replace(train, scores=self._curves, reset_every=plan.setting.reset_every)
        self._train = family.make(replace(train, advances_clock=True))
        at_end.callback(self._train.close)
        self._valid = family.make(valid)
        at_end.callback(self._valid.close)
        self.train_env = GymDataLoader(EnvDataset(self._train, self.train_budget))
        self.valid_env = GymDataLoader(EnvDataset(self._valid, self.valid_budget))
        episodes = plan.setting.test_episodes_per_task
        self._evaluator = Evaluator(self._method, family, test, episodes, self.capturer)
        if self._held_out:
            self._held_out.open(self._method, episodes, self.capturer)

        view = view_of(plan, self._train, self.capturer, log, checkpoint, at_end.callback)
        spaces = [view.action_space]
        for env in (self._train, self._valid):
            spaces += [env.action_space, env.single_action_space]
        #: The clock and the curves are saved with the training environment.
        self._parts: dict[str, Any] = {
            "train_env": self._train,
            "valid_env": self._valid,
            "train_budget": self.train_budget,
            "valid_budget": self.valid_budget,
            "streams": Streams(plan.device, spaces),
        }
        return view

    def begin_phase(self, phase: Phase) -> None:
        self._clock.enter(phase.start, phase.end)
        if self._shards is None:
            self._train.reset()
        self._valid.reset()

    def fit(self, phase: Phase) -> None:
        self._ledger.enter(phase)
        self._method.fit(self.train_env, self.valid_env)
        self._ledger.close_all()

    def test(self, tasks: Sequence[int] | None) -> tuple[list[list[float]], int]:
        returns, steps = self._evaluator.test(tasks)
        if not self._held_out or tasks is not None:
            return returns + [[] for _ in range(self.nb_held_out)], steps
        held_out, more_steps = self._held_out.test(self._current_label() or 0)
        return returns + held_out, steps + more_steps

    def steps_taken(self) -> int:
        return self._ledger.settled_steps

    def current_task(self) -> int | None:
        label = self._current_label()
        return None if label is None else self.task_order[label]

    def latest_observations(self) -> Observations:
        return self._ledger.observations(self.device) or self._train.observe()

    def raise_if_faulty(self) -> None:
        self.train_env.dataset.raise_if_faulty()
        # Each look waits for the device, and few Methods validate.
        if self.valid_budget.total_spent:
            self.valid_env.dataset.raise_if_faulty()

    def state_dict(self) -> dict[str, Any]:
        state, ledger = (
            {name: part.state_dict() for name, part in self._parts.items()},
            self._ledger,
        )
        if self._shards is not None or ledger.lost_steps:
            # No receipt for a grant that is open now could reach a resumed run.
            state["lost_steps"] = ledger.lost_steps + ledger.open_steps
        if not self.train_budget.left and (seen := ledger.observations(self.device)):
            state["shards_observations"] = vars(seen)
        return state | {"test_backend": self._evaluator.backend}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        doubts = []
        if "lost_steps" in state:
            self._ledger.lost_steps = state["lost_steps"]
            doubts.append("the episodes of its shards restarted from a new seed")
        if "shards_observations" in state:
            self._ledger.restore(Observations(**state["shards_observations"]))
        if not self._train.is_native:
            for env in (self._train, self._valid):
                env.restart(self.train_budget.total_spent)
            name = self._family.name
            doubts.append(f"{name} cannot be saved, so its episodes restarted from a new seed")
        return doubts

    def results(self, measurements: Measurements) -> Results:
        plan, env_steps = self._plan, {}
        if lost := self._ledger.lost_steps:
            env_steps["lost"] = lost
            measurements.notes.append(LOST_STEPS_NOTE.format(lost))
        setting, schedule = plan.setting, plan.setting.schedule
        task_change = setting.assumptions.task_change
        training = [
            TrainingCurve(*self._curves.of_task(task)) for task in range(len(schedule.tasks))
        ]
        if task_change != "drawn":
            training = within_stages(training, schedule.starts)
        count, tests, periodic = len(training), measurements.test_returns, measurements.periodic
        held_out: dict[str, Any] = {}
        if self._held_out:
            measurements.notes += self._held_out.notes()
            held_out = {
                "test_tasks": as_json(setting.resolved_test_tasks),
                "held_out_returns": [test[count:] for test in tests],
                "periodic_held_out_scores": [row[count:] for row in periodic.scores],
            }
        own = {"training_curves": training, "task_change": task_change, "env_steps": env_steps}
        return results_of(plan, self, measurements, **own, **held_out)

    def _current_label(self) -> int | None:
        is_drawn = self.assumptions.task_change == "drawn"
        return None if is_drawn else self._plan.setting.schedule.task_at(int(self._clock.steps))

    def _split(self, given: object) -> Shards:
        if self._plan.setting.reset_every:
            raise UsageError("reset_every cuts all environments at once, so they cannot be split.")
        count = read_shard_count(given, self._plan.batch_size, self._shards)
        if self._shards is None:
            self._shards = Shards(self._plan, self._ledger, count)
            # Its environments would idle for the rest of the run, and a simulator may hold much.
            self._train.close()
        return self._shards


def _numbered(how: str, note: str) -> str:
    """A family knows its tasks only by their places in it."""
    return f"{how}: {note}" if re.search(r"[Tt]asks? \d", note) else note


def _versions_in_use(plan: Plan, method: Method) -> dict[str, str]:
    """Return the versions that all runs depend on, and those of this one's suites and Method."""
    datasets = [plan.setting.resolved_dataset, *datasets_in(plan.setting.resolved_test_tasks)]
    extras = [extra for each in datasets for extra in extras_of(each)]
    if isinstance(own := getattr(method, "extra", None), str):
        extras.append(own)
    return describe_versions() | versions_of(extras)
