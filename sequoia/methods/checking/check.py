"""`check_method`: choosing what to run, and gathering what was found."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from sequoia.config.names import resolve_keys
from sequoia.config.setting_options import RLSettingOptions
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.methods.checking.problems import Problem, problem_of, report
from sequoia.methods.checking.supervised import brief_supervised, fits_supervised
from sequoia.methods.checking.trial import Trial, run_trial
from sequoia.methods.checking.watched import IDLE_FIT, Refused
from sequoia.settings import SLSetting
from sequoia.settings.plan import plan_run
from sequoia.settings.tree import SETTINGS, AnySetting

_DATASETS = ("CartPole-v1", "Pendulum-v1")
# Batched steps for each task. Primes, so that a rollout of any fixed length leaves a remainder.
# The longer budget is for a Method that takes no step until a whole rollout fits.
_BATCHES, _MORE_BATCHES = 71, 2053
_EPISODE_STEPS = 25
_HOOKS = ("configure", "on_task_switch", "fit", "get_actions", "state_dict", "load_state_dict")


@dataclass(frozen=True)
class CheckedRun:
    """One Setting and environment that a Method passed on, or was not run on."""

    setting: str
    environment: str
    train_steps: int = 0
    #: The checks that applied beyond a plain run: "same seed", "capture" and "state".
    checks: tuple[str, ...] = ()
    #: Why nothing was run, if nothing was.
    skipped: str | None = None

    def __str__(self) -> str:
        done = ", ".join([f"{self.train_steps:,} steps", *self.checks])
        outcome = f"skipped. {self.skipped}" if self.skipped else f"passed ({done})"
        return f"{self.setting} on {self.environment}: {outcome}"


class CheckRecord(tuple[CheckedRun, ...]):
    """What `check_method` ran. It prints as a line for each run."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


def check_method(
    method: Callable[[], Method],
    *,
    dataset: Any = None,
    settings: Sequence[type[AnySetting]] | None = None,
    **options: Any,
) -> CheckRecord:
    """Run a Method briefly on every Setting that it claims, and return what was run.

    `method` is a Method class, or a function that returns a new Method. It runs on a discrete and
    a continuous environment or on made-up images, or else on `dataset`.
    `settings` replaces the Settings that it claims, and
    `options` are given to each. One `UsageError` lists every problem found.
    """
    example = _make_example(method)
    name = example.get_name()
    places: dict[Problem, list[tuple[str, str]]] = {each: [] for each in _hook_problems(example)}
    record = []
    for setting_class in _settings_for(example, settings, {"dataset": dataset, **options}):
        given = resolve_keys(options, [each.name for each in fields(setting_class)], "option")
        if "backend" in given:
            raise UsageError("check_method chooses the backends: eager, then recorded.")
        for each in [dataset] if dataset is not None else _datasets_for(setting_class):
            chosen = {} if each is None else {"dataset": each}
            environment = each if isinstance(each, str) else "its dataset"
            try:
                is_supervised = issubclass(setting_class, SLSetting)
                brief = brief_supervised if is_supervised else _brief
                setting, environment = _planned(brief, setting_class, example, given | chosen)
                is_fixed = is_supervised or "train_steps_per_task" in given
                trial = _try(setting, method, may_lengthen=not is_fixed)
            except Refused as refusal:
                record.append(CheckedRun(setting_class.name, environment, skipped=str(refusal)))
                continue
            record.append(
                CheckedRun(setting.name, environment, trial.train_steps, tuple(trial.passed))
            )
            for problem in trial.problems:
                places.setdefault(problem, []).append((setting.name, environment))

    if all(run.skipped for run in record):
        for run in record:
            problem = Problem(run.skipped, f"Nothing could be run. {run.skipped}")
            places.setdefault(problem, []).append((run.setting, run.environment))
    if places:
        raise UsageError(report(name, places))
    return CheckRecord(record)


def _make_example(make: Any) -> Method:
    if isinstance(make, Method) or not callable(make):
        raise UsageError(
            f"check_method takes a Method class, or a function such as `lambda: Mine(lr=0.1)`, "
            f"not {shown(make)}: each run needs a new Method."
        )
    name = getattr(make, "__name__", shown(make))
    if inspect.isabstract(make):
        missing = " and ".join(sorted(make.__abstractmethods__))
        problems = [Problem("abstract", f"It must define {missing}."), *_misspelt_hooks(make)]
        raise UsageError(report(name, {problem: [] for problem in problems}))
    try:
        example, other = make(), make()
    except Exception as error:
        raise UsageError(report(name, {problem_of("The constructor", error): []})) from error
    if not isinstance(example, Method):
        raise UsageError(f"{name} must make a sequoia.Method, not {shown(example)}.")
    if example is other:
        raise UsageError(f"{name} must make a new Method each time it is called.")
    return example


def _hook_problems(method: Method) -> Iterator[Problem]:
    yield from _misspelt_hooks(type(method))
    if hasattr(method, "state_dict") != hasattr(method, "load_state_dict"):
        yield Problem("half", "It needs both state_dict and load_state_dict, or neither.")


def _misspelt_hooks(method_class: type) -> Iterator[Problem]:
    public = [name for name in dir(method_class) if not name.startswith("_")]
    public = [name for name in public if callable(getattr(method_class, name))]
    for hook in _HOOKS:
        if getattr(method_class, hook, None) is getattr(Method, hook, None):
            for name in difflib.get_close_matches(hook, set(public) - set(_HOOKS), 1, 0.88):
                yield Problem(name, f"No Setting calls {name}. Did you mean {hook}?")


def _settings_for(method: Method, given: Any, options: dict[str, Any]) -> list[type[AnySetting]]:
    def is_setting(each: Any) -> bool:
        return isinstance(each, type) and issubclass(each, AnySetting)

    if given is not None:
        if not (isinstance(given, Sequence) and given and all(map(is_setting, given))):
            raise UsageError(f"settings must be a list of Setting classes, not {shown(given)}.")
        return list(given)
    target: Any = method.target_setting
    if not isinstance(target, type | None):
        raise UsageError(f"target_setting must be a Setting class, not {shown(target)}.")
    own: list[Any] = [target] if is_setting(target) and hasattr(target, "assumptions") else []
    candidates = dict.fromkeys([*own, *SETTINGS.values()])
    claimed = [each for each in candidates if method.is_applicable(each)]
    if not claimed:
        raise UsageError(f"The Method {method.get_name()} applies to no Setting.")
    supervised = [each for each in claimed if issubclass(each, SLSetting)]
    if not (others := [each for each in claimed if each not in supervised]):
        return claimed
    # A Method is held to both branches only by a target that it has declared itself.
    if not (vars(type(method)).get("target_setting") and fits_supervised(options)):
        return others
    return (
        claimed
        if options["dataset"] is None and fits_supervised(options, RLSettingOptions)
        else supervised
    )


def _datasets_for(setting_class: type[AnySetting]) -> Sequence[Any]:
    """A Setting with a dataset or tasks of its own keeps them."""
    if issubclass(setting_class, SLSetting):
        return [None]
    defaults = {each.name: each.default for each in fields(setting_class)}
    is_plain = defaults["dataset"] == RLSettingOptions.dataset
    return _DATASETS if is_plain and defaults["train_task_schedule"] is None else [None]


def _planned(
    brief: Callable[..., AnySetting], setting_class: type, method: Method, given: dict[str, Any]
) -> tuple[AnySetting, str]:
    """Return a brief Setting and its environment, or raise `Refused` if the pair cannot run."""
    try:
        setting = brief(setting_class, method, {"device": "cpu", "backend": "eager", **given})
        return setting, plan_run(setting, method).environment
    except UsageError as error:
        raise Refused(str(error)) from error


def _brief(setting_class: Any, method: Method, given: dict[str, Any]) -> AnySetting:
    """Return the Setting cut down to a moment's run."""
    full = setting_class(**given)
    if (
        len(full.schedule.tasks) == 1
        and full.nb_tasks is None
        and not isinstance(full.dataset, tuple)
    ):
        # The same task twice, so that there is a switch to get wrong.
        full = replace(full, train_task_schedule=[full.schedule.tasks[0]] * 2)
        given = {name: each for name, each in given.items() if name != "train_task_schedule"}
    tasks = full.train_task_schedule
    is_listed = isinstance(full.dataset, tuple) or isinstance(full.task_order, tuple)
    is_sampled = tasks is None and not is_listed
    nb_tasks = min(2, len(full.schedule.tasks)) if is_sampled else len(full.schedule.tasks)
    batch_size = full.batch_size or method.preferred_batch_size
    brief: dict[str, Any] = {
        "nb_tasks": nb_tasks,
        "batch_size": batch_size,
        "train_steps_per_task": _BATCHES * batch_size,
        "valid_steps_per_task": _BATCHES * batch_size,
        # Never the training batch size, so that a Method which is tied to that shows it.
        "test_episodes_per_task": 4 if 3 * nb_tasks == batch_size else 3,
        "max_episode_steps": _EPISODE_STEPS,
    }
    # A schedule's own steps would lie beyond this budget.
    spaced: dict[str, Any] = (
        {"train_task_schedule": list(tasks.values())} if isinstance(tasks, dict) else {}
    )
    return replace(full, **brief | given | spaced)


def _try(setting: Any, make: Callable[[], Method], may_lengthen: bool) -> Trial:
    trial = run_trial(setting, make)
    if may_lengthen and any(problem.key == IDLE_FIT for problem in trial.problems):
        steps = _MORE_BATCHES * (setting.batch_size or 1)
        return run_trial(replace(setting, train_steps_per_task=steps), make)
    return trial
