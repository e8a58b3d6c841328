"""Results as text, and what scores are called in every table and figure."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table

from sequoia.core.errors import printable
from sequoia.results.measures import MeasuredRun, Scale
from sequoia.results.records import UNIT_SCORES, stage_names

_MOST_TASK_COLUMNS = 8
# ASCII, which a file or terminal in any encoding can hold.
PLAIN_RULE = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


def mean_score_name(score: str | None, kind: str) -> str:
    """Name the mean score of a `kind` of episodes: test or training."""
    return f"{kind} {raw_unit(score)}" if score in UNIT_SCORES else f"mean {kind} return"


def raw_unit(score: str | None) -> str:
    """Name the unit of scores that are not normalised."""
    return {"success": "success rate", "accuracy": "accuracy"}.get(score or "", "raw return")


def raw_units(score: str | None) -> str:
    return "accuracies" if score == "accuracy" else f"{raw_unit(score)}s"


def decimals_to_show(scores: Iterable[float]) -> int:
    """Return the decimals that give the largest score at least three digits."""
    largest = max(map(abs, scores), default=0)
    return max(1, 2 - math.floor(math.log10(largest or 1)))


def bytes_text(count: float) -> str:
    """Write a size with three digits, in powers of 1,000.

    >>> bytes_text(1_234_567)
    '1.23 MB'
    """
    rounded = float(f"{count:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def cost_text(name: str, count: int) -> str:
    """Write one of a run's costs, with its unit."""
    if name == "state_bytes":
        return f"{bytes_text(count)} of state"
    return f"{count:,} {printable(name).replace('_', ' ')}"


def seeds_text(seeds: Iterable[int]) -> str:
    """Write seeds briefly.

    >>> seeds_text([0, 1, 2, 7])
    'seeds 0-2, 7'
    """
    ordered, stretches = sorted(seeds), []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (seed for _, seed in pairs)
        stretches.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"seed{'s' if ordered[1:] else ''} {', '.join(stretches)}"


def title_of(results: MeasuredRun) -> str:
    """Name the run, with whatever keeps it from comparing with its benchmark's other runs."""
    setting, method = results.config["setting"], results.config["method"]
    tasks, caveats = textwrap.shorten(results.environment, 60, placeholder=" ..."), []
    if benchmark := results.benchmark:
        tasks = benchmark.name
        if benchmark.modified:
            caveats.append(f"modified: {', '.join(benchmark.modified)}")
        if benchmark.presets in ("untuned", "overridden"):
            caveats.append(f"{benchmark.presets} presets")
    title = f"{method['name']} on {setting['name']}, {tasks}, seed {setting['seed']}"
    return printable(f"{title} ({'; '.join(caveats)})" if caveats else title)


def labelled_rows(results: MeasuredRun) -> dict[str, list[Any]]:
    """Return the untrained scores and the task matrix, under each row's name."""
    matrix = results.objective_matrix
    names = [f"after task {stage}" for stage in stage_names(results)] if matrix[1:] else ["trained"]
    return {"untrained": results.initial_scores, **dict(zip(names, matrix, strict=True))}


def decimals_for(results: MeasuredRun) -> int:
    """Return the decimals that give the largest score at least three digits."""
    if results.score in UNIT_SCORES:
        return 3 if results.score == "accuracy" else 2
    return decimals_to_show(each or 0 for row in labelled_rows(results).values() for each in row)


def plain_console(file: TextIO) -> Console:
    """Return a console that writes text as it is, with no colour or markup."""
    return Console(
        file=file, width=200, markup=False, emoji=False, color_system=None, force_jupyter=False
    )


def summary_text(results: MeasuredRun) -> str:
    """Lay out the scores, the metrics and what the run spent."""
    text = io.StringIO()
    console = plain_console(text)
    console.print(title_of(results), soft_wrap=True)
    for table in _score_tables(results):
        console.print(table)
    lines = [f"{_metrics_heading(results)}:"]
    for name, figure, remark in _metric_rows(results):
        lines.append(f"{name:<27}{figure:>9}" + f"  ({remark})" * bool(remark))
    for line in [*lines, *(f"\n{note}" for note in _notes(results)), "", *_spending(results)]:
        console.print(line, soft_wrap=True)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def summary_parts(results: MeasuredRun) -> tuple[list[Table], list[str]]:
    """Return the summary's tables, and its other lines."""
    metrics = Table(_metrics_heading(results), Column(justify="right"), "")
    for row in _metric_rows(results):
        metrics.add_row(*row)
    return [*_score_tables(results), metrics], [*_notes(results), *_spending(results)]


def _score_tables(results: MeasuredRun) -> list[Table]:
    return [_score_table(results), *([_held_out_table(results)] if results.test_tasks else [])]


def _notes(results: MeasuredRun) -> list[str]:
    return [f"Note: {printable(note)}" for note in results.notes]


def _spending(results: MeasuredRun) -> Iterator[str]:
    yield f"Steps: {', '.join(f'{count:,} {name}' for name, count in results.env_steps.items())}"
    if known := [cost_text(name, each) for name, each in results.costs.items() if each is not None]:
        yield f"Costs: {', '.join(known)}"
    capturing = f", {results.capture_seconds:.1f} s of it compiling and capturing"
    yield (
        f"Time: {results.wall_seconds:.1f} s on {results.config['setting']['device']} with the "
        f"{results.backend} backend{capturing if results.capture_seconds else ''}"
    )


def _metrics_heading(results: MeasuredRun) -> str:
    if results.is_normalized:
        return "Metrics, normalised for each task (a random policy is 0, solved is 1)"
    return f"Metrics, in {raw_units(results.score)} (not normalised)"


def _metric_rows(results: MeasuredRun) -> Iterator[tuple[str, str, str]]:
    """Yield each metric's name and figure, and what a reader should know of it."""
    reasons, raw_decimals = results.undefined_metrics, decimals_for(results)
    for name, value in results.metrics.items():
        decimals = 3 if results.is_normalized or name == "dormant_share" else raw_decimals
        is_raw = name == "generalization" and not Scale(results, held_out=True).is_normalized
        decimals, remark = raw_decimals if is_raw else decimals, reasons.get(name, "")
        if name == "forgetting" and value is not None and len(results.test_returns) == 2:
            remark = "this and the next two are from the eval_every grid"
        if name == "forward_transfer" and value is not None:
            remark = "of training episodes, against the certificate's learner from scratch"
        if is_raw and results.is_normalized:
            remark = f"a {raw_unit(results.score)}: the held-out tasks have no constants"
        yield name, "-" if value is None else f"{value:z.{decimals}f}", remark


def _score_table(results: MeasuredRun) -> Table:
    rows, matrix = labelled_rows(results), results.objective_matrix
    if len(matrix[0]) <= _MOST_TASK_COLUMNS:
        header = [*(f"task {task}" for task in results.task_order), "mean"]
        rows = {name: [*row, None if None in row else fmean(row)] for name, row in rows.items()}
    else:
        # The whole matrix would not fit a terminal, so each task gets a line.
        columns = {"untrained": results.initial_scores}
        if len(matrix) > 1:
            last_cycle = matrix[-len(matrix[0]) :]
            columns["just trained"] = [row[task] for task, row in enumerate(last_cycle)]
        columns["final"] = matrix[-1]
        header = list(columns)
        by_task = zip(results.task_order, *columns.values(), strict=True)
        rows = {f"task {task}": scores for task, *scores in by_task}
    return _table(results, header, rows)


def _held_out_table(results: MeasuredRun) -> Table:
    tests = dict(zip(labelled_rows(results), results.held_out_scores, strict=True))
    names = [*(f"held out {task}" for task in range(len(results.test_tasks))), "mean"]
    rows = {name: [*row, fmean(row)] for name, row in tests.items() if None not in row}
    if max(len(results.tasks), len(results.test_tasks)) <= _MOST_TASK_COLUMNS:
        return _table(results, names, rows)
    first, *_, last = rows.values()
    by_task = zip(names, first, last, strict=True)
    return _table(results, ["untrained", "final"], {name: scores for name, *scores in by_task})


def _table(results: MeasuredRun, header: list[str], rows: dict[str, list[Any]]) -> Table:
    decimals = decimals_for(results)
    table = Table(mean_score_name(results.score, "test"), box=PLAIN_RULE, pad_edge=False)
    for name in header:
        table.add_column(name, justify="right")
    for name, scores in rows.items():
        table.add_row(name, *("-" if each is None else f"{each:z.{decimals}f}" for each in scores))
    return table
