"""All the checks of one Method on one Setting and environment."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sequoia.core.errors import RunError, UsageError
from sequoia.core.method import Method
from sequoia.methods.checking.problems import Problem
from sequoia.methods.checking.resuming import resuming_problems
from sequoia.methods.checking.saving import saving_problems
from sequoia.methods.checking.states import changed, listed
from sequoia.methods.checking.watched import Stopped, WatchedMethod
from sequoia.methods.random_method import RandomMethod
from sequoia.settings.plan import plan_run
from sequoia.settings.resuming import can_resume
from sequoia.settings.tree import AnySetting

_UNSEEDED = (
    "Two runs with one seed give different Results. Build networks in configure, where the global "
    "generators of torch, NumPy and Python are seeded, and not in __init__. Seed generators of "
    "your own from setting.seed, and keep no state on the class or in globals."
)
_UNSEEDED_ENVIRONMENT = (
    "Two runs with one seed give different Results, even with random actions: the environment "
    "ignores its seed. Call super().reset(seed=seed), and draw from self.np_random."
)


@dataclass
class Trial:
    """What came of the checks. `passed` names those that ran beyond the first run."""

    problems: list[Problem]
    passed: list[str]
    train_steps: int


@dataclass
class _Outcome:
    watched: WatchedMethod
    #: Everything that two runs must share; None if the run did not end.
    scores: object = None
    train_steps: int = 0


def run_trial(setting: AnySetting, make_plain: Callable[[], Method]) -> Trial:
    """Run the Method eagerly. If that works, run it again, and under capture if it captures."""

    def make() -> Method:
        # The Setting would give its presets to the stand-in alone.
        plan_run(setting, method := make_plain())
        return method

    first = _run(setting, make())
    watched = first.watched
    trial = Trial(list(watched.problems), [], first.train_steps)
    if first.scores is None or watched.has_failed_to_train:
        return trial

    is_repeatable = _run(setting, make()).scores == first.scores
    if is_repeatable:
        trial.passed.append("same seed")
    else:
        blames_environment = setting.apply(RandomMethod()) != setting.apply(RandomMethod())
        text = _UNSEEDED_ENVIRONMENT if blames_environment else _UNSEEDED
        trial.problems.append(Problem(text, text))
    if watched.captures:
        recorded = _run(replace(setting, backend="recorded"), make())
        trial.problems += _capture_problems(first, recorded, is_repeatable)
        trial.passed.append("capture")
    if watched.state is not None:
        trial.problems += saving_problems(watched, make(), compare_actions=not trial.problems)
        trial.passed.append("state")
        if watched.marks_checkpoints and can_resume(watched.method) and not trial.problems:
            trial.problems += resuming_problems(setting, make, watched.state)
            trial.passed.append("resume")
    return trial


def _run(setting: AnySetting, method: Method) -> _Outcome:
    outcome = _Outcome(WatchedMethod(method))
    watched = outcome.watched
    try:
        results = setting.apply(watched)
    except Stopped:
        return outcome
    except (RunError, UsageError) as error:
        # The Setting itself found this, outside any hook.
        if not watched.has_failed_to_train:
            watched.problems.append(Problem(str(error), f"The run stopped: {error}"))
        return outcome
    watched.finish()
    outcome.scores = results.test_returns, results.training_curves, watched.test_actions
    outcome.train_steps = results.env_steps["train"]
    return outcome


def _capture_problems(eager: _Outcome, recorded: _Outcome, is_repeatable: bool) -> list[Problem]:
    new = [each for each in recorded.watched.problems if each not in eager.watched.problems]
    if new or not is_repeatable:
        note = "It works eagerly, but not under capture."
        return [replace(problem, text=f"{problem.text}\n{note}") for problem in new]
    paths = changed(eager.watched.state or {}, recorded.watched.state or {})
    if not paths and eager.scores == recorded.scores:
        return []
    text = (
        f"Under capture, {listed(paths) if paths else 'the Results'} came out differently from an "
        "eager run. A replay skips the function's Python, and overwrites its last result: keep "
        "counters in tensors, draw with torch, and clone a result that you keep."
    )
    return [Problem("differs under capture", text)]
