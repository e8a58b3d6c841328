"""Grids in real worker processes."""

import json
import signal
import sys
from pathlib import Path

import gymnasium
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from sequoia.cli.main import main
from sequoia.experiments import bench
from tests.experiments.grid import toys
from tests.experiments.grid.toys import SMALL, SMALL_FLAGS, Dial, finished_runs, wait_until

HERE = "incremental_rl/CartPole-v1"


@pytest.fixture(autouse=True)
def in_tmp_path(monkeypatch, tmp_path, no_plots):
    monkeypatch.chdir(tmp_path)


def test_parallel_runs_equal_the_single_commands():
    methods = {"ppo+ewc": "ppo+ewc", "Drawn": f"{toys.__name__}:Drawn"}
    common = ["--setting", "incremental_rl", *SMALL_FLAGS]
    grid = ["--method", *methods.values(), "--seeds", "2", "--jobs", "2", "--output", "grid"]
    assert main(["bench", *common, *grid]) == 0
    for name, method in methods.items():
        for seed in "01":
            output = f"single/{HERE}/{name}/seed{seed}"
            assert main([*common, "--method", method, "--seed", seed, "--output", output]) == 0
    assert len(finished_runs("grid")) == 4
    assert finished_runs("grid") == finished_runs("single")


def test_a_dead_worker_is_replaced_and_knows_the_drivers_environments(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Local-v0", lambda: CartPoleEnv())
    monkeypatch.setitem(gymnasium.registry, "Local-v0", spec)
    Path("mishaps").write_text("die")
    options = SMALL | {"dataset": "Local-v0", "dial.mishaps": "mishaps", "nb_tasks": 1}
    results = bench(
        settings="incremental_rl", methods=Dial, seeds=2, jobs=1, output="out", options=options
    )
    folder = Path("out/incremental_rl/Local-v0/Dial")
    assert (list(results.failed), results.finished) == ([folder / "seed0"], [folder / "seed1"])
    assert "signal 9" in json.loads((folder / "seed0/failure.json").read_text())["error"]


@pytest.mark.parametrize(
    ("number", "code"),
    [
        (signal.SIGTERM, 143),
        (signal.SIGKILL, -9),
        pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow),
    ],
)
def test_a_signal_leaves_no_worker_and_loses_nothing(number, code, monkeypatch, tmp_path):
    toys.write_held_method(tmp_path, tmp_path / "hold")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "held", raising=False)
    command = [
        "bench",
        "--setting",
        "incremental_rl",
        *SMALL_FLAGS,
        *toys.HELD_FLAGS,
        "--seeds",
        "1",
    ]
    driver = toys.start_sequoia(*command, "--output", "out")
    try:
        wait_until(lambda: list(tmp_path.glob("held-*")), driver)
        workers = toys.descendants(driver.pid)
        driver.send_signal(number)
        assert driver.wait(120) == code
    finally:
        driver.kill()
        driver.stdout.close()
    assert workers
    wait_until(lambda: not any(map(toys.is_running, workers)), seconds=30)
    assert list(Path("out").rglob("failure.json")) == []
    if number != signal.SIGKILL:
        saved = torch.load(f"out/{HERE}/Held/seed0/checkpoint.pt", weights_only=True)
        assert 128 < saved["train_budget"]["total_spent"] < 256

    Path("hold").unlink()
    toys.train_inline(monkeypatch, tmp_path)
    assert main([*command, "--output", "out"]) == main([*command, "--output", "unbroken"]) == 0
    assert finished_runs("out") == finished_runs("unbroken")
