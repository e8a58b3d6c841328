"""The strategies, on the learners that train from replay."""

import functools

import pytest
import torch

from sequoia import UsageError
from sequoia.core.batches import Observations
from sequoia.methods import CLEAR, PPO, SAC, Clone, PackNet, Replay, Reset
from sequoia.settings import (
    Benchmark,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia.settings.plan import plan_run
from tests.helpers import assert_same_state, on_gpu, small
from tests.methods.off_policy.runs import VARIANTS, learner, train, weights_of
from tests.methods.strategies.directions import acting_the_right_way
from tests.methods.strategies.runs import NAMES, strategy
from tests.thinning import slow_except

ALL = [*NAMES, "replay"]
ZERO = {name: {"strength": 0} for name in NAMES if name not in ("packnet", "reset")}
ZERO |= {"redo": {"threshold": 0}, "replay": {"share": 0}}
KIND = TaskIncrementalRLSetting


@functools.cache
def plain_weights(variant):
    return weights_of(train(variant, kind=KIND, lr=0.03)[0])


@pytest.mark.covering
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_strategy_changes_each_learners_training_the_right_way(variant, name):
    with acting_the_right_way(strategy(name)) as added:
        method, _ = train(variant, added, kind=KIND, lr=0.03)
    assert not torch.equal(weights_of(method), plain_weights(variant))


@pytest.mark.parametrize("variant", VARIANTS)
def test_strategies_of_zero_strength_give_the_plain_learners_weights(variant):
    method, _ = train(variant, *(strategy(name, **ZERO[name]) for name in ZERO), kind=KIND, lr=0.03)
    assert torch.equal(weights_of(method), plain_weights(variant))


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize("variant", slow_except(["sac", "dqn"], "sac"))
def test_all_strategies_compose_under_capture(variant, backend, device):
    def run(backend):
        fields = {"backend": backend, "device": device}
        return train(variant, *map(strategy, ALL), kind=KIND, fields=fields)[0].state_dict()

    assert_same_state(run(backend), run("eager"))


def test_anchors_protect_the_policy_alone():
    method, _ = train("sac", ewc := strategy("ewc"))
    agent = method.agent
    of_policy = agent.strategies.learner.mask_of(agent.policy.parameters())
    assert ewc.importance[of_policy].any()
    assert not ewc.importance[~of_policy].any()
    assert len(of_policy) == sum(each.numel() for each in agent.model.parameters())


@pytest.mark.parametrize("variant", ["sac", "sac_discrete", "dqn"])
def test_packnet_keeps_a_finished_tasks_actions_exactly(variant):
    method, actions = learner(variant, PackNet(), lr=0.03, normalize_observations=True), []
    x = 30 * torch.randn(4, 50, 3 if variant == "sac" else 4, generator=torch.manual_seed(0))
    fit, labels = method.fit, torch.zeros(50, dtype=torch.int64)

    def fit_and_act(*envs):
        fit(*envs)
        episode = [Observations(x[step], labels, labels == step) for step in range(4)]
        actions.append(torch.stack([method.get_actions(each, None) for each in episode]))

    method.fit = fit_and_act
    small(KIND, dataset=VARIANTS[variant][1], nb_tasks=3).apply(method)
    assert len(actions[0].unique()) > 1
    assert torch.equal(actions[0], actions[2])


def test_reset_renews_the_target_the_temperature_and_the_model():
    method, _ = train("mbpo", reset := Reset(), lr=0.03)
    agent = method.agent
    reset.act()
    target, online = agent.target.network, agent.model.critics
    assert all(map(torch.equal, target.parameters(), online.parameters()))
    assert agent.temperature.logs.exp().item() == pytest.approx(0.2)
    assert not any(bias.any() for bias in agent.ensemble.biases)
    assert len(agent.virtual) == 0


@pytest.mark.parametrize("variant", ["sac", "dqn"])
def test_replay_puts_every_task_in_its_share_of_a_batch(variant):
    fields = {"nb_tasks": 4, "train_steps_per_task": 400, "batch_size": 20}
    options = {"batch": 2000, "updates_per_step": 0.003}
    method, _ = train(variant, Replay(share=0.8, memory=1000), fields=fields, **options)
    labels = method.agent.draw().labels[:, 0]
    assert labels[1600:].unique().tolist() == [3]
    assert (labels[:1600].bincount() / 1600).tolist() == pytest.approx([0.25] * 4, abs=0.07)


def test_replay_needs_no_boundaries_but_a_learner_that_can_use_it():
    assert SAC(strategies=[Replay()]).is_applicable(DiscreteTaskAgnosticRLSetting)
    for method, expected in (
        (
            PPO(strategies=[Replay()]),
            r"replay needs a learner that trains on old transitions \(sac",
        ),
        (SAC(strategies=[CLEAR()]), r"clear needs .* old fragments \(appo\)"),
    ):
        assert not method.is_applicable(IncrementalRLSetting)
        with pytest.raises(UsageError, match=expected):
            small().apply(method)


def test_a_strategys_preset_may_be_for_one_learner():
    presets = {"ppo": {}, "sac": {"envs": 2}, "clone": {"strength": 3}, "l2": {"strength": 4}}
    presets["sac+clone"] = {"strength": 5}
    benchmark = Benchmark(name="own-v1", dataset="Pendulum-v1", tasks=[{}, {}], presets=presets)

    def planned(kind, added):
        plan = plan_run(IncrementalRLSetting(benchmark=benchmark), kind(strategies=[added]))
        return added.hparams.strength, plan.benchmark.presets, plan.batch_size

    assert planned(PPO, Clone()) == (3, "tuned", 64)
    assert planned(SAC, Clone()) == (5, "tuned", 2)
    assert planned(SAC, Clone(strength=3)) == (3, "overridden", 2)
    assert planned(SAC, strategy("l2")) == (4, "untuned", 2)
    del presets["sac+clone"]
    benchmark = Benchmark(name="own-v1", dataset="Pendulum-v1", tasks=[{}, {}], presets=presets)
    assert planned(SAC, Clone()) == (3, "untuned", 2)


def test_the_reservoir_gets_whole_windows():
    fields = {"nb_tasks": 1, "train_steps_per_task": 400, "max_episode_steps": 200}
    train("sac", replay := Replay(), fields=fields, memory=2, sequence_length=10)
    kept = replay.reservoir.samples[: int(replay.reservoir.seen)]
    # Only those that start in the last 9 of the 100 steps are cut short.
    assert kept.valid.all(1).float().mean() > 0.85


@pytest.mark.parametrize(
    ("added", "hook", "kind"),
    [(PackNet(retrain=0.8), "_prune", KIND), (Clone(), "act", DiscreteTaskAgnosticRLSetting)],
)
def test_no_strategy_acts_on_a_policy_that_is_still_warming_up(added, hook, kind, monkeypatch):
    method, updates = learner("sac", added, warmup_steps=32), []
    monkeypatch.setattr(type(added), hook, lambda self: updates.append(method.agent.counts.updates))
    small(kind, dataset="Pendulum-v1").apply(method)
    assert min(updates) > 0
