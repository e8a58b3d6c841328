"""PPO on every kind of space, through the Gymnasium adapter."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia.methods import PPO, RandomMethod
from sequoia.methods.networks.layout import InputLayout
from tests.cues import FEW_PAIRS, OBSERVATIONS, cue_setting
from tests.helpers import Scripted, assert_same_state, on_gpu, small
from tests.probes import Constant, Cue


@pytest.mark.parametrize(("observations", "actions"), FEW_PAIRS)
def test_it_learns_to_read_each_space(observations, actions):
    results = cue_setting(observations, actions, 1280).apply(PPO(horizon=8, lr=0.001))
    training = results.training_curves[0].mean_returns
    assert np.mean(training[-8:]) > np.mean(training[:8]) + 0.15
    assert results.objective == 1


@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_the_two_cues_of_each_space_reach_the_network_as_two_inputs(observations):
    def fit(view, train_env, valid_env):
        x = train_env.observe().x
        inputs = InputLayout(view.observation_space.x)(x)
        rows.extend(torch.cat([each.flatten(1).float() for each in inputs], 1).tolist())
        paid.extend(train_env.send(torch.full((16,), 4)).y.tolist())

    rows, paid = [], []
    cue_setting(observations, "discrete", 16).apply(Scripted(fit))
    assert (
        len({*map(tuple, rows)})
        == len({*paid})
        == len({*zip(map(tuple, rows), paid, strict=True)})
        == 2
    )


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize(("observations", "actions"), FEW_PAIRS)
def test_its_captures_give_the_eager_run(observations, actions, backend, device):
    runs = []
    for each in ("eager", backend):
        method = PPO(horizon=3, epochs=1, minibatches=2, normalize_observations=True)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            results = cue_setting(observations, actions, 160, backend=each, device=device).apply(
                method
            )
        assert results.backend == each
        runs.append((method.state_dict(), results.test_returns))
    assert_same_state(runs[0][0], runs[1][0])
    assert runs[0][1] == runs[1][1]


@pytest.mark.slow
def test_its_captures_compile():
    setting = cue_setting("dict", "multi_discrete", 1280, backend="compile")
    results = setting.apply(PPO(horizon=8, lr=0.001))
    assert (results.backend, results.objective) == ("compile", 1)


@pytest.mark.parametrize("method", [partial(PPO, horizon=4, deterministic=False), RandomMethod])
def test_a_masked_action_is_never_taken(method):
    dataset = partial(
        Cue, *OBSERVATIONS["discrete"], spaces.Discrete(3), [0, 2], [[1, 0, 0], [0, 0, 1]]
    )
    results = small(dataset=dataset, nb_tasks=1, backend="recorded").apply(method())
    assert results.objective == results.metrics["online_performance"] == 1


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 1 / (1 - 0.5))])
def test_truncation_bootstraps_and_termination_does_not(terminates, value):
    class Still(Constant):
        def step(self, action):
            return (np.float32([1, 0]), *super().step(action)[1:])

    method = PPO(gamma=0.5, normalize_rewards=False, horizon=4, lr="linear(0.02,0)")
    dataset = partial(Still, length=1, terminates=terminates)
    small(dataset=dataset, nb_tasks=1, train_steps_per_task=400).apply(method)
    learned = method.agent.model.value((torch.tensor([[1.0, 0]]),), None)
    assert learned.item() == pytest.approx(value, abs=0.02)


def test_no_stored_transition_crosses_an_episode_end():
    method = PPO(horizon=6)
    setting = small(dataset=partial(Constant, terminates=False), nb_tasks=1)
    dataclasses.replace(setting, train_steps_per_task=24).apply(method)
    rollout = method._rounds.whole.rollout
    assert rollout.decisions.inputs[0][:, 0, 1].tolist() == [0, 1, 2] * 2
    assert rollout.outcomes.next_inputs[0][:, 0, 1].tolist() == [1, 2, 3] * 2
    assert rollout.outcomes.truncated[:, 0].tolist() == [False, False, True] * 2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((400, 600, 3), (3, 80, 120)),
        ((4, 20, 20, 3), (12, 20, 20)),
        ((4, 84, 84), (4, 84, 84)),
        ((10, 10, 12), (12, 10, 10)),
        ((3, 30, 40), (3, 30, 40)),
    ],
)
def test_images_become_channels_first_and_small(shape, expected):
    layout = InputLayout(spaces.Box(0, 255, shape, np.uint8))
    vector, image = layout(torch.full((2, *shape), 7, dtype=torch.uint8))
    assert (vector.shape, image.shape[1:], layout.image_shapes) == ((2, 0), expected, [expected])
    assert image.unique().tolist() == [7]
