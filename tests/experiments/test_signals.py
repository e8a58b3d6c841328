"""Ctrl-C and SIGTERM save and stop; SIGKILL loses only the steps since a checkpoint."""

import os
import random
import signal
import subprocess
import sys
import threading
import time

import gymnasium
import pytest

from sequoia.cli.main import main
from sequoia.experiments import load_results, run_in_folder
from sequoia.experiments.checkpoints import latest_checkpoint
from sequoia.methods import BaseMethod, RandomMethod
from sequoia.parallel.signals import Interrupted
from sequoia.settings.monitor import Monitor
from tests.experiments.breaks import assert_same_run, ppo
from tests.helpers import Scripted, small

pytestmark = pytest.mark.usefixtures("no_plots")
SIGNALS = (signal.SIGINT, signal.SIGTERM)


@pytest.fixture(autouse=True)
def usual_handlers():
    # A test run in the background of a shell starts with SIGINT ignored.
    usual = [signal.default_int_handler, signal.SIG_DFL]
    before = list(map(signal.signal, SIGNALS, usual))
    yield
    assert list(map(signal.signal, SIGNALS, before)) == usual


class SignalAt(Monitor):
    def __init__(self, number, *steps):
        self._number, self._steps = number, steps

    def on_steps(self, env_steps, capture_seconds):
        if env_steps in self._steps:
            signal.raise_signal(self._number)


@pytest.mark.covering
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("make", [ppo, lambda: BaseMethod(horizon=4, hidden=[8])])
def test_a_signal_saves_after_the_update_and_stops(make, number, code, tmp_path):
    with pytest.raises(Interrupted, match="is saved at step 32") as stop:
        run_in_folder(small(), make(), tmp_path, monitors=[SignalAt(number, 20)])
    assert stop.value.exit_code == code
    assert_same_run(run_in_folder(small(), make(), tmp_path), small().apply(make()))


def test_a_second_signal_stops_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("sequoia.parallel.signals.SECONDS_OF_ONE_REQUEST", 0)
    with pytest.raises(Interrupted, match="is saved at step 64"):
        run_in_folder(small(), ppo(), tmp_path, monitors=[SignalAt(signal.SIGINT, 84, 88)])


def test_with_nothing_to_save_it_stops_at_once(tmp_path):
    def fit(view, train_env, valid_env):
        for _ in train_env:
            train_env.send(train_env.action_space.sample())
            steps.append(None)

    steps = []
    with pytest.raises(Interrupted, match="would start over"):
        run_in_folder(small(), Scripted(fit), tmp_path, monitors=[SignalAt(signal.SIGTERM, 20)])
    assert len(steps) == 4


def test_an_ignored_signal_stays_ignored(tmp_path):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    results = run_in_folder(small(), ppo(), tmp_path, monitors=[SignalAt(signal.SIGINT, 20)])
    assert signal.signal(signal.SIGINT, signal.default_int_handler) == signal.SIG_IGN
    assert results.env_steps["train"] == 128


def test_a_run_outside_the_main_thread_needs_no_handlers(tmp_path):
    thread = threading.Thread(target=run_in_folder, args=(small(), RandomMethod(), tmp_path))
    thread.start()
    thread.join()
    assert load_results(tmp_path) == small().apply(RandomMethod())


def test_a_signal_with_worker_processes(tmp_path):
    setting = small(dataset=lambda: gymnasium.make("CartPole-v1"), num_workers=1, nb_tasks=1)
    with pytest.raises(Interrupted, match="is saved at step 32"):
        run_in_folder(setting, ppo(), tmp_path, monitors=[SignalAt(signal.SIGTERM, 20)])
    results = run_in_folder(setting, ppo(), tmp_path)
    assert [line["env_steps"] for line in results.train_log] == [16, 32, 48, 64]
    assert "episodes restarted" in results.notes[0]


def test_the_command_exits_143_and_says_how_to_go_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = "--setting continual_rl --method random --nb_tasks 1 --train_steps_per_task 640".split()  # noqa: SIM905
    with monkeypatch.context() as patched:
        hook = SignalAt(signal.SIGTERM, 256).on_steps
        patched.setattr("sequoia.settings.progress.ProgressDisplay.on_steps", staticmethod(hook))
        assert main(words) == 143
    (folder,) = tmp_path.glob("runs/*")
    assert f"--output runs/{folder.name}" in capsys.readouterr().err
    assert main([*words, "--output", str(folder)]) == 0
    assert "Resuming from the checkpoint at step 256" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "compile"])
def test_ten_kills_at_random_moments_change_nothing(backend, tmp_path):
    options = (
        "--setting incremental_rl --method ppo+ewc --nb_tasks 3 --train_steps_per_task 16000 "
        "--batch_size 16 --ppo.horizon 16 --ppo.lr linear(0.003,0) --ppo.ent_coef cosine(0.05,0) "
        "--ewc.strength 10 --eval_every 7000 --test_episodes_per_task 4 --max_episode_steps 100 "
        f"--device cpu --backend {backend}"
    )
    command = [sys.executable, "-m", "sequoia", *options.split(), "--output"]
    subprocess.run([*command, tmp_path / "unbroken"], check=True, capture_output=True)
    folder, chance = tmp_path / "killed", random.Random(0)
    command += [folder, "--checkpoint_every", "512"]
    log, partial = folder / "train_log.jsonl", folder / ".checkpoint.pt.partial"

    def wait_until(has_happened):
        while not has_happened():
            assert process.poll() is None, process.stderr.read()
            os.sched_yield() if is_in_a_write else time.sleep(0.002)

    def log_size():
        return log.stat().st_size if log.exists() else 0

    full_size = (tmp_path / "unbroken/train_log.jsonl").stat().st_size
    saved_at, kills_in_a_write = [], 0
    for kill in range(10):
        size = full_size * (kill + chance.random()) / 12
        partial.unlink(missing_ok=True)
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                is_in_a_write = False
                wait_until(lambda size=size: log_size() > size)
                if is_in_a_write := kill % 2 == 1:
                    wait_until(partial.exists)
                else:
                    time.sleep(chance.uniform(0, 0.05))
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_in_a_write += partial.exists()
        saved = latest_checkpoint(folder)
        saved_at.append(saved["train_budget"]["total_spent"] if saved else 0)
    print(f"Resumed at {saved_at}; {kills_in_a_write} kills came in a write.")
    assert kills_in_a_write > 0
    assert len(set(saved_at)) > 5
    subprocess.run(command, check=True, capture_output=True)
    assert_same_run(load_results(folder), load_results(tmp_path / "unbroken"))
