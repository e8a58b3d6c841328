"""Grids on Ray. Every cluster here is the test's own, on loopback, and reports to nobody."""

import contextlib
import importlib.util
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from sequoia import RunError
from sequoia.cli.main import main
from sequoia.experiments.grid import node
from sequoia.parallel import ray_cluster
from sequoia.parallel.users_modules import users_modules
from tests.experiments.grid import toys
from tests.experiments.grid.toys import finished_runs, wait_until

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
BENCH = ["bench", "--setting", "incremental_rl", *toys.SMALL_FLAGS]
HELD = [*BENCH, *toys.HELD_FLAGS]
TWO_NODES = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
nodes = [cluster.add_node(**options) for _ in range(2)]
raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
print(cluster.address, *raylets, flush=True)
signal.pause()
"""


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """A folder with the module `held`, which only the driver can import."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "mine").mkdir()
    toys.write_held_method(folder, tmp_path / "hold")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "held", raising=False)
    return folder


@pytest.fixture
def on_loopback():
    """The variables that keep Ray's own commands to this machine, as `--ray local` does."""
    # Ray's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").mkdir()
        Path(home, ".ray", "auth_token").write_text(secrets.token_hex(32))
        yield os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Or a cluster that `ray.init` did not start would report that its reports are off.
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def with_path(variables, folder):
    return variables | {"PYTHONPATH": f"{folder}{os.pathsep}{variables['PYTHONPATH']}"}


def kill_tree(root):
    for pid in [root, *toys.descendants(root)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def kill_all(process):
    if process.poll() is None:
        kill_tree(process.pid)
    process.wait()
    process.stdout.close()


@pytest.mark.slow
def test_a_stopped_run_comes_back_from_ray_and_goes_on(
    users_folder, on_loopback, monkeypatch, tmp_path
):
    command = [*HELD, "--seeds", "1", "--output"]
    variables = with_path(on_loopback, users_folder)
    driver = toys.start_sequoia(*command, "out", "--ray", "local", env=variables)
    try:
        [held] = wait_until(lambda: list(tmp_path.glob("held-*")), driver)
        started = toys.descendants(driver.pid)
        driver.terminate()
        assert driver.wait(120) == 143
    finally:
        kill_all(driver)
    wait_until(lambda: not any(map(toys.is_running, started)), seconds=60)
    assert "sequoia-node-" in held.read_text()
    [checkpoint] = Path("out").rglob("checkpoint.pt")
    assert 128 < torch.load(checkpoint, weights_only=True)["train_budget"]["total_spent"] < 256

    Path("hold").unlink()
    toys.train_inline(monkeypatch, tmp_path)
    assert main([*command, "out"]) == main([*command, "unbroken"]) == 0
    assert finished_runs("out") == finished_runs("unbroken")


@pytest.mark.slow
def test_scores_are_the_same_serially_in_parallel_and_on_a_cluster_that_loses_a_node(
    users_folder, on_loopback, tmp_path
):
    command = [*HELD, "--method", "ppo+ewc", "--seeds", "3"]

    def held_on(node):
        holders = {int(path.name.removeprefix("held-")) for path in tmp_path.glob("held-*")}
        return holders & {*toys.descendants(node)}

    with contextlib.ExitStack() as processes:
        program = [sys.executable, "-c", TWO_NODES]
        nodes = subprocess.Popen(program, env=on_loopback, stdout=subprocess.PIPE, text=True)
        processes.callback(kill_all, nodes)
        address, *raylets = nodes.stdout.readline().split()
        head, second = map(int, raylets)
        assert address.startswith("127.0.0.1:")
        variables = with_path(on_loopback, users_folder)
        driver = toys.start_sequoia(*command, "--ray", address, "--output", "ray", env=variables)
        processes.callback(kill_all, driver)
        wait_until(lambda: held_on(head) and held_on(second), driver)
        # Both runs' checkpoints have reached the driver, and neither has finished.
        wait_until(lambda: len(list(Path("ray").glob("*/*/Held/*/checkpoint.pt"))) == 2, driver)
        assert list(Path("ray").glob("*/*/Held/*/results.json")) == []
        kill_tree(second)
        Path("hold").unlink()
        said = driver.communicate(timeout=600)[0]
        assert driver.returncode == 0, said
    assert "starts over" not in said

    for jobs in "12":
        assert main([*command, "--jobs", jobs, "--output", f"jobs{jobs}"]) == 0
    assert len(finished_runs("ray")) == 6
    assert finished_runs("ray") == finished_runs("jobs1") == finished_runs("jobs2")
    names = [{path.name for path in Path(root).rglob("[!.]*")} for root in ("ray", "jobs1")]
    assert names[0] == names[1]


def test_an_address_without_ray_is_named(capsys, tmp_path, monkeypatch, on_loopback):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray_cluster, "_SECONDS_TO_ANSWER", 0.5)
    for name in on_loopback.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.setenv(name, on_loopback[name])
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{own.getsockname()[1]}"
        command = [*BENCH, "--method", "random", "--output", "out", "--ray", address]
        assert main(command) == 2
        assert f"cannot be reached at {address}" in capsys.readouterr().err
        own.listen()
        assert main(command) == 2
        assert f"No Ray cluster answers at {address}" in capsys.readouterr().err


def test_a_missing_extra_is_named(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert main([*BENCH, "--method", "random", "--output", str(tmp_path), "--ray", "local"]) == 2
    assert ".[ray]" in capsys.readouterr().err


def test_users_packages_and_neighbours_are_shipped(tmp_path, monkeypatch):
    wanted = [
        "shipped_one.py",
        "shipped_later.py",
        "shipped_pack/__init__.py",
        "shipped_pack/a.csv",
    ]
    for name in [*wanted, "json.py", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"# {name}")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("shipped_one", "shipped_pack"):
        monkeypatch.setitem(sys.modules, name, importlib.import_module(name))
    files = users_modules()
    assert {name: files[name].decode() for name in wanted} == {name: f"# {name}" for name in wanted}
    assert not {"json.py", "notes.txt", "sequoia/__init__.py", "torch/__init__.py"} & files.keys()


def test_a_nodes_files_stay_in_the_runs_folder(tmp_path):
    with pytest.raises(RunError, match="outside"):
        node.write_files(tmp_path / "run", {"../other": b""})
    assert list(tmp_path.iterdir()) == []
