"""The task attributes of MuJoCo environments, against models that were compiled with them."""

import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from sequoia import UsageError
from sequoia.envs import MultiTaskEnvironment, PixelObservationWrapper
from sequoia.envs.wrappers.attributes import SCALES
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting
from tests.helpers import Scripted, small
from tests.thinning import slow_except

mujoco = pytest.importorskip("mujoco")
BODIES = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"]
STEPS = 40


def trajectory(env):
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, *env.action_space.shape))
    return np.array([env.step(action)[0] for action in actions])


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("body", BODIES)
def test_each_attribute_changes_the_trajectory_and_returns_to_its_default(body, name):
    unchanged = trajectory(gymnasium.make(body))
    env = MultiTaskEnvironment(gymnasium.make(body), {0: {name: 0.5}, STEPS: {}})
    assert np.abs(trajectory(env) - unchanged).max() > 0.1
    np.testing.assert_array_equal(trajectory(env), unchanged)


@pytest.mark.parametrize(
    ("name", "pattern", "edited"),
    [
        ("gravity_scale", 'gravity="0 0 -9.81"', 'gravity="0 0 -4.905"'),
        ("mass_scale", 'settotalmass="14"', 'settotalmass="7"'),
        ("friction_scale", r'friction="\.4 \.1 \.1"', 'friction=".2 .05 .05"'),
    ],
)
def test_an_attribute_equals_the_same_edit_of_the_models_file(name, pattern, edited, tmp_path):
    env = gymnasium.make("HalfCheetah-v5")
    text, edits = re.subn(pattern, edited, Path(env.unwrapped.fullpath).read_text())
    assert edits == 1
    (tmp_path / "edited.xml").write_text(text)
    expected = trajectory(gymnasium.make("HalfCheetah-v5", xml_file=str(tmp_path / "edited.xml")))
    scaled = trajectory(MultiTaskEnvironment(env, {0: {name: 0.5}}))
    np.testing.assert_allclose(scaled, expected, atol=1e-6)


def test_a_change_of_mass_leaves_the_episode_where_it_was():
    tasks = {0: {}, 5: {"mass_scale": 2}}
    plain, env = (
        gymnasium.make("Hopper-v5"),
        MultiTaskEnvironment(gymnasium.make("Hopper-v5"), tasks),
    )
    for each in (plain, env):
        each.reset(seed=0)
        for _ in range(5):
            each.step(np.ones(3))
    assert env.unwrapped.model.body_mass.sum() == 2 * plain.unwrapped.model.body_mass.sum()
    np.testing.assert_array_equal(env.unwrapped.state_vector(), plain.unwrapped.state_vector())


def test_gravity_drifts_through_the_benchmark():
    made, seen = [], []

    def hopper():
        made.append(gymnasium.make("Hopper-v5"))
        return made[-1]

    def fit(view, train_env, valid_env):
        for _ in train_env:
            train_env.send(train_env.action_space.sample())
            seen.append([env.unwrapped.model.opt.gravity[2] for env in made])

    tasks = ContinualRLSetting(benchmark="hopper-gravity-v1").schedule.tasks
    options = {"batch_size": 1, "train_steps_per_task": 2, "num_workers": 0, "max_episode_steps": 2}
    small(ContinualRLSetting, dataset=hopper, train_task_schedule=tasks, **options).apply(
        Scripted(fit)
    )
    (drifting,) = [column for column in np.transpose(seen) if len(set(column)) > 1]
    assert drifting / -9.81 == pytest.approx([*np.arange(0.625, 1.51, 0.125), 1.5, 1.5])


def test_a_failure_to_draw_gives_the_remedy(monkeypatch):
    def render():
        raise mujoco.FatalError("no OpenGL")

    env = gymnasium.make("Hopper-v5")
    monkeypatch.setattr(env.unwrapped, "render", render)
    with pytest.raises(UsageError, match=r"no OpenGL.*MUJOCO_GL"):
        PixelObservationWrapper(env)


def test_tasks_are_sampled_only_when_several_are_asked_for():
    assert IncrementalRLSetting(dataset="Hopper-v5").schedule.tasks == ({},)
    first, *later = IncrementalRLSetting(dataset="Hopper-v5", nb_tasks=3).schedule.tasks
    assert (first, [set(task) for task in later]) == ({}, [set(SCALES)] * 2)
    scales = [scale for task in later for scale in task.values()]
    assert len(set(scales)) == 6
    assert 0.5 <= min(scales) < max(scales) <= 1.5


@pytest.mark.parametrize(
    "setting", slow_except([IncrementalRLSetting, ContinualRLSetting], ContinualRLSetting)
)
@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{mass_scale: 0}", "mass_scale must be above 0"),
        ("{friction_scale: -1}", "friction_scale must be above 0"),
        ("{gravity_scale: .inf}", "gravity_scale.* number"),
        ("{gravity_scale: [1, 2]}", "gravity_scale"),
        ("{gravity: 5}", "Did you mean 'gravity_scale'"),
    ],
)
def test_mistakes_are_named(setting, task, message):
    with pytest.raises(UsageError, match=message):
        setting(dataset="Hopper-v5", train_task_schedule=f"[{{}}, {task}]")
