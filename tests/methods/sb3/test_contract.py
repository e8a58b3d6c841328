"""What every Stable-Baselines3 Method promises a Setting."""

import subprocess
import sys
import tempfile
from functools import partial

import pytest

from sequoia import RunError, UsageError
from sequoia.cli.main import main
from sequoia.experiments import evaluate_run, run_in_folder
from sequoia.methods import EWC, check_method
from sequoia.methods.checking.resuming import flatten
from sequoia.methods.sb3 import SB3PPO
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import on_gpu, small, without_times
from tests.methods.sb3.agents import TINY, dataset_for
from tests.thinning import slow_except

EVERYTHING_ON = {
    "normalize_observations": True,
    "normalize_rewards": True,
    "deterministic": False,
    "learning_rate": "linear(0.01,0)",
    "log_every": 20,
}
BRIEF = {"batch_size": 2, "train_steps_per_task": 38, "max_episode_steps": 5}


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize(
    ("setting", "options"),
    [
        (ContinualRLSetting, EVERYTHING_ON),
        pytest.param(
            IncrementalRLSetting,
            {"restart_schedules": True, "learning_rate": "linear(0.01,0)"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_repeats_saves_and_resumes_exactly(name, setting, options):
    make = partial(TINY[name], **options)
    (run,) = check_method(make, dataset=dataset_for(name), settings=[setting], **BRIEF)
    assert (run.checks, run.train_steps) == (("same seed", "state", "resume"), 76)


def test_a_replay_that_has_wrapped_around_resumes_exactly():
    make = partial(TINY["sb3_dqn"], buffer_size=14, restart_schedules=True)
    (run,) = check_method(make, dataset="CartPole-v1", settings=[IncrementalRLSetting], **BRIEF)
    assert "resume" in run.checks


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_it_passes_the_whole_of_check_method(name):
    passed = {run.setting for run in check_method(TINY[name]) if "resume" in run.checks}
    assert passed == set(SETTINGS)


@pytest.mark.parametrize("name", TINY)
def test_it_spends_the_whole_budget_of_every_setting(name):
    for setting in SETTINGS.values():
        method = TINY[name]()
        options = {"batch_size": 3, "train_steps_per_task": 15, "max_episode_steps": 3}
        results = small(setting, dataset=dataset_for(name), **options).apply(method)
        assert results.env_steps["train"] == method.model.num_timesteps == 30
        assert any("loss" in term for term in results.train_log[-1])


@pytest.mark.parametrize("name", slow_except(TINY, *list(TINY)[::2]))
def test_tests_inside_a_step_change_nothing_and_the_seed_does(name):
    def run(**options):
        method = TINY[name](**EVERYTHING_ON)
        results = small(dataset=dataset_for(name), **BRIEF | options).apply(method)
        return flatten(method.state_dict()), without_times(results.train_log)

    plain = run()
    assert run(eval_every=11) == plain
    assert run(seed=1)[1] != plain[1]


@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
@pytest.mark.filterwarnings("ignore:You are trying to run")
@pytest.mark.parametrize("name", TINY)
def test_a_stored_run_repeats_its_test_and_leaves_no_other_folder(
    name, device, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("sequoia.results.Results.make_plots", lambda results: {})
    setting = small(dataset=dataset_for(name), device=device, **BRIEF)
    results = run_in_folder(setting, TINY[name](**EVERYTHING_ON), tmp_path / "run")
    assert evaluate_run(tmp_path / "run").test_returns == results.test_returns[-1]
    assert not list(tmp_path.glob("SB3*"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TINY)
def test_divergence_is_reported_as_such(name):
    with pytest.raises(RunError, match="diverged"):
        small(dataset=dataset_for(name)).apply(TINY[name](learning_rate=1e30))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sb3_ppo+ewc", "sb3_ppo takes no strategies"),
        ("sb3_sac", "handles Box actions, and those of CartPole-v1 are Discrete"),
        ("sb3_td3", "handles Box actions"),
        ("sb3_dqn --dataset Pendulum-v1", "handles Discrete actions"),
        ("sb3_dqn --sb3_dqn.gradient_steps 0", "would never learn"),
        ("sb3_dqn --sb3_dqn.exploration_rate linear(2,0)", "sb3_dqn.exploration_rate"),
        ("sb3_sac --sb3_sac.ent_coef often", "sb3_sac.ent_coef"),
        ("sb3_dqn --sb3_dqn.buffer_size 1e12 --train_steps_per_task 1e11", "buffer_size of"),
    ],
)
def test_a_mistake_exits_2_before_training(flags, message, tmp_path, capsys):
    assert main(f"--setting incremental_rl --output {tmp_path} --method {flags}".split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "train_log.jsonl").exists()


def test_strategies_are_refused_in_python_too():
    with pytest.raises(UsageError, match="sb3_ppo takes no strategies"):
        SB3PPO(strategies=[EWC()])


def test_without_the_extra_it_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(UsageError, match=r"sb3_ppo needs the extra sb3.*pip install .*\[sb3\]"):
        SB3PPO()


@pytest.mark.slow
def test_the_library_loads_only_when_it_is_used():
    code = "import sys, sequoia.methods; print('stable_baselines3' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
