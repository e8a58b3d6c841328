import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from sequoia import UsageError
from sequoia.envs import MultiTaskEnvironment, SmoothTransitions
from tests.envs.wrappers.probes import VECTORS, Counter, counters, vector_of

DRAWN_AND_LABELLED = {"add_task_id_to_obs": True, "new_random_task_on_reset": True}
SCHEDULE = {5: {"bonus": 7.0}, 0: {}, 2: {"gain": 3.0}}


def gains(env, steps):
    """Step a single Counter that never ends, and return the gain that each step was taken in."""
    env.reset()
    return [env.step(0)[1] / count for count in range(1, steps + 1)]


def test_a_key_takes_effect_after_that_many_steps_across_resets():
    env = MultiTaskEnvironment(Counter(3), SCHEDULE, add_task_id_to_obs=True)
    rewards, labels = [], []
    for _ in range(2):
        labels.append(env.reset()[0]["task_labels"])
        for _ in range(3):
            observation, reward, *_ = env.step(0)
            assert observation in env.observation_space
            rewards.append(reward), labels.append(observation["task_labels"])
    assert rewards == [1, 2, 3 * 3, 3 * 1, 3 * 2, 3 + 7]
    assert labels == [0, 0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("kind", VECTORS)
def test_a_vector_counts_one_copys_steps_and_no_reset_step(kind):
    schedule = {**SCHEDULE, 6: lambda env: setattr(env.unwrapped, "gain", 10.0)}
    with closing(
        MultiTaskEnvironment(counters(kind, (2, 3)), schedule, add_task_id_to_obs=True)
    ) as env:
        env.reset()
        steps = [env.step([0, 0]) for _ in range(7)]
        rewards = [[1, 1], [2, 2], [3, 9], [6, 3], [3, 6], [9, 10], [10, 10]]
        assert [step[1].tolist() for step in steps] == rewards
        assert [step[0]["task_labels"][1] for step in steps] == [0, 1, 1, 1, 2, 3, 3]
        assert all(step[0] in env.observation_space for step in steps)
        assert steps[1][4]["final_obs"][0] in env.single_observation_space


@pytest.mark.parametrize("kind", VECTORS)
def test_each_row_draws_as_a_wrapped_copy_would(kind):
    def wrap(env):
        return MultiTaskEnvironment(
            env, {0: {}, 1: {"gain": 2.0}, 2: {"gain": 3.0}}, **DRAWN_AND_LABELLED
        )

    reference = counters("sync-SameStep", probe=lambda length: wrap(Counter(length)))
    with closing(wrap(counters(kind))) as env:
        assert data_equivalence(dict(env.reset(seed=3)[0]), reference.reset(seed=3)[0])
        seen = set()
        for _ in range(30):
            ours, theirs = env.step([0, 0, 0]), reference.step([0, 0, 0])
            labels = ours[0]["task_labels"].tolist()
            assert labels == theirs[0]["task_labels"].tolist() == (ours[0]["x"][:, 1] - 1).tolist()
            assert ours[1].tolist() == theirs[1].tolist()
            for row in np.flatnonzero(ours[2] | ours[3]):
                last = ours[4]["final_obs"][row]
                assert last["x"].tolist() == [(2, 3, 5)[row], last["task_labels"] + 1]
            seen.add(tuple(labels))
        assert len(seen) > 6


def test_draws_follow_the_seed_and_leave_the_environments_stream_alone():
    def episodes(seed):
        env = MultiTaskEnvironment(
            gymnasium.make("CartPole-v1"), {0: {}, 1: {}}, **DRAWN_AND_LABELLED
        )
        return [env.reset(seed=None if each else seed)[0] for each in range(40)]

    labels = [[each["task_labels"] for each in episodes(seed)] for seed in (0, 0, 1)]
    assert labels[0] == labels[1] != labels[2]
    own_stream = np.random.default_rng(0)
    assert labels[0] != [own_stream.integers(2) for _ in range(40)]
    bare = gymnasium.make("CartPole-v1")
    starts = [bare.reset(seed=None if each else 0)[0] for each in range(40)]
    assert np.array_equal([each["x"] for each in episodes(0)], starts)


def test_a_callable_runs_once_and_the_next_task_undoes_it():
    inner, calls = Counter(99), []

    def task(env):
        calls.append(env)
        env.gain *= 4

    env = MultiTaskEnvironment(inner, {0: {"bonus": 0}, 1: task, 3: {}})
    assert gains(env, 5) == [1, 4, 4, 1, 1]
    assert calls == [inner]


@pytest.mark.parametrize("kind", [None, "sync-NextStep", "async-SameStep"])
@pytest.mark.parametrize("way", ["values", "callable", "smooth"])
def test_cartpoles_masses_and_length_change_its_dynamics(way, kind):
    values = {"masscart": 3.0, "masspole": 0.5, "length": 0.2}
    task = (lambda env: vars(env.unwrapped).update(values)) if way == "callable" else values

    def make():
        return gymnasium.make("CartPole-v1")

    wrapper = SmoothTransitions if way == "smooth" else MultiTaskEnvironment
    with closing(wrapper(vector_of(kind, [make]) if kind else make(), {0: task, 1: {}})) as env:
        state = np.ravel(env.reset(seed=0)[0])
        for cart, pole, length in (values.values(), (1.0, 0.1, 0.5)):
            # The equations of motion, as two linear equations in the accelerations.
            sin, cos = np.sin(state[2]), np.cos(state[2])
            inertia = [[cart + pole, pole * length * cos], [cos, 4 / 3 * length]]
            forces = [10 + pole * length * state[3] ** 2 * sin, 9.8 * sin]
            expected = state[[1, 3]] + 0.02 * np.linalg.solve(inertia, forces)
            state = np.ravel(env.step([1] if kind else 1)[0])
            assert state[[1, 3]] == pytest.approx(expected, abs=1e-6)


def test_a_total_mass_that_is_given_or_means_something_else_is_kept():
    env = MultiTaskEnvironment(gymnasium.make("CartPole-v1"), {0: {"total_mass": 5, "length": 1}})
    assert (env.unwrapped.total_mass, env.unwrapped.polemass_length) == (5, 0.1)
    other = Counter()
    other.masscart, other.masspole, other.total_mass = 1.0, 0.1, 50.0
    assert MultiTaskEnvironment(other, {0: {"masscart": 2}}).unwrapped.total_mass == 50


def test_attributes_drift_between_keys_and_then_hold():
    env = SmoothTransitions(Counter(99), {0: {}, 4: {"gain": 3}, 6: {}, 7: {"gain": 2}})
    assert gains(env, 9) == pytest.approx([1, 1.5, 2, 2.5, 3, 2, 1, 2, 2])


@pytest.mark.parametrize("kind", VECTORS)
def test_a_vector_drifts_from_each_rows_own_default(kind):
    with closing(counters(kind, (2, 3))) as inner:
        inner.set_attr("gain", [1.0, 9.0])
        env = SmoothTransitions(inner, {0: {}, 4: {"gain": 5}})
        env.reset()
        rewards = [env.step([0, 0])[1].tolist() for _ in range(6)]
        assert rewards == [[1, 9], [4, 16], [3, 21], [8, 6], [5, 10], [10, 15]]


def test_arrays_drift_too():
    inner = Counter()
    inner.wind = np.zeros(2)
    SmoothTransitions(inner, {0: {}, 4: {"wind": [4, -8]}}).set_clock(1)
    assert inner.wind.tolist() == [1, -2]


@pytest.mark.parametrize(
    ("wrapper", "clock", "expected"),
    [
        (MultiTaskEnvironment, {"steps": 4, "stride": 3}, [1, 1, 11, 11]),
        (MultiTaskEnvironment, {"steps": 4, "stride": 3, "last_step": 9}, [1, 1, 1, 1]),
        (MultiTaskEnvironment, {"steps": 10, "stride": 0}, [11, 11, 11, 11]),
        (SmoothTransitions, {"steps": 1, "stride": 3, "last_step": 8}, [2, 5, 8, 9]),
        (SmoothTransitions, {"steps": 9, "last_step": 5}, [6, 6, 6, 6]),
        (SmoothTransitions, {"steps": 2, "stride": 0}, [3, 3, 3, 3]),
    ],
)
def test_the_clock_can_be_set(wrapper, clock, expected):
    env = wrapper(Counter(99), {0: {}, 10: {"gain": 11}})
    env.set_clock(50)
    env.set_clock(**clock)
    assert gains(env, 4) == pytest.approx(expected)


def test_names_match_in_any_case_and_the_exact_one_wins():
    inner = Counter()
    inner.max_speed, inner.Gain = 1.0, 1.0
    MultiTaskEnvironment(inner, {0: {"MAX-speed": "2e1", "Gain": 5}})
    assert (inner.max_speed, inner.Gain, inner.gain) == (20, 5, 1)
    with pytest.raises(UsageError, match="could be Gain or gain"):
        MultiTaskEnvironment(inner, {0: {"GAIN": 5}})


@pytest.mark.parametrize("kind", VECTORS)
def test_an_unknown_attribute_leaves_a_vector_working(kind):
    with closing(counters(kind)) as env:
        with pytest.raises(UsageError, match="Did you mean 'bonus'"):
            MultiTaskEnvironment(env, {0: {}, 9: {"bonsu": 1}})
        assert env.reset()[0].shape == (3, 2)


@pytest.mark.parametrize(
    ("wrapper", "schedule", "message"),
    [
        (MultiTaskEnvironment, {}, "must map steps to tasks"),
        (MultiTaskEnvironment, [{}], "must map steps to tasks"),
        (MultiTaskEnvironment, {5: {}}, "start at step 0"),
        (MultiTaskEnvironment, {0: {}, -1: {}}, "at least 0"),
        (MultiTaskEnvironment, {0: {}, "0": {}}, "one step twice"),
        (MultiTaskEnvironment, {0: 3}, "must map attributes"),
        (MultiTaskEnvironment, {0: {"step": 1}}, "Unknown task attribute 'step'"),
        (MultiTaskEnvironment, {0: {"unwrapped": 1}}, "cannot be set"),
        (MultiTaskEnvironment, {0: {"gain": 1, "GAIN": 2}}, "given twice"),
        (MultiTaskEnvironment, {0: {"gain": "much"}}, "gain at step 0 must be a number"),
        (MultiTaskEnvironment, {0: {"gain": np.nan}}, "must be a number"),
        (SmoothTransitions, {0: {"gian": 1}}, "Did you mean 'gain'"),
        (SmoothTransitions, {0: {}, 5: print}, "step 5 is a callable"),
        (SmoothTransitions, {0: {}, 5: {"gain": None}}, "only between finite numbers"),
        (SmoothTransitions, {0: {}, 5: {"gain": [1, 2]}}, "of one shape"),
    ],
)
def test_a_bad_schedule_is_refused(wrapper, schedule, message):
    with pytest.raises(UsageError, match=message):
        wrapper(Counter(), schedule)


def test_the_wrappers_of_copies_load_without_torch():
    names = "AddDoneToObservation, MultiTaskEnvironment, PixelObservationWrapper, SmoothTransitions"
    code = f"import sys; from sequoia.envs import {names}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
