"""Reading a Setting's `dataset`, and finding the environment that it names."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from sequoia.config.extras import is_installed
from sequoia.config.names import resolve_name
from sequoia.config.setting_options import Score
from sequoia.config.values import means_unset
from sequoia.config.yaml_files import read_yaml
from sequoia.core.errors import UsageError, shown
from sequoia.envs.base import EnvFamily
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.dynamics import Dynamics
from sequoia.envs.native.family import Entry, NativeFamily
from sequoia.envs.suites import resolve_id, suite_of


def read_dataset(given: Any) -> Any:
    """Return an id as it is registered, a factory or a `Dynamics`, or a tuple of those."""
    if isinstance(given, str):
        ids = given.strip("[] ").replace(",", " ").split()
        given = ids if ids[1:] or given.lstrip().startswith("[") else given
    if isinstance(given, list | tuple) and given:
        return tuple(_read_entry(entry) for entry in given)
    return _read_entry(given)


def read_dataset_kwargs(given: Any) -> dict[str, Any] | None:
    """Return a mapping, or None for no arguments. The family converts its values."""
    if isinstance(given, str) and not means_unset(given):
        given = read_yaml(given, "dataset_kwargs")
    if means_unset(given):
        return None
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise UsageError(
            "dataset_kwargs must map names to values, as in '{is_slippery: false}', "
            f"not be {shown(given)}."
        )
    return dict(given) or None


def family_of(
    dataset: Any,
    max_episode_steps: int | None,
    score: Score = "return",
    kwargs: Mapping[str, Any] | None = None,
) -> EnvFamily:
    """Return the family of a dataset that has been read. A native one is preferred."""
    is_list = isinstance(dataset, tuple)
    entries = dataset if is_list else (dataset,)
    natives = [native_of(each) for each in entries]
    only_native = [
        (entry, native)
        for entry, native in zip(entries, natives, strict=True)
        if native and not (isinstance(entry, str) and entry in gymnasium.registry)
    ]
    if only_native and not all(natives):
        raise UsageError(
            f"{_name_of(only_native[0][0])} is a native environment, and "
            f"{shown(entries[natives.index(None)])} is not. A list takes one kind."
        )
    # In a list or with arguments, an id that Gymnasium has too means Gymnasium's own.
    if only_native or (natives[0] and not is_list and not (kwargs and score == "return")):
        named = [
            (_name_of(entry), each) for entry, each in zip(entries, natives, strict=True) if each
        ]
        if score == "success":
            raise UsageError(f"score is success, but {named[0][0]} reports none. Use return.")
        return NativeFamily(named, max_episode_steps, kwargs, is_list=is_list)
    # A native run has no use for the wrappers and the workers.
    from sequoia.envs.gymnasium.env import GymnasiumFamily

    return GymnasiumFamily(dataset, max_episode_steps, score, kwargs)


def native_of(entry: Any) -> Entry | None:
    """Return the `Dynamics`, or its class, that an entry of a dataset is or names."""
    if isinstance(entry, str):
        if ":" not in entry:
            return NATIVE_ENVS.get(entry)
        from sequoia.envs.gymnasium.factories import object_named

        entry = object_named(entry)
    is_class = isinstance(entry, type) and issubclass(entry, Dynamics)
    return entry if is_class or isinstance(entry, Dynamics) else None


def _name_of(entry: Any) -> str:
    return entry if isinstance(entry, str) else getattr(entry, "__name__", type(entry).__name__)


def _read_entry(given: Any) -> Any:
    if suite := suite_of(given):
        # Without its extra, it can still be listed. Making it says what to install.
        return resolve_id(given) if is_installed(suite) else given
    if isinstance(given, str):
        # Gymnasium imports the module before the colon, which may be what registers the id.
        if ":" in given or given in gymnasium.registry:
            return given.strip()
        return resolve_name(given, [*NATIVE_ENVS, *gymnasium.registry], "dataset")
    if isinstance(given, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise UsageError(
            f"The dataset {given} is one environment, and a Setting needs many copies. "
            "Give a function that makes one."
        )
    if not (callable(given) or isinstance(given, Dynamics)):
        raise UsageError(
            "A dataset is a Gymnasium id, a function that makes an environment, a Dynamics, the "
            f"package.module:name of either, or a list of those, not {shown(given)}."
        )
    return given
