"""Reading stored Results, so that a damaged or contradictory file never gives a score."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar, get_args

import numpy as np

from sequoia.config.converter import MissingField, read_field, read_record
from sequoia.config.setting_options import MOST_TASKS, Score
from sequoia.core.errors import UsageError, shown
from sequoia.results.fingerprints import Fingerprints
from sequoia.results.measures import MeasuredRun
from sequoia.results.records import (
    UNIT_SCORES,
    keeps_reference,
    stage_tasks,
    tested_after,
    total_steps,
)

_Run = TypeVar("_Run", bound=MeasuredRun)
# What the metrics, the summary and the plots take from `config`.
_CONFIG: dict[str, dict[str, type]] = {
    "setting": {"name": str, "seed": int, "device": str},
    "method": {"name": str},
}
#: The built-in Settings that test after each task.
_TESTS_EACH_TASK = (
    "incremental_rl",
    "task_incremental_rl",
    "incremental_sl",
    "domain_incremental_sl",
    "task_incremental_sl",
)


def read_results(results_class: type[_Run], content: dict[str, Any]) -> _Run:
    """Build Results from checked content. Keys that are no field of theirs are ignored."""
    with _naming_damage():
        config = read_field(content, "config", dict)
        for part, kinds in _CONFIG.items():
            options = read_field(config, part, dict, "config.")
            for name, kind in kinds.items():
                read_field(options, name, kind, f"config.{part}.")
        if config["setting"].get("score") == "accuracy":
            read_field(content, "total_steps", int)
        else:
            read_field(config["setting"], "train_steps_per_task", int, "config.setting.")
        if config["setting"].get("benchmark") is not None:
            # Without its constants, the run would pass raw scores for normalised ones.
            read_field(content, "benchmark", dict)
    for name in ("cycles", "full_test_every"):
        count = config["setting"].get(name)
        _require(
            count is None or (type(count) is int and 1 <= count <= MOST_TASKS),
            f"config.setting.{name} must be from 1 to {MOST_TASKS:,}, not {shown(count)}",
        )
    score = config["setting"].get("score")
    _require(
        score in (None, *get_args(Score), "accuracy"),
        f"config.setting.score must be return, success or accuracy, not {shown(score)}",
    )
    # Runs from before `task_change` was stored tell it in other ways.
    change = "smooth" if config["setting"]["name"] == "continual_rl" else "stepwise"
    implied = {"task_change": "drawn" if content.get("task_starts") is None else change}

    with _naming_damage():
        results = read_record(results_class, implied | content | {"train_log": []})
    _check_training(results)
    _check_tests(results)
    _check_order(results, is_stored=bool(content.get("task_order")))
    _check_held_out(results)
    _check_benchmark(results)
    try:
        is_finite = all(math.isfinite(value or 0) for value in results.metrics.values())
    except (OverflowError, ValueError):
        is_finite = False
    _require(is_finite, "the scores are too large to give finite metrics")
    return results


def read_fingerprints(content: dict[str, Any]) -> Fingerprints | None:
    """Return the fingerprints in the content of any of a run's files, if it has them."""
    with _naming_damage():
        return read_field({"fingerprints": None} | content, "fingerprints", Fingerprints | None)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise UsageError(f"These results are damaged: {problem}.")


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        state = "incomplete" if isinstance(error, MissingField) else "damaged"
        raise UsageError(f"These results are {state}: {error}") from None


def _rises(steps: list[int], *, above: int, at_most: int) -> bool:
    return all(step < following for step, following in pairwise([above, *steps, at_most + 1]))


def _check_training(results: MeasuredRun) -> None:
    count, total, starts = len(results.training_curves), total_steps(results), results.task_starts
    _require(len(results.tasks) == count > 0, "tasks and training_curves must have the same tasks")
    _require(total > 0, "config.setting.train_steps_per_task must be above 0")
    _require(results.wall_seconds >= 0, "wall_seconds must be at least 0")
    for name, cost in results.costs.items():
        _require(cost is None or cost >= 0, f"costs.{name} must be at least 0")
    _require(
        results.task_change in ("smooth", "stepwise", "drawn"),
        f"task_change must be smooth, stepwise or drawn, not {shown(results.task_change)}",
    )
    if starts is None:
        _require(len(results.test_returns) == 2, "task_starts is null, and tasks were fit in order")
    else:
        stages = count * results.cycles
        _require(
            len(starts) == stages
            and starts[0] == 0
            and _rises(starts[1:], above=0, at_most=total - 1),
            f"task_starts must be {stages} steps that rise from 0 within the training budget",
        )
    for task, curve in enumerate(results.training_curves):
        _require(
            len(curve.steps) == len(curve.mean_returns) == len(curve.episodes)
            and _rises(curve.steps, above=0, at_most=total)
            and min(curve.episodes, default=1) > 0,
            f"training_curves[{task}] must have a return and episodes at each of its rising steps",
        )


def _check_tests(results: MeasuredRun) -> None:
    count, tests = len(results.training_curves), results.test_returns
    _require(
        len(tests) in (2, count * results.cycles + 1) and all(len(test) == count for test in tests),
        f"test_returns must test all {count} tasks, untrained and after each fit call",
    )
    episodes, every = {len(task) for task in tests[0]}, _given(results, "full_test_every") or 1
    for fit, test in enumerate(tests[1:]):
        due = tested_after(fit, len(tests) - 1, count, every) or range(count)
        episodes |= {len(each) for task, each in enumerate(test) if each or task in due}
    _require(len(episodes) == 1 and 0 not in episodes, "test_returns lacks some episodes")
    if results.score == "success":
        scores = {x for test in [*tests, *results.held_out_returns] for task in test for x in task}
        _require(scores <= {0, 1}, "test_returns must be 0 or 1 where the score is success")
    if results.score in UNIT_SCORES:
        curves = [curve.mean_returns for curve in results.training_curves]
        for name, rows in (
            ("test_returns", [task for test in tests for task in test]),
            ("training_curves", curves),
            ("periodic_scores", results.periodic_scores),
            ("periodic_held_out_scores", results.periodic_held_out_scores),
        ):
            _require(
                # A running mean may round past its bounds.
                all(-1e-6 <= each <= 1 + 1e-6 for row in rows for each in row),
                f"{name} must be from 0 to 1 where the score is {results.score}",
            )
    _require(
        _rises(results.periodic_steps, above=0, at_most=total_steps(results)),
        "periodic_steps must rise within the training budget",
    )
    _require(
        [len(row) for row in results.periodic_scores] == [count] * len(results.periodic_steps),
        f"periodic_scores must have {count} scores for each of periodic_steps",
    )
    shares = results.dormant_shares
    _require(
        shares is None or (len(shares) == len(tests) - 1 and 0 <= min(shares) <= max(shares) <= 1),
        "dormant_shares must have a share from 0 to 1 for each fit call",
    )


def _check_order(results: MeasuredRun, *, is_stored: bool) -> None:
    listed, given = list(range(len(results.tasks))), results.config["setting"].get("task_order")
    _require(sorted(results.task_order) == listed, "task_order must name each task once")
    _require(
        is_stored if given == "shuffled" else results.task_order == (given or listed),
        "task_order is not that of config.setting.task_order",
    )


def _check_held_out(results: MeasuredRun) -> None:
    count, given = len(results.test_tasks), results.config["setting"].get("test_tasks")
    is_benchmarks = given is None and results.benchmark is not None
    _require(
        is_benchmarks or results.test_tasks == (given or []),
        "test_tasks are not config.setting.test_tasks",
    )
    episodes = len(results.test_returns[0][0])
    due = [[episodes * all(test)] * count for test in results.test_returns if count]
    _require(
        [list(map(len, test)) for test in results.held_out_returns] == due,
        f"held_out_returns must have {episodes} episodes of {count} tasks for each full test",
    )
    _require(
        list(map(len, results.periodic_held_out_scores))
        == [count for _ in results.periodic_steps if count],
        f"periodic_held_out_scores must have {count} scores for each of periodic_steps",
    )


def _check_benchmark(results: MeasuredRun) -> None:
    benchmark, count = results.benchmark, len(results.training_curves)
    if benchmark is None:
        return
    _require(
        benchmark.presets in ("tuned", "untuned", "overridden", "none"),
        "benchmark.presets must be tuned, untuned, overridden or none, "
        f"not {shown(benchmark.presets)}",
    )
    for random, solved, due, kind in (
        (benchmark.random_scores, benchmark.solved_scores, count, "tasks"),
        (
            benchmark.test_random_scores,
            benchmark.test_solved_scores,
            len(results.test_tasks),
            "test_tasks",
        ),
    ):
        if random is not None or solved is not None:
            random, solved = random or [], solved or []
            _require(
                len(random) == len(solved) == due and not any(map(operator.eq, random, solved)),
                f"benchmark must have a random and a different solved score for all {due} {kind}",
            )
    if benchmark.reference_auc is not None and keeps_reference(benchmark.modified):
        _require(
            len(benchmark.reference_auc) == count,
            f"benchmark.reference_auc must have an area for all {count} tasks",
        )


def check_consistency(results: MeasuredRun) -> None:
    """Raise a `UsageError` that names the first contradiction."""
    for problem in (*_in_tests(results), *_in_steps(results), *_in_benchmark(results)):
        raise UsageError(f"These results contradict their configuration: {problem}.")


def check_stored_means(results: MeasuredRun, content: dict[str, Any]) -> None:
    """Refuse a file whose mean test scores are not those of its episodes."""
    for name in ("initial_scores", "objective_matrix", "held_out_scores"):
        own = np.array(getattr(results, name), dtype=float)
        stored = np.array(content.get(name, own), dtype=float)
        if stored.shape != own.shape or not np.allclose(stored, own, equal_nan=True):
            source = "held_out_returns" if name == "held_out_scores" else "test_returns"
            raise UsageError(f"These results contradict themselves: {name} is not of {source}.")


def _given(results: MeasuredRun, option: str) -> int | None:
    value = results.config["setting"].get(option)
    return value if type(value) is int else None


def _in_tests(results: MeasuredRun) -> Iterator[str]:
    tests, stages = results.test_returns, len(stage_tasks(results))
    for option, what, found in (
        ("nb_tasks", "tasks", len(tests[0])),
        ("test_episodes_per_task", "episodes in each test of a task", len(tests[0][0])),
    ):
        if _given(results, option) not in (None, found):
            yield f"they have {found:,} {what}, and {option} is {_given(results, option):,}"
    if results.config["setting"]["name"] in _TESTS_EACH_TASK and len(tests) != stages + 1:
        yield f"they have {len(tests) - 1:,} of the {stages:,} tests that follow the tasks"
    if every := _given(results, "eval_every"):
        due, steps = total_steps(results) // every, results.periodic_steps
        if len(steps) != due or any(step % every for step in steps):
            yield f"they lack some of the {due:,} tests that eval_every asks for"


def _in_steps(results: MeasuredRun) -> Iterator[str]:
    steps, caps = results.env_steps, {"train": total_steps(results)}
    if (valid := _given(results, "valid_steps_per_task")) is not None:
        caps["valid"] = valid * len(stage_tasks(results))
    for name, count in steps.items():
        if count < 0:
            yield f"env_steps.{name} is {count:,}"
        elif count > caps.get(name, count):
            yield f"env_steps.{name} is {count:,}, over the budget of {caps[name]:,}"
    episodes = sum(sum(curve.episodes) for curve in results.training_curves)
    if episodes > steps.get("train", episodes):
        yield f"they have {episodes:,} training episodes in {steps['train']:,} steps"


def _in_benchmark(results: MeasuredRun) -> Iterator[str]:
    record, config = results.benchmark, results.config
    if record and config.get("benchmark_fingerprint", record.fingerprint) != record.fingerprint:
        yield "benchmark.fingerprint is not config.benchmark_fingerprint"
