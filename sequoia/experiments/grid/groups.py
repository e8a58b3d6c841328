"""Which runs of a grid train together, and training them so."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from sequoia.capture.together.lockstep import Group, present_member
from sequoia.capture.together.transfers import SharedTransfers
from sequoia.config.schedules import Schedule
from sequoia.core.errors import warn
from sequoia.envs.native.family import NativeFamily
from sequoia.experiments.grid.runs import GridRun, RunExtras
from sequoia.experiments.grid.worker import Outcome
from sequoia.parallel.signals import Interrupts
from sequoia.results.fingerprints import CALLABLE_OPTIONS, PARTS
from sequoia.settings.monitor import History, Monitor

#: The runs that one worker trains at once.
Job = tuple[GridRun, ...]
# One core does the Python of a whole group, so a larger grid gains from several.
_MOST_RUNS_BY_DEFAULT = 32
NOTE = "It trained in a group of {} runs, and its times are the group's."


def jobs_of(
    runs: Sequence[GridRun], together: int | None, extras: RunExtras, is_on_ray: bool
) -> list[Job]:
    """Put like runs into groups of `together`, in the grid's order. Unset, only on a GPU."""
    if not runs or together == 1 or (together is None and runs[0].device.type != "cuda"):
        return [(run,) for run in runs]
    rows: dict[Path, list[GridRun]] = defaultdict(list)
    kinds: dict[Hashable, list[GridRun]] = defaultdict(list)
    for run in runs:
        rows[Path(run.folder).parent].append(run)
    jobs: list[Job] = []
    for row in rows.values():
        kind, reason = _kind_of(row[0], extras, is_on_ray)
        if reason is None:
            kinds[kind] += row
            continue
        jobs += [(run,) for run in row]
        if together is not None:
            warn(f"The runs of {row[0].config['method']['name']} train apart: {reason}.")
    gpus = 1 if runs[0].is_pinned else max(1, torch.cuda.device_count())
    most = min(_MOST_RUNS_BY_DEFAULT, math.ceil(len(runs) / gpus))
    for alike in kinds.values():
        size = together or math.ceil(len(alike) / math.ceil(len(alike) / most))
        jobs += [tuple(alike[at : at + size]) for at in range(0, len(alike), size)]
    places = {run.folder: place for place, run in enumerate(runs)}
    return sorted(jobs, key=lambda job: places[job[0].folder])


def halves_of(job: Job) -> list[Job]:
    middle = math.ceil(len(job) / 2)
    return [half for half in (job[:middle], job[middle:]) if half]


def train_together(job: Job, root: Path, extras: RunExtras) -> Outcome:
    """Train the runs in this process. An interruption is raised, once all have saved."""
    outcomes: dict[str, Outcome] = {}

    def train(run: GridRun) -> None:
        member = present_member()
        assert member is not None
        noted = replace(run, notes=(*run.notes, NOTE.format(len(job))))
        # A GPU's backward passes share one thread, which a run that waited there would block.
        with (
            torch.autograd.set_multithreading_enabled(False),
            SharedTransfers(member) if run.device.type == "cuda" else nullcontext(),
        ):
            outcomes[run.folder] = noted.train(root / run.folder, extras, [_Steps()])

    is_built_in = not extras.diagnostics and all(map(_is_built_in, job))
    with Interrupts(lambda: True, str):
        Group([partial(train, run) for run in job], job[0].device, is_built_in).run()
    return Outcome(of_each_run=tuple(outcomes[run.folder] for run in job))


class _Steps(Monitor):
    """Tells the group how far its run is."""

    def on_resume(self, history: History) -> None:
        self.on_steps(history.env_steps, 0.0)

    def on_steps(self, env_steps: int, capture_seconds: float) -> None:
        if member := present_member():
            member.steps = env_steps


def _is_built_in(run: GridRun) -> bool:
    options, prints = run.config["method"]["options"], run.fingerprints
    # An installed package's code leaves no fingerprint, but for its path.
    has_paths = any(":" in str(options.get(name)) for name in CALLABLE_OPTIONS)
    return not (has_paths or prints.inputs or any(map(prints.has_code, PARTS)))


def _kind_of(run: GridRun, extras: RunExtras, is_on_ray: bool) -> tuple[Hashable, str | None]:
    """Return what the runs of a group must share, and any reason why this one can join none."""
    # Only their options are read, so they need none of `run.build`'s seeding.
    setting, method = run.setting.build({"seed": run.seed}), run.make_method()
    obstacles = {
        "Ray takes one run at a time": is_on_ray,
        "only ppo and pqn train together": not method._trains_together,
        "their environment is not native": not isinstance(
            getattr(setting, "family", None), NativeFamily
        ),
        "the eager backend records nothing to batch": setting.backend == "eager",
        "wandb follows one run in a process": extras.logs_to_wandb,
    }
    # Rates and strengths are tensors. Where another number differs, the recordings will tell.
    options = [
        (component.get_name(), name, value)
        for component in method.components()
        for name, value in vars(component.hparams).items()
        if not isinstance(value, float | Schedule)
    ]
    kind = str([run.with_seed(0).config["setting"], run.config["method"]["name"], options])
    return kind, next((reason for reason, holds in obstacles.items() if holds), None)
