"""`sequoia certify` on a user's file."""

import json
from pathlib import Path

import pytest

from sequoia.cli.main import main
from sequoia.experiments import certify_benchmark, load_results
from sequoia.experiments.certificates import _store_beside_file
from sequoia.settings.benchmarks import read_benchmark
from tests.experiments.grid import toys


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    (tmp_path / "tiny.yaml").write_text(toys.BENCHMARK)
    return toys.train_inline(monkeypatch, tmp_path)


def test_it_shares_a_benchs_runs_and_is_stored_beside_the_file(trained, capsys):
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace("epochs: 1", "epochs: 1, lr: 0.001"))
    common = ["--benchmark", "tiny.yaml", "--seeds", "2", "--output", "out"]
    assert main(["bench", "--setting", "incremental_rl", "--method", "ppo", *common]) == 0
    trained.clear()
    assert main(["certify", *common]) == 0
    assert "NOT EARNED" in capsys.readouterr().out
    pairs = {folder.rpartition("/")[0] for folder in trained}
    assert pairs == {"incremental_rl/tiny-v1/ppo+reset", "traditional_rl/tiny-v1/ppo"}

    certificate = json.loads(Path("out/tiny-v1.certificate.json").read_text())
    assert read_benchmark("tiny.yaml").valid_certificate == certificate
    assert certificate["options"]["scratch"]["method"]["options"]["horizon"] == 4
    raw = load_results("out/incremental_rl/tiny-v1/ppo+reset/seed1").objective_matrix
    by_hand = ((raw[0][0] + raw[1][1]) / 2 - 10) / (20 - 10)
    assert certificate["figures"]["scratch"]["seeds"][1] == pytest.approx(by_hand)

    with pytest.warns(UserWarning, match="measured on more seeds"):
        certify_benchmark("tiny.yaml", seeds=1, output="out")
    assert read_benchmark("tiny.yaml").valid_certificate == certificate


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        ("certify_in: task_incremental_rl", {"task_incremental_rl", "multi_task_rl"}),
        ("measures: plasticity", {"incremental_rl"}),
    ],
)
def test_the_benchmark_chooses_the_runs(trained, lines, settings):
    Path("tiny.yaml").write_text(toys.BENCHMARK + lines)
    certify_benchmark("tiny.yaml", seeds=1)
    assert {folder.partition("/")[0] for folder in trained} == settings


def test_fine_tuning_gets_the_learning_rates_that_scratch_gets():
    certify_benchmark("tiny.yaml", seeds=1, output="out")
    tuned, scratch = (
        [line["lr"] for line in load_results(f"out/incremental_rl/tiny-v1/{name}/seed0").train_log]
        for name in ("ppo", "ppo+reset")
    )
    assert tuned == scratch
    assert tuned[0] == tuned[2] > tuned[1]


def test_a_failed_run_leaves_no_certificate(capsys):
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace("epochs: 1", "lr: 1e38"))
    assert main(["certify", "--benchmark", "tiny.yaml", "--seeds", "1"]) == 1
    assert "There is no certificate" in capsys.readouterr().err
    assert list(Path().rglob("*.certificate.json")) == []


def test_nothing_is_written_into_the_package():
    assert _store_beside_file(read_benchmark("cartpole-sensors-v1"), {"seeds": [0] * 99}) == []


@pytest.mark.parametrize(
    ("removed", "flags", "message"),
    [
        ("random_score: 10\nsolved_score: 20", [], "--method random"),
        (", {force_mag: -10}", [], "has one task"),
        ("", ["--setting", "continual_rl"], "Choose incremental_rl or task_incremental_rl"),
        ("", ["--train_steps_per_task", "64"], "Unknown flag"),
    ],
)
def test_what_cannot_be_certified_exits_2(trained, capsys, removed, flags, message):
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace(removed, ""))
    assert (main(["certify", "--benchmark", "tiny.yaml", *flags]), trained) == (2, [])
    assert message in capsys.readouterr().err
