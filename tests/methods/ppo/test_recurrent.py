"""PPO with a memory."""

import gymnasium
import pytest
import torch
from gymnasium import spaces

from sequoia.methods import PPO
from sequoia.settings import IncrementalRLSetting
from tests.experiments.breaks import assert_same_run, ppo, run_in_pieces
from tests.helpers import small, without_times


def hidden_speeds():
    """CartPole that shows only its cart's place and its pole's angle."""
    env = gymnasium.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[::2], space)


@pytest.mark.parametrize("dataset", ["CartPole-v1", "gymnasium:Pendulum-v1"])
def test_training_unrolls_the_very_memory_that_acted_and_episodes_empty_it(dataset):
    method = PPO(memory=3, horizon=12, sequence_length=5, hidden=[8], lr=0, clip=1e-5)
    results = small(dataset=dataset, max_episode_steps=5, train_steps_per_task=116).apply(method)
    # With weights that stand still, every ratio is 1 only if the memories are the same.
    assert {line["clip_fraction"] for line in results.train_log} == {0}
    iteration = method._rounds.whole
    decisions, outcomes = iteration.rollout.decisions, iteration.rollout.outcomes
    assert iteration.length == 4
    for carries in decisions.carries:
        assert torch.equal(carries.any(2)[1:], ~(outcomes.terminated | outcomes.truncated)[:-1])
    # A value after a time limit comes from the memory before the reset.
    assert outcomes.next_inputs[-1].any(2).all()


@pytest.mark.usefixtures("no_plots")
def test_tests_keep_their_own_memory_and_a_run_resumes_with_its(tmp_path):
    def make():
        return ppo(memory=3)

    plain, tested = small().apply(make()), small(eval_every=16).apply(make())
    assert without_times(plain.train_log) == without_times(tested.train_log)
    assert plain.test_returns == tested.test_returns
    assert_same_run(run_in_pieces(small(), make, tmp_path, 40)[0], plain)


@pytest.mark.slow
def test_it_balances_a_pole_whose_speeds_are_hidden():
    def returns(**options):
        fields = {"dataset": hidden_speeds, "nb_tasks": 1, "train_steps_per_task": 400_000}
        settings = [IncrementalRLSetting(**fields, num_workers=0, seed=seed) for seed in range(5)]
        found = [each.apply(PPO(**options)).objective for each in settings]
        print(options, [round(each, 1) for each in found])
        return found

    assert max(returns()) < 100
    assert sum(each >= 400 for each in returns(memory=64)) >= 4
