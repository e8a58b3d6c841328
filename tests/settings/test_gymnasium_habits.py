"""Environments as researchers write them get their true scores."""

import enum
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from sequoia import UsageError
from sequoia.config.options import as_json
from sequoia.envs import AddDoneToObservation, MultiTaskEnvironment, make_batched_env
from sequoia.methods import PPO, BaseMethod, RandomMethod, check_method
from sequoia.settings import IncrementalRLSetting, MultiTaskRLSetting
from tests.helpers import Scripted, small
from tests.probes import Constant, Cue


def paying(reward, **attributes):
    """An environment of three-step episodes that pays `reward(env)` at each step."""

    class Paying(Constant):
        def __init__(self):
            super().__init__()
            vars(self).update({name: make() for name, make in attributes.items()})

        def step(self, action):
            x, _, *rest = super().step(action)
            return x, reward(self), *rest

    return Paying


def scores(dataset, tasks, **options):
    return small(dataset=dataset, train_task_schedule=tasks, **options).apply(RandomMethod())


def test_a_factorys_own_physics_are_task_0():
    def light():
        return gymnasium.make("Pendulum-v1", g=2.0)

    alone = small(dataset=light, nb_tasks=None).apply(Scripted())
    given = scores("gymnasium:Pendulum-v1", [{"g": 2.0}])
    assert alone.initial_scores == given.initial_scores


def test_a_function_task_reaches_through_wrappers():
    assert scores(Constant, [{}, lambda env: setattr(env, "level", 5.0)]).initial_scores == [3, 15]


def test_a_function_task_that_edits_an_array_stays_in_its_task():
    def gale(env):
        env.unwrapped.wind[0] = 5

    windy = paying(lambda env: env.wind[0], wind=lambda: np.ones(1))
    results = scores(windy, [gale, {}], setting=MultiTaskRLSetting)
    assert results.objective_matrix == [[15, 3]]
    assert [set(curve.mean_returns) for curve in results.training_curves] == [{15}, {3}]


def test_copies_do_not_share_a_tasks_list():
    miner = paying(lambda env: env.coins.pop() if env.coins else 0, coins=list)
    results = scores(miner, [{"coins": [1, 1, 1]}])
    assert (results.initial_scores, results.tasks) == ([3], [{"coins": [1, 1, 1]}])


def test_a_test_remembers_no_earlier_one():
    counter = paying(lambda env: env.seen.append(1) or len(env.seen), seen=list)
    results = scores(counter, [{}, {}])
    assert [results.initial_scores, *results.objective_matrix] == [[6, 6]] * 3


def test_task_values_keep_their_kinds():
    mode = enum.IntEnum("Mode", "EASY HARD")
    picky = paying(
        lambda env: 5 if env.mode is mode.HARD else 1, mode=lambda: mode.EASY, tag=lambda: None
    )
    results = scores(picky, [{"tag": "007"}, {"mode": mode.HARD, "tag": "2"}])
    assert results.initial_scores == [3, 15]
    assert [task["tag"] for task in results.tasks] == ["007", 2]


@pytest.mark.slow
def test_constructor_and_space_draws_repeat_with_any_workers():
    noisy = paying(lambda env: env.bias + env.action_space.sample(), bias=lambda: np.random.rand())
    alone, spread = (scores(noisy, [{}], num_workers=n, test_episodes_per_task=9) for n in (0, 2))
    assert alone.test_returns == spread.test_returns
    assert alone.test_returns[0] == alone.test_returns[1]


def test_a_reward_may_be_an_array_of_one():
    assert scores(paying(lambda env: np.array([2.0])), [{}]).objective == 6


def test_copies_may_share_an_observation_buffer():
    buffer = np.zeros(2, np.float32)

    class Sharing(Constant):
        def reset(self, **arguments):
            buffer[:], info = super().reset(**arguments)
            return buffer, info

        def step(self, action):
            buffer[:], *rest = super().step(action)
            return buffer, *rest

    env = make_batched_env(Sharing, 2, num_workers=0)
    env.set_attr("level", [1, 2])
    assert env.reset()[0][:, 0].tolist() == env.step(np.zeros(2, int))[0][:, 0].tolist() == [1, 2]


def test_a_row_that_ends_on_a_switch_begins_in_the_new_task():
    env = MultiTaskEnvironment(
        make_batched_env(Constant, 2, num_workers=0), {0: {}, 3: {"level": 7}}
    )
    env.reset()
    assert [env.step(np.zeros(2, int))[0][0, 0] for _ in range(3)] == [1, 1, 7]


def test_done_inside_a_copy_outlasts_the_reset():
    env = make_batched_env(Constant, 2, wrappers=[AddDoneToObservation], num_workers=0)
    env.reset()
    assert [env.step(np.zeros(2, int))[0]["done"][0] for _ in range(6)] == [False, False, True] * 2


def test_closures_are_told_apart():
    def factory(level):
        return lambda: Constant(level)

    assert as_json(factory(1.0)) == as_json(factory(1.0)) != as_json(factory(5.0))


def test_ppo_obeys_masks_that_begin_in_a_later_task():
    cue = partial(Cue, spaces.Discrete(2), [0, 1], spaces.Discrete(3), [0, 2])
    dataset = [cue, partial(cue, [[1, 0, 0], [0, 0, 1]])]
    results = small(dataset=dataset, backend="recorded").apply(PPO(horizon=4))
    assert results.training_curves[1].mean_return == 1


@pytest.mark.parametrize("method", [PPO, BaseMethod])
def test_a_box_of_integers_gets_integers(method):
    cue = partial(Cue, spaces.Discrete(2), [0, 1], spaces.Box(-2, 2, (1,), np.int64), [[0], [0]])
    assert small(dataset=cue, nb_tasks=1).apply(method()).initial_scores == [1]


def test_base_says_when_it_has_not_learned():
    with pytest.warns(UserWarning, match="no update"):
        small(dataset="Pendulum-v1", nb_tasks=1).apply(BaseMethod(head="policy"))


def test_the_checker_switches_tasks_in_a_users_environment_and_spots_misuse():
    class Spends(RandomMethod):
        configured = False

    class FailsLater(Spends):
        def on_task_switch(self, task_id):
            assert not task_id

    class Misuses(Spends):
        def configure(self, setting):
            setting.capture(print, repeat=0)

    check = partial(check_method, dataset=Constant, settings=[IncrementalRLSetting], batch_size=2)
    assert len(check(Spends)) == 1
    with pytest.raises(UsageError, match="on_task_switch raised"):
        check(FailsLater)
    with pytest.raises(UsageError, match=r"configure.*repeat must be"):
        check(Misuses)
