"""A stored run's Setting and Method, rebuilt as they were, whatever today's presets are."""

import sys
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import gymnasium
import torch

from sequoia.config.component import Component
from sequoia.config.fingerprints.data import is_plain
from sequoia.config.fingerprints.sources import users_target
from sequoia.config.names import fold
from sequoia.config.options import as_json, option_names
from sequoia.config.setting_options import RLSettingOptions
from sequoia.core.errors import UsageError, shown, warn
from sequoia.core.method import Method
from sequoia.envs.gymnasium.factories import factory_named
from sequoia.envs.registry import native_of
from sequoia.envs.supervised.published import PUBLISHED, data_folder
from sequoia.experiments.config_files import MethodChoice, choose_method
from sequoia.methods.options import OptimizerOptions, is_path
from sequoia.results.fingerprints import CALLABLE_OPTIONS, Fingerprints, names_text
from sequoia.results.reading import read_fingerprints
from sequoia.settings import RLSetting, SLSetting
from sequoia.settings.held_out import datasets_in, read_test_tasks
from sequoia.settings.plan import Plan
from sequoia.settings.rl.fingerprints import fingerprints_of
from sequoia.settings.tree import SETTINGS, AnySetting


def recipe_of(plan: Plan) -> dict[str, Any]:
    """Return what `rebuild_setting` needs beside the config. It then needs no benchmark."""
    setting, fingerprints = plan.setting, asdict(plan.fingerprints)
    if isinstance(setting, SLSetting):
        own = {
            "tasks": list(setting.schedule.tasks),
            "data_dir": str(data_folder(setting.data_dir)),
        }
        return {"fingerprints": fingerprints, **own}
    tasks, test_tasks = setting.listed_tasks, setting.resolved_test_tasks
    return {
        "fingerprints": fingerprints,
        "tasks": as_json(tasks),
        "test_tasks": as_json(test_tasks),
        "is_data": is_plain(
            [setting.resolved_dataset, setting.resolved_dataset_kwargs, tasks, test_tasks]
        ),
    }


def rebuild_setting(
    config: dict[str, Any], recipe: dict[str, Any], given: AnySetting | None, device: str
) -> AnySetting:
    """Return the Setting, with no benchmark. `given` supplies the parts that are code."""
    options = dict(config["setting"])
    name, dataset, tasks = options.pop("name"), options["dataset"], recipe["tasks"]
    test_tasks = recipe.get("test_tasks", [])
    if given is not None:
        if not isinstance(given, AnySetting):
            raise UsageError(f"setting must be an instance of a Setting, not {shown(given)}.")
        _check_same("Setting", name, given.name)
    if "data_dir" in recipe or isinstance(given, SLSetting):
        return _rebuild_supervised(
            name, options | {"device": device, "backend": "eager"}, recipe, given
        )
    if given is not None:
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
    setting: Any = (SETTINGS[name] if given is None else type(given))(**options)
    _check_same_problem(setting, read_fingerprints(recipe))
    return setting


def _rebuild_supervised(
    name: str, options: dict[str, Any], recipe: dict[str, Any], given: Any
) -> SLSetting:
    if given is not None:
        options |= {"dataset": given.dataset, "data_dir": given.data_dir}
    elif name not in SETTINGS or options["dataset"] not in PUBLISHED:
        raise UsageError(
            f"This run of {name} on {options['dataset']} has a Setting or data made in Python, "
            "which a folder cannot hold. In Python, give the Setting as `setting=`."
        )
    elif all(
        map(Path.is_file, PUBLISHED[options["dataset"]].find(Path(recipe["data_dir"])) or [Path()])
    ):
        options["data_dir"] = recipe["data_dir"]
    setting: Any = (SETTINGS[name] if given is None else type(given))(**options)
    _check_same("data's digest", recipe["fingerprints"]["inputs"]["dataset"], setting.data.digest)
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
