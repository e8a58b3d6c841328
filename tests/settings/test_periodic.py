"""Tests on the `eval_every` grid."""

import pytest
import torch

from sequoia import UsageError
from sequoia.settings import DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import Scripted, assert_same_state, on_gpu, small, without_times
from tests.methods.strategies.runs import LEARNERS, strategy, train, weights_of


@pytest.mark.covering
@pytest.mark.parametrize("setting", SETTINGS.values())
@pytest.mark.parametrize("learner", LEARNERS)
def test_it_does_not_change_the_trained_weights(learner, setting):
    options = {"normalize_observations": True, "deterministic": False}
    (plain, without), (tested, results) = (
        train(learner, [strategy("clone")], setting, options, eval_every=every)
        for every in (None, 30)
    )
    assert torch.equal(weights_of(plain), weights_of(tested))
    assert without_times(without.train_log) == without_times(results.train_log)
    assert without.training_curves == results.training_curves
    assert without.test_returns == results.test_returns
    assert results.periodic_steps == [30, 60, 90, 120, 150, 180]
    assert results.env_steps["test"] > without.env_steps["test"]


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
def test_it_never_splits_a_captured_rollout(backend, device):
    def run(backend, every):
        fields = {"eval_every": every, "backend": backend, "device": device}
        return train("ppo", [strategy("packnet")], dataset="PendulumSensors-v1", **fields)

    (plain, _), (tested, results) = run(backend, None), run(backend, 20)
    assert_same_state(plain.state_dict(), tested.state_dict())
    assert results.periodic_scores == run("eager", 20)[1].periodic_scores


def ageing(budget_used=1.0):
    """A Method on Pendulum whose torque tells how many steps it has trained for."""
    trained, seen = [0], []

    def fit(view, env, valid):
        for _ in range(int(len(env) * budget_used)):
            env.send(env.action_space.sample())
            trained[0] += env.num_envs

    def act(observations):
        if observations.done.all():
            seen.append(trained[0])
        return torch.full((observations.batch_size, 1), trained[0] / 64)

    return Scripted(fit, act), seen


def test_each_point_is_tested_just_before_training_would_pass_it():
    method, seen = ageing()
    results = small(dataset="Pendulum-v1", eval_every=32).apply(method)
    # The tests after each fit serve the points 64 and 128.
    assert seen == [0, 32, 64, 96, 128]
    assert results.periodic_scores[1::2] == results.objective_matrix

    method, seen = ageing()
    small(dataset="Pendulum-v1", eval_every=30).apply(method)
    assert seen == [0, 28, 60, 64, 88, 120, 128]


def test_points_that_a_method_never_reaches_get_its_last_scores():
    method, _ = ageing(budget_used=0.25)
    results = small(dataset="Pendulum-v1", eval_every=32).apply(method)
    first, second = results.objective_matrix
    assert results.periodic_scores == [first, first, second, second]


def test_hidden_boundaries_do_not_show_in_the_timing_and_forgetting_is_measured():
    timings = []
    for switch in (40, 90):
        method, seen = ageing()
        schedule = {0: {}, switch: {"g": 5}}
        results = small(
            DiscreteTaskAgnosticRLSetting,
            dataset="Pendulum-v1",
            train_task_schedule=schedule,
            eval_every=20,
        ).apply(method)
        timings.append(seen)
        just_trained = results.periodic_scores[switch // 20 - 1][0]
        fall = just_trained - results.objective_matrix[0][0]
        assert results.metrics["forgetting"] == pytest.approx(fall / 2)
    assert timings[0] == timings[1]


@pytest.mark.parametrize(("every", "expected"), [(10**7, "training ends at"), (1, "most is")])
def test_a_grid_that_makes_no_sense_is_refused(every, expected):
    with pytest.raises(UsageError, match=expected):
        IncrementalRLSetting(eval_every=every)
