"""What holds for SAC, DQN, MBPO and MAPO alike."""

from functools import partial

import pytest
import torch
from gymnasium import spaces

from sequoia import UsageError
from sequoia.experiments import load_method, run_in_folder
from sequoia.methods import DQN, MAPO, MBPO, SAC, Clone, Replay, check_method
from sequoia.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia.settings.rl.tree import SETTINGS
from tests.cues import ACTIONS, OBSERVATIONS, cue_setting
from tests.experiments.breaks import assert_same_run, run_in_pieces
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.methods.off_policy.probes import Tempting, TwoCameras
from tests.methods.off_policy.runs import (
    VARIANTS,
    learner,
    on_probe,
    setting_for,
    train,
    weights_of,
)
from tests.probes import Constant, Cue

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.covering
@pytest.mark.parametrize("kind", SETTINGS.values())
@pytest.mark.parametrize("variant", ["sac", "dqn", "mbpo", "mapo"])
def test_each_spends_its_whole_budget_on_every_setting(variant, kind):
    _, results = train(variant, kind=kind, fields={"train_steps_per_task": 36}, warmup_steps=8)
    assert results.env_steps["train"] == results.train_log[-1]["env_steps"] == 72
    # An update for each 8 steps, after a warm-up for each `fit`.
    assert results.train_log[-1]["updates"] == (6 if kind.assumptions.fits_each_task else 8)


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize("variant", VARIANTS)
def test_replays_give_exactly_the_eager_run(variant, backend, device):
    def run(backend):
        fields = {"backend": backend, "device": device, "train_steps_per_task": 28}
        options = {"normalize_observations": True, "multihead": True, "lr": "linear(0.01,0)"}
        return train(variant, Replay(), kind=TaskIncrementalRLSetting, fields=fields, **options)

    (eager_method, eager), (method, results) = run("eager"), run(backend)
    assert results.backend == backend
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert results.test_returns == eager.test_returns


@pytest.mark.parametrize(
    ("dataset", "backend", "device"),
    [
        (partial(Tempting, [3, 2]), "recorded", "cpu"),
        on_gpu(partial(Tempting, [3, 2]), "graph", "cuda"),
        on_gpu(TwoCameras, "graph", "cuda"),
    ],
)
def test_replays_on_a_host_environment(dataset, backend, device):
    def run(backend):
        fields = {"dataset": dataset, "nb_tasks": 1, "num_workers": 0}
        return train("sac_discrete", fields=fields | {"backend": backend, "device": device})[0]

    assert_same_state(run(backend).state_dict(), run("eager").state_dict())


@pytest.mark.parametrize(
    "fields", [{}, on_gpu({"backend": "graph", "device": "cuda"})], ids=["eager", "graph"]
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resumed_run_is_the_unbroken_one(variant, fields, tmp_path):
    def make():
        strategies = Replay(memory=20), Clone(memory=8, batch=4)
        # Replay wraps round, and two updates are owed for every three rounds.
        options = {"capacity": 40, "updates_per_step": 1 / 12, "deterministic": False}
        return learner(variant, *strategies, **options)

    setting, unbroken = setting_for(variant, eval_every=50, **fields), make()
    expected = setting.apply(unbroken)
    results, method, crashes = run_in_pieces(setting, make, tmp_path, 44)
    assert crashes >= 2
    assert_same_run(results, expected)
    assert_same_state(method.state_dict(), unbroken.state_dict())


def test_tests_leave_a_recurrent_learners_training_alone():
    plain, tested = (
        train("sac_discrete", fields=fields, deterministic=False)[0]
        for fields in ({}, {"eval_every": 12})
    )
    assert_same_state(tested.state_dict(), plain.state_dict())


def test_sac_passes_check_method():
    make, sizes = partial(learner, "sac_discrete"), {"train_steps_per_task": 32, "batch_size": 4}
    (run,) = check_method(make, dataset="CartPole-v1", settings=[IncrementalRLSetting], **sizes)
    assert "state" in run.checks


def test_a_loaded_policy_has_its_clocks_and_one_of_another_kind_is_refused(tmp_path):
    trained = learner("sac_discrete")
    run_in_folder(setting_for("sac_discrete"), trained, tmp_path)
    loaded = load_method(tmp_path)
    assert loaded.agent.counts == trained.agent.counts
    assert loaded.agent.counts.steps == 128
    for other, options, expected in (
        ("sac", {}, "Discrete.*not of SAC with actions in Box"),
        ("sac_discrete", {"memory": 0}, r"and memory and curiosity, not of .*\) and curiosity"),
        ("sac_discrete", {"hidden": (9,)}, "other options or strategies: model.actor"),
        ("dqn", {}, "of SAC .*not of DQN"),
    ):
        method, _ = train(other, **options)
        before = weights_of(method)
        with pytest.raises(UsageError, match=expected):
            method.load_state_dict(trained.state_dict())
        assert torch.equal(weights_of(method), before)


def test_episodes_in_replay_begin_at_each_reset_and_announced_task():
    method, _ = train("sac_discrete", fields={"max_episode_steps": 5}, clear_replay=False)
    steps = method.agent.replay.latest(128)[::4].map(lambda values: values.flip(0))
    assert steps.first.nonzero()[:, 0].tolist() == [0, 5, 10, 15, 16, 21, 26, 31]
    assert steps.labels.tolist() == [0] * 16 + [1] * 16
    for carries in steps.carries:
        assert carries.any(1).tolist() == (~steps.first).tolist()
        # After its memory, a carry holds the previous action.
        assert carries[1:5, 4:].argmax(1).tolist() == steps.actions[:4].tolist()
    follows = (steps.next_inputs[0][:-1] == steps.inputs[0][1:]).all(1)
    assert follows.tolist() == (~steps.first[1:]).tolist()
    assert len(train("sac")[0].agent.replay) == 64


def test_padding_is_not_learned_from():
    def after_an_update(padding):
        agent = train("sac_discrete", fields={"nb_tasks": 1}, sequence_length=4)[0].agent
        windows = agent.replay.windows(torch.arange(8), 4)
        assert not windows.valid.all()
        windows.rewards[~windows.valid] = windows.inputs[0][~windows.valid] = padding
        agent.draw = lambda: windows
        agent.update()
        return agent.state_dict()

    assert_same_state(after_an_update(0.0), after_an_update(50.0))


class Timeless(Constant):
    """Always shows the same, so the value after a truncation is one that training has met."""

    def step(self, action):
        x, reward, ended, _, info = super().step(action)
        x[1] = 0
        return x, reward, False, ended, info


@pytest.mark.parametrize(
    ("make", "terminates", "value"),
    [
        # 1 + 1/2 + 1/4 up to a termination, and 1 / (1 - 1/2) through a truncation.
        (partial(DQN, n_step=2, target_interval=10), True, 1.75),
        (partial(DQN, n_step=2, target_interval=10), False, 2),
        (partial(SAC, tau=0.2, temperature=1e-6, learn_temperature=False), True, 1.75),
        (partial(SAC, tau=0.2, temperature=1e-6, learn_temperature=False), False, 2),
        # Two more steps, each with the bonus of an even choice, 0.5 ln 2.
        (partial(SAC, tau=0.2, temperature=0.5, learn_temperature=False), True, 2.01),
    ],
)
def test_the_values_learned_are_the_known_ones(make, terminates, value):
    method = make(gamma=0.5, hidden=(16,), batch=32, lr="linear(0.03,0)", updates_per_step=0.5)
    on_probe(Constant if terminates else Timeless, 400, method, episodes=1)
    model, start = method.agent.model, method.agent.normalized((torch.tensor([[1.0, 0]]),))
    values = model(start, None) if isinstance(method, DQN) else model.critics(*start, None)
    assert values.flatten().tolist() == pytest.approx([value] * values.numel(), abs=0.07)


@pytest.mark.covering
@pytest.mark.parametrize("sizes", [[4], [3, 3, 3, 2]])
@pytest.mark.parametrize("variant", ["sac_discrete", "dqn", "mbpo"])
def test_a_masked_action_is_never_taken_in_warm_up_training_or_tests(variant, sizes):
    method = learner(variant, warmup_steps=80, deterministic=False, lr=0.03)
    results = on_probe(partial(Tempting, sizes), 160, method, episodes=8)
    assert results.train_log[-1]["updates"] == 10
    steps = method.agent.replay.latest(160)
    taken = method.agent.policy.head.as_vector(steps.actions).bool()
    assert steps.masks[taken].all()
    assert 0.3 < steps.masks.float().mean() < 0.8
    # Latest first: a step's next mask is the following one's, or at an episode's end its own.
    later, earlier = steps[:-8], steps[8:]
    expected = torch.where(later.first[:, None], earlier.masks, later.masks)
    assert torch.equal(earlier.next_masks, expected)


@pytest.mark.covering
@pytest.mark.parametrize("memory", [0, 4])
@pytest.mark.parametrize("observations", ["box", "grey", "dict"])
@pytest.mark.parametrize("actions", ACTIONS)
def test_sac_acts_and_updates_in_every_combination(actions, observations, memory):
    def weights(lr):
        options = {"memory": memory, "sequence_length": 2, "curiosity": 0.1, "lr": lr}
        method = learner("sac", updates_per_step=1 / 32, **options)
        # Episodes of one step would leave nothing to remember.
        dataset = partial(TwoCues, *OBSERVATIONS[observations], *ACTIONS[actions])
        setting = small(dataset=dataset, nb_tasks=1, train_steps_per_task=80, num_workers=0)
        setting.apply(method)
        return dict(method.agent.model.named_parameters()), method.agent.optimizer

    (trained, optimizer), (untrained, idle) = weights(0.01), weights(0)
    # Downhill: against the running mean of the gradients.
    assert (optimizer.flat - idle.flat) @ optimizer.first_moments < 0
    assert [name for name in trained if torch.equal(trained[name], untrained[name])] == []


class TwoCues(Cue):
    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def step(self, action):
        x, reward, _, truncated, info = super().step(action)
        self.steps += 1
        return x, reward + 1, self.steps == 2, truncated, info


def test_epsilon_follows_its_schedule_and_is_the_share_of_random_actions():
    method = DQN(
        epsilon="[[0,1],[2000,0.2]]",
        lr=0,
        warmup_steps=0,
        updates_per_step=0.001,
        normalize_observations=False,
    )
    setting = small(DiscreteTaskAgnosticRLSetting, train_steps_per_task=3000, batch_size=125)
    log = setting.apply(method).train_log
    assert [line["epsilon"] for line in log[:5]] == pytest.approx([0.8, 0.6, 0.4, 0.2, 0.2])
    steps = method.agent.replay.latest(4000)
    greedy = method.agent.model(steps.inputs, None).argmax(1)
    assert (steps.actions != greedy).float().mean().item() == pytest.approx(0.1, abs=0.015)


def test_the_preferred_batch_size_is_an_option():
    results = small(batch_size=None).apply(learner("dqn", envs=2))
    assert results.config["setting"]["batch_size"] == 2


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (lambda: train("sac", warmup_steps=64), "no update in 64 steps: it starts after 64"),
        (lambda: train("sac", updates_per_step=0.01), "sac.updates_per_step is 0.01"),
        (lambda: train("sac", capacity=4), "sac.capacity of 4 is too small"),
        (lambda: train("sac", multihead=True), "sac.multihead needs task labels"),
        (lambda: train("sac", target_entropy=1), "most is ln 2"),
        (lambda: train("sac_discrete", target_entropy=-1), "is a share"),
        (lambda: small(dataset="Pendulum-v1").apply(DQN()), "handles Discrete or MultiDiscrete"),
        (lambda: small().apply(MAPO()), "handles Box actions"),
        (lambda: cue_setting("grey", "box", 640).apply(MBPO()), "vectors of real numbers"),
        (lambda: cue_setting("discrete", "box", 640).apply(MAPO()), "vectors of real numbers"),
        (lambda: MBPO(elites=8), "the ensemble has 7"),
        (lambda: MBPO(memory=8), "Unknown option 'memory'"),
        (lambda: DQN(epsilon="linear(2,0)"), "at most 1"),
    ],
)
def test_mistakes_are_named(run, expected):
    with pytest.raises(UsageError, match=expected):
        run()


def test_whole_numbers_in_a_box_are_rounded():
    dataset = partial(Cue, *OBSERVATIONS["box"], spaces.Box(0, 3, (1,), int), [[0], [3]])
    assert on_probe(dataset, 80, learner("sac"), episodes=4).train_log[-1]["updates"] == 9
