"""Ablations: a row for each value of an option."""

import pytest

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import bench, load_runs
from tests.experiments.grid import toys
from tests.experiments.grid.toys import SMALL, SMALL_FLAGS, Dial

DIAL = f"{toys.__name__}:Dial"


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    return toys.train_inline(monkeypatch, tmp_path)


def vary(varied, methods=(Dial,), options=SMALL):
    grid = {"settings": "incremental_rl", "seeds": 1, "jobs": 1, "output": "out"}
    return bench(**grid, methods=methods, options=options, vary=varied)


def test_each_combination_is_a_row_and_a_method_without_the_option_runs_once(capsys):
    command = ["bench", "--setting", "incremental_rl", "--method", DIAL, "random", "--seeds", "1"]
    command += ["--vary", "dial.level", "0.02", "0.5", "--vary", "dial.diverges_above", "2", "3"]
    assert main([*command, *SMALL_FLAGS, "--output", "out", "--jobs", "1"]) == 0
    assert "Dial (dial.diverges_above=3.0, dial.level=0.5)" in capsys.readouterr().out
    runs = load_runs("out")
    assert sorted(runs.method) == ["Dial"] * 4 + ["random"]
    dials = runs.dropna(subset="dial.level").set_index(["dial.level", "dial.diverges_above"])
    assert sorted(dials.index) == [(0.02, 2), (0.02, 3), (0.5, 2), (0.5, 3)]
    assert dials.final_performance[0.5, 2] > dials.final_performance[0.02, 2]


def test_more_values_train_only_what_is_new_however_the_old_are_spelt(trained):
    vary({"dial.level": [0.02, 0.5]})
    vary({"dial.level": ["5e-1", 0.3, ".02", 0.3]})
    rows = [folder.split("/")[2] for folder in trained]
    assert rows == ["Dial@dial.level_0.02", "Dial@dial.level_0.5", "Dial@dial.level_0.3"]


def test_a_settings_option_makes_rows_or_boards():
    options = {name: each for name, each in SMALL.items() if name not in ("batch_size", "nb_tasks")}
    vary({"batch_size": [2, 4], "nb_tasks": range(1, 3)}, options=options)
    runs = load_runs("out")
    assert (runs.board.nunique(), len(runs)) == (2, 4)
    assert {*runs.label} == {"Dial (batch_size=2)", "Dial (batch_size=4)"}


def test_a_value_overrides_that_of_a_methods_file(tmp_path):
    (tmp_path / "best.yaml").write_text(f"method: {DIAL}\ndial: {{level: 0.1, diverges_above: 9}}")
    vary({"dial.level": [0.2]}, ["best.yaml"])
    assert load_runs("out")[["dial.level", "dial.diverges_above"]].values.tolist() == [[0.2, 9]]


@pytest.mark.parametrize(
    ("varied", "message"),
    [
        ({"dial.levl": [1]}, "Did you mean 'dial.level'"),
        ({"dial.level": [0.1, "much"]}, "dial.level must be a number"),
        ({"dial.level": 0.1}, "needs a list"),
        ({"dial.level": []}, "needs a list"),
        ({"batch_size": [1, 2]}, "given a value, and is to be varied too"),
        ({"backend": ["eager", "recorded"]}, "would share one row"),
        ({"dial.level": range(10**12)}, "over 1,000 combinations"),
    ],
)
def test_mistakes_are_refused_before_any_run(varied, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        vary(varied)
    assert not (tmp_path / "out").exists()


def test_the_flag_needs_values(capsys):
    command = ["bench", "--setting", "incremental_rl", "--method", DIAL, "--output", "out"]
    assert main([*command, "--vary", "dial.level"]) == 2
    assert "--vary takes an option and its values" in capsys.readouterr().err
