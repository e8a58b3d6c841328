import pytest
import torch

from sequoia import RunError, UsageError
from sequoia.core.batches import Observations
from sequoia.methods import CLEAR, PQN, Replay, check_method
from sequoia.settings import IncrementalRLSetting, TaskIncrementalRLSetting
from sequoia.settings.rl.tree import SETTINGS
from tests.cues import PAIRS, cue_setting
from tests.experiments.breaks import assert_same_run, run_in_pieces
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.methods.pqn.runs import pqn
from tests.methods.strategies.directions import acting_the_right_way
from tests.methods.strategies.runs import NAMES, strategy, weights_of
from tests.thinning import slow_except

STYLES = {
    "plain": ("CartPole-v1", {}),
    "normalised": ("Acrobot-v1", {"normalize_observations": True, "normalize_rewards": True}),
    "cnn": ("MinAtarBreakout-v1", {"cnn_filters": 2, "deterministic": False}),
    "memory": ("CartPole-v1", {"memory": 3, "sequence_length": 4, "activation": "crelu"}),
    "host": ("gymnasium:CartPole-v1", {"clip_rewards": 0.5, "optimizer": "adamw"}),
}


def assert_backends_agree(make, setting, backend, device, **fields):
    # Rollouts take 32 steps, so tasks switch inside them, and a rest is left.
    fields |= {"train_steps_per_task": 76, "max_episode_steps": 5, "device": device}
    eager = small(setting, backend="eager", **fields).apply(eager_method := make())
    results = small(setting, backend=backend, **fields).apply(method := make())
    assert results.backend == backend
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert results.test_returns == eager.test_returns


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize(
    ("setting", "style"),
    slow_except(
        [(each, "plain") for each in SETTINGS] + [("multi_task_rl", each) for each in STYLES][1:],
        ("continual_rl", "plain"),
        ("multi_task_rl", "cnn"),
    ),
)
def test_replays_give_exactly_the_eager_run(setting, style, backend, device):
    dataset, options = STYLES[style]
    assert_backends_agree(
        lambda: pqn(**options), SETTINGS[setting], backend, device, dataset=dataset
    )


@pytest.mark.slow
@pytest.mark.parametrize("style", ["plain", "cnn", "memory"])
def test_all_strategies_compose_under_capture(style):
    dataset, options = STYLES[style]

    def make():
        return pqn(*map(strategy, NAMES), **options)

    assert_backends_agree(make, TaskIncrementalRLSetting, "recorded", "cpu", dataset=dataset)


@pytest.mark.parametrize("style", slow_except(["plain", "cnn"], "plain"))
@pytest.mark.parametrize("name", slow_except(NAMES, "ewc", "clone", "packnet"))
def test_a_strategy_changes_the_training_the_right_way(name, style):
    dataset, options = STYLES[style]
    fields = {"dataset": dataset, "train_steps_per_task": 104, "max_episode_steps": 10}
    small(TaskIncrementalRLSetting, **fields).apply(plain := pqn(**options))
    with acting_the_right_way(strategy(name)) as added:
        small(TaskIncrementalRLSetting, **fields).apply(method := pqn(added, **options))
    assert not torch.equal(weights_of(method), weights_of(plain))


def test_packnet_keeps_a_tasks_values_with_the_cnn():
    class Noting(PQN):
        def fit(self, train_env, valid_env):
            super().fit(train_env, valid_env)
            seen = self.agent.learner.samples_of(first)
            read = self.agent.strategies.as_tested
            tables.append(read(seen, lambda policy, rows: policy(rows).packed()).detach())

    boards = (torch.arange(1200).view(3, 10, 10, 4) % 7 == 0).to(torch.uint8)
    first, tables = Observations(boards, task_labels=torch.zeros(3, dtype=torch.int64)), []
    method = Noting(pqn(cnn_filters=2).hparams, strategies=[strategy("packnet")])
    small(TaskIncrementalRLSetting, dataset="MinAtarBreakout-v1", max_episode_steps=3).apply(method)
    assert torch.equal(*tables)


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("style", slow_except(["plain", "normalised", "cnn", "memory"], "memory"))
def test_a_broken_run_goes_on_exactly(style, tmp_path):
    dataset, options = STYLES[style]
    setting = small(dataset=dataset, max_episode_steps=5)

    def make():
        return pqn(strategy("clone"), horizon=4, restart_schedules=True, **options)

    results, method, crashes = run_in_pieces(setting, make, tmp_path, 56)
    assert crashes == 2
    assert_same_run(results, setting.apply(unbroken := make()))
    assert_same_state(method.state_dict(), unbroken.state_dict())


@pytest.mark.slow
def test_it_passes_check_method():
    record = check_method(lambda: pqn(strategy("clone"), memory=2))
    assert {each.setting for each in record if not each.skipped} == set(SETTINGS)


@pytest.mark.parametrize(
    ("observations", "actions"),
    slow_except([each for each in PAIRS if "box" not in each[1]], ("box", "multi_discrete")),
)
def test_it_learns_to_read_each_space(observations, actions):
    method = pqn(horizon=2, epochs=2, epsilon=1, reward_scale=1, hidden=[16])
    assert cue_setting(observations, actions, 960).apply(method).objective == 1


@pytest.mark.parametrize(
    ("restarts", "expected"),
    [(False, [1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2, 0.2]), (True, [1, 0.6, 0.2, 0.2] * 2)],
)
def test_epsilon_falls_in_its_share_of_the_updates(restarts, expected):
    method = pqn(horizon=1, exploration_fraction=0.5, restart_schedules=restarts)
    log = small(train_steps_per_task=16, max_episode_steps=2).apply(method).train_log
    assert [line["epsilon"] for line in log] == pytest.approx(expected)


@pytest.mark.parametrize("deterministic", [True, False])
def test_training_explores_by_epsilon_and_tests_only_when_asked(deterministic):
    method = pqn(epsilon=0.4, deterministic=deterministic)
    small(nb_tasks=1, max_episode_steps=2).apply(method)
    x = torch.ones(4000, 4)
    best = method.agent.model((x[:1],), None).argmax()
    trained = method.agent.choose((x,), None, None)[0]
    tested = method.get_actions(Observations(x), None)
    # Half of the random actions are the best one.
    assert (trained != best).float().mean() == pytest.approx(0.2, abs=0.03)
    assert (tested != best).float().mean() == pytest.approx(0 if deterministic else 0.2, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*eagerly")
@pytest.mark.parametrize(
    ("options", "eps"),
    [({}, 1e-8), ({"eps": 0.1}, 0.1), ({"optimizer": torch.optim.SGD}, None)],
)
def test_the_published_eps_goes_to_the_built_in_optimisers_alone(options, eps):
    small(nb_tasks=1, max_episode_steps=2).apply(method := pqn(**options))
    assert method.agent.optimizer.options.eps == eps


def test_what_cannot_work_is_refused():
    for method, setting, reason in [
        (pqn(), small(dataset="Pendulum-v1"), "Box"),
        (pqn(Replay()), small(), "replay needs a learner that trains on old transitions"),
        (pqn(CLEAR()), small(), "clear needs a learner that trains on old fragments"),
        (pqn(strategy("agem", reference="learner")), small(), "agem needs a learner that trains"),
        (pqn(minibatches=33), small(), "pqn.minibatches is 33, but a rollout has only 32"),
        (pqn(multihead=True), small(), "pqn.multihead needs task labels in testing"),
    ]:
        with pytest.raises(UsageError, match=reason):
            setting.apply(method)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(RunError, match=r"diverged at step 96, in task 1 .*q_loss is (nan|inf)"):
        small(IncrementalRLSetting).apply(pqn(lr=[[64, 0.001], [65, 1e30]]))
