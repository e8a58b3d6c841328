"""The trained Method of a run folder, rebuilt as it was, whatever today's presets are."""

import os
import sys
from contextlib import closing
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import torch

from sequoia.capture import Capturer
from sequoia.config.component import Component
from sequoia.config.fingerprints.data import is_plain
from sequoia.config.fingerprints.sources import users_target
from sequoia.config.names import fold
from sequoia.config.options import as_json, option_names, read_option
from sequoia.config.setting_options import RLSettingOptions
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError, shown, warn
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs.base import TaskClock
from sequoia.envs.gymnasium.factories import factory_named
from sequoia.envs.registry import native_of
from sequoia.experiments.checkpoints import CHECKPOINT, latest_checkpoint, read_checkpoint
from sequoia.experiments.config_files import MethodChoice, choose_method
from sequoia.methods.options import OptimizerOptions, is_path
from sequoia.results.fingerprints import CALLABLE_OPTIONS, Fingerprints, names_text
from sequoia.results.reading import read_fingerprints
from sequoia.results.results import CONFIG, RESULTS
from sequoia.settings import RLSetting
from sequoia.settings.held_out import datasets_in, read_test_tasks
from sequoia.settings.resuming import load_method_state
from sequoia.settings.rl.evaluation import Evaluator
from sequoia.settings.rl.fingerprints import fingerprints_of
from sequoia.settings.rl.held_out_tests import HeldOutTests
from sequoia.settings.rl.plan import Plan, plan_run, request_of, view_of
from sequoia.settings.rl.tree import SETTINGS


@dataclass(frozen=True)
class Evaluation:
    """One more test of a trained Method, in raw scores."""

    #: Each episode's score, by task and episode.
    test_returns: list[list[float]] = field(repr=False)
    seed: int
    env_steps: int
    #: What an episode scores: its `return`, or `success`.
    score: str = "return"
    #: The number of each task of `test_returns`, as in Results.
    task_order: list[int] = field(default_factory=list, repr=False)
    #: The same as `test_returns`, for the held-out tasks.
    held_out_returns: list[list[float]] = field(default_factory=list, repr=False)

    @property
    def held_out_scores(self) -> list[float]:
        """Each held-out task's mean score."""
        return [fmean(task) for task in self.held_out_returns]

    @property
    def scores(self) -> list[float]:
        """Each task's mean score."""
        return [fmean(task) for task in self.test_returns]

    @property
    def objective(self) -> float:
        """The unweighted mean over tasks."""
        return fmean(self.scores)


@dataclass(frozen=True)
class Trained:
    plan: Plan
    method: Method
    #: Of the backend that the run's tests had, where that can run here: backends round differently.
    capturer: Capturer
    #: The label of the task that was trained last.
    latest_label: int


def load_method(
    folder: str | Path,
    *,
    setting: RLSetting | None = None,
    method: Method | str | None = None,
    device: str | None = None,
) -> Method:
    """Return a run's trained Method, ready for `get_actions`.

    Args:
        folder: The run's folder. An unfinished run loads from its latest checkpoint.
        setting: The run's Setting, if its class, dataset or tasks are your own Python objects.
        method: An instance or a `--method` value, if the Method or a strategy is not built in, or
            its `network` or `optimizer` was a Python object. It gets the stored options.
        device: Unset: the run's, or the CPU where that is missing.
    """
    return load_trained(folder, setting, method, device).method


def evaluate_run(
    folder: str | Path,
    *,
    seed: int | None = None,
    test_episodes_per_task: int | None = None,
    setting: RLSetting | None = None,
    method: Method | str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Test a run's trained Method on its tasks. By default this repeats the run's last test.

    Args:
        folder: The run's folder.
        seed: Changes the episodes, and never the tasks. Unset: the run's.
        test_episodes_per_task: Unset: as many as the run had.
        setting, method, device: As for `load_method`.
    """
    trained = load_trained(folder, setting, method, device)
    plan, setting = trained.plan, trained.plan.setting
    if test_episodes_per_task is not None:
        setting = replace(setting, test_episodes_per_task=test_episodes_per_task)
    seed = read_seed(plan, seed)
    request = replace(request_of(plan, "test", TaskClock()), seed=derive_seed(seed, "test"))
    episodes = setting.test_episodes_per_task
    evaluator = Evaluator(trained.method, setting.family, request, episodes, trained.capturer)
    held_out: list[list[float]] = []
    with closing(trained.capturer):
        returns, steps = evaluator.test()
        if setting.held_out:
            tests = HeldOutTests(plan, setting.held_out, seed)
            tests.open(trained.method, episodes, trained.capturer)
            held_out, more_steps = tests.test(trained.latest_label)
            steps += more_steps
    return Evaluation(returns, seed, steps, setting.family.score, setting.order, held_out)


def read_seed(plan: Plan, seed: object) -> int:
    """Return the seed that was given, or else the run's."""
    return plan.setting.seed if seed is None else read_option(RLSettingOptions, "seed", seed)


def load_trained(
    folder: str | Path, setting: RLSetting | None, method: Method | str | None, device: str | None
) -> Trained:
    """Rebuild a run's Setting and Method, configure the Method, and load its state."""
    path = Path(os.path.expanduser(folder))
    saved = _last_checkpoint(path, resolve_device(device) if device else None)
    config = saved["config"]
    trained_on = torch.device(config["setting"]["device"])
    if device is None:
        device = str(trained_on) if (trained_on.index or 0) < torch.cuda.device_count() else "cpu"
    setting = rebuild_setting(config, saved["recipe"], setting, device)
    with seeded_globals(derive_seed(setting.seed, "constructor"), torch.device("cpu")):
        loaded: Any = rebuild_method(config, read_fingerprints(saved), method)
    if not hasattr(loaded, "load_state_dict"):
        raise UsageError(f"The Method {loaded.get_name()} has no load_state_dict.")
    plan = plan_run(setting, loaded)
    if edited := plan.fingerprints.edited(read_fingerprints(saved), "method"):
        warn(f"The Method's code has been edited since the run, in {names_text(edited)}.")
    request = replace(request_of(plan, "train", TaskClock()), num_envs=1, num_workers=0)
    with seeded_globals(derive_seed(setting.seed, "globals"), plan.device):
        with closing(setting.family.make(request)) as env:
            view = view_of(plan, env, Capturer("eager", plan.device), _ignore, _ignore)
        loaded.configure(view)
        state = saved["method"]
        if plan.device.type != trained_on.type:
            state = _with_own_generators(state, loaded.state_dict())
        load_method_state(loaded, state)
    latest_label = setting.schedule.task_at(plan.phases[saved["fit"]].end - 1)
    return Trained(plan, loaded, _capturer_of_tests(saved, plan.device), latest_label)


def _capturer_of_tests(saved: dict[str, Any], device: torch.device) -> Capturer:
    backend = saved.get("test_backend", "eager")
    try:
        capturer = Capturer(backend, device, batches=0)
    except UsageError:
        return Capturer("eager", device)
    capturer.compiles |= backend == "graph" and saved["capturer"]["compiles"]
    return capturer


def _last_checkpoint(path: Path, device: torch.device | None) -> dict[str, Any]:
    if not (path / CONFIG).is_file() and not (path / CHECKPOINT).is_file():
        raise UsageError(f"{path} is not a run folder: it has no {CONFIG}.")
    is_finished = (path / RESULTS).exists()
    # An earlier checkpoint must never pass for the Method that the Results are of.
    if is_finished:
        last = path / CHECKPOINT
        saved = read_checkpoint(last, device) if last.exists() else None
    else:
        saved = latest_checkpoint(path, device)
    if saved is None or (is_finished and not saved["is_trained"]):
        cause = "Its Method had no state_dict that could be saved." if is_finished else ""
        raise UsageError(f"The run in {path} has no checkpoint to load. {cause}".strip())
    if not saved["is_trained"]:
        steps = saved["train_budget"]["total_spent"]
        warn(f"The run in {path} is unfinished, at step {steps:,}.", stacklevel=4)
    return saved


def _with_own_generators(state: Any, own: Any) -> Any:
    """A CPU generator cannot take a GPU's state, nor the reverse. Only training needs them."""
    if not isinstance(state, dict):
        return state
    return state | {
        key: own[key]
        for key, value in state.items()
        if key in own
        and str(key).endswith("_extra_state")
        and getattr(value, "dtype", None) == torch.uint8
    }


def _ignore(**terms: Any) -> None:
    """Stand in for the log and the checkpoints of a run."""


def recipe_of(plan: Plan) -> dict[str, Any]:
    """Return what `rebuild_setting` needs beside the config. It then needs no benchmark."""
    setting = plan.setting
    tasks, test_tasks = setting.listed_tasks, setting.resolved_test_tasks
    return {
        "fingerprints": asdict(plan.fingerprints),
        "tasks": as_json(tasks),
        "test_tasks": as_json(test_tasks),
        "is_data": is_plain(
            [setting.resolved_dataset, setting.resolved_dataset_kwargs, tasks, test_tasks]
        ),
    }


def rebuild_setting(
    config: dict[str, Any], recipe: dict[str, Any], given: RLSetting | None, device: str
) -> RLSetting:
    """Return the Setting, with no benchmark. `given` supplies the parts that are code."""
    options = dict(config["setting"])
    name, dataset, tasks = options.pop("name"), options["dataset"], recipe["tasks"]
    test_tasks = recipe.get("test_tasks", [])
    if given is not None:
        if not isinstance(given, RLSetting):
            raise UsageError(f"setting must be an instance of a Setting, not {shown(given)}.")
        _check_same("Setting", name, given.name)
        _check_same("dataset", dataset, as_json(given.resolved_dataset))
        _check_same("tasks", tasks, as_json(given.listed_tasks))
        _check_same("test_tasks", test_tasks, as_json(given.resolved_test_tasks))
        kwargs = given.resolved_dataset_kwargs
        _check_same("dataset_kwargs", options.get("dataset_kwargs"), as_json(kwargs))
        options["dataset_kwargs"] = kwargs
        own = set(option_names(type(given))) - set(option_names(RLSettingOptions))
        options |= {each: getattr(given, each) for each in own}
        dataset, tasks = given.resolved_dataset, given.listed_tasks
        test_tasks = given.resolved_test_tasks
    elif name not in SETTINGS or not recipe["is_data"]:
        raise UsageError(
            f"This run of {name} on {dataset} has a Setting, dataset or tasks made in Python, "
            "which a folder cannot hold. In Python, give the Setting as `setting=`."
        )
    else:
        entries = dataset if isinstance(dataset, list) else [dataset]
        for entry in [*entries, *datasets_in(read_test_tasks(test_tasks) or [])]:
            _check_dataset_may_be_called(entry)
    if isinstance(starts := options["train_task_schedule"], dict):
        tasks = dict(zip(starts, tasks, strict=True))
    options |= {"benchmark": None, "dataset": dataset, "train_task_schedule": tasks}
    options["test_tasks"] = test_tasks or None
    # Nothing is trained or validated again.
    options |= {"valid_steps_per_task": None, "device": device, "backend": "eager"}
    setting = (SETTINGS[name] if given is None else type(given))(**options)
    _check_same_problem(setting, read_fingerprints(recipe))
    return setting


def _check_dataset_may_be_called(entry: Any) -> None:
    """A folder may be a stranger's, so it cannot have just any function called, with arguments."""
    factory = None if native_of(entry) else factory_named(entry)
    if factory is None or (isinstance(factory, type) and issubclass(factory, gymnasium.Env)):
        return
    if not _is_users_own(entry):
        raise UsageError(
            f"This run's dataset {shown(entry)} is neither an environment's class nor defined in a "
            "module of your own, so it is not called. In Python, give the Setting as `setting=`."
        )


def _check_same_problem(setting: RLSetting, stored: Fingerprints | None) -> None:
    present = fingerprints_of(setting)
    if others := present.other_inputs(stored):
        raise UsageError(
            f"The run's {others[0]} had other arguments or values, or another registration."
        )
    if edited := present.edited(stored, "environment"):
        warn(f"The environment's code has been edited since the run, in {names_text(edited)}.")


def rebuild_method(
    config: dict[str, Any], fingerprints: Fingerprints | None, given: Method | str | None
) -> Method:
    """Return the Method with its stored options. `given` is an instance, or a `--method` value."""
    stored, fingerprints = config["method"], fingerprints or Fingerprints(python="")
    if isinstance(given, Method):
        method, hparams = given, [getattr(each, "hparams", None) for each in given.components()]
        named = [getattr(each, key, None) for each in hparams for key in CALLABLE_OPTIONS]
    else:
        choice = _choice_for(stored, given)
        method, named = _build(choice, stored, fingerprints), list(choice.options.values())
    _check_same("Method", stored["name"], method.full_name())
    for index, component in enumerate(method.components()):
        name = component.get_name()
        if index:
            options = stored["strategies"][name]
            arguments = stored.get("strategy_arguments", {}).get(name, {})
        else:
            options, arguments = stored["options"], stored.get("arguments", {})
        _check_same(f"arguments of {name}", arguments, component._other_arguments)
        if is_dataclass(type(getattr(component, "hparams", None))):
            _restore_options(component, options, fingerprints.python_options(name))
            _check_paths_may_be_called(component, named)
    return method


def _choice_for(stored: dict[str, Any], name: object) -> MethodChoice:
    if not isinstance(name, str | None):
        raise UsageError(f"method must be an instance of a Method or a name, not {shown(name)}.")
    # A folder may be a stranger's, so nothing is imported only because it says so.
    is_users = "class" in stored or "strategy_classes" in stored
    if name is None and is_users:
        learner, *added = stored["name"].split("+")
        own = stored.get("strategy_classes", {})
        paths = [stored.get("class", learner), *(own.get(each, each) for each in added)]
        raise UsageError(
            f"The Method {stored['name']} is not built in. Name it, as in --method "
            f"{'+'.join(paths)}, or in Python give an instance as `method=`."
        )
    if name is None and not all(each.isidentifier() for each in stored["name"].split("+")):
        raise UsageError(f"{shown(stored['name'])} is not the name of a Method.")
    return choose_method(name or stored["name"])


def _build(choice: MethodChoice, stored: dict[str, Any], fingerprints: Fingerprints) -> Method:
    names = [each.get_name() for each in (choice.method_class, *choice.strategy_classes)]
    _check_same("Method", stored["name"], "+".join(names))
    # A constructor may read its options, so it gets the stored ones.
    each_options = [stored["options"], *stored.get("strategies", {}).values()]
    dotted = {
        f"{fold(name)}.{key}": value
        for name, options in zip(names, each_options, strict=True)
        for key, value in options.items()
        if key not in fingerprints.python_options(name)
    }
    return choice.build(dotted)


def _restore_options(component: Component, options: dict[str, Any], in_python: list[str]) -> None:
    hparams: Any = component.hparams
    was_set, changes = getattr(hparams, "_given", ()), {}
    for key, value in options.items():
        own = getattr(hparams, key, None)
        differs = value != as_json(own)
        if key in in_python and (is_plain(own) or (differs and key not in was_set)):
            raise _must_be_given(component, key, "was given as a Python object")
        if differs:
            if key in was_set:
                _check_same(f"{component.get_name()}.{key}", value, as_json(own))
            changes[key] = value
    kept = {key: getattr(hparams, key) for key in option_names(type(hparams))}
    component.hparams = type(hparams)(**kept | changes)


def _check_paths_may_be_called(component: Component, named: list[Any]) -> None:
    """As for a dataset, unless the caller has `named` the path. No installed module is imported."""
    if not isinstance(hparams := component.hparams, OptimizerOptions):
        return
    for key, base in (("network", torch.nn.Module), ("optimizer", torch.optim.Optimizer)):
        path: Any = getattr(hparams, key, None)
        if not is_path(path) or path in [*named, getattr(type(hparams), key, None)]:
            continue
        module, _, name = path.partition(":")
        found = getattr(sys.modules.get(module), name, None)
        if not ((isinstance(found, type) and issubclass(found, base)) or _is_users_own(path)):
            cause = (
                f"{shown(path)} is neither an imported subclass of {base.__name__} nor defined in "
                "a module of your own, so it is not called"
            )
            raise _must_be_given(component, key, cause)


def _is_users_own(path: str) -> bool:
    """Tell whether `module:name` is defined in a module of the user's, not just imported there."""
    return getattr(users_target(path), "__module__", None) == path.partition(":")[0]


def _must_be_given(component: Component, key: str, cause: str) -> UsageError:
    return UsageError(
        f"This run's {key} {cause}. In Python, give the Method as `method=`, built with "
        f"{type(component).__name__}({key}=...)."
    )


def _check_same(what: str, stored: Any, given: Any) -> None:
    if stored != given:
        raise UsageError(f"The run's {what}: {shown(stored)}. Given here: {shown(given)}.")
