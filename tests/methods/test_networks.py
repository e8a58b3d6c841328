"""The options of the built-in networks, and a user's own network under every learner."""

from functools import partial

import pytest
import torch
from gymnasium import spaces
from torch import nn

from examples.own_network import Residual
from sequoia import UsageError
from sequoia.core.nested import map_leaves
from sequoia.methods import APPO, PPO, PQN, BaseMethod, ReDo, Reset
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.policy import Samples
from sequoia.methods.networks.tracing import hidden_layers
from sequoia.methods.networks.users_network import UsersLayout
from sequoia.methods.strategies import importance
from sequoia.settings import TaskIncrementalRLSetting
from tests.cues import OBSERVATIONS, cue_setting
from tests.experiments.breaks import ppo
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.methods.off_policy import runs as off_policy
from tests.methods.strategies.runs import NAMES, strategy
from tests.thinning import slow_except

LEARNERS = {
    "ppo": partial(PPO, horizon=4, lr=0.01),
    "pqn": partial(PQN, horizon=4, epochs=2, minibatches=2, lr=0.03, reward_scale=1),
    "appo": partial(APPO, horizon=2, batch_fragments=16, lr=0.005),
    "base": partial(BaseMethod, horizon=2, lr=0.01),
    "sac": partial(off_policy.SAC, hidden=[8], batch=32, updates_per_step=1 / 8, lr=0.01),
    "dqn": partial(off_policy.DQN, batch=32, updates_per_step=1 / 8, lr=0.01, target_interval=5),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_one_network_class_learns_under_every_learner(name):
    method = LEARNERS[name](network=Residual)
    assert cue_setting("box", "discrete", 640).apply(method).objective == 1
    bodies = [each for each in method.agent.model.modules() if isinstance(each, Residual)]
    assert len(bodies) == (1 if name in ("base", "dqn", "pqn") else 2)


@pytest.mark.parametrize("variant", ["sac_discrete", "mbpo", "mapo"])
def test_it_serves_a_memory_curiosity_and_models_too(variant):
    method, results = off_policy.train(variant, network="examples.own_network:Residual")
    assert isinstance(method.agent.model.critics.trunk.network.module, Residual)
    assert results.train_log[-1]["grad_norm"] > 0


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_it_gets_observations_nested_and_typed_as_the_space_is(name):
    space = OBSERVATIONS[name][0]
    space.seed(0)
    rows = map_leaves(
        lambda *each: torch.stack([*map(torch.tensor, each)]), *[space.sample() for _ in range(3)]
    )
    layout = UsersLayout(space, nn.Identity)
    expected = map_leaves(lambda each: each.float() if each.is_floating_point() else each, rows)
    torch.testing.assert_close(layout.nested(layout(rows)), expected, rtol=0, atol=0)


class Awkward(nn.Module):
    """What papers' networks do: in-place, frozen, unused, tied, noisy and with statistics."""

    def __init__(self, space):
        super().__init__()
        self.frozen = nn.Linear(space.shape[0], 6).requires_grad_(False)
        self.first, self.second, self.unused = (nn.Linear(6, 6) for _ in range(3))
        self.norm, self.dropout, self.tied = nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 6)

    def forward(self, x):
        x *= 2
        x = self.second(self.norm(self.first(self.frozen(x))).relu_()).tanh_()
        return self.dropout(self.tied(x).tanh() @ self.tied.weight)


def with_all_strategies(backend, device, **options):
    strategies = [strategy(name) for name in NAMES]
    method = PPO(horizon=8, epochs=1, minibatches=2, strategies=strategies, **options)
    fields = {"backend": backend, "device": device, "max_episode_steps": 6}
    return method, small(TaskIncrementalRLSetting, **fields).apply(method)


@pytest.mark.filterwarnings("error:Tests run step")
@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize(
    "options",
    [
        {"network": Awkward},
        {"activation": "crelu", "norm": "layer", "optimizer": "radam", "hidden": [6, 6]},
        {"memory": 4, "sequence_length": 4, "hidden": [6], "normalize_observations": True},
    ],
    ids=["awkward", "crelu", "memory"],
)
def test_every_strategy_works_on_it_under_capture(options, backend, device, monkeypatch):
    if device == "cuda":
        # There, eager dropout is one fused kernel, which draws other numbers than a recording does.
        monkeypatch.setattr(nn, "Dropout", nn.Identity)
    eager_method, eager = with_all_strategies("eager", device, **options)
    method, results = with_all_strategies(backend, device, **options)
    assert results.backend == backend
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert results.test_returns == eager.test_returns


def test_only_gradient_steps_move_its_statistics_and_a_reset_rebuilds_it():
    method = ppo(Reset(), network=Awkward)
    small(max_episode_steps=5, eval_every=16).apply(method)
    learner, network = method.agent.learner, method.agent.model.actor.network.module
    # The second task's 4 updates, of 2 minibatches each.
    assert (network.norm.num_batches_tracked, network.training) == (8, False)
    fresh = learner.split(learner.fresh_weights("test"))
    assert network.frozen.weight not in fresh
    assert not torch.equal(fresh[network.unused.weight], network.unused.weight)
    assert torch.equal(fresh[network.norm.weight], torch.ones(6))


def test_a_frozen_part_that_runs_share_keeps_its_statistics():
    frozen = nn.BatchNorm1d(4).requires_grad_(False)

    def run():
        return small().apply(ppo(network=lambda space: nn.Sequential(frozen, nn.Linear(4, 3))))

    assert without_times(run().train_log) == without_times(run().train_log)
    assert frozen.num_batches_tracked == 0


def test_a_target_follows_its_statistics():
    method, _ = off_policy.train("dqn", network=Awkward, target_interval=1)
    online, target = method.agent.model, method.agent.target.network
    means = [each.actor.network.module.norm.running_mean for each in (online, target)]
    assert means[0].any()
    assert torch.equal(*means)


class Branching(Awkward):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x.abs() if len(x) == 1 else x)


@pytest.mark.parametrize("network", [Awkward, Branching])
def test_the_fisher_information_is_that_of_a_loop_over_rows(network):
    small(nb_tasks=1).apply(method := ppo(network=network))
    policy, x = method.agent.policy, torch.rand(5, 4, generator=torch.Generator().manual_seed(0))
    x += policy.normalizer.mean.float()
    weights = [each for each in policy.parameters() if each.requires_grad]
    expected = [torch.zeros_like(each) for each in weights]
    for row in x:
        for log_prob in policy(Samples((row[None],))).log_probs[0]:
            parts = torch.autograd.grad(
                log_prob, weights, retain_graph=True, materialize_grads=True
            )
            for total, part in zip(expected, parts, strict=True):
                total += log_prob.detach().exp() * part.square() / len(x)
    found = importance.fisher_diagonal(policy, Samples((x,)))
    torch.testing.assert_close([found[each] for each in weights], expected, rtol=1e-3, atol=1e-9)


def test_hidden_layers_are_those_that_only_linear_layers_read():
    def found(network, *head):
        whole = nn.Sequential(network.eval(), *head)
        layers = hidden_layers(whole, lambda: [whole(torch.randn(3, 4)).softmax(1)])
        return [(each.linear, each.readers, each.activations.shape[1]) for each in layers]

    box = spaces.Box(-1, 1, (4,))
    block = (residual := Residual(box, 8)).block
    assert found(residual, nn.Linear(8, 2)) == [(block[1], [block[3]], 8)]
    awkward = Awkward(box)
    assert found(awkward) == [
        (awkward.first, [awkward.second], 6),
        (awkward.second, [awkward.tied], 6),
    ]
    layers, head = Layers(4, [5, 3], "crelu", "layer"), nn.Linear(6, 2)
    assert found(layers, head) == [(layers[0], [layers[2]], 10), (layers[2], [head], 6)]


def test_redo_recycles_a_dead_unit_of_it_and_keeps_its_outputs():
    small(nb_tasks=1).apply(method := ppo(redo := ReDo(threshold=0), network=Residual))
    policy, samples = method.agent.policy, Samples((torch.randn(64, 4),))
    _, first, _, reader = policy.encoder.network.module.block
    with torch.no_grad():
        first.bias[3] = -100
        before = policy(samples).log_probs
        redo.consolidate(samples)
    assert first.bias[3].abs() < 1
    assert not reader.weight[:, 3].any()
    torch.testing.assert_close(policy(samples).log_probs, before)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("elu", nn.functional.elu),
        ("gelu", nn.functional.gelu),
        ("silu", nn.functional.silu),
        ("crelu", lambda x: torch.cat([x.relu(), (-x).relu()], 1)),
    ],
)
def test_a_layer_norm_comes_before_every_activation(name, function):
    layers, x = Layers(4, [5, 3], name, "layer"), torch.randn(7, 4)
    expected = x
    for linear in (layers[0], layers[2]):
        expected = function(nn.functional.layer_norm(linear(expected), [linear.out_features]))
    torch.testing.assert_close(layers(x), expected)
    assert layers.output_size == expected.shape[1]


@pytest.mark.parametrize("name", slow_except(LEARNERS, "ppo", "sac", "base"))
def test_every_learner_takes_the_options(name):
    method = LEARNERS[name](activation="silu", norm="layer", optimizer="rmsprop", hidden=[8])
    cue_setting("image", "discrete", 64).apply(method)
    kinds = {type(each) for each in method.agent.model.modules()}
    assert {nn.SiLU, nn.LayerNorm, nn.GroupNorm} <= kinds
    assert method.agent.optimizer.second_moments.any()
    assert not method.agent.optimizer.first_moments.any()


SHARED = nn.Linear(4, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": SHARED}, "is one already. Give its class, Linear"),
        ({"network": lambda space: SHARED}, "weights that it had returned before"),
        ({"network": "Residual"}, "package.module:name"),
        ({"network": "examples.own_network:Residul"}, "cannot be imported"),
        ({"network": lambda space: 3}, "must return an nn.Module"),
        ({"network": lambda space: nn.Linear(5, 3)}, "failed on a batch of 2 observations in Box"),
        ({"network": lambda space: nn.Flatten(0)}, r"\[rows, n\].*shape \[8\]"),
        ({"network": lambda space: nn.Identity(), "strategies": [ReDo()]}, "redo finds no units"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        small().apply(PPO(**options))


def test_under_auto_one_that_breaks_a_rule_of_capture_trains_eagerly(monkeypatch):
    monkeypatch.setattr("sequoia.capture.captured.choose_backend", lambda *_: "recorded")
    with pytest.warns(UserWarning, match="cannot be captured: it reads a tensor's value") as heard:
        results = small().apply(ppo(network=Branching))
    assert [str(each.message)[:12] for each in heard] == ["Training run", "Tests run st"]
    assert results.backend == "eager"
