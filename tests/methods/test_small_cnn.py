"""The option `cnn_filters`."""

import pytest
import torch
from torch.nn import functional

from sequoia import UsageError
from sequoia.methods import PPO, ReDo
from sequoia.methods.networks.cnns import OneConvolution
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.importance import fisher_diagonal
from tests.cues import cue_setting
from tests.helpers import small
from tests.methods.pqn.runs import pqn
from tests.methods.test_networks import LEARNERS
from tests.thinning import slow_except


@pytest.mark.parametrize("is_normed", [False, True])
def test_it_is_torchs_convolution(is_normed):
    layer, images = OneConvolution(3, 5, is_normed), torch.randint(256, (2, 3, 6, 7)).byte()
    torch.nn.init.normal_(layer.linear.bias)
    filters = layer.linear.weight.view(5, 3, 3, 3).movedim(3, 1)
    maps = functional.conv2d(images / 255, filters, layer.linear.bias).movedim(1, 3)
    expected = (functional.layer_norm(maps, [5]) if is_normed else maps).relu().flatten(1)
    torch.testing.assert_close(layer(images, 255.0), expected)


@pytest.mark.parametrize("observations", slow_except(["grey", "dict", "channels_first"], "grey"))
@pytest.mark.parametrize("name", slow_except(LEARNERS, "ppo", "dqn"))
def test_every_learner_learns_with_it(name, observations):
    method = LEARNERS[name](cnn_filters=4, hidden=[16])
    assert cue_setting(observations, "discrete", 640).apply(method).objective == 1
    (cnn,) = method.agent.model.actor.cnns
    assert cnn.linear.out_features == 4


def on_breakout(*strategies, **options):
    method = pqn(*strategies, **options)
    fields = {"nb_tasks": 1, "train_steps_per_task": 32, "max_episode_steps": 2}
    small(dataset="MinAtarBreakout-v1", **fields).apply(method)
    boards = torch.rand(6, 4, 10, 10, generator=torch.Generator().manual_seed(0)) < 0.2
    return method.agent.policy, Samples((torch.zeros(6, 0), boards.byte()))


def test_the_papers_network_has_its_weights():
    policy, _ = on_breakout(cnn_filters=16, hidden=[128], norm="none")
    layers = (3 * 3 * 4 + 1) * 16, (8 * 8 * 16 + 1) * 128, (128 + 1) * 6
    assert sum(each.numel() for each in policy.parameters()) == sum(layers)


def test_the_fisher_information_of_its_filters_is_that_of_a_loop_over_rows():
    policy, samples = on_breakout(cnn_filters=3)
    weights = policy.encoder.cnns[0].linear.weight
    expected = sum(
        log_prob.detach().exp() * torch.autograd.grad(log_prob, weights, retain_graph=True)[0] ** 2
        for row in range(6)
        for log_prob in policy(samples[row : row + 1]).log_probs[0]
    )
    found = fisher_diagonal(policy, samples)[weights]
    torch.testing.assert_close(found, expected / 6, rtol=1e-3, atol=1e-9)


def test_redo_recycles_a_dead_filter_and_keeps_the_outputs():
    policy, samples = on_breakout(
        redo := ReDo(threshold=0, interval=16), cnn_filters=3, norm="none"
    )
    filters, reader = policy.encoder.cnns[0].linear, policy.encoder.layers[0]
    with torch.no_grad():
        filters.bias[1] = -100
        before = policy(samples).log_probs
        redo.consolidate(samples)
    assert filters.bias[1] == 0
    assert reader.weight.view(8, 64, 3).any(1).any(0).tolist() == [True, False, True]
    torch.testing.assert_close(policy(samples).log_probs, before)


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="cnn_filters sizes a CNN, and cnn is false"):
        PPO(cnn_filters=16, cnn=False)
    with pytest.raises(UsageError, match="cnn_filters must be at least 1"):
        PPO(cnn_filters=0)
