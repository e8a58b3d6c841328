"""Taking the fingerprints of a Setting and a Method."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import ParseError, canonicalize

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec

from sequoia.config.fingerprints import component_digests
from sequoia.config.fingerprints.bytecode import Step, digest_of, summary_of
from sequoia.config.fingerprints.data import attributes_of, is_plain
from sequoia.config.fingerprints.sources import Formula, users_target
from sequoia.config.fingerprints.state import State
from sequoia.config.fingerprints.walk import Walk, joined, settled
from sequoia.config.options import option_names
from sequoia.core.method import Method
from sequoia.core.seeding import seeded_globals
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.family import NativeFamily
from sequoia.results.fingerprints import PYTHON, Fingerprints
from sequoia.settings.held_out import datasets_in

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting

# Code that names one of these depends on something that is in no variable.
_OUTSIDE = frozenset(
    [
        "argv",
        "environ",
        "eval",
        "fromfile",
        "genfromtxt",
        "getenv",
        "globals",
        "import_module",
        "load",
        "loadtxt",
        "open",
        "read",
        "read_bytes",
        "read_csv",
        "read_text",
    ]
)
_MODEL_FILES = (".xml", ".mjcf", ".urdf")
_AS_MADE = "the environment as made"


def fingerprints_of(setting: RLSetting, method: Method | None = None) -> Fingerprints:
    """Digest the user's code and data in a run. Built-in parts go by their names alone."""
    options = {name: getattr(setting, name) for name in option_names(type(setting))}
    options |= {
        "benchmark": None,
        "dataset": None,
        "train_task_schedule": setting.listed_tasks,
        "test_tasks": setting.resolved_test_tasks,
    }
    options["dataset_kwargs"] = setting.resolved_dataset_kwargs
    dataset = setting.resolved_dataset
    values = {name: each for name, each in options.items() if not is_plain(each)}
    entries = list(dataset) if isinstance(dataset, tuple) else [dataset]
    arguments = [options["dataset_kwargs"], options["train_task_schedule"]]
    is_native = isinstance(setting.family, NativeFamily)
    if not (is_native and _are_built_in(entries)):
        values["dataset"] = entries
    environments = {"dataset": entries, "test_tasks": datasets_in(options["test_tasks"])}
    on_host = [] if is_native else list(entries)
    if not _are_built_in(environments["test_tasks"]):
        values["test_tasks"] = options["test_tasks"]
    if setting.held_out and not isinstance(setting.held_out.family, NativeFamily):
        on_host += environments["test_tasks"]
        arguments.append(options["test_tasks"])

    with ExitStack() as stack:
        made = _Made(setting, on_host, stack)

        def attempt(state: State) -> Fingerprints:
            walk = _EnvironmentWalk(state)
            targets = {
                name: [walk.target_of(each) for each in named if isinstance(each, str)]
                for name, named in environments.items()
            }
            inputs = {name: walk.digest(each) for name, each in values.items()}
            inputs |= {name: digest_of(inputs[name], x) for name, x in targets.items() if any(x)}
            # For the files that plain arguments name, and for a Setting of the user's own.
            walk.digest([type(setting), arguments if on_host else []])
            walk.read_classes()
            as_made = made.digests(walk)
            return Fingerprints(
                python=PYTHON,
                inputs=inputs,
                factories=joined(walk.functions),
                environment=joined(walk.classes, as_made),
                method=component_digests(method.components()) if method else {},
            )

        return settled(attempt)


def _are_built_in(entries: list[Any]) -> bool:
    return all(isinstance(each, str) and each in NATIVE_ENVS for each in entries)


class _EnvironmentWalk(Walk):
    """Follows an id to its registration, wherever the id is written."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.met_ids = False

    def digest(self, value: Any) -> str:
        if isinstance(value, os.PathLike):
            self._read_model(str(value))
        return super().digest(value)

    def beside_formula(self, formula: Formula, value: Any, path: list[Step]) -> str:
        self._read_model(str(value))
        return super().beside_formula(formula, value, path)

    def meaning_of(self, text: str) -> str | None:
        self._read_model(text)
        env_id = text.rpartition(":")[2]
        spec = gymnasium.registry.get(env_id) or self._latest.get(env_id)
        self.met_ids |= spec is not None
        return None if spec is None else self.digest(spec)

    def object_parts(self, value: Any) -> Any:
        if not isinstance(value, EnvSpec):
            return super().object_parts(value)
        layers: list[Any] = [value, *value.additional_wrappers]
        return value.max_episode_steps, [
            (
                self.digest(each.entry_point),
                self.target_of(each.entry_point),
                self.digest(each.kwargs),
            )
            for each in layers
        ]

    def members_of(self, kind: type) -> dict[str, Any]:
        # It is about rendering, and Gymnasium's vector environments write to it.
        return {name: each for name, each in super().members_of(kind).items() if name != "metadata"}

    def target_of(self, entry_point: Any) -> str | None:
        """Digest the user's function or class that is named as `module:name`."""
        target = users_target(entry_point) if isinstance(entry_point, str) else None
        return None if target is None else self.digest(target)

    def _read_model(self, text: str) -> None:
        """Count a simulator's model as code, if `text` is a path as MuJoCo's environments take."""
        if text.endswith(_MODEL_FILES) and text.startswith((".", "~", os.sep)):
            with suppress(OSError, ValueError, ParseError):
                model = canonicalize(from_file=os.path.expanduser(text), strip_text=True)
                self.classes[os.path.basename(text)].add(digest_of(model))

    @cached_property
    def _latest(self) -> dict[str, EnvSpec]:
        specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
        return {spec.id.removesuffix(f"-v{spec.version}"): spec for spec in specs}


class _Made:
    """Copies of the environments, made only where code and data do not tell what they are."""

    def __init__(self, setting: RLSetting, entries: list[Any], stack: ExitStack) -> None:
        self._setting, self._stack = setting, stack
        self._entries = list({id(each): each for each in entries}.values())
        self._has_objects = not all(isinstance(each, str | type) for each in entries)

    def digests(self, walk: _EnvironmentWalk) -> dict[str, set[str]]:
        """Digest the classes, arguments and attributes that two copies agree on."""
        looks_outside = bool(walk.names & _OUTSIDE) or walk.met_state
        builds_ids = "make" in walk.names and not walk.met_ids
        may_borrow = walk.state.instances_collect and bool(walk.functions or self._has_objects)
        if not (looks_outside or builds_ids or may_borrow):
            return {}
        found = []
        for first, second in self._pairs:
            for layer in (*first, *second):
                walk.state.note_methods(walk.methods_of(type(layer)), layer)
            ours, theirs = (_facts(walk, each, looks_outside) for each in (first, second))
            found.append(sorted(ours.items() & theirs.items()))
        walk.read_classes()
        return {_AS_MADE: {digest_of(found)}} if found and (looks_outside or builds_ids) else {}

    @cached_property
    def _pairs(self) -> list[tuple[list[gymnasium.Env], list[gymnasium.Env]]]:
        try:
            return [(self._layers(each), self._layers(each)) for each in self._entries]
        except Exception:
            return []  # The run will meet the same error, and explain it.

    def _layers(self, entry: Any) -> list[gymnasium.Env]:
        from sequoia.envs.gymnasium.factories import make_env
        from sequoia.envs.wrappers.vectors import layers_of

        with seeded_globals(0, torch.device("cpu")):
            env = make_env(entry, self._setting.resolved_dataset_kwargs)
            return list(layers_of(self._stack.enter_context(closing(env))))


def _facts(walk: Walk, layers: list[gymnasium.Env], with_attributes: bool) -> dict[str, str]:
    facts = {}
    if (spec := layers[-1].spec) is not None:
        facts = {f"spec.{name}": walk.digest(each) for name, each in spec.kwargs.items()}
        facts["spec"] = walk.digest(spec.id)
    for depth, layer in enumerate(layers):
        methods = walk.methods_of(type(layer))
        facts[f"{depth}"] = walk.digest([type(layer), vars(layer).get("_saved_kwargs")])
        if methods and with_attributes:
            # A constructor may call `reset`, with no seed.
            later = [each for each in methods if each.__name__ != "__init__"]
            uses = [use for each in later for use in summary_of(each.__code__).uses]
            changing = {use.target.key for use in uses if use.target and not use.path}
            for name, value in attributes_of(layer).items():
                if name not in {"env", "spec", *changing} and not _is_of_this_process(value):
                    facts[f"{depth}.{name}"] = walk.digest(value)
    return facts


def _is_of_this_process(value: Any) -> bool:
    is_place = isinstance(value, str | os.PathLike) and os.path.isabs(value)
    return is_place or (type(value) is int and value == os.getpid())
