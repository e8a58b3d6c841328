"""The commands that run grids or read run folders. Each is a call of `sequoia.experiments`."""

import textwrap
from pathlib import Path
from statistics import fmean
from typing import Any

from sequoia import experiments
from sequoia.cli.flags import Flags
from sequoia.core.errors import RunError, UsageError, printable
from sequoia.core.terminal import show, tell
from sequoia.reports.latex import read_columns
from sequoia.reports.transfer import transfer_text
from sequoia.results.results import RESULTS, load_results
from sequoia.results.summary import decimals_to_show, mean_score_name


def bench(given: Flags) -> None:
    """Train what a grid lacks, and print the boards of its folder."""
    keywords = _grid_keywords(given)
    for name in ("setting", "benchmark", "method"):
        keywords[f"{name}s"] = keywords.pop(name, [])
    results = experiments.bench(**keywords)
    show(experiments.build_leaderboard(keywords["output"]).summary())
    if results.failed:
        folder, error = next(iter(results.failed.items()))
        raise RunError(
            f"{len(results.failed)} of {len(results.failed) + len(results.finished)} runs failed. "
            f"Each left a failure.json, and the same command tries them again. {folder}: {error}"
        )


def certify(given: Flags) -> None:
    """Measure a benchmark's certificate, store it and print it."""
    show(experiments.certificate_text(experiments.certify_benchmark(**_grid_keywords(given))))


def reproduce(given: Flags) -> None:
    """Train what a table lacks and print it, or list the tables."""
    from sequoia.experiments.reproduction.table import read_table, table_names

    if not given.operands:
        show("\n".join(f"{name:<20}{read_table(name).description}" for name in table_names()))
    elif "output" not in given.own:
        read_table(given.operands[0])
        raise UsageError("--output is required. See `sequoia reproduce --help`.")
    else:
        content = experiments.reproduce(given.operands[0], **_grid_keywords(given))
        show(experiments.reproduction_text(content))


def sweep(given: Flags) -> None:
    """Run the trials that a sweep lacks, and print them all."""
    results = experiments.run_sweep(**_grid_keywords(given))
    show(results.summary())
    if failed := [each for each in results.trials if each.state == "failed"]:
        raise RunError(
            f"{len(failed)} of {len(results.trials)} trials failed, and the same command tries "
            f"them again. Trial {failed[0].number}: {failed[0].error}"
        )


def leaderboard(given: Flags) -> None:
    """Print the boards of some run folders, and write them in every format."""
    keywords = dict(given.own)
    output, columns = keywords.pop("output", None), read_columns(keywords.pop("columns", ()))
    if columns and not output:
        raise UsageError("--columns chooses those of leaderboard.tex, so it needs --output DIR.")
    boards = experiments.build_leaderboard(given.operands, **keywords)
    # First, so that a reader such as `head` cannot cut the writing short.
    paths = boards.write(output, columns=columns) if output else []
    show(boards.summary())
    if paths:
        beside = textwrap.fill(", ".join(path.name for path in paths[1:]), 100)
        show(f"\nWritten: {printable(paths[0])}, and beside it\n{beside}")
    else:
        show("\nAdd --output DIR for the HTML page and the other formats.")


def transfer(given: Flags) -> None:
    """Print Continual World's table for the runs under a folder."""
    show(transfer_text(given.operands[0], given.own.get("reference")))


def evaluate(given: Flags) -> None:
    """Print each task's mean test score, beside the one that the run stored."""
    (folder,) = given.operands
    tested = experiments.evaluate_run(folder, **given.own)
    columns = {"now": _with_means(tested.scores, tested.held_out_scores)}
    if Path(folder, RESULTS).expanduser().exists():
        results = load_results(folder)
        last_test = [results.objective_matrix[-1], *results.held_out_scores[-1:]]
        columns["in the run"] = _with_means(*last_test)

    decimals = decimals_to_show(score for column in columns.values() for score in column)
    show(
        f"{mean_score_name(tested.score, 'test'):<18}" + "".join(f"{name:>12}" for name in columns)
    )
    rows = [*(f"task {task}" for task in tested.task_order), "mean"]
    if count := len(tested.held_out_scores):
        rows += [*(f"held out {task}" for task in range(count)), "mean held out"]
    for row, *scores in zip(rows, *columns.values(), strict=True):
        show(f"{row:<18}" + "".join(f"{score:z12.{decimals}f}" for score in scores))
    size = f"Episodes for each task: {len(tested.test_returns[0]):,}"
    size = f"Test examples: {tested.env_steps:,}" if tested.score == "accuracy" else size
    show(f"\n{size}. Seed: {tested.seed}.")


def _with_means(*groups: list[float]) -> list[float]:
    return [score for scores in groups if scores for score in (*scores, fmean(scores))]


def gif(given: Flags) -> None:
    """Write the GIFs of a run folder, and name them."""
    for path in experiments.make_gifs(given.operands[0], **given.own):
        show(f"GIF: {printable(path)}")


def _grid_keywords(given: Flags) -> dict[str, Any]:
    keywords = {"loggers" if name == "logger" else name: each for name, each in given.own.items()}
    return keywords | {"options": given.setting | given.method, "report": tell}
