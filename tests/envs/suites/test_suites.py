"""Each suite's environments, against the package's own, and each benchmark from end to end."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tomllib

import gymnasium
import numpy as np
import pytest

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.config.extras import EXTRAS, is_installed
from sequoia.config.options import options_as_json
from sequoia.envs import make_batched_env
from sequoia.envs.gymnasium.factories import make_env
from sequoia.experiments import evaluate_run, load_results
from sequoia.methods import RandomMethod
from sequoia.methods.registry import METHODS
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.benchmarks import read_benchmark
from sequoia.settings.benchmarks.on_suites import ON_SUITES
from sequoia.settings.plan import plan_run
from tests.helpers import ROOT, Scripted

needs_minigrid = pytest.mark.skipif(not is_installed("minigrid"), reason="needs the extra minigrid")


def play(env, seed, actions):
    """Return the observations and rewards of one episode, or of as much as `actions` lasts."""
    observations, rewards = [env.reset(seed=seed)[0]], []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        if terminated or truncated:
            break
    return np.array(observations), rewards


@pytest.fixture
def no_extras(monkeypatch):
    modules, find = {name for each in EXTRAS.values() for name in each}, importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n in modules else find(n))


def test_the_extras_are_those_of_the_package():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert declared["optional-dependencies"].keys() - {"dev", "docs"} == EXTRAS.keys()


def test_listing_loads_no_suite():
    program = (
        "import sys; from sequoia.cli.main import main; main(['list']); main(['info', 'cw20-v1'])\n"
        "print(sorted({'mujoco', 'metaworld', 'minigrid', 'minatar', 'ale_py'} & {*sys.modules}))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "Score: success rate" in output
    assert output.endswith("\n[]\n")


@pytest.mark.usefixtures("no_extras")
def test_without_extras_the_list_says_what_is_missing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main(["list"]) == main(["info", "atari-6-v1"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert 'minatar no pip install -e ".[minatar]"' in lines
    assert next(each for each in lines if each.startswith("cw10-v1")).endswith(
        "not certified metaworld (missing)"
    )
    assert 'Extra: atari, not installed. In a clone, run: pip install -e ".[atari]"' in lines


@pytest.mark.usefixtures("no_extras")
@pytest.mark.parametrize(
    ("flag", "value", "extra"),
    [
        ("--benchmark", "cw20-v1", "metaworld"),
        ("--benchmark", "walker2d-gravity-v1", "mujoco"),
        ("--benchmark", "minigrid-v1", "minigrid"),
        ("--dataset", "minatar/breakout", "minatar"),
        ("--dataset", "atari/pong atari/krull", "atari"),
        ("--dataset", "Hopper-v5", "mujoco"),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(flag, value, extra, capsys):
    assert main(["--setting", "incremental_rl", "--method", "ppo", flag, value]) == 2
    assert f'pip install -e ".[{extra}]"' in capsys.readouterr().err


@needs_minigrid
def test_minigrid_shows_the_agents_view_and_pays_as_minigrid_does():
    env, actions = make_env("minigrid/Empty-5x5"), [2, 2, 1, 2, 2]
    views, rewards = play(env, 0, actions)
    assert (views.shape, views.dtype) == ((6, 56, 56, 3), np.uint8)
    assert rewards == [0, 0, 0, 0, 1 - 0.9 * 5 / 100]
    door = make_env("minigrid/DoorKey-9x9")
    assert len(play(door, 0, [0] * 200)[1]) == 100
    assert (door.unwrapped.width, door.unwrapped.height) == (9, 9)


@needs_minigrid
def test_a_suites_id_is_forgiving_and_reaches_workers():
    with make_batched_env("minigrid/empty_5x5", 2, num_workers=1) as env:
        assert env.reset(seed=0)[0].shape == (2, 56, 56, 3)
    with pytest.raises(UsageError, match="Did you mean 'DoorKey-9x9'"):
        IncrementalRLSetting(dataset="minigrid/DorKey-9x9")


@needs_minigrid
def test_fewer_tasks_take_the_first_environments_and_keep_the_constants():
    for given in ({}, {"dataset": "[minigrid/DoorKey-9x9]", "max_episode_steps": 100}):
        setting = IncrementalRLSetting(benchmark="minigrid-v1", nb_tasks=1, **given)
        plan = plan_run(setting, RandomMethod())
        assert plan.config["setting"]["dataset"] == ["minigrid/DoorKey-9x9"]
        assert (plan.benchmark.modified, plan.benchmark.solved_scores) == (["nb_tasks"], [1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("game", ["asterix", "breakout", "freeway", "seaquest", "space_invaders"])
def test_minatar_is_the_packages_game_with_empty_channels_added(game):
    env, actions = make_env(f"minatar/{game}"), np.random.default_rng(0).integers(6, size=300)
    own = gymnasium.make(f"MinAtar/{game.title().replace('_', '')}-v0")
    (padded, rewards), (frames, own_rewards) = play(env, 3, actions), play(own, 3, actions)
    assert (env.action_space.n, padded.shape[1:], rewards) == (6, (10, 10, 10), own_rewards)
    np.testing.assert_array_equal(padded[..., : frames.shape[-1]], frames)
    assert not padded[..., frames.shape[-1] :].any()


@pytest.mark.slow
def test_atari_is_the_classic_game_without_frame_skip_and_with_dqns_preprocessing():
    env, actions = make_env("atari/space_invaders"), np.random.default_rng(0).integers(18, size=200)
    own = gymnasium.make("SpaceInvadersNoFrameskip-v4", full_action_space=True)
    own = gymnasium.wrappers.AtariPreprocessing(own)
    (stacks, rewards), (frames, own_rewards) = play(env, 3, actions), play(own, 3, actions)
    assert (env.action_space.n, stacks.shape[1:], rewards) == (18, (4, 84, 84), own_rewards)
    assert max(rewards) > 1
    np.testing.assert_array_equal(stacks[:, -1], frames)
    np.testing.assert_array_equal(stacks[3:, 0], frames[:-3])


@pytest.mark.slow
def test_meta_world_shows_a_goal_that_is_new_in_each_episode_and_follows_the_seed():
    env, actions = make_env("metaworld/push"), np.zeros((300, 4))
    first, rewards = play(env, 0, actions)
    assert len(rewards) == 200
    np.testing.assert_array_equal(first[-1, -3:], env.unwrapped._target_pos)
    assert np.abs(play(env, None, actions[:1])[0][-1, -3:] - first[-1, -3:]).max() > 1e-3
    np.testing.assert_array_equal(play(make_env("metaworld/push"), 0, actions)[0], first)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Constant")
def test_meta_worlds_own_expert_succeeds_in_its_task_alone():
    expert = importlib.import_module("metaworld.policies").ENV_POLICY_MAP["window-close-v3"]()

    def act(observations):
        return np.clip([expert.get_action(x) for x in observations.x.numpy()], -1, 1)

    dataset = ["metaworld/window-close", "metaworld/hammer"]
    options = {"score": "success", "batch_size": 1, "test_episodes_per_task": 2, "num_workers": 0}
    setting = IncrementalRLSetting(dataset=dataset, train_steps_per_task=1, **options)
    assert setting.apply(Scripted(act=act)).objective_matrix == [[1, 0]] * 2


@pytest.mark.parametrize("learner", ["sb3_ppo", "appo"])
@pytest.mark.parametrize("name", ON_SUITES)
def test_a_learner_does_not_get_cartpoles_options_on_a_suite(name, learner):
    kind, benchmark = METHODS.find(learner), read_benchmark(name)
    method = kind()
    method.adopt_presets(benchmark.presets)
    clipped = {"clip_rewards": 1} if (name, learner) == ("atari-6-v2", "appo") else {}
    assert options_as_json(method.hparams) == options_as_json(kind(**clipped).hparams)
    assert learner in benchmark.untuned


# A fit call for each task is followed by a test on all, which the longer sequences do without.
SMALL_RUNS = {
    "cw10-v1": "multi_task_rl sac --sac.multihead true --sac.warmup_steps 100 "
    "--sac.learning_starts 100 --sac.updates_per_step 0.01 --train_steps_per_task 200",
    "cw20-v1": "discrete_task_agnostic_rl ppo --batch_size 1 --train_steps_per_task 200",
    "halfcheetah-gravity-v1": "continual_rl ppo --batch_size 1 --train_steps_per_task 256",
    "hopper-gravity-v1": "incremental_rl ppo+ewc --batch_size 2 --train_steps_per_task 256",
    "walker2d-gravity-v1": "continual_rl ppo --batch_size 2 --train_steps_per_task 256",
    "minigrid-v1": "incremental_rl ppo --batch_size 1 --train_steps_per_task 128",
    "minatar-v1": "task_incremental_rl ppo+clone --batch_size 2 --train_steps_per_task 256",
    "atari-6-v1": "discrete_task_agnostic_rl ppo --batch_size 1 --train_steps_per_task 8",
}
SMALL_RUNS |= {
    f"{name}-v2": SMALL_RUNS[f"{name}-v1"] for name in ("minigrid", "minatar", "atari-6")
}
IN_CI = ("minigrid-v1",)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.slow) for n in ON_SUITES]
)
def test_each_benchmark_runs_from_end_to_end_with_no_display(name, tmp_path, monkeypatch):
    benchmark = read_benchmark(name)
    if name in IN_CI and not all(map(is_installed, benchmark.extras)):
        pytest.skip("needs its extra")
    for variable in {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        monkeypatch.delenv(variable)
    setting, method, *flags = SMALL_RUNS[name].split()
    flags += ["--test_episodes_per_task", "1", "--num_workers", "0", "--backend", "eager"]
    run = ["--setting", setting, "--method", method, "--benchmark", name, *flags]
    assert main([*run, "--output", str(tmp_path)]) == 0

    results = load_results(tmp_path)
    stages = len(benchmark.tasks) * benchmark.cycles
    assert results.benchmark.modified == ["train_steps_per_task", "test_episodes_per_task"]
    assert results.env_steps["train"] == stages * results.config["setting"]["train_steps_per_task"]
    assert (results.score, results.is_normalized) == (benchmark.score, bool(benchmark.random_score))
    assert results.versions.keys() >= {each.replace("atari", "ale-py") for each in benchmark.extras}
    assert len(results.objective_matrix[-1]) == len(benchmark.tasks)
    assert json.loads((tmp_path / "train_log.jsonl").read_text().splitlines()[-1])["env_steps"]
    assert (tmp_path / "task_matrix.png").exists()
    if name != "cw20-v1":
        assert evaluate_run(tmp_path).scores == results.objective_matrix[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_SUITES)
def test_each_is_written_as_it_would_be_read(name):
    written = read_benchmark(name)
    read = type(written)(name="copy-v1", **ON_SUITES[name]())
    assert read.fingerprint == written.fingerprint
