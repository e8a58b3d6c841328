"""One run of a grid, in a form that another process or machine can train."""

import gc
import json
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gymnasium

from sequoia.core.component import Component
from sequoia.core.devices import resolve_device
from sequoia.core.errors import RunError, UsageError
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.experiments.config_files import SettingChoice
from sequoia.experiments.grid.differences import first_difference
from sequoia.experiments.grid.outcome import Outcome
from sequoia.experiments.run_folder import run_in_folder
from sequoia.settings import RLSetting
from sequoia.settings.rl.plan import plan_run

MethodFactory = Callable[[], Method]


def build_method(make: MethodFactory, setting: RLSetting) -> Method:
    """Build a Method as the run command does, since a constructor may draw weights."""
    with seeded_globals(derive_seed(setting.seed, "constructor"), resolve_device(setting.device)):
        return make()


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
    #: What the driver has registered, and a fresh process would not know of.
    component_names: Mapping[type[Component], str]
    env_specs: Mapping[str, Any]

    @property
    def seed(self) -> int:
        return self.config["setting"]["seed"]

    @property
    def identity(self) -> dict[str, Any]:
        """What tells a leaderboard where the run belongs, before it has Results."""
        return {"config": self.config, "benchmark": self.benchmark, "environment": self.environment}

    def with_seed(self, seed: int) -> Self:
        """Return the same run for another seed, in the folder beside this one's."""
        config = self.config | {"setting": self.config["setting"] | {"seed": seed}}
        return replace(self, config=config, folder=f"{Path(self.folder).parent}/seed{seed}")

    def train(self, folder: Path, run_options: Mapping[str, Any]) -> Outcome:
        """Run it in this process. An error is returned, and an interruption is raised."""
        with warnings.catch_warnings(record=True) as heard:
            try:
                run_in_folder(*self._build(), folder, **run_options)
                outcome = Outcome()
            except Exception as error:
                outcome = failure_of(error)
        # A run's tensors hang in reference cycles, and the next run needs the memory.
        gc.collect()
        return replace(outcome, notes=tuple(dict.fromkeys(str(each.message) for each in heard)))

    def _build(self) -> tuple[RLSetting, Method]:
        gymnasium.registry.update(self.env_specs)
        for component, name in self.component_names.items():
            if component.get_name() != name:
                setattr(component, "_registered_name", name)  # noqa: B010
        setting = self.setting.build({"seed": self.seed})
        method = build_method(self.make_method, setting)
        config = json.loads(json.dumps(plan_run(setting, method).config))
        if difference := first_difference(self.config, config):
            raise RunError(
                f"The worker would train another run than the grid planned: {difference}. "
                "Has the code changed, or does this machine have another version of it?"
            )
        return setting, method


def failure_of(error: BaseException) -> Outcome:
    """Describe an error in one line, and keep its traceback."""
    kind = "" if isinstance(error, RunError | UsageError) else f"{type(error).__name__}: "
    line = " ".join(f"{kind}{error}".split())
    return Outcome(error=line[:500], traceback="".join(traceback.format_exception(error)))
