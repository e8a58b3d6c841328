"""One run of a grid, in a form that another process or machine can train."""

import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self
from unittest import mock

import gymnasium
import torch

from sequoia.capture.together.lockstep import GroupError
from sequoia.config.component import Component
from sequoia.config.fingerprints.sources import use_script
from sequoia.config.names import fold
from sequoia.config.options import Options, option
from sequoia.config.stored import Difference
from sequoia.core.devices import resolve_device
from sequoia.core.errors import RunError, UsageError, warn
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.experiments import gifs
from sequoia.experiments.config_files import SettingChoice
from sequoia.experiments.diagnostics import GridDiagnostics, read_diagnostics
from sequoia.experiments.grid.worker import Outcome
from sequoia.experiments.loggers import monitors_for
from sequoia.experiments.run_folder import run_differences, run_in_folder
from sequoia.results.fingerprints import Fingerprints
from sequoia.settings.monitor import Monitor
from sequoia.settings.plan import plan_run
from sequoia.settings.tree import AnySetting

MethodFactory = Callable[[], Method]


def build_method(make: MethodFactory, setting: AnySetting) -> Method:
    """Build a Method as the run command does, since a constructor may draw weights."""
    with seeded_globals(derive_seed(setting.seed, "constructor"), resolve_device(setting.device)):
        return make()


@dataclass(frozen=True, kw_only=True)
class RunExtras(Options):
    """What each run keeps beside its Results. None of it changes a score."""

    checkpoint_every: int | None = option(None, at_least=1)
    loggers: tuple[str, ...] = option(())
    gif: bool = option(False)
    diagnostics: Any = option(())

    def __post_init__(self) -> None:
        super().__post_init__()
        # It refuses an unknown logger or a missing package, and writes nothing.
        monitors_for(self.loggers, Path())
        read_diagnostics(self.diagnostics)

    @property
    def logs_to_wandb(self) -> bool:
        return "wandb" in map(fold, self.loggers)


@dataclass(frozen=True)
class GridRun:
    """What to train, and the folder that keeps it, relative to the grid's."""

    folder: str
    #: Its benchmark is an object, so no worker reads a user's file.
    setting: SettingChoice
    make_method: MethodFactory
    config: dict[str, Any]
    benchmark: dict[str, Any] | None
    environment: str
    fingerprints: Fingerprints
    #: What the driver has registered, and a fresh process would not know of.
    component_names: Mapping[type[Component], str]
    env_specs: Mapping[str, Any]
    script: Mapping[str, bytes]
    #: Whether the user named one GPU. The config has `cuda:0` for a plain `cuda` too.
    is_pinned: bool = False
    #: What its Results should say of the runs beside it.
    notes: tuple[str, ...] = ()

    @property
    def seed(self) -> int:
        return self.config["setting"]["seed"]

    @property
    def device(self) -> torch.device:
        return torch.device(self.config["setting"]["device"])

    @property
    def identity(self) -> dict[str, Any]:
        """What tells a leaderboard where the run belongs, before it has Results."""
        where = {"benchmark": self.benchmark, "environment": self.environment}
        return {"config": self.config, **where, "fingerprints": asdict(self.fingerprints)}

    def with_seed(self, seed: int) -> Self:
        """Return the same run for another seed, in the folder beside this one's."""
        config = self.config | {"setting": self.config["setting"] | {"seed": seed}}
        return replace(self, config=config, folder=f"{Path(self.folder).parent}/seed{seed}")

    def train(self, folder: Path, extras: RunExtras, monitors: Sequence[Monitor] = ()) -> Outcome:
        """Run it in this process. An error is returned, and an interruption is raised."""
        # W&B would call every run by its folder's own name, such as seed0.
        named = mock.patch.dict(os.environ, WANDB_NAME=os.environ.get("WANDB_NAME", self.folder))
        with (
            named if extras.logs_to_wandb else nullcontext(),
            warnings.catch_warnings(record=True) as heard,
        ):
            try:
                setting, method, notes = self._build_in_worker()
                run_in_folder(
                    setting,
                    method,
                    folder,
                    monitors=[*read_diagnostics(extras.diagnostics, GridDiagnostics), *monitors],
                    checkpoint_every=extras.checkpoint_every,
                    loggers=extras.loggers,
                    notes=notes,
                )
                if extras.gif:
                    gifs.film(plan_run(setting, method), method, folder)
                outcome = Outcome()
            except Exception as error:
                outcome = failure_of(error)
        return replace(outcome, notes=tuple(dict.fromkeys(str(each.message) for each in heard)))

    def check_filmable(self) -> None:
        gifs.check_filmable(plan_run(*self.build()))

    def first_other(self, stored: Mapping[Any, Any]) -> tuple[Any, list[Difference]] | None:
        """Find a stored run that differs from this one in more than its seed, and say how."""
        setting, method = self.build()
        plan = plan_run(setting, method)
        for key, content in stored.items():
            config = content["config"]
            if isinstance(config.get("setting"), dict):
                config = config | {"setting": config["setting"] | {"seed": self.seed}}
            if found := run_differences(content | {"config": config}, plan, method):
                return key, found
        return None

    def build(self) -> tuple[AnySetting, Method]:
        setting = self.setting.build({"seed": self.seed})
        return setting, build_method(self.make_method, setting)

    def _build_in_worker(self) -> tuple[AnySetting, Method, tuple[str, ...]]:
        gymnasium.registry.update(self.env_specs)
        use_script(self.script)
        for component, name in self.component_names.items():
            if component.get_name() != name:
                setattr(component, "_registered_name", name)  # noqa: B010
        setting, method = self.build()
        plan = plan_run(setting, method)
        if found := run_differences(self.identity, plan, method):
            difference = "; ".join(each.text for each in found)
            raise RunError(
                f"The worker would train another run than the grid planned: {difference}. "
                "Has the code changed, or does this machine have another version of it? "
                "A worker imports your modules anew, without the changes made to them since."
            )
        if edits := plan.fingerprints.edits_since(self.fingerprints):
            note = f"The worker had another version of {edits} than the grid was planned with."
            warn(note)
            return setting, method, (*self.notes, note)
        return setting, method, self.notes


def failure_of(error: BaseException) -> Outcome:
    """Describe an error in one line, and keep its traceback."""
    kind = "" if isinstance(error, RunError | UsageError) else f"{type(error).__name__}: "
    line = " ".join(f"{kind}{error}".split())
    trace = "".join(traceback.format_exception(error))
    return Outcome(error=line[:500], traceback=trace, is_shared=isinstance(error, GroupError))
