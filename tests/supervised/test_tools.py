"""Run folders, grids, sweeps, boards and the checker, on the supervised Settings."""

import json
import shlex

import pytest

from sequoia import Method, Setting, UsageError
from sequoia.cli.main import main
from sequoia.experiments import (
    bench,
    build_leaderboard,
    evaluate_run,
    load_curves,
    load_results,
    load_runs,
    make_gifs,
    run_in_folder,
    run_sweep,
)
from sequoia.methods import Classifier, RandomMethod, Replay, check_method
from sequoia.methods.checking.check import _settings_for
from sequoia.settings.sl.tree import SETTINGS
from tests.supervised.toys import NUMBERED, blobs, toy, write_idx

pytestmark = pytest.mark.filterwarnings("ignore:These files have")


def test_a_run_from_the_command_line_retests_and_its_boards_command_repeats_it(tmp_path, capsys):
    data = ["--data_dir", str(write_idx(tmp_path / "data"))]
    flags = "--setting incremental_sl --method classifier+agem --increment 5 --batch_size 3"
    flags += " --backend eager"
    assert main([*flags.split(), *data, "--output", str(tmp_path / "run")]) == 0
    results = load_results(tmp_path / "run")
    assert results.config["method"]["strategies"]["agem"]["reference"] == "learner"
    assert evaluate_run(tmp_path / "run").scores == results.objective_matrix[-1]
    (row,) = build_leaderboard(tmp_path / "run").boards[0].rows
    assert main([*shlex.split(row.command)[1:], *data, "--output", str(tmp_path / "run")]) == 0
    assert "Nothing was trained" in capsys.readouterr().err
    with pytest.raises(UsageError, match="no episodes to film"):
        make_gifs(tmp_path / "run")
    stored = results.to_json()
    stored["test_returns"][1][0] = [87.5]
    (tmp_path / "run/results.json").write_text(json.dumps(stored))
    with pytest.raises(UsageError, match="from 0 to 1 where the score is accuracy"):
        load_results(tmp_path / "run")


@pytest.mark.usefixtures("no_plots")
def test_a_folder_tells_ones_own_data_from_other_data(tmp_path):
    results = run_in_folder(toy(), Classifier(), tmp_path)
    assert evaluate_run(tmp_path, setting=toy()).objective == results.objective
    other = toy(dataset=blobs(41, noise=0.4))
    for attempt, message in (
        (lambda: evaluate_run(tmp_path), "data made in Python"),
        (lambda: evaluate_run(tmp_path, setting=other), "data's digest"),
        (lambda: run_in_folder(other, Classifier(), tmp_path), "holds a different run"),
    ):
        with pytest.raises(UsageError, match=message):
            attempt()


def test_a_grid_makes_a_board_of_accuracies(tmp_path):
    options = {"dataset": NUMBERED, "nb_tasks": 3, "class_order": "shuffled", "batch_size": 8}
    bench(
        settings="incremental_sl",
        methods=["random", "ppo"],
        seeds=2,
        options=options,
        output=tmp_path,
        jobs=1,
    )
    built = build_leaderboard(tmp_path)
    assert "3 tasks of 1 epoch" in built.summary()
    assert "Scores are accuracies." in built.summary()
    assert [each["method"] for each in built.not_applicable] == ["ppo"]
    assert built.boards[0].rows[0].tests()[1].shape == (2, 4, 3)
    built.write(tmp_path / "board")
    assert "return" not in (tmp_path / "board/leaderboard.md").read_text()
    assert load_runs(tmp_path)["score"].tolist() == ["accuracy"] * 2
    assert load_curves(tmp_path)["step"].max() == 73


@pytest.mark.slow
def test_a_sweep_finds_the_rate_that_learns(tmp_path):
    found = run_sweep(
        setting="traditional_sl",
        method="classifier",
        options={"dataset": blobs()},
        search={"classifier.lr": [1e-6, 0.1]},
        trials=4,
        output=tmp_path,
        jobs=1,
    )
    assert found.best.score > 0.9


def test_the_checker_runs_a_method_on_the_branches_that_it_claims():
    class Mine(RandomMethod):
        pass

    def branches(method, dataset=None, **options):
        found = _settings_for(method, None, {"dataset": dataset, **options})
        return {each.name[-2:] for each in found}

    assert branches(RandomMethod(), batch_size=2) == {"rl", "sl"}
    assert branches(RandomMethod(), "mnist") == branches(RandomMethod(), increment=2) == {"sl"}
    assert branches(RandomMethod(), "CartPole-v1") == branches(RandomMethod(), cycles=2) == {"rl"}
    assert (branches(Mine()), branches(Classifier())) == ({"rl"}, {"sl"})
    (run,) = check_method(
        lambda: Classifier(horizon=8, hidden=[4], strategies=[Replay()]),
        settings=[SETTINGS["incremental_sl"]],
    )
    assert run.checks == ("same seed", "capture", "state", "resume")


def test_the_checker_finds_a_method_that_assumes_whole_batches():
    class Rigid(Method, target_setting=Setting):
        def fit(self, train_env, valid_env):
            for seen in train_env:
                train_env.send(seen.x.view(train_env.num_envs, 64)[:, 0].long() * 0)

        def get_actions(self, observations, action_space):
            return action_space.sample()

    with pytest.raises(UsageError, match="fit raised"):
        check_method(Rigid, settings=[SETTINGS["continual_sl"]], batch_size=8)
