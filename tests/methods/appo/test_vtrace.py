import numpy as np
import pytest
import torch

from sequoia.methods.ops.vtrace import vtrace
from tests.methods.appo.references import slow_vtrace


def random_steps(steps, rows, ends, seed):
    """Where an episode goes on, the next value is the following step's. At an end it is not."""
    random = np.random.default_rng(seed)
    rewards, finals = random.normal(size=(2, steps, rows))
    values = random.normal(size=(steps + 1, rows))
    terminated, truncated = random.random((2, steps, rows)) < ends
    next_values = np.where(terminated | truncated, finals, values[1:])
    return rewards, values[:-1], next_values, terminated, truncated


def fast(ratios, steps, gamma, trace_lambda):
    tensors = map(torch.tensor, (np.log(ratios), *steps))
    return vtrace(*tensors, gamma=gamma, trace_lambda=trace_lambda)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 33])
@pytest.mark.parametrize("ends", [0, 0.15, 1])
@pytest.mark.parametrize(("gamma", "trace_lambda"), [(0.9, 1), (0.99, 0.7), (1, 0), (0, 1)])
def test_it_matches_the_formula(length, ends, gamma, trace_lambda):
    steps = random_steps(length, 5, ends, seed=length)
    ratios = np.random.default_rng(0).lognormal(size=(length, 5))
    targets, advantages = fast(ratios, steps, gamma, trace_lambda)
    for row in range(5):
        expected = slow_vtrace(*(each[:, row] for each in (ratios, *steps)), gamma, trace_lambda)
        np.testing.assert_allclose([targets[:, row], advantages[:, row]], expected, atol=1e-6)


def test_on_policy_its_targets_are_n_step_returns():
    rewards, values, next_values, terminated, truncated = steps = random_steps(20, 6, 0.1, seed=1)
    targets, advantages = fast(np.ones((20, 6)), steps, 0.9, 1)
    for start, row in np.ndindex(20, 6):
        end = next((t for t in range(start, 20) if terminated[t, row] or truncated[t, row]), 19)
        expected = sum(0.9 ** (t - start) * rewards[t, row] for t in range(start, end + 1))
        expected += 0.9 ** (end + 1 - start) * next_values[end, row] * (not terminated[end, row])
        assert targets[start, row] == pytest.approx(expected, abs=1e-6)
        assert advantages[start, row] == pytest.approx(expected - values[start, row], abs=1e-6)


def test_a_truncation_worked_by_hand():
    # The second step is truncated, at an observation of value 8. The third begins a new episode.
    steps = [1.0, 2, 3], [4.0, 6, 100], [6.0, 8, 50], [False, False, True], [False, True, False]
    columns = [np.array(each)[:, None] for each in steps]
    targets, advantages = fast(np.array([[0.5], [0.25], [3]]), columns, 0.75, 1)
    # The errors are 1.5, 2 and -97.
    assert targets.flatten().tolist() == pytest.approx([4 + 0.75 + 0.75 * 0.5 * 0.5, 6.5, 3])
    assert advantages.flatten().tolist() == pytest.approx([0.5 * (1 + 0.75 * 6.5 - 4), 0.5, -97])
