"""What a board refuses to rank, what it leaves out, and what it calls things."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sequoia import UsageError
from sequoia.cli.main import dispatch
from sequoia.experiments import build_leaderboard, load_results
from sequoia.methods import RandomMethod
from sequoia.reports.figure import draw
from sequoia.reports.formats import as_csv, as_json, as_markdown
from sequoia.reports.latex import as_latex
from sequoia.reports.page import as_html
from sequoia.results.records import TrainingCurve
from tests.helpers import small
from tests.reports.made_runs import STEPS, made_run, put, run_of, store


def learning(name, batch_size, height):
    for seed in range(5):
        curves = [TrainingCurve([n * STEPS], [height + seed], [1]) for n in (1, 2)]
        yield made_run(name, seed, setting={"batch_size": batch_size}, training_curves=curves)


@pytest.mark.parametrize("metric", ["learning_curve_area", "online_performance", "cl_score"])
def test_training_scores_rank_only_within_one_batch_size(tmp_path, metric):
    store(tmp_path, *learning("a", 32, 400), *learning("b", 512, 300), *learning("c", 32, 200))
    built = build_leaderboard(tmp_path, rank_by=metric)
    (board,) = built.boards
    assert [(row.label, row.rank, row.beats_next) for row in board.rows] == [
        ("a (batch_size=32)", (1, 2), 1),
        ("c (batch_size=32)", (2, 3), None),
        ("b (batch_size=512)", (1, 3), None),
    ]
    assert board.improvement_matrix()[0] == [0.5, 1, None]
    assert "not ranked against those of another batch_size" in as_html(built)


def test_test_scores_rank_across_batch_sizes_with_a_word_on_the_areas(tmp_path):
    store(tmp_path, *learning("a", 32, 400), *learning("b", 512, 300))
    (board,) = build_leaderboard(tmp_path).boards
    assert board.rows[0].beats_next == 0.5
    assert board.notes[0].endswith("It is 32 for a; 512 for b.")


@pytest.fixture(scope="module")
def real():
    setting = small(test_episodes_per_task=10, max_episode_steps=50, eval_every=32, backend="eager")
    return [replace(setting, seed=seed).apply(RandomMethod()) for seed in range(2)]


def best_episodes(run):
    return {"test_returns": [[[max(task)] for task in test] for test in run.test_returns]}


def spent(**steps):
    return lambda run: {"env_steps": run.env_steps | steps}


CONTRADICTIONS = {
    "1 episodes in each test of a task, and test_episodes_per_task is 10": best_episodes,
    "1 of the 2 tests that follow the tasks": lambda run: {"test_returns": run.test_returns[:2]},
    "lack some of the 4 tests": lambda run: {
        "periodic_steps": run.periodic_steps[1:],
        "periodic_scores": run.periodic_scores[1:],
    },
    "env_steps.train is 129, over the budget of 128": spent(train=129),
    "env_steps.valid is 13, over the budget of 12": spent(valid=13),
    "env_steps.test is -1": spent(test=-1),
    "training episodes in 0 steps": spent(train=0),
}


@pytest.mark.parametrize("problem", CONTRADICTIONS)
def test_results_that_contradict_their_configuration_are_named_and_left_out(
    tmp_path, real, problem
):
    store(tmp_path, real[0], replace(real[1], **CONTRADICTIONS[problem](real[1])))
    built = build_leaderboard(tmp_path)
    assert [row.seeds for row in built.boards[0].rows] == [[0]]
    (message,) = built.skipped_files
    assert message.startswith(str(tmp_path / "run1/results.json"))
    assert problem in message
    with pytest.raises(UsageError, match=problem):
        load_results(tmp_path / "run1")


def test_episodes_that_do_not_give_the_stored_means_are_named_and_left_out(tmp_path):
    raised = made_run(seed=1).to_json() | {"test_returns": made_run(score=1).test_returns}
    put(store(tmp_path, made_run()) / "results.json", raised)
    built = build_leaderboard(tmp_path)
    assert built.boards[0].rows[0].seeds == [0]
    assert "objective_matrix is not of test_returns" in built.skipped_files[0]


def as_seed(run, seed, **changes):
    config = run.config | {"setting": run.config["setting"] | {"seed": seed}}
    return replace(run, config=config, **changes)


def test_a_run_that_is_copied_as_other_seeds_counts_once(tmp_path, real):
    store(tmp_path, *real, as_seed(real[0], 2), as_seed(real[0], 3, wall_seconds=7.0))
    built = build_leaderboard(tmp_path)
    assert (built.boards[0].seeds, built.boards[0].rows[0].seeds) == ([0, 1], [0, 1])
    for seed, message in zip((2, 3), built.skipped_files, strict=True):
        assert message.startswith(str(tmp_path / f"run{seed}/results.json"))
        assert f"copy of seed 0 in {tmp_path / 'run0'}" in message


def test_seeds_may_agree_where_nothing_is_left_to_chance(tmp_path):
    solved = made_run(score=1, episodes=20)
    store(tmp_path, solved, as_seed(solved, 1, wall_seconds=7.0), as_seed(solved, 2))
    built = build_leaderboard(tmp_path)
    assert built.boards[0].rows[0].seeds == [0, 1]
    assert len(built.skipped_files) == 1


@pytest.mark.parametrize(
    ("start", "mebibytes", "cause"),
    [
        (b'{"format_version": 1, "x": "', 1024, "has 1,024 MiB. The limit is 512 MiB."),
        (b'{"predictions": "', 17, "was not written by Sequoia"),
    ],
)
def test_a_huge_foreign_file_is_refused_unread(tmp_path, start, mebibytes, cause):
    with (store(tmp_path, made_run()) / "results.json").open("wb") as file:
        file.write(start)
        file.truncate(mebibytes * 2**20)
    (message,) = build_leaderboard(tmp_path).skipped_files
    assert message.startswith(f"{tmp_path / 'results.json'} {cause}")


def test_the_figures_by_task_are_rliables(tmp_path):
    tables = np.random.default_rng(0).random((2, 7, 3)) ** 3 + [[[0.3]], [[0]]]
    for name, table in zip("ab", tables.tolist(), strict=True):
        store(tmp_path, *(run_of(name, seed, [[0] * 3] * 3 + [r]) for seed, r in enumerate(table)))
    built = build_leaderboard(tmp_path)
    row, (a, b) = built.boards[0].rows[0], tables
    assert row.task_iqm == pytest.approx(stats.trim_mean(a, 0.25, axis=None))
    assert row.iqm.estimate == pytest.approx(stats.trim_mean(a.mean(1), 0.25))
    assert row.task_beats_next == pytest.approx(stats.mannwhitneyu(a, b).statistic.mean() / 49)
    assert row.task_beats_next != pytest.approx(row.beats_next)
    assert f"| {row.task_iqm:.3f} | {row.task_beats_next:.2f} |" in as_markdown(built)


def test_every_format_names_a_variant(tmp_path):
    for seed, online in enumerate([True, False]):
        run = made_run("ppo+ewc", seed, score=1 - seed)
        run.config["method"]["strategies"] = {"ewc": {"online": online, "decay": 0.9}}
        store(tmp_path, run)
    built, name = build_leaderboard(tmp_path), "online EWC, decay 0.9"
    for text in (built.summary(), as_html(built), as_markdown(built), as_latex(built)):
        assert name in text
    assert [line["variants"] for line in csv.DictReader(io.StringIO(as_csv(built)))] == [name, ""]
    rows = json.loads(as_json(built))["boards"][0]["rows"]
    assert [row["variants"] for row in rows] == [{"ewc": name}, {}]
    labels = [each.get_text() for each in draw(built).axes[0].get_yticklabels()]
    assert [name in each for each in labels] == [True, False]


def test_no_control_code_reaches_the_terminal(tmp_path, capsys):
    odd = "x\x1b]0;title\x07\x9b2J\u202e\r"
    run = made_run(odd, options={odd: odd}, notes=[odd], setting={"name": odd, "score": None})
    store(tmp_path / odd, run, replace(run, environment=odd))
    put(tmp_path / odd / "results.json", {})
    dispatch(["leaderboard", str(tmp_path)])
    for text in (capsys.readouterr().out, build_leaderboard(tmp_path).summary()):
        assert r"x\x1b]0;title" in text
        assert text.replace("\n", "").isprintable()
