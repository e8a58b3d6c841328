"""The run command."""

import re
import secrets
from datetime import datetime
from pathlib import Path

from sequoia.cli import flags
from sequoia.cli.progress import ProgressDisplay
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.experiments import run_in_folder
from sequoia.experiments.config_files import choose_method, choose_setting


def run(arguments: list[str]) -> None:
    """Train one Method on one Setting, keep the run, and print its summary."""
    method_name = flags.value_of("method", arguments)
    if not method_name:
        # A misspelt --method is the likelier mistake, and parsing names it.
        flags.parse([each for each in arguments if not re.match(r"--[^=]*\.", each)])
        raise UsageError("--method is required. `sequoia list` names the Methods.")
    method_choice = choose_method(method_name)
    if flags.wants_help(arguments):
        print(flags.help_text(method_choice.hparams_classes))
        return

    given = flags.parse(arguments, method_choice.hparams_classes)
    if "setting" not in given.run:
        raise UsageError("--setting is required. `sequoia list` names the Settings.")
    setting = choose_setting(given.run["setting"]).build(given.setting)
    # A constructor may draw weights.
    with seeded_globals(derive_seed(setting.seed, "constructor"), resolve_device(setting.device)):
        method = method_choice.build(given.method)
    output = given.run.get("output") or _new_folder(
        f"{setting.name}_{method_choice.name}_seed{setting.seed}"
    )

    with ProgressDisplay() as progress:
        results = run_in_folder(setting, method, output, monitors=[progress])
    print(f"{results.summary()}\nResults, log and plots: {output}")


def _new_folder(name: str) -> Path:
    # The random ending tells apart the runs that start in the same second.
    stamped = f"{datetime.now():%Y%m%d-%H%M%S}_{name}_{secrets.token_hex(3)}"
    return Path("runs", re.sub(r"[^\w+-]", "_", stamped))
