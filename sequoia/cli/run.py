"""The run command."""

import re
import secrets
from datetime import datetime
from pathlib import Path

from sequoia.cli.commands import RunOptions
from sequoia.cli.flags import Flags
from sequoia.cli.plotter import Plotter
from sequoia.core.devices import resolve_device
from sequoia.core.errors import printable
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.core.terminal import show
from sequoia.experiments import gifs
from sequoia.experiments.config_files import choose_setting
from sequoia.experiments.run_folder import run_in_folder
from sequoia.parallel.signals import Interrupted
from sequoia.results.results import RESULTS
from sequoia.settings.plan import plan_run
from sequoia.settings.progress import ProgressDisplay


def run(given: Flags) -> None:
    """Train one Method on one Setting, keep the run, and print its summary."""
    options, (method_choice,) = RunOptions(**given.own), given.methods
    setting = choose_setting(given.own["setting"]).build(given.setting)
    # A constructor may draw weights.
    with seeded_globals(derive_seed(setting.seed, "constructor"), resolve_device(setting.device)):
        method = method_choice.build(given.method)
    output = options.output or _new_folder(
        f"{setting.name}_{method_choice.name}_seed{setting.seed}"
    )
    if options.gif:
        gifs.check_filmable(plan_run(setting, method))
    was_finished = Path(output, RESULTS).expanduser().exists()

    try:
        results = run_in_folder(
            setting,
            method,
            output,
            monitors=[ProgressDisplay(), Plotter(Path(output).expanduser().absolute())],
            checkpoint_every=options.checkpoint_every,
            loggers=options.logger,
            diagnostics=options.diagnostics,
        )
    except Interrupted as stop:
        if options.output or not Path(output).exists():
            raise
        advice = f"{stop} Run the same command with --output {printable(output)}"
        raise Interrupted(advice, stop.exit_code) from None
    show(f"{results.summary()}\nResults, log and plots: {printable(output)}")
    if options.gif:
        if was_finished:
            paths = gifs.make_gifs(output, setting=setting, method=method)
        else:
            paths = gifs.film(plan_run(setting, method), method, output)
        show("\n".join(f"GIF: {printable(path)}" for path in paths))


def _new_folder(name: str) -> Path:
    # The random ending tells apart the runs that start in the same second.
    stamped = f"{datetime.now():%Y%m%d-%H%M%S}_{name}_{secrets.token_hex(3)}"
    return Path("runs", re.sub(r"[^\w+-]", "_", stamped))
