"""Small Methods and workers for the tests of grids, certificates and sweeps."""

import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from sequoia import Method, Options, Range, UsageError, option
from sequoia.experiments import load_results
from sequoia.experiments.grid import pool
from sequoia.experiments.grid.groups import train_together
from sequoia.results import Results

SMALL = {"nb_tasks": 2, "train_steps_per_task": 128, "batch_size": 4, "device": "cpu"}
SMALL |= {"test_episodes_per_task": 2, "max_episode_steps": 20}
SMALL_FLAGS = [word for name, value in SMALL.items() for word in (f"--{name}", str(value))]
BENCHMARK = """
benchmark: tiny-v1
dataset: CartPole-v1
tasks: [{}, {force_mag: -10}]
train_steps_per_task: 512
max_episode_steps: 20
random_score: 10
solved_score: 20
presets: {ppo: {horizon: 4, epochs: 1}}
"""
HELD_FLAGS = ["--method", "held:Held", "--held.horizon", "2", "--held.epochs", "1"]
_HELD = """
import dataclasses, os, time
from pathlib import Path
from sequoia.methods import PPO

class Held(PPO):
    def configure(self, setting):
        def log(**terms):
            setting.log(**terms)
            if self.agent.strategies.learner.task == 1 and HOLD.exists():
                HOLD.with_name(f"held-{os.getpid()}").write_text(__file__)
                time.sleep(2)

        super().configure(dataclasses.replace(setting, log=log))
"""


def write_held_method(folder, hold):
    """Write a user's module: a PPO that crawls through its second task while `hold` exists.

    Each process that it holds leaves a file beside `hold`, with the path of its copy of the module.
    """
    hold.touch()
    (folder / "held.py").write_text(f"{_HELD}\nHOLD = Path({str(hold)!r})\n")


class Dial(Method):
    """Balances the pole for `level` * 100 steps of an episode, and then lets it fall."""

    @dataclass(frozen=True)
    class HParams(Options):
        level: float = option(0.02, search=Range(0.01, 1, log=True))
        diverges_above: float = option(2.0)
        #: A file with a line for each coming call of `fit`: die, raise, interrupt, or - for none.
        mishaps: str = option("")

    def configure(self, setting):
        self._log = setting.log

    def fit(self, train_env, valid_env):
        if self.hparams.level > self.hparams.diverges_above:
            self._log(loss=float("nan"))
        if self.hparams.mishaps and (mishap := _take_mishap(Path(self.hparams.mishaps))):
            if mishap == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if mishap == "interrupt" else ZeroDivisionError("bad\nluck")

    def get_actions(self, observations, action_space):
        self._steps = torch.where(observations.done, 0, getattr(self, "_steps", 0) + 1)
        balancing = observations.x[:, 2] + observations.x[:, 3] > 0
        return (balancing | (self._steps >= 100 * self.hparams.level)).long()


class Drawn(Dial):
    """Its constructor draws, as one that makes weights would."""

    def __init__(self, hparams=None):
        super().__init__(hparams)
        self._drawn = torch.rand(1).item()

    def fit(self, train_env, valid_env):
        self._log(drawn=self._drawn)


class Choosy(Dial):
    def configure(self, setting):
        if not setting.assumptions.labels_in_testing:
            raise UsageError("It wants labels.")
        super().configure(setting)


def _take_mishap(path):
    """Take the first line of the file, which is for this call of `fit`."""
    first, *rest = path.read_text().splitlines() or ["-"]
    path.write_text("\n".join(rest))
    return None if first == "-" else first


class InlineWorker:
    """Trains in the test's process, which saves the seconds that a new one takes to start."""

    def __init__(self, trained):
        self._trained = trained

    def is_ready(self):
        return True

    def start(self, packed_run, folder):
        job, extras = pickle.loads(packed_run)
        if len(job) > 1:
            self._trained.append([run.folder for run in job])
            self._outcome = train_together(job, folder, extras)
        else:
            self._trained.append(job[0].folder)
            self._outcome = job[0].train(folder, extras)

    def poll(self):
        return self._outcome

    def close(self):
        pass


def train_inline(monkeypatch, tmp_path):
    """Return the list that each trained run's folder is added to, or a group's list of them."""
    trained = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Results, "make_plots", lambda _: {})
    monkeypatch.setattr(pool, "_SECONDS_BETWEEN_POLLS", 0)
    monkeypatch.setattr(pool, "LocalWorker", lambda *_: InlineWorker(trained))
    return trained


def finished_runs(root):
    """Each finished run's Results and its log without times, by its folder within `root`."""
    runs = {}
    for path in Path(root).rglob("results.json"):
        results = load_results(path.parent)
        log = [line | {"wall_seconds": 0} for line in results.train_log]
        runs[path.parent.relative_to(root).as_posix()] = results, log
    return runs


def start_sequoia(*arguments, **options):
    command = [sys.executable, "-m", "sequoia", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell has its background jobs ignore Ctrl-C, and they pass that on.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, **pipes | options)


def wait_until(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answer


def descendants(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            children = list(map(int, path.read_text().split()))
        except OSError:
            continue
        for child in children:
            found += [child, *descendants(child)]
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
