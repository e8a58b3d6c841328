"""Checking a Method's promise that its `fit` can be entered again where it says so."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from sequoia.core.method import Method
from sequoia.methods.checking.problems import Problem, problem_of
from sequoia.methods.checking.states import FlatState, changed, flatten, listed
from sequoia.settings.monitor import Keeper, SafePoint
from sequoia.settings.tree import AnySetting


class _BrokenOff(Exception):
    pass


class _Breaker(Keeper):
    """Keeps the state at the first point past the middle of training, and ends the run there."""

    def on_start(self, train_steps: int) -> None:
        self._middle = train_steps // 2

    def on_safe_point(self, point: SafePoint) -> None:
        if self.saved is None and point.env_steps > self._middle:
            self.saved = copy.deepcopy(point.state())
            raise _BrokenOff


def resuming_problems(
    setting: AnySetting, make: Callable[[], Method], unbroken: FlatState
) -> Iterator[Problem]:
    """Break a run off, go on with a new Method, and compare its last state with `unbroken`."""
    breaker, resumed = _Breaker(), make()
    try:
        with suppress(_BrokenOff):
            setting.apply(make(), monitors=[breaker])
        results = setting.apply(resumed, monitors=[breaker])
    except Exception as error:
        hint = "A resumed run calls configure, load_state_dict, then fit with the steps left."
        yield problem_of("Resuming", error, hint)
        return
    state: Any = resumed.state_dict()  # type: ignore[attr-defined]
    # A run with a note makes no claim to be exact.
    if not results.notes and (paths := changed(unbroken, flatten(state))):
        yield Problem(
            "resumes differently",
            f"After a resume, {listed(paths)} came out differently from an unbroken run. Put all "
            "that training uses into state_dict (a strategy's, into buffers), and have fit start "
            "nothing anew.",
        )
