"""What PQN regresses on."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia.envs import Dynamics
from sequoia.methods.ops.returns import q_lambda_returns
from sequoia.methods.ops.temporal import best_values
from tests.helpers import small
from tests.methods.off_policy import runs as off_policy
from tests.methods.off_policy.probes import Tempting
from tests.methods.pqn.runs import pqn
from tests.probes import Constant


@pytest.mark.parametrize(
    ("q_lambda", "expected"),
    [
        # In the first column: 3 + 16 / 2 = 11, then 2 + (11 / 4 + 8 * 3 / 4) / 2 = 6.375.
        (0.25, [[3.296875, 2.75, 3.25], [6.375, 2, 6], [11, 11, 3]]),
        # One-step targets.
        (0, [[3, 3, 3], [6, 2, 6], [11, 11, 3]]),
        # Plain sums up to an end.
        (1, [[4.75, 2, 4], [7.5, 2, 6], [11, 11, 3]]),
    ],
)
def test_returns_worked_by_hand(q_lambda, expected):
    """One episode goes on. One terminates midway. One is cut midway, and the next terminates."""
    rewards = torch.tensor([[1.0], [2], [3]]).expand(3, 3)
    next_values = torch.tensor([[4.0], [8], [16]]).expand(3, 3)
    terminated = torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 1]]).bool()
    truncated = torch.tensor([[0, 0, 0], [0, 0, 1], [0, 0, 0]]).bool()
    returns = q_lambda_returns(
        rewards, next_values, terminated, truncated, gamma=0.5, q_lambda=q_lambda
    )
    assert returns.tolist() == expected


def test_the_best_value_adds_up_branches_and_leaves_out_masked_choices():
    table = torch.tensor([[1.0, 5, -2, -3, -1]])
    assert best_values(table, None, [2, 3]).item() == 4
    assert best_values(table, torch.tensor([[1, 0, 1, 1, 0]]).bool(), [2, 3]).item() == -1


@dataclass(frozen=True)
class Dial(Dynamics):
    """Shows a number, of which each action adds its own. It may not add the number modulo 3."""

    max_episode_steps: int = 4
    state_size = 1

    def observation_space(self):
        return spaces.Box(0, 20, (1,))

    def action_space(self):
        return spaces.Discrete(3)

    def initial_state(self, uniform, task):
        return (4 * uniform).floor()

    def step(self, state, action, task):
        following = state + action[:, None]
        is_legal = action != state[:, 0] % 3
        return following, torch.where(is_legal, action + 1.0, torch.nan), following[:, 0] > 6

    def action_mask(self, state, task):
        return state % 3 != torch.arange(3, device=state.device)


def on_the_dial(**fields):
    return small(dataset=Dial(), nb_tasks=1, max_episode_steps=4, batch_size=8, **fields)


@pytest.mark.parametrize("memory", [0, 3])
def test_a_run_has_the_returns_and_the_loss_of_a_plain_loop(memory):
    method = pqn(lr=0, epsilon=0.5, gamma=0.9, q_lambda=0.6, reward_scale=2, memory=memory)
    results = on_the_dial(backend="recorded", train_steps_per_task=192).apply(method)
    iteration, model = method._rounds.whole, method.agent.model
    decisions, outcomes = iteration.rollout.decisions, iteration.rollout.outcomes
    assert outcomes.terminated[:-1].any()
    assert (outcomes.truncated & ~outcomes.terminated)[:-1].any()

    expected, errors = np.zeros((8, 8)), []
    for time in reversed(range(8)):
        seen = [each[time] for each in (*decisions.inputs, *decisions.carries)]
        values = model(seen, None).tolist()
        next_values = model([each[time] for each in outcomes.next_inputs], None).tolist()
        for env in range(8):
            number, action = int(seen[0][env]), int(decisions.actions[time, env])
            is_cut = outcomes.truncated[time, env]
            # At a time limit, the last mask stands in for the one that is never shown.
            del next_values[env][(number if is_cut else number + action) % 3]
            future = max(next_values[env])
            if outcomes.terminated[time, env]:
                future = 0
            elif time < 7 and not is_cut:
                future = 0.4 * future + 0.6 * expected[time + 1, env]
            expected[time, env] = 2 * (action + 1) + 0.9 * future
            errors.append(values[env][action] - expected[time, env])
    assert iteration.returns.tolist() == pytest.approx(expected.flatten(), rel=1e-5)
    assert results.train_log[-1]["q_loss"] == pytest.approx(np.mean(np.square(errors)) / 2, 1e-5)


def test_a_replay_keeps_the_masks_that_followed_on_a_native_environment():
    method = off_policy.learner("dqn")
    on_the_dial(backend="recorded").apply(method)
    steps = method.agent.replay.latest(64)
    has_moved_on = (steps.next_masks != steps.masks).any(1)
    assert has_moved_on.sum() > 16
    following = Dial().action_mask(steps.next_inputs[0], {})
    assert torch.equal(steps.next_masks[has_moved_on], following[has_moved_on])


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 1 / (1 - 0.5))])
def test_truncation_bootstraps_and_termination_does_not(terminates, value):
    class Still(Constant):
        def step(self, action):
            return (np.float32([1, 0]), *super().step(action)[1:])

    method = pqn(gamma=0.5, reward_scale=1, horizon=2, epsilon=1, optimizer="adam")
    dataset = partial(Still, length=1, terminates=terminates)
    small(dataset=dataset, nb_tasks=1, train_steps_per_task=480).apply(method)
    learned = method.agent.model((torch.tensor([[1.0, 0]]),), None)
    assert learned[0].tolist() == pytest.approx([value] * 2, abs=0.05)


@pytest.mark.parametrize("sizes", [[4], [2, 3]], ids=str)
def test_no_masked_action_is_taken_on_the_host(sizes):
    """The environment raises at one."""
    method = pqn(deterministic=False, epsilon=0.5)
    small(dataset=partial(Tempting, sizes), nb_tasks=1, backend="recorded").apply(method)
    rollout = method._rounds.whole.rollout
    goes_on = ~rollout.outcomes.truncated[:-1]
    assert not rollout.decisions.masks.all()
    assert torch.equal(rollout.next_masks[:-1][goes_on], rollout.decisions.masks[1:][goes_on])
