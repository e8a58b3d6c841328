"""The one loop of training and testing, which every Setting uses."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from sequoia.capture import Capturer, is_recording
from sequoia.core.batches import Observations
from sequoia.core.errors import RunError, UsageError, warn
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.core.streams import undoing_draws
from sequoia.envs import GymDataLoader
from sequoia.envs.budget import BudgetListener, StepBudget
from sequoia.results import Results
from sequoia.settings.base import Assumptions, SettingView
from sequoia.settings.costs import costs_of
from sequoia.settings.measurements import Measurements
from sequoia.settings.monitor import History, Keeper, Monitor, Probe, SafePoint
from sequoia.settings.resuming import PointsInFit, doubts_about, load_method_state, lost_attributes


@dataclass(frozen=True)
class Phase:
    """One `fit` call: its stretch of the task schedule, and its budgets in whole batches."""

    task: int | None
    start: int
    end: int
    train_steps: int
    valid_steps: int
    #: The tasks that are tested after it; None for all.
    tested: tuple[int, ...] | None = None


class Scenario(Protocol):
    """What a kind of Setting gives the loop: the data of each phase, its tests and its Results."""

    assumptions: Assumptions
    phases: Sequence[Phase]
    #: Every option of the Setting and the Method, as JSON.
    config: dict[str, Any]
    seed: int
    device: torch.device
    eval_every: int | None
    #: The number of the task that has each label.
    task_order: Sequence[int]
    nb_held_out: int
    versions: dict[str, str]
    capturer: Capturer
    train_budget: StepBudget
    valid_budget: StepBudget
    #: Both are there after `open`. Every `fit` gets the same two, so a capture serves all tasks.
    train_env: GymDataLoader
    valid_env: GymDataLoader

    def inspect(self) -> list[str]:
        """Try the tasks before training, and return what a reader of the scores should know."""

    def open(
        self, at_end: ExitStack, log: Callable[..., None], checkpoint: Callable[[], None]
    ) -> SettingView:
        """Make the environments, and return what the Method may know."""

    def begin_phase(self, phase: Phase) -> None:
        """Move to the phase's tasks."""

    def fit(self, phase: Phase) -> None:
        """Have the Method train on what is left of the phase."""

    def test(self, tasks: Sequence[int] | None) -> tuple[list[list[float]], int]:
        """Test these tasks, or all. Return each task's scores, if any, and the steps taken.

        The held-out tasks' come last.
        """

    def steps_taken(self) -> int:
        """Return the training steps that the Method has had so far."""

    def current_task(self) -> int | None:
        """Return the task being trained, if tasks come in an order."""

    def latest_observations(self) -> Observations:
        """Return a batch of the training environments' present observations."""

    def raise_if_faulty(self) -> None:
        """Raise the errors that a step could not raise without waiting for the device."""

    def state_dict(self) -> dict[str, Any]:
        """Return its part of a checkpoint."""

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Load a checkpoint, and return the ways in which the run may now differ."""

    def results(self, measurements: Measurements) -> Results:
        """Return the finished run's Results."""


class Run(BudgetListener):
    """One `apply`. `execute` is the loop; what follows it is what a `fit` call sets off."""

    def __init__(self, scenario: Scenario, method: Method, monitors: list[Monitor]) -> None:
        self._scenario, self._method, self._monitors = scenario, method, monitors
        self._measured = Measurements(scenario.eval_every)
        #: The monitors that have heard `on_start`.
        self._listening: list[Monitor] = []
        self._keeper = next((each for each in monitors if isinstance(each, Keeper)), None)
        self._probes = [each for each in monitors if isinstance(each, Probe)]
        self._budget, self._capturer = scenario.train_budget, scenario.capturer
        self._budget.listener = self
        self._capturer.compile_listeners.append(lambda: self._tell("on_compile"))
        self._points = PointsInFit(method, self._budget, self._offer_state)
        self._fit_number = 0
        self._autocast = _autocast_of(scenario.device)

    def execute(self) -> Results:
        """Test the untrained Method, then train and test it phase by phase."""
        scenario, saved, results = self._scenario, self._keeper and self._keeper.saved, None
        seed = derive_seed(scenario.seed, "globals")
        try:
            with seeded_globals(seed, scenario.device), ExitStack() as at_end:
                at_end.callback(self._capturer.close)
                if saved:
                    # Before `configure`, which reads the backend.
                    self._capturer.load_state_dict(saved["capturer"])
                else:
                    self._inspect()
                self._method.configure(scenario.open(at_end, self._log, self._points.mark))
                for probe in self._probes:
                    probe.check(self._method)
                if saved:
                    self._resume(saved)
                else:
                    self._start_monitors()
                    for line in self._measured.log:
                        self._tell("on_log", line)
                    self._measured.test_returns.append(self._test())
                while self._fit_number < len(scenario.phases):
                    self._begin_phase()
                    self._fit()
                    self._end_phase()
                self._measured.costs = costs_of(self._method)
            results = scenario.results(self._measured)
            return results
        finally:
            # Each hears of it even if another raises: a progress bar must give the cursor back.
            with ExitStack() as endings:
                for monitor in reversed(self._listening):
                    endings.callback(monitor.on_end, results)

    def _inspect(self) -> None:
        scenario = self._scenario
        # The tasks may draw from the global generators, and the Method must not notice.
        with seeded_globals(derive_seed(scenario.seed, "inspection"), scenario.device):
            self._measured.notes += (notes := scenario.inspect())
        for note in notes:
            warn(note)

    def _start_monitors(self) -> None:
        for monitor in self._monitors:
            monitor.on_start(sum(phase.train_steps for phase in self._scenario.phases))
            self._listening.append(monitor)
        self._tell("on_config", self._scenario.config)

    def _begin_phase(self) -> None:
        phase, assumptions = self._phase, self._scenario.assumptions
        self._announce_training()
        self._capturer.phase += 1
        self._scenario.begin_phase(phase)
        if assumptions.known_boundaries:
            self._method.on_task_switch(phase.task if assumptions.labels_in_training else None)
        self._budget.grant(phase.train_steps)
        self._scenario.valid_budget.grant(phase.valid_steps)

    def _fit(self) -> None:
        lines = len(self._measured.log)
        self._scenario.fit(self._phase)
        if self._probes and len(self._measured.log) == lines:
            # A Method that logs nothing is still measured once in each fit.
            self._add_line({})
        self._budget.grant(0)
        self._scenario.valid_budget.grant(0)
        self._scenario.raise_if_faulty()
        # Before the test, so that a loaded Method repeats it even with random test actions.
        self._offer_state()

    def _end_phase(self) -> None:
        measured = self._measured
        is_periodic_too = measured.periodic.is_due(before=self._phase.end + 1)
        measured.test_returns.append(self._test(None if is_periodic_too else self._phase.tested))
        measured.periodic.fill(measured.test_returns[-1], before=self._phase.end + 1)
        with seeded_globals(0, self._scenario.device), torch.no_grad():
            share = self._method.dormant_share(self._scenario.latest_observations())
        if share is not None and not 0 <= (share := float(share)) <= 1:
            raise UsageError(f"dormant_share must be from 0 to 1, or None, not {share}.")
        measured.dormant_shares.append(share)
        self._fit_number += 1

    def _test(self, tasks: Sequence[int] | None = None) -> list[list[float]]:
        self._tell("on_stage", "Testing")
        # A periodic test comes from inside the Method's `fit`, and so under any autocast of that.
        is_changed = _autocast_of(self._scenario.device) != self._autocast
        with torch.autocast(*self._autocast) if is_changed else nullcontext():
            returns, steps = self._scenario.test(tasks)
        self._measured.add_test(self._scenario.steps_taken(), returns, steps)
        tests, held_out_tests = self._split(self._measured.tests[-1:])
        self._tell("on_test", *tests[0])
        for test in held_out_tests:
            self._tell("on_held_out_test", *test)
        return returns

    def _split(self, tests: list[Any]) -> tuple[list[Any], list[Any]]:
        """Return the tests' scores on the trained tasks, and on any held-out ones."""
        count = -self._scenario.nb_held_out or None
        held_out = [(at, row[count:]) for at, row in tests if count and None not in row[count:]]
        return [(at, row[:count]) for at, row in tests], held_out

    def _resume(self, state: dict[str, Any]) -> None:
        """Load a state, and finish the phase that it was saved in."""
        method, measured = self._method, self._measured
        load_method_state(method, state["method"])
        of_scenario = self._scenario.load_state_dict(state)
        measured.load_state_dict(state["tally"])
        self._fit_number = state["fit"]
        steps, inside_fit = self._budget.total_spent, bool(self._budget.left)
        doubts = doubts_about(method, inside_fit=inside_fit)
        if lost := lost_attributes(method, state.get("attributes", {})):
            doubts.append(f"the checkpoint did not restore {', '.join(lost)}")
            warn(
                f"The run may now differ from an unbroken one: {doubts[-1]}. Keep what training "
                "uses in state_dict, or in a strategy's buffers, and run it anew."
            )
        doubts += of_scenario
        # An older checkpoint may name fewer packages.
        if state["versions"].items() - self._scenario.versions.items():
            before = ", ".join(" ".join(each) for each in state["versions"].items())
            doubts.append(f"it had run on other versions until then ({before})")
        if doubts:
            measured.notes.append(f"Resumed at step {steps:,}: {'; '.join(doubts)}.")

        assert self._keeper is not None
        measured.log = list(self._keeper.saved_log)
        self._start_monitors()
        self._tell(
            "on_resume",
            History(steps, self._capturer.seconds, measured.log, *self._split(measured.tests)),
        )
        if inside_fit:
            self._announce_training()
            self._fit()
        self._end_phase()

    def before_turn(self) -> None:
        self._points.before_turn()

    def before_spend(self, steps: int) -> None:
        """Test before `steps` steps that would pass a point of the `eval_every` grid."""
        self._points.before_step()
        reached, periodic = self._phase.start + self._budget.spent + steps, self._measured.periodic
        if periodic.is_due(before=reached):
            periodic.fill(self._test(), before=reached)
            self._announce_training()

    def after_spend(self, total: int) -> None:
        self._tell("on_steps", total, self._capturer.seconds)

    def _log(self, **terms: Any) -> None:
        if is_recording():
            raise UsageError("Call `log` outside the captured function, whose Python runs once.")
        self._add_line(terms)
        self._points.after_log()

    def _add_line(self, terms: dict[str, Any]) -> None:
        steps, log = self._scenario.steps_taken(), self._measured.log
        broken = self._measured.add_line(steps, terms)
        # Before the first fit, the environments have nothing to show.
        if self._probes and not broken and self._measured.test_returns:
            self._diagnose()
        self._tell("on_log", log[-1])
        # A blown-up simulation would be the cause of a broken loss, so it is reported first.
        self._scenario.raise_if_faulty()
        if broken:
            task = self._scenario.current_task()
            raise RunError(
                f"Training diverged at step {steps:,}{'' if task is None else f', in task {task}'} "
                f"(line {len(log)} of the log): "
                f"{', '.join(f'{name} is {value}' for name, value in broken.items())}."
            )

    def _diagnose(self) -> None:
        scenario, measured = self._scenario, self._measured
        with measured.off_the_clock(), seeded_globals(0, scenario.device), torch.no_grad():
            observations = scenario.latest_observations()
            for probe in self._probes:
                measured.add_diagnostics(probe.measure(self._method, observations))

    def _offer_state(self) -> None:
        if self._keeper is not None:
            ends_fit, steps = not self._budget.left, self._budget.total_spent
            is_last = ends_fit and self._phase is self._scenario.phases[-1]
            self._keeper.on_safe_point(SafePoint(steps, ends_fit, is_last, self._state))

    def _state(self) -> dict[str, Any]:
        # A fault that waits to be raised would not outlast the process.
        self._scenario.raise_if_faulty()
        state = self._scenario.state_dict()
        state |= {"capturer": self._capturer.state_dict(), "tally": self._measured.state_dict()}
        with undoing_draws():
            state["method"] = self._method.state_dict()  # type: ignore[attr-defined]
        return state | {"fit": self._fit_number, "versions": self._scenario.versions}

    @property
    def _phase(self) -> Phase:
        return self._scenario.phases[self._fit_number]

    def _announce_training(self) -> None:
        task, order = self._phase.task, self._scenario.task_order
        self._tell("on_stage", "Training" if task is None else f"Training task {order[task]}")

    def _tell(self, event: str, *arguments: Any) -> None:
        for monitor in self._listening:
            getattr(monitor, event)(*arguments)


def _autocast_of(device: torch.device) -> tuple[str, torch.dtype, bool]:
    """Return the arguments of `torch.autocast` that are in force."""
    kind = device.type
    return kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
