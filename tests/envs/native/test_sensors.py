"""The sensors against the plain environments and NumPy."""

import numpy as np
import pytest
import torch

from sequoia import UsageError
from sequoia.envs.native import NATIVE_ENVS
from sequoia.settings import ContinualRLSetting, MultiTaskRLSetting
from tests.helpers import Scripted, small

READINGS = {
    "CartPoleSensors-v1": ("CartPole-v1", [1, 1, 8, 1]),
    "PendulumSensors-v1": ("Pendulum-v1", [1, 1, 0.25]),
    "CartPoleOffsets-v1": ("CartPole-v1", [1, 1, 1, 1]),
}


def stream(setting):
    steps = []

    def fit(view, env, valid):
        env.action_space.seed(0)
        steps.extend((seen, env.send(env.action_space.sample())) for seen in env)

    setting.apply(Scripted(fit))
    return steps


def sensed(task, readings):
    weights = np.reshape(task.get("weights", np.eye(4)), (-1, len(readings)))
    return weights @ readings + task["offsets"]


@pytest.mark.parametrize("name", READINGS)
def test_each_row_sees_the_plain_environment_through_its_own_tasks_sensors(name):
    plain_name, scales = READINGS[name]
    tasks = NATIVE_ENVS[name].sample_tasks(3, seed=5)
    plain, wired = (
        stream(small(MultiTaskRLSetting, dataset=dataset, train_task_schedule=schedule))
        for dataset, schedule in ((plain_name, [{}] * 3), (name, tasks))
    )
    for (true, true_rewards), (seen, rewards) in zip(plain, wired, strict=True):
        assert torch.equal(rewards.y, true_rewards.y)
        for row, label in enumerate(seen.task_labels):
            for got, state in ((seen.x, true.x), (rewards.final_x, true_rewards.final_x)):
                expected = sensed(tasks[label], state[row].numpy() * scales)
                np.testing.assert_allclose(got[row], expected, atol=1e-5)
    assert len({int(label) for seen, _ in wired for label in seen.task_labels}) == 3


def test_sensors_drift_linearly():
    plain, wired = (
        stream(small(ContinualRLSetting, dataset=dataset, train_task_schedule=[{}, task]))
        for dataset, task in (
            ("CartPole-v1", {}),
            ("CartPoleOffsets-v1", {"offsets": [8, 0, 0, 0]}),
        )
    )
    offsets = [
        float(seen.x[0, 0] - true.x[0, 0])
        for (true, _), (seen, _) in zip(plain, wired, strict=True)
    ]
    assert offsets == pytest.approx([min(step / 2, 8) for step in range(32)], abs=1e-5)


def test_sampled_sensors_have_the_stated_deviations_and_extend_a_shorter_sequence():
    tasks = NATIVE_ENVS["CartPoleSensors-v1"].sample_tasks(200, seed=0)
    assert tasks[:3] == NATIVE_ENVS["CartPoleSensors-v1"].sample_tasks(3, seed=0)
    for name in ("weights", "offsets"):
        assert np.std([task[name] for task in tasks[1:]]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("offsets", [1.0, [1, 2, 3], [1, 2, 3, "x"], [1, 2, 3, float("nan")]])
def test_a_list_of_the_wrong_kind_is_refused(offsets):
    with pytest.raises(UsageError, match="offsets of task 1"):
        small(dataset="CartPoleOffsets-v1", train_task_schedule=[{}, {"offsets": offsets}])
