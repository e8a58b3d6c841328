"""The DataFrames and runs.csv, against results.json and the board."""

import csv
import json
from pathlib import Path

import pandas
import pytest

from sequoia import UsageError
from sequoia.experiments import build_leaderboard, load_curves, load_runs
from sequoia.reports.formats import csv_text
from sequoia.reports.frames import run_records
from tests.reports.made_runs import (
    ODD_NAMES,
    RANDOM,
    SOLVED,
    made_run,
    run_of,
    seeds_of,
    simulated_run,
    store,
    store_failure,
)

COSTS = {"parameters": 10, "state_bytes": 4000, "gradient_steps": 7}
FIRST = ["setting", "benchmark", "method", "seed", "folder"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    runs = [simulated_run("ppo", seed, 0.2, options={"hidden": [8, 8]}) for seed in range(3)]
    runs += [
        simulated_run("mine", seed, keeps, options={"strength": keeps}, costs=COSTS)
        for seed in range(2)
        for keeps in (0.5, 0.9)
    ]
    return store(tmp_path_factory.mktemp("runs"), *runs, runs[0])


def test_each_row_holds_what_its_results_json_does(folder):
    with pytest.warns(UserWarning, match=r"Seed 2 of mine .* is missing"):
        runs = load_runs(folder)
    assert (list(runs.columns[:5]), len(runs)) == (FIRST, 7)
    for run in runs.to_dict("records"):
        stored = json.loads(Path(run["folder"], "results.json").read_text())
        figures = stored["metrics"] | stored["costs"]
        assert {x: None if pandas.isna(run[x]) else run[x] for x in figures} == figures
        setting = stored["config"]["setting"]
        assert (run["seed"], run["nb_tasks"]) == (setting["seed"], 5)
    assert runs.groupby("ppo.hidden").size().to_dict() == {(8, 8): 3}
    assert runs.forward_transfer.dtype == runs.state_bytes.dtype == float


@pytest.mark.filterwarnings("ignore:.*is missing")
def test_means_by_label_are_the_boards(folder):
    (board,) = build_leaderboard(folder).boards
    means = load_runs(folder).groupby("label").final_performance.mean().to_dict()
    assert means == pytest.approx({row.label: row.mean.estimate for row in board.rows})
    tests = load_curves(folder).query("kind == 'test' and step == 5000")
    assert tests.groupby("label").score.mean().to_dict() == pytest.approx(means)


def test_curves_hold_every_point_under_its_tasks_number(tmp_path):
    matrix = [[0, 0.25], [1, 0.5], [0.75, 0.125]]
    held_out = {"test_tasks": [{}], "held_out_returns": [[[1.0]], [[2.0]], [[3.0]]]}
    setting = {"task_order": [1, 0], "test_tasks": [{}]}
    store(tmp_path, run_of("ppo", 4, matrix, setting=setting, task_order=[1, 0], **held_out))
    curves = load_curves(tmp_path)
    assert list(curves.columns[:9]) == [*FIRST, "kind", "task", "step", "score"]
    assert curves[["kind", "task", "step", "score"]].values.tolist() == [
        ["train", 1, 1000, 0.5],
        ["train", 0, 2000, 0.5],
        *(
            ["test", task, 1000 * at, row[place]]
            for at, row in enumerate(matrix)
            for place, task in enumerate([1, 0])
        ),
        *(["held_out", 0, 1000 * at, at + 1] for at in range(3)),
    ]
    scaled = curves[curves.kind != "held_out"]
    assert list(scaled.raw_score) == list(RANDOM + (SOLVED - RANDOM) * scaled.score)


def test_runs_that_are_left_out_are_told_of(tmp_path):
    store_failure(tmp_path / "failed", made_run("ppo", 2), "diverged")
    with pytest.raises(UsageError, match=r"has finished\. Seed 2 of ppo in .* failed"):
        load_runs(tmp_path)
    store(tmp_path, *seeds_of("ppo", [0.1, 0.2]))
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "results.json").write_text("{")
    with pytest.warns(UserWarning, match=r"not valid JSON.* Seed 2 of ppo in .* failed"):
        assert len(load_runs([tmp_path])) == 2


def test_no_cell_or_heading_of_the_csv_is_a_formula(tmp_path):
    runs = [made_run(name, options={"text": "@x", "list": [1, 2], "n": -1}) for name in ODD_NAMES]
    text = csv_text(run_records(build_leaderboard(store(tmp_path, *runs))))
    headings, *rows = csv.reader(text.splitlines())
    cells = {*headings, *(cell for row in rows for cell in row)}
    assert {"'=1+1", "'=1+1.text", "'@x", "[1, 2]", "-1", ODD_NAMES[0]} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    assert {row[headings.index("state_bytes")] for row in rows} == {""}


def test_grouping_by_an_option_loses_no_run(tmp_path):
    store(tmp_path / "a", made_run(options={"map": {"k": 1}, "maps": [{"k": 2}]}))
    runs = load_runs(tmp_path.glob("*"))
    groups = runs.groupby(["cycles", "score", "ppo.map", "ppo.maps"]).size()
    assert groups.to_dict() == {(1, "return", '{"k": 1}', '[{"k": 2}]'): 1}
