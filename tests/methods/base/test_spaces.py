"""BaseMethod on every kind of space, and on episode ends of known value."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia.methods import BaseMethod
from sequoia.settings import MultiTaskRLSetting
from tests.cues import FEW_PAIRS, OBSERVATIONS, cue_setting
from tests.helpers import small
from tests.probes import Constant, Cue


@pytest.mark.parametrize(("observations", "actions"), FEW_PAIRS)
def test_it_learns_to_read_each_space(observations, actions):
    method = BaseMethod(horizon=2, lr=0.001)
    assert cue_setting(observations, actions, 1280).apply(method).objective == 1


def test_the_heads_learn_opposite_answers_to_one_observation_from_mixed_batches():
    tasks = [
        partial(Cue, *OBSERVATIONS["discrete"], spaces.Discrete(2), answers)
        for answers in ([0, 1], [1, 0])
    ]
    options = {"batch_size": 16, "train_steps_per_task": 480, "test_episodes_per_task": 20}
    setting = small(MultiTaskRLSetting, dataset=tasks, num_workers=0, **options)
    assert setting.apply(BaseMethod(horizon=2)).objective_matrix == [[1, 1]]
    assert setting.apply(BaseMethod(horizon=2, multihead=False)).objective < 0.75


@pytest.mark.parametrize("head", ["actor_critic", "policy"])
def test_a_masked_action_is_never_taken(head):
    masks = [[1, 0, 0], [0, 0, 1]]
    dataset = partial(Cue, *OBSERVATIONS["discrete"], spaces.Discrete(3), [0, 2], masks)
    results = small(dataset=dataset, nb_tasks=1).apply(BaseMethod(head=head, deterministic=False))
    assert results.objective == results.metrics["online_performance"] == 1


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 1 / (1 - 0.5))])
def test_truncation_bootstraps_and_termination_does_not(terminates, value):
    class Still(Constant):
        def step(self, action):
            return (np.float32([1, 0]), *super().step(action)[1:])

    raw = {"normalize_rewards": False, "normalize_observations": False}
    method = BaseMethod(gamma=0.5, horizon=1, lr="linear(0.02,0)", **raw)
    dataset = partial(Still, length=1, terminates=terminates)
    small(dataset=dataset, nb_tasks=1, train_steps_per_task=600).apply(method)
    learned = method.model.head.value({}, method.model.encode(torch.tensor([[1.0, 0]])))
    assert learned.item() == pytest.approx(value, abs=0.02)
