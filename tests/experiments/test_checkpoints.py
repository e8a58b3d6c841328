"""Damaged files, full disks, other processes and other releases."""

import json
import resource
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from sequoia import Options, RunError, UsageError, option
from sequoia.cli.main import main
from sequoia.core.files import write_json
from sequoia.experiments import load_results, run_in_folder
from sequoia.experiments.checkpoints import DamagedCheckpoint, read_checkpoint, write_checkpoint
from sequoia.methods import EWC, RandomMethod
from sequoia.settings.monitor import Monitor
from tests.experiments.breaks import CrashAfter, assert_same_run, contents, crash, ppo
from tests.helpers import small

pytestmark = pytest.mark.usefixtures("no_plots")


class Resumes(Monitor):
    at = None

    def on_resume(self, history):
        self.at = history.env_steps


@pytest.fixture(scope="module")
def unbroken():
    return small().apply(ppo())


def go_on(folder):
    monitor = Resumes()
    return run_in_folder(small(), ppo(), folder, monitors=[monitor]), monitor.at


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[int(position * (len(content) - 1))] ^= 1
    path.write_bytes(content)


def test_any_changed_byte_or_cut_is_noticed(tmp_path):
    path = tmp_path / "checkpoint.pt"
    content = {"format_version": 1, "config": {}, "method": torch.arange(9.0)}
    write_checkpoint(tmp_path / "whole.pt", content)
    packed = (tmp_path / "whole.pt").read_bytes()
    path.write_bytes(packed)
    assert read_checkpoint(path)["method"].tolist() == list(range(9))
    for index in range(0, len(packed), 7):
        changed = packed[:index] + bytes([packed[index] ^ 1]) + packed[index + 1 :]
        for damaged in (changed, packed[:index]):
            path.write_bytes(damaged)
            with pytest.raises(DamagedCheckpoint):
                read_checkpoint(path)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    whole = (tmp_path / "checkpoint.previous.pt").read_bytes()
    flip(tmp_path / "checkpoint.pt", 0.5)
    with pytest.warns(UserWarning, match=r"checkpoint\.pt is damaged.*the one before"):
        crash(small(), ppo(), tmp_path, 16)
    assert (tmp_path / "checkpoint.previous.pt").read_bytes() == whole
    results, resumed_at = go_on(tmp_path)
    assert resumed_at == 96
    assert_same_run(results, unbroken)
    assert_same_run(load_results(tmp_path), unbroken)
    assert not (tmp_path / "checkpoint.previous.pt").exists()


def test_a_kill_between_the_two_renames_loses_one_checkpoint(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    (tmp_path / "checkpoint.pt").replace(tmp_path / "checkpoint.previous.pt")
    (tmp_path / ".checkpoint.pt.partial").write_bytes(b"half")
    with (tmp_path / "train_log.jsonl").open("a") as log:
        log.write('{"env_steps": 112, "wall')
    results, resumed_at = go_on(tmp_path)
    assert resumed_at == 96
    assert_same_run(load_results(tmp_path), results)
    assert_same_run(results, unbroken)


def test_with_both_damaged_the_run_starts_over(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    flip(tmp_path / "checkpoint.pt", 0)
    (tmp_path / "checkpoint.previous.pt").write_bytes(b"")
    with pytest.warns(UserWarning, match="damaged|starts over") as heard:
        results, resumed_at = go_on(tmp_path)
    assert (len(heard), resumed_at) == (3, None)
    assert_same_run(results, unbroken)


def test_a_damaged_log_costs_no_training(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    flip(tmp_path / "train_log.jsonl", 0.5)
    damaged = (tmp_path / "train_log.jsonl").read_bytes()
    results, resumed_at = go_on(tmp_path)
    assert (resumed_at, results.test_returns) == (96, unbroken.test_returns)
    assert results.notes == ["The log was damaged, and begins at step 96."]
    assert [line["env_steps"] for line in load_results(tmp_path).train_log] == [112, 128]
    assert (tmp_path / "train_log.1.jsonl").read_bytes() == damaged


@pytest.mark.parametrize("name", ["checkpoint.pt", "config.json"])
def test_a_newer_format_is_refused_by_name(name, tmp_path):
    crash(small(), ppo(), tmp_path, 40)
    newer = {"format_version": 2}
    (write_checkpoint if ".pt" in name else write_json)(tmp_path / name, newer)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=f"{name} has format_version 2"):
        go_on(tmp_path)
    assert contents(tmp_path) == before


def test_another_runs_checkpoint_is_refused(tmp_path):
    crash(small(), ppo(), tmp_path / "own", 20)
    crash(small(seed=1), ppo(), tmp_path / "other", 20)
    (tmp_path / "other/checkpoint.pt").replace(tmp_path / "own/checkpoint.pt")
    with pytest.raises(UsageError, match=r"checkpoint .* different run: setting\.seed is 1"):
        go_on(tmp_path / "own")


def test_tasks_that_are_now_sampled_differently_are_refused(tmp_path, monkeypatch):
    crash(small(), ppo(), tmp_path, 20)
    monkeypatch.setattr("sequoia.settings.rl.setting.derive_seed", lambda *_: 7)
    with pytest.raises(UsageError, match="its tasks are other ones"):
        go_on(tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["checkpoint.pt", "results.json"])
def test_a_full_disk_destroys_nothing(name, tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    before = contents(tmp_path)
    (tmp_path / f".{name}.partial").symlink_to("/dev/full")
    with pytest.raises(RunError, match="No space left"):
        go_on(tmp_path)
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    assert after["train_log.jsonl"].startswith(before["train_log.jsonl"])
    assert before["checkpoint.pt"] in (after["checkpoint.pt"], after["checkpoint.previous.pt"])
    assert_same_run(go_on(tmp_path)[0], unbroken)


def test_a_disk_that_fills_in_the_middle_of_a_line(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Fill(Monitor):
        def on_steps(self, *_):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + 10, limits[1]))

        def on_end(self, results):
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    size = (tmp_path / "train_log.jsonl").stat().st_size
    with pytest.raises(RunError, match="cannot be written"):
        run_in_folder(small(), ppo(), tmp_path, monitors=[Fill()])
    assert (tmp_path / "train_log.jsonl").stat().st_size == size + 10
    go_on(tmp_path)
    assert_same_run(load_results(tmp_path), unbroken)


def test_a_second_process_is_refused_until_the_first_dies(tmp_path, unbroken):
    crash(small(), ppo(), tmp_path, 100)
    before = contents(tmp_path)
    hold = "import filelock, sys; l = filelock.FileLock(sys.argv[1]); l.acquire(); print(); input()"
    command = [sys.executable, "-uc", hold, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(UsageError, match="Another process is running"):
            go_on(tmp_path)
        assert contents(tmp_path) | {".lock": b""} == before | {".lock": b""}
        first.kill()
    assert_same_run(go_on(tmp_path)[0], unbroken)


def forget_options(folder, forget):
    """Make the folder look as if an earlier release had written it."""
    stored = json.loads((folder / "config.json").read_text())
    saved = read_checkpoint(folder / "checkpoint.pt")
    for config in (stored["config"], saved["config"]):
        forget(config)
    (folder / "config.json").write_text(json.dumps(stored))
    write_checkpoint(folder / "checkpoint.pt", saved)


def test_options_that_a_later_release_added_count_as_at_their_defaults(tmp_path):
    def forget(config):
        del config["setting"]["env_timeout"], config["setting"]["valid_steps_per_task"]
        del config["method"]["options"]["gamma"], config["method"]["strategies"]["ewc"]["decay"]

    crash(small(), ppo(EWC(samples=8)), tmp_path, 40)
    forget_options(tmp_path, forget)
    for setting, method, message in (
        (small(valid_steps_per_task=8), ppo(EWC(samples=8)), "valid_steps_per_task is None there"),
        (small(), ppo(EWC(samples=8), gamma=0.5), "gamma is 0.99 there and 0.5"),
        (small(), ppo(EWC(samples=8, decay=0.5)), "decay is 0.9 there and 0.5"),
    ):
        with pytest.raises(UsageError, match=message):
            run_in_folder(setting, method, tmp_path)
    results = run_in_folder(small(), ppo(EWC(samples=8)), tmp_path, monitors=[CrashAfter(96)])
    assert_same_run(results, small().apply(ppo(EWC(samples=8))))


def test_a_run_goes_on_with_another_timeout(tmp_path):
    crash(small(), ppo(), tmp_path, 40)
    results = run_in_folder(small(env_timeout=None), ppo(), tmp_path, monitors=[CrashAfter(96)])
    assert_same_run(results, small(env_timeout=None).apply(ppo()))


def test_a_refusal_lists_every_difference_and_its_flags_continue_the_run(tmp_path, capsys):
    setting = small(train_steps_per_task=32, train_task_schedule=[{}, {"length": 1}], seed=2)
    crash(setting, ppo(EWC(samples=8)), tmp_path, 40)
    command = ["--setting", "task_incremental_rl", "--method", "ppo+ewc", "--output", str(tmp_path)]
    assert main([*command, "--eval_every", "9000"]) == 2
    flags = capsys.readouterr().err.partition("to continue it give: ")[2]
    assert main([*command[2:], *shlex.split(flags)]) == 0
    assert_same_run(load_results(tmp_path), setting.apply(ppo(EWC(samples=8))))


def test_an_option_that_the_stored_run_has_and_this_release_lacks_is_refused(tmp_path):
    class Mine(RandomMethod):
        @dataclass(frozen=True, kw_only=True)
        class HParams(Options):
            gain: float = option(1.0)

    crash(small(), Mine(), tmp_path, 8)
    forget_options(tmp_path, lambda config: config["method"]["options"].update(bias=2))
    with pytest.raises(UsageError, match="bias is 2 there and None here"):
        run_in_folder(small(), Mine(), tmp_path)


def test_a_state_dict_that_raises_costs_only_checkpoints(tmp_path):
    method = RandomMethod()
    method.state_dict = lambda: 1 / 0
    with pytest.warns(UserWarning, match=r"No checkpoint was saved \(ZeroDivisionError") as heard:
        results = run_in_folder(small(), method, tmp_path, checkpoint_every=8)
    assert ["state_bytes" in str(each.message) for each in heard] == [False, True]
    assert results.costs["state_bytes"] is None
    assert results == small().apply(RandomMethod())
