import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from typing import ClassVar

import pytest
import torch

from sequoia.cli.main import main
from sequoia.experiments import load_results
from sequoia.methods import PPO
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT, Scripted, small

SMALL = "--train_steps_per_task 64 --batch_size 4 --test_episodes_per_task 2 --max_episode_steps 20"
RUN = f"--setting incremental_rl --method ppo --nb_tasks 2 --device cpu {SMALL}"


class Narrow(Scripted, target_setting=IncrementalRLSetting):
    @dataclass
    class HParams:
        gain: float = 1.0

    def __init__(self, hparams=None):
        super().__init__()
        self.hparams = hparams


class Drawing(Scripted):
    draws: ClassVar = []

    def __init__(self):
        super().__init__()
        self.draws.append(torch.rand(1).item())


class OutOfRange(Scripted):
    def get_actions(self, observations, action_space):
        return action_space.sample() + 5


@pytest.fixture
def sequoia(tmp_path, monkeypatch, capsys, no_plots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


def test_the_command_gives_what_python_gives(sequoia):
    code, out, err = sequoia(f"{RUN} --ppo.ent_coef 'cosine(0.5,0.01)' --output run")
    expected = small().apply(PPO(ent_coef="cosine(0.5,0.01)"))
    assert code == 0
    assert load_results("run") == expected
    assert out.splitlines()[:8] == expected.summary().splitlines()[:8]
    assert "128/128" in err
    assert "steps/s" in err


def test_each_run_without_an_output_gets_a_new_folder(sequoia, tmp_path):
    sequoia(RUN), sequoia(RUN)
    assert len(list(tmp_path.glob("runs/*/results.json"))) == 2


def test_flags_override_files_in_any_spelling(sequoia):
    code, *_ = sequoia(
        f"--SETTING={ROOT}/settings/my_tasks.yaml --method {ROOT}/methods/ppo_annealed.yaml "
        f"{SMALL} --PPO.Ent-Coef=1e-3 --ppo.multihead --ppo.hidden 8 9 "
        "--ppo.lr [[0, 1e-3], [1e2, 0]] --output run"
    )
    config = load_results("run").config
    options = config["method"]["options"]
    assert code == 0
    assert config["setting"]["train_steps_per_task"] == 64
    assert (options["ent_coef"], options["multihead"], options["hidden"]) == (0.001, True, [8, 9])
    assert (options["lr"], options["clip"]) == ("[[0,0.001],[100,0.0]]", "[[0,0.3],[100000,0.2]]")


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("settings/*"), *ROOT.glob("methods/*")]), ids=lambda path: path.name
)
def test_every_shipped_file_runs(sequoia, path):
    if path.parent.name == "methods":
        command = f"--method {path} --setting task_incremental_rl {SMALL}"
        command += " --dataset Pendulum-v1" * ("pendulum" in path.name)
    else:
        # A schedule with keys fixes its own budget, which large batches spend in a few steps.
        command = f"--setting {path} --method random --batch_size 10000 --max_episode_steps 5"
    assert sequoia(f"{command} --output run")[0] == 0
    assert load_results("run").env_steps["train"] > 0


def test_a_users_method_gets_flags(sequoia, tmp_path):
    assert sequoia(f"{RUN} --method {__name__}:Narrow --narrow.gain -1e-3 --output run")[0] == 0
    config = json.loads((tmp_path / "run/config.json").read_text())["config"]
    assert (config["method"]["name"], config["method"]["options"]) == ("Narrow", {"gain": -0.001})


def test_the_seed_covers_a_methods_constructor(sequoia):
    for seed in (0, 0, 1):
        sequoia(f"{RUN} --method {__name__}:Drawing --seed {seed}")
    assert Drawing.draws[0] == Drawing.draws[1] != Drawing.draws[2]


SIZES = [
    "nb_tasks",
    "train_steps_per_task",
    "test_episodes_per_task",
    "batch_size",
    "max_episode_steps",
]
SIZES += ["ppo.horizon", "ppo.epochs", "ppo.minibatches", "ppo.hidden"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{RUN} --setting incremental", "Did you mean 'incremental_rl'"),
        (f"{RUN} --method pp0", "Unknown Method 'pp0'. Did you mean 'ppo'"),
        (f"{RUN} --method ewc", "ewc is a strategy, which follows a learner"),
        (f"{RUN} --dataset Cartpole", "Did you mean 'CartPole-v"),
        (f"{RUN} --backend compiled", "Did you mean 'compile'"),
        (f"{RUN} --nb_task 2", "Unknown flag '--nb_task'. Did you mean '--nb_tasks'"),
        (f"{RUN} --ppo.gama 1", "Did you mean '--ppo.gamma'"),
        (f"{RUN} --lr 1", "Did you mean '--ppo.lr'"),
        (f"{RUN} --train_task_schedule '[{{lenght: 1}}]'", "Did you mean 'length'"),
        *[
            (f"{RUN} --{size} {value}", f"{size} must be")
            for size in SIZES
            for value in ("0", "-1", "nan", "-inf")
        ],
        (f"{RUN} --batch_size 65", "below one batch of 65"),
        (
            f"{RUN} --method {__name__}:Narrow --setting continual_rl",
            "does not apply to continual_rl",
        ),
        (f"{RUN} --ppo.multihead", "needs task labels in testing"),
        (f"{RUN} --ppo.lr 'cosin(1,0)'", "Did you mean 'cosine'"),
        (f"{RUN} --seed", "--seed needs a value"),
        (f"{RUN} --output a b", "--output takes one value"),
        (f"{RUN} --output /dev/null/run", "/dev/null/run cannot be written"),
        (f"{RUN} --output /dev/null", "It is a file"),
        (f"{RUN} --setting {ROOT}/settings/my_task.yaml", "Did you mean"),
        ("--setting incremental_rl", "--method is required"),
        ("--setting incremental_rl --metod ppo", "Did you mean '--method'"),
        ("--method ppo", "--setting is required"),
        ("lst", "Did you mean 'list'"),
        ("info", "info NAME"),
        ("info pppo", "Did you mean 'ppo'"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_leaves_nothing(sequoia, tmp_path, command, message):
    code, out, err = sequoia(command)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_absent_cuda(sequoia):
    code, _, err = sequoia(f"{RUN} --device cuda")
    assert code == 2
    assert "'cuda' is absent" in err


def test_a_wrong_action_exits_2_and_divergence_exits_1(sequoia):
    code, _, err = sequoia(f"{RUN} --method {__name__}:OutOfRange")
    assert code == 2
    assert "outside Discrete(2)" in err
    code, _, err = sequoia(f"{RUN} --ppo.lr 1e30")
    assert code == 1
    assert "diverged at step 64, in task 0" in err


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("list", ["multi_task_rl", "random", "MountainCarContinuous-v0"]),
        ("info PPO", ["--ppo.ent_coef", "continual_rl"]),
        ("info multi-task-rl", ["TaskIncrementalRLSetting, TraditionalRLSetting", "--nb_tasks"]),
        ("info minigrid-v2", ["Its arguments: {"]),
        ("info MinAtarFreeway-v1", ["'sticky_action_prob': 0.1", "mirrored"]),
        ("info cartpole-v1", ["masscart", "0.5 to 2.0"]),
        ("--method ppo --help", ["--ppo.horizon", "--dataset"]),
    ],
)
def test_list_info_and_help(sequoia, command, expected):
    code, out, _ = sequoia(command)
    assert code == 0
    assert [each for each in expected if each not in out] == []


def test_the_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sequoia", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--train_steps_per_task" in done.stdout
    assert "sequoia.cli.flags" in imported
    assert not imported & {"torch", "gymnasium", "matplotlib"}
