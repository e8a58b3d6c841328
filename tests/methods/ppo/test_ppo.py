import copy
import dataclasses
import functools

import pytest
import torch

from sequoia import RunError, UsageError
from sequoia.capture import backends, captured
from sequoia.core.batches import Observations
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.minatar import GAMES
from sequoia.methods import PPO
from sequoia.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import assert_same_state, compiled_on_gpu, on_gpu, small, without_times
from tests.thinning import slow_except

SHORT = {"horizon": 8, "epochs": 2, "minibatches": 3, "ent_coef": "linear(0.1,0)"}
CASES = [
    *slow_except(
        [(setting, "CartPole-v1", {}) for setting in SETTINGS.values()],
        (ContinualRLSetting, "CartPole-v1", {}),
        (IncrementalRLSetting, "CartPole-v1", {}),
    ),
    *[
        (DiscreteTaskAgnosticRLSetting, name, {"normalize_observations": True})
        # The games have this test among their own.
        for name in NATIVE_ENVS
        if name not in GAMES
    ],
    (MultiTaskRLSetting, "Pendulum-v1", {"multihead": True, "normalize_rewards": False}),
    (TaskIncrementalRLSetting, "Acrobot-v1", {"multihead": True, "deterministic": False}),
]


def run(setting, dataset, options, backend, device="cpu"):
    # Rollouts take 32 steps: tasks switch inside them, at 78 and 156, and 234 leaves a rest.
    method = PPO(**SHORT, **options)
    chosen = small(
        setting,
        dataset=dataset,
        nb_tasks=3,
        train_steps_per_task=78,
        device=device,
        backend=backend,
    )
    results = chosen.apply(method)
    assert results.backend == backend
    return method, results


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize(("setting", "dataset", "options"), CASES)
def test_replays_give_exactly_the_eager_run(setting, dataset, options, backend, device):
    eager_method, eager = run(setting, dataset, options, "eager", device)
    method, results = run(setting, dataset, options, backend, device)
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert dataclasses.replace(results, backend="eager", config=eager.config) == eager
    assert results.env_steps["train"] == (228 if setting.assumptions.fits_each_task else 232)


@pytest.mark.parametrize(
    ("backend", "device"), [("compile", "cpu"), compiled_on_gpu("graph", "cuda")]
)
@pytest.mark.parametrize(
    "case",
    [
        (ContinualRLSetting, "CartPole-v1", {"normalize_observations": True}),
        pytest.param(
            (MultiTaskRLSetting, "Pendulum-v1", {"multihead": True}), marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.filterwarnings("error:A CUDA graph holds uncompiled")
def test_compiled_kernels_follow_the_eager_run(case, backend, device, monkeypatch):
    monkeypatch.setattr(captured, "compiling_pays", lambda device, batches: True)
    eager_method, eager = run(*case, "eager", device)
    method, results = run(*case, backend, device)
    torch.testing.assert_close(method.state_dict(), eager_method.state_dict(), atol=1e-3, rtol=1e-3)
    # A schedule that compiling had frozen would show in the losses.
    for ours, theirs in zip(results.train_log, eager.train_log, strict=True):
        for name in ("total_loss", "ent_coef", "lr"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-2, abs=1e-4)
    for ours, theirs in zip(results.training_curves, eager.training_curves, strict=True):
        assert (ours.steps, ours.episodes) == (theirs.steps, theirs.episodes)
        assert ours.mean_returns == pytest.approx(theirs.mean_returns, rel=1e-3)


def test_compiled_code_serves_other_tasks_seeds_budgets_and_schedules():
    # The shapes are those of a case above, so that this compiles little or nothing.
    options = SHORT | {"normalize_observations": True}
    common = {"dataset": "CartPole-v1", "nb_tasks": 3, "backend": "compile", "device": "cpu"}
    small(ContinualRLSetting, train_steps_per_task=32, **common).apply(PPO(**options))

    builds, monitor = [], Monitor()
    monitor.on_compile = lambda: builds.append("compiled")
    other = small(ContinualRLSetting, train_steps_per_task=96, seed=7, **common)
    results = other.apply(
        PPO(**options | {"lr": 0.01, "clip": "cosine(0.3,0)"}), monitors=[monitor]
    )
    assert (results.backend, builds) == ("compile", [])


@pytest.mark.filterwarnings("ignore:The recorded backend cannot run CapturedTest")
@pytest.mark.parametrize("dropped", ["masked_fill_", "index_add_"])
def test_a_replay_that_is_faulty_only_at_episode_ends_never_trains(dropped, monkeypatch):
    def faulty(tape):
        changed = copy.copy(tape)
        changed.graph = graph = copy.deepcopy(tape.graph)
        for node in [each for each in graph.nodes if dropped in str(each.target)]:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        return interpreted(changed)

    interpreted = backends.interpreted
    monkeypatch.setattr(backends, "interpreted", faulty)
    with pytest.raises(RunError, match="differs from the function"):
        small(backend="recorded", train_steps_per_task=96).apply(PPO(**SHORT))


def test_the_normalisers_are_wired_to_rollouts_and_tests():
    method = PPO(horizon=8, gamma=1, lr=0, normalize_observations=True)
    small(nb_tasks=1, max_episode_steps=2).apply(method)
    agent, rollout = method.agent, method._rounds.whole.rollout
    assert agent.observation_normalizer.count.item() == pytest.approx(64, abs=0.01)
    # Raw speeds are about 0.2, and the sums of rewards are 1, 2, 1, 2, ...
    assert rollout.decisions.inputs[0][..., 1].std() > 0.7
    assert rollout.outcomes.next_inputs[0][..., 1].std() > 1
    assert agent.reward_normalizer.moments.mean.item() == pytest.approx(1.5, abs=0.01)

    x = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    expected = agent.model.policy((agent.observation_normalizer(x),), None).mode()
    assert torch.equal(method.get_actions(Observations(x), None), expected)
    assert not torch.equal(agent.model.policy((x,), None).mode(), expected)


@pytest.mark.parametrize("deterministic", [True, False])
def test_test_actions_are_sampled_only_when_asked(deterministic):
    method = PPO(deterministic=deterministic)
    small().apply(method)
    actions = method.get_actions(Observations(torch.zeros(200, 4)), None)
    assert len(actions.unique()) == (1 if deterministic else 2)


@functools.cache
def one_update(**option):
    """Return the mean of its value targets, its loss, and how far it moved the weights."""
    method = PPO(**SHORT | option)
    [line] = small(nb_tasks=1, train_steps_per_task=32).apply(method).train_log
    return {
        "returns": method._rounds.whole.returns.mean(),
        "last reward": method._rounds.whole.returns[-4:].mean(),
        "loss": line["total_loss"],
        "move": method.agent.optimizer.flat.dist(first_weights()),
    }


@functools.cache
def first_weights():
    small(nb_tasks=1, train_steps_per_task=32).apply(method := PPO(**SHORT, lr=0))
    return method.agent.optimizer.flat


@pytest.mark.parametrize(
    ("option", "lowered"),
    [
        # Every reward is 1, and the first values are about 0.
        ({"gae_lambda": 0.5}, "returns"),
        ({"gamma": 0.5}, "returns"),
        ({"normalize_rewards": True}, "last reward"),
        ({"vf_coef": 0.1}, "loss"),
        ({"max_grad_norm": 1e-4}, "move"),
        ({"epochs": 1}, "move"),
        ({"minibatches": 1}, "move"),
    ],
    ids=str,
)
def test_each_option_changes_an_update_as_it_should(option, lowered):
    raw = {"normalize_rewards": False}
    plain, changed = one_update(**raw), one_update(**raw | option)
    assert changed[lowered] < 0.9 * plain[lowered]
    assert changed["move"] != plain["move"]


def test_a_task_switch_captures_nothing_anew(monkeypatch):
    built, interpreted = [], backends.interpreted
    monkeypatch.setattr(
        backends, "interpreted", lambda tape: built.append(tape) or interpreted(tape)
    )
    run(IncrementalRLSetting, "CartPole-v1", {}, "recorded")
    # The test's step, the rollout's, and the two of an update.
    assert len(built) == 4


@pytest.mark.gpu
def test_the_stages_never_wait_for_the_gpu():
    class Watched(PPO):
        def fit(self, train_env, valid_env):
            iteration = self._rounds.next(train_env)
            iteration.run(), iteration.run()
            torch.cuda.set_sync_debug_mode("error")
            try:
                for stage in iteration.stages:
                    stage()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    setting = small(nb_tasks=1, train_steps_per_task=96, device="cuda", backend="graph")
    assert setting.apply(Watched(**SHORT)).env_steps["train"] == 96


def test_testing_changes_nothing_that_is_trained():
    options = {**SHORT, "normalize_observations": True, "deterministic": False}
    few, many = PPO(**options), PPO(**options)
    small(test_episodes_per_task=1).apply(few), small(test_episodes_per_task=9).apply(many)
    assert_same_state(few.state_dict(), many.state_dict())


def test_a_state_loads_in_place_under_a_capture():
    class Rewinds(PPO):
        def fit(self, train_env, valid_env):
            saved = copy.deepcopy(self.state_dict())
            for value in self.agent.parameters():
                value.detach().zero_()
            self.load_state_dict(saved)
            super().fit(train_env, valid_env)

    plain, rewound = PPO(**SHORT), Rewinds(**SHORT)
    small().apply(plain), small(backend="recorded").apply(rewound)
    assert_same_state(plain.state_dict(), rewound.state_dict())


def test_one_instance_starts_afresh_in_each_run():
    method = PPO(**SHORT)
    assert small(backend="recorded").apply(method) == small(backend="recorded").apply(method)


def test_the_critic_bootstraps_through_a_time_limit():
    # Every step pays 1 and every episode is cut after 2, so only a bootstrap reaches 1 / (1 - 0.8).
    method = PPO(gamma=0.8, normalize_rewards=False, horizon=8, lr="linear(0.02,0)")
    small(nb_tasks=1, max_episode_steps=2, batch_size=16, train_steps_per_task=5000).apply(method)
    assert method.agent.model.value((torch.zeros(1, 4),), None).item() == pytest.approx(5, abs=0.1)


@pytest.mark.slow
def test_it_learns_contradicting_tasks_with_a_head_for_each():
    tasks = [{}, {"force_mag": -10}]
    setting = MultiTaskRLSetting(
        train_task_schedule=tasks, train_steps_per_task=40_000, device="cpu"
    )
    assert min(setting.apply(PPO(multihead=True)).objective_matrix[0]) > 150


def test_a_batch_of_one_and_a_rollout_of_one():
    results = small(batch_size=1, train_steps_per_task=9).apply(PPO(horizon=4))
    assert [line["env_steps"] for line in results.train_log] == [4, 8, 9, 13, 17, 18]


def test_options_that_cannot_work_are_refused():
    with pytest.raises(UsageError, match="labels in testing, which incremental_rl hides"):
        small().apply(PPO(multihead=True))
    with pytest.raises(UsageError, match="minibatches is 200, but a rollout has only 128"):
        small().apply(PPO(minibatches=200))
    with pytest.raises(UsageError, match="Did you mean 'gamma'"):
        PPO(gama=0.9)


@pytest.mark.covering
@pytest.mark.parametrize("dataset", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("backend", ["eager", "recorded"])
def test_a_loss_that_is_not_finite_stops_the_run(dataset, backend):
    method = PPO(horizon=8, lr=[[64, 0.001], [65, 1e30]])
    with pytest.raises(RunError, match=r"diverged at step 96, in task 1 .*value_loss is (nan|inf)"):
        small(dataset=dataset, backend=backend).apply(method)
