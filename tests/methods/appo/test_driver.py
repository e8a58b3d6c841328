"""Whole programs that start a Ray of their own, or join one, and are stopped or killed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from sequoia.experiments import load_method, load_results
from tests.experiments.grid import toys
from tests.experiments.grid.test_ray import TWO_NODES, kill_all, on_loopback  # noqa: F401
from tests.experiments.grid.toys import wait_until
from tests.loopback import needs_ray

pytestmark = [needs_ray, pytest.mark.slow]
SMALL = ["--setting", "discrete_task_agnostic_rl", "--nb_tasks", "2", "--batch_size", "4"]
SMALL += ["--max_episode_steps", "20", "--backend", "eager", "--appo.num_runners", "2"]
SMALL += ["--appo.horizon", "8", "--appo.batch_fragments", "4"]
# Only the driver can import it. While the file `hold` is there, runners are slow past step 50.
USERS_MODULE = """
import os, time, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Held(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 50 and os.path.exists({hold!r}):
            time.sleep(0.2)
        return super().step(action)

gymnasium.register("Held-v0", entry_point="held_env:Held")
"""
HELD = [*SMALL, "--dataset", "held_env:Held-v0", "--train_task_schedule", "[{}, {gravity: 5}]"]
HELD += ["--train_steps_per_task", "2000", "--num_workers", "0"]


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("held_env.py").write_text(USERS_MODULE.format(hold=str(tmp_path / "hold")))


def finish(*arguments, **options):
    driver = toys.start_sequoia(*arguments, **options)
    try:
        started = set()

        def has_ended():
            # A process may end while its children are being listed.
            with contextlib.suppress(OSError):
                started.update(toys.descendants(driver.pid))
            time.sleep(0.5)
            return driver.poll() is not None

        wait_until(has_ended, seconds=900)
        assert driver.returncode == 0, driver.stdout.read()
    finally:
        kill_all(driver)
    wait_until(lambda: not any(map(toys.is_running, started)), seconds=90)


def saved_steps():
    return torch.load("run/checkpoint.pt", weights_only=True)["train_budget"]["total_spent"]


@pytest.mark.parametrize(
    ("number", "whole_group"), [(signal.SIGKILL, False), (signal.SIGINT, True), (15, True)]
)
def test_a_stopped_driver_leaves_no_process_and_goes_on_from_its_checkpoint(number, whole_group):
    command = [*HELD, "--method", "appo+clear", "--appo.state_server", "true", "--output", "run"]
    Path("hold").touch()
    every = "32" if number == signal.SIGKILL else "64"
    driver = toys.start_sequoia(*command, "--checkpoint_every", every, start_new_session=True)
    try:
        wait_until(lambda: Path("run/checkpoint.pt").exists(), driver)
        wait_until(lambda: len(Path("run/train_log.jsonl").read_text().splitlines()) > 3, driver)
        started = toys.descendants(driver.pid)
        (os.killpg if whole_group else os.kill)(driver.pid, number)
        assert driver.wait(120) in (-signal.SIGKILL, 128 + number), driver.stdout.read()
    finally:
        kill_all(driver)
    assert len(started) >= 5
    wait_until(lambda: not any(map(toys.is_running, started)), seconds=90)

    Path("hold").unlink()
    steps = saved_steps()
    assert 0 < steps < 4000
    finish(*command)
    results = load_results("run")
    assert results.notes[0].startswith(f"Resumed at step {steps:,}: the episodes of its shards")
    lost, log = results.env_steps["lost"], results.train_log
    assert results.env_steps["train"] == log[-1]["sampled_steps"] + lost == 4000
    assert 0 < lost <= 32
    for name in ("version", "sampled_steps", "env_steps"):
        assert [line[name] for line in log] == sorted({line[name] for line in log})


def test_it_joins_a_cluster_whose_nodes_lack_the_users_code(on_loopback, monkeypatch):  # noqa: F811
    program = [sys.executable, "-c", TWO_NODES]
    options = {"env": on_loopback, "stdout": subprocess.PIPE, "text": True}
    nodes = subprocess.Popen(program, cwd=on_loopback["HOME"], **options)
    try:
        address, *_ = nodes.stdout.readline().split()
        assert address.startswith("127.0.0.1:")
        # Ray itself would tell the nodes of the working folder.
        Path("mine").mkdir()
        Path("held_env.py").rename("mine/held_env.py")
        paths = os.pathsep.join([str(Path("mine").absolute()), on_loopback["PYTHONPATH"]])
        command = [*HELD, "--method", "appo", "--appo.ray_address", address, "--output", "run"]
        finish(*command, env=on_loopback | {"PYTHONPATH": paths})
        assert nodes.poll() is None
    finally:
        kill_all(nodes)
    assert json.loads(Path("run/results.json").read_text())["env_steps"]["train"] == 4000
    # Loading needs neither that cluster nor Ray.
    monkeypatch.syspath_prepend("mine")
    monkeypatch.setitem(sys.modules, "ray", None)
    assert load_method("run").act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize("workers", [["--jobs", "1"], ["--ray", "local", "--jobs", "1"]])
def test_each_run_of_a_grid_starts_and_ends_its_own_ray(workers):
    options = ["--train_steps_per_task", "100", "--appo.num_runners", "1", "--seeds", "2"]
    finish("bench", *SMALL, "--method", "appo", *options, *workers, "--output", "grid")
    runs = toys.finished_runs("grid").values()
    assert [log[-1]["sampled_steps"] for _, log in runs] == [200, 200]
