"""Training a published table, and setting our figures beside its own."""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sequoia.config.names import resolve_keys
from sequoia.config.stored import NoCommand
from sequoia.core.errors import RunError, UsageError, printable
from sequoia.core.files import explaining_failure, write_json
from sequoia.core.notebook import reporting
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.grid.options import REPRODUCE_OPTIONS, SETTING_OPTIONS, seed_range
from sequoia.experiments.grid.planning import Grid, plan_grid, safe_name
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.running import Report, locked_folder, run_grid
from sequoia.experiments.grid.runs import GridRun
from sequoia.experiments.reproduction.table import Table, TableRow, read_table
from sequoia.reports.columns import Cell, Column, method_column
from sequoia.reports.formats import terminal_table
from sequoia.reports.identity import Identity, reproducing_command
from sequoia.results.results import FORMAT_VERSION, load_results
from sequoia.results.statistics import mean_interval
from sequoia.results.summary import decimals_to_show, seeds_text
from sequoia.results.variants import variants_of

REPRODUCTION = "reproduction.json"


def reproduce(
    table: str | Path,
    *,
    output: str | Path,
    seeds: int | None = None,
    first_seed: int = 0,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    together: int | None = None,
    ray: str | None = None,
    report: Report | None = None,
    **run_options: Any,
) -> dict[str, Any]:
    """Train a published table as a grid, and return what it writes as reproduction.json.

    Args:
        table: The name of one that ships, or a YAML file.
        output: The grid's folder.
        seeds: How many seeds each row gets. Unset: the table's number.
        first_seed: The lowest of them.
        options: As for `certify_benchmark`, and `data_dir`: those that leave the protocol as it is.
        jobs, together, ray, report, **run_options: As for `bench`.
    """
    read = read_table(table)
    chosen = seed_range(read.seeds if seeds is None else seeds, first_seed)
    runs = _plan(read, chosen, resolve_keys(options or {}, REPRODUCE_OPTIONS, "option"))
    grid = Grid([run for of_one_seed in zip(*runs, strict=True) for run in of_one_seed])
    with (
        Pool(jobs, ray, run_options, together) as pool,
        locked_folder(output) as root,
        reporting(report) as tell,
    ):
        if failed := run_grid(grid, root, pool, tell).failed:
            folder, error = next(iter(failed.items()))
            raise RunError(
                f"{len(failed)} of {len(grid.runs)} runs failed, and a figure without them would "
                f"flatter its row. The same command tries them again. {folder}: {error}"
            )
        content = {
            "format_version": FORMAT_VERSION,
            **{x: getattr(read, x) for x in ("name", "description", "source", "metric")},
            "seeds": list(chosen),
            "rows": [_measured(read, *each, root) for each in zip(read.rows, runs, strict=True)],
            "differences": read.differences,
        }
        with explaining_failure(root, RunError):
            write_json(root / REPRODUCTION, content)
    return content


def reproduction_text(reproduction: Mapping[str, Any]) -> str:
    """Return our figures beside the published ones, with the differences of protocol.

    Args:
        reproduction: What `reproduce` returned, or the content of reproduction.json.
    """
    rows = reproduction["rows"]
    form = f"z.{decimals_to_show(row['published'] for row in rows)}f"

    def ours(row: Mapping[str, Any]) -> Cell:
        ends = "" if row["low"] is None else f"[{row['low']:{form}}, {row['high']:{form}}]"
        return Cell(f"{row['ours']:{form}}", interval=ends)

    def theirs(row: Mapping[str, Any]) -> Cell:
        spread = "" if row["spread"] is None else f"+/- {row['spread']:g}"
        return Cell(f"{row['published']:g}", interval=spread)

    columns = [method_column(row["name"] for row in rows)]
    columns += [
        Column("", x, list(map(cell, rows))) for x, cell in (("Ours", ours), ("Published", theirs))
    ]
    variants = [f"{row['name']} is a variant: {x}." for row in rows for x in row["variants"]]
    differences = [f"* {each}" for each in (*reproduction["differences"], *variants)]
    before = [f"{reproduction['name']}: {reproduction['description']}", reproduction["source"]]
    after = [
        f"Ours is the mean {reproduction['metric']} over {seeds_text(reproduction['seeds'])}, with "
        "a 95% bootstrap interval.",
        *(["Known differences from the source:", *differences] if differences else []),
    ]
    first, last = (
        "\n".join(textwrap.fill(printable(x), 100) for x in each) for each in (before, after)
    )
    return f"{first}\n\n{terminal_table(columns)}\n\n{last}"


def _plan(table: Table, seeds: range, given: Mapping[str, Any]) -> list[list[GridRun]]:
    """Return each row's runs. A shared option must be one that some row has."""
    own = [[*SETTING_OPTIONS, *choose_method(row.method).option_names] for row in table.rows]
    known = list(dict.fromkeys(name for names in own for name in names))
    shared, planned = resolve_keys(table.options, known, f"option of {table.name}"), []
    for row, names in zip(table.rows, own, strict=True):
        options = {name: each for name, each in shared.items() if name in names}
        options |= resolve_keys(row.options, names, f"option of the row {row.name}") | dict(given)
        benchmarks = [table.benchmark] if table.benchmark else []
        grid = plan_grid([row.setting or table.setting], benchmarks, [row.method], seeds, options)
        if grid.skipped:
            raise UsageError(f"The row {row.name} cannot run: {grid.skipped[0].reason}")
        planned.append(
            [replace(x, folder=f"{safe_name(row.name)}/seed{x.seed}") for x in grid.runs]
        )
    return planned


def _measured(table: Table, row: TableRow, runs: list[GridRun], root: Path) -> dict[str, Any]:
    scores = []
    for run in runs:
        results = load_results(root / run.folder)
        if (score := results.metrics.get(table.metric)) is None:
            reason = results.undefined_metrics.get(table.metric, "it has no test_tasks")
            raise UsageError(f"{root / run.folder} has no {table.metric}: {reason}.")
        scores.append(table.scale * score)
    mean = asdict(mean_interval(scores))
    config = runs[0].config
    return {
        **{name: getattr(row, name) for name in ("name", "method")},
        "setting": config["setting"]["name"],
        "ours": mean.pop("estimate"),
        **mean,
        **{name: getattr(row, name) for name in ("published", "spread")},
        "scores": scores,
        "variants": list(variants_of(config).values()),
        "command": _command_of(runs[0]),
    }


def _command_of(run: GridRun) -> str | None:
    try:
        return reproducing_command(Identity(run.config, None, None, None, run.fingerprints))
    except NoCommand:
        return None
