"""What holds for every learner with every strategy."""

import functools
import io

import pytest
import torch

from sequoia import UsageError
from sequoia.methods import EWC, PPO, Clone, Reset
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    RLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from sequoia.settings.rl.tree import SETTINGS
from tests.cues import cue_setting
from tests.helpers import assert_same_state, on_gpu, without_times
from tests.methods.strategies.directions import acting_the_right_way
from tests.methods.strategies.runs import BASELINES, LEARNERS, NAMES, strategy, train, weights_of
from tests.thinning import slow_except

STATIONARY = {"traditional_rl", "multi_task_rl"}
REFUSED = dict.fromkeys(("ewc", "mas", "l2", "reset"), STATIONARY)
REFUSED["packnet"] = set(SETTINGS) - {"task_incremental_rl"}
ZERO = {name: {"strength": 0} for name in NAMES if name not in ("packnet", "reset")}
ZERO["redo"] = {"threshold": 0}


@functools.cache
def plain_weights(learner, setting, **options):
    return weights_of(train(learner, [], setting, options)[0])


def test_these_are_all_the_strategies():
    assert (
        sorted([*NAMES, *BASELINES, "clear", "replay", "der", "er_ace", "lwf"])
        == STRATEGIES.names()
    )


@pytest.mark.parametrize("setting", SETTINGS.values())
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_pair_applies_or_is_refused_with_the_reason(learner, name, setting):
    applies = LEARNERS[learner](strategies=[strategy(name)]).is_applicable(setting)
    assert applies == (setting.name not in REFUSED.get(name, ()))
    if not applies:
        with pytest.raises(UsageError, match=f"does not apply to {setting.name}. {name} .*needs"):
            train(learner, [strategy(name)], setting)


@pytest.mark.covering("learner", "name")
@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (name, SETTINGS[each])
        for name in NAMES
        for each in SETTINGS
        if each not in REFUSED.get(name, ())
    ],
)
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_pair_changes_the_training_the_right_way(learner, name, setting):
    # A-GEM acts only on a conflict. So few steps may meet none with a new head, or while a
    # normaliser moves the policy more than they do.
    options = {"multihead": False, "normalize_observations": False} if name == "agem" else {}
    with acting_the_right_way(strategy(name)) as added:
        method, results = train(learner, [added], setting, options)
    assert results.config["method"]["name"] == f"{learner}+{name}"
    assert not torch.equal(weights_of(method), plain_weights(learner, setting, **options))


def test_options_decide_where_a_strategy_applies():
    assert PPO.is_applicable(TraditionalRLSetting)
    assert PPO(strategies=[EWC()]).is_applicable(RLSetting)
    assert PPO(strategies=[EWC(online=True)]).is_applicable(TraditionalRLSetting)
    with pytest.raises(UsageError, match="does not apply"):
        TraditionalRLSetting(benchmark="cartpole-sensors-v1").apply(PPO(strategies=[EWC()]))
    assert PPO(strategies=[Reset(interval=100)]).is_applicable(TraditionalRLSetting())
    assert not PPO(strategies=[EWC(online=False)]).is_applicable(DiscreteTaskAgnosticRLSetting)


@pytest.mark.covering
@pytest.mark.parametrize("setting", [IncrementalRLSetting, DiscreteTaskAgnosticRLSetting])
@pytest.mark.parametrize("name", ZERO)
@pytest.mark.parametrize("learner", LEARNERS)
def test_zero_strength_gives_the_plain_learners_weights(learner, name, setting):
    method, _ = train(learner, [strategy(name, **ZERO[name])], setting)
    assert torch.equal(weights_of(method), plain_weights(learner, setting))


@pytest.mark.covering
@pytest.mark.parametrize("name", ["packnet", "reset"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_one_task_leaves_nothing_to_prune_or_reset(learner, name):
    method, plain = (train(learner, each, nb_tasks=1)[0] for each in ([strategy(name)], []))
    assert torch.equal(weights_of(method), weights_of(plain))


def assert_backends_agree(names, setting, backend, device, **fields):
    def run(backend):
        strategies = [strategy(name) for name in names]
        options = {"normalize_observations": True}
        return train("ppo", strategies, setting, options, backend=backend, device=device, **fields)

    (eager_method, eager), (method, results) = run("eager"), run(backend)
    assert results.backend == backend
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert results.test_returns == eager.test_returns


# The next test has them all at once.
@pytest.mark.slow
@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize("name", NAMES)
def test_replays_give_exactly_the_eager_run(name, backend, device):
    assert_backends_agree([name], TaskIncrementalRLSetting, backend, device)


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize(
    "setting",
    slow_except(
        [TaskIncrementalRLSetting, DiscreteTaskAgnosticRLSetting], TaskIncrementalRLSetting
    ),
)
def test_all_strategies_compose_under_capture(setting, backend, device):
    names = [name for name in NAMES if setting.name not in REFUSED.get(name, ())]
    assert_backends_agree(names, setting, backend, device, dataset="PendulumSensors-v1")


def test_no_captured_step_uses_a_tensor_of_another_device():
    method, _ = train("ppo", [strategy(name) for name in NAMES], backend="recorded")
    kept = [*method.agent.buffers(), *method.agent.parameters()]
    iteration = method._rounds.whole
    own = [each for each in vars(iteration).values() if torch.is_tensor(each)]
    rollout = iteration.rollout.decisions
    own += [*rollout.inputs, rollout.labels, rollout.actions, rollout.estimates]
    # Whatever is registered with the agent moves to the device with it.
    addresses = {each.untyped_storage().data_ptr() for each in kept + own}
    inputs = iteration.stages[-1]._tape.inputs
    assert {each.untyped_storage().data_ptr() for each in inputs} <= addresses


@pytest.mark.covering
@pytest.mark.parametrize(
    ("observations", "actions"), [("dict", "box"), ("channels_first", "multi_discrete")]
)
@pytest.mark.parametrize("learner", LEARNERS)
def test_strategies_take_images_and_every_kind_of_action(learner, observations, actions):
    names = [name for name in NAMES if name != "packnet"]
    clocked = {name: {"interval": 128} for name in names if name != "l2_init"}
    for name in ("ewc", "mas"):
        clocked[name]["samples"] = 8
    method = LEARNERS[learner](strategies=[strategy(n, **clocked.get(n, {})) for n in names])
    results = cue_setting(observations, actions, 256).apply(method)
    assert results.train_log[-1]["penalty"] > 0


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_state_of_all_strategies_loads_whole_and_in_place(learner):
    trained, _ = train(learner, [strategy(name) for name in NAMES])
    other, _ = train(learner, [strategy(name) for name in NAMES], seed=1, train_steps_per_task=40)
    file = io.BytesIO()
    torch.save(trained.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_same_state(other.state_dict(), trained.state_dict())


def test_a_method_applied_again_starts_anew():
    method, first = train("ppo", [strategy(name) for name in NAMES])
    weights = weights_of(method)
    again, second = train("ppo", method.strategies)
    assert torch.equal(weights_of(again), weights)
    assert first == second


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: PPO(strategies=[EWC]), "must be instances"),
        (lambda: PPO(strategies="ewc"), "must be instances"),
        (lambda: PPO(strategies=[EWC(), EWC(strength=2)]), "ewc is given twice"),
        (lambda: PPO([EWC()]), "by keyword"),
        (lambda: EWC(strenght=1), "Did you mean 'strength'"),
        (lambda: EWC(strength=-1), "at least 0"),
        (lambda: EWC(online=False, interval=10), "needs online"),
        (lambda: train("ppo", [Clone(memory=10**14)]), "clone.memory of .* GiB"),
        (lambda: train("ppo", [Clone(interval=10**6)]), "clone would never act"),
    ],
)
def test_mistakes_are_named(build, expected):
    with pytest.raises(UsageError, match=expected):
        build()
