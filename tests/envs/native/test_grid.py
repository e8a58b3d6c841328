"""The grid world against a plain reference of its rules."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import torch

from sequoia.core.errors import UsageError
from sequoia.envs.base import TaskClock
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.env import BatchedEnv
from sequoia.envs.native.grid import SOLVED_RETURN, picture, random_return
from sequoia.envs.native.tasks import StepwiseTasks, read_task
from sequoia.envs.tasks import TaskSchedule
from sequoia.methods import PPO
from sequoia.settings import ContinualRLSetting, DiscreteTaskAgnosticRLSetting, TraditionalRLSetting
from tests.helpers import Scripted, assert_same_state, on_gpu, small

GRID = NATIVE_ENVS["Grid-v1"]
TASKS = GRID.sample_tasks(200, seed=0)
SIGNS = ".#~kRB"
STATES = list(itertools.product(range(7), range(7), (0, 1)))
MOVES = list(itertools.product(STATES, range(4)))


def drawn(*rows, goal="R"):
    """A task from the top left corner of its map. The rest is wall."""
    text = "".join(row.ljust(7, "#") for row in rows).ljust(49, "#")
    return {"cells": [SIGNS.index(sign) for sign in text], "goal": SIGNS.index(goal)}


def signs_of(task):
    signs = {divmod(cell, 7): SIGNS[int(kind)] for cell, kind in enumerate(task["cells"])}
    return signs, SIGNS[int(task["goal"])]


def starts_of(task):
    return [(*place, 0) for place, sign in signs_of(task)[0].items() if sign == "."]


def reference_step(signs, goal, state, action):
    row, column, has_key = state
    down, right = [(-1, 0), (0, 1), (1, 0), (0, -1)][action]
    place = (row + down) % 7, (column + right) % 7
    sign = signs[place]
    if sign == "#" or (sign in "RB" and "k" in signs.values() and not has_key):
        return state, 0, False
    if sign == "k":
        return (*place, 1), 0, False
    return (*place, has_key), int(sign == goal), sign != "."


def reference_view(signs, goal, state):
    view = np.zeros((5, 7, 7), np.float32)
    for (row, column), sign in (signs | {state[:2]: goal}).items():
        if sign != "." and not (sign == "k" and state[2]):
            view[SIGNS.index(sign) - 1, (row - state[0] + 3) % 7, (column - state[1] + 3) % 7] = 1
    return view


def as_tensors(*tasks, device="cpu"):
    return {
        name: torch.tensor([task[name] for task in tasks], dtype=torch.float32, device=device)
        for name in tasks[0]
    }


def every_step(task, device="cpu"):
    states = torch.tensor(STATES, dtype=torch.float32, device=device).repeat_interleave(4, 0)
    actions = torch.arange(4, device=device).repeat(len(STATES))
    outcome = GRID.step(states, actions, as_tensors(task, device=device))
    following, rewards, ended = (each.tolist() for each in outcome)
    return dict(zip(MOVES, zip(map(tuple, following), rewards, ended, strict=True), strict=True))


def solution(task):
    """Search the real dynamics backwards from success, for each state's steps and best action."""
    best, queue, sources = {}, [("success", 0)], {}
    for move, (following, reward, ended) in every_step(task).items():
        if reward or not ended:
            sources.setdefault("success" if reward else following, []).append(move)
    for reached, steps in queue:
        for state, action in sources.get(reached, []):
            if state not in best:
                best[state] = steps + 1, action
                queue.append((state, steps + 1))
    return best


@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
def test_every_state_and_action_follows_the_reference(device):
    # States on walls, lava and gems are among these: an unannounced switch leads to them.
    states = torch.tensor(STATES, dtype=torch.float32, device=device)
    for task in TASKS[:16]:
        rules = signs_of(task)
        assert every_step(task, device) == {move: reference_step(*rules, *move) for move in MOVES}
        seen = GRID.observe(states, as_tensors(task, device=device)).cpu().numpy()
        np.testing.assert_array_equal(seen, [reference_view(*rules, state) for state in STATES])
        assert seen[0] in GRID.observation_space()


def test_every_start_of_every_task_is_solved_well_within_the_limit():
    for index, task in enumerate(TASKS):
        best = solution(task)
        assert max(best[start][0] for start in starts_of(task)) <= 16 < GRID.max_episode_steps
        assert read_task(task, GRID, index) == task


def test_one_policy_of_the_observation_alone_solves_all_tasks():
    actions = {}
    for task in TASKS[:10]:
        signs, goal = signs_of(task)
        for state, (_, action) in solution(task).items():
            if signs[state[:2]] in (".k" if state[2] else "."):
                view = reference_view(signs, goal, state).tobytes()
                assert actions.setdefault(view, action) == action

    def act(observations):
        return torch.tensor([actions[x.numpy().tobytes()] for x in observations.x])

    setting = small(dataset="Grid-v1", train_task_schedule=TASKS[:10], test_episodes_per_task=5)
    assert setting.apply(Scripted(act=act)).initial_scores == [SOLVED_RETURN] * 10


def test_starts_are_the_floor_cells_in_equal_shares():
    for task in TASKS[:8]:
        starts = starts_of(task)
        shares = (torch.arange(3 * len(starts)) + 0.5) / (3 * len(starts))
        uniform = torch.cat([torch.zeros(1), shares, torch.tensor([1 - 2**-24])])[:, None]
        states = GRID.initial_state(uniform, as_tensors(task)).tolist()
        assert list(map(tuple, states)) == sorted([starts[0], *starts * 3, starts[-1]])


def test_each_row_follows_its_own_task():
    def play(tasks, actions):
        task = as_tensors(*tasks)
        state, history = GRID.initial_state(torch.full((len(tasks), 1), 0.4), task), []
        for action in actions:
            state, reward, ended = GRID.step(state, action, task)
            history += [GRID.observe(state, task).flatten(1), reward[:, None], ended[:, None]]
        return torch.cat(history, dim=1)

    actions = torch.randint(4, (30, 8), generator=torch.Generator().manual_seed(0))
    alone = [play([task], actions[:, [row]]) for row, task in enumerate(TASKS[:8])]
    assert torch.equal(play(TASKS[:8], actions), torch.cat(alone))


def test_a_sequence_is_fixed_by_its_seed_and_begins_with_the_shorter_ones():
    assert GRID.sample_tasks(1, seed=0) == [GRID.default_task()]
    assert GRID.sample_tasks(10, seed=0) == TASKS[:10]
    assert GRID.sample_tasks(2, seed=1)[1] != TASKS[1]
    assert len({tuple(task["cells"]) for task in TASKS}) == len(TASKS)


def test_each_rule_comes_alone_before_it_comes_with_others():
    def rules(task):
        signs, goal = signs_of(task)
        others = set(signs.values()) - {".", "#", goal}
        return "".join(sorted("d" if sign in "RB" else sign for sign in others))

    assert [rules(task) for task in TASKS] == ["", "~", "d", "k", "d~", "k~", "dk", "dk~"] * 25
    assert {task["goal"] for task in TASKS[:10]} == {4, 5}


def test_random_return_matches_cases_worked_by_hand():
    assert random_return(drawn(".R"), 3) == round(1 - 0.75**3, 4)
    # Half of the moves end the episode, and half of those succeed.
    assert random_return(drawn("~.R"), 2) == 0.25 + 0.5 * 0.25
    # Left to the key, back, and on to the gem.
    assert random_return(drawn("k.R"), 3) == round(0.25**3, 4)


@pytest.mark.parametrize("task", TASKS[:8])
def test_random_return_matches_the_reference(task):
    rules = signs_of(task)

    @functools.cache
    def value(state, steps_left):
        outcomes = [reference_step(*rules, state, action) for action in range(4)]
        return sum(
            reward if ended or steps_left == 1 else value(following, steps_left - 1)
            for following, reward, ended in outcomes
        ) / len(outcomes)

    expected = np.mean([value(start, GRID.max_episode_steps) for start in starts_of(task)])
    assert random_return(task) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"cells": [0, 4]}, "list of 49 numbers"),
        ({"cells": [6] * 49}, "cells of task 3"),
        ({"cells": [4, 0.5] + [0] * 47}, "cells of task 3 takes whole numbers, not 0.5"),
        ({"goal": 4.5}, "goal of task 3 takes whole numbers, not 4.5"),
        ({"goal": 2}, "goal of task 3"),
        (drawn(".R", goal="B"), "goal 5, but no such gem"),
        (drawn("kR"), "no floor"),
        (drawn("kk.R"), "2 keys"),
        (drawn(".R", "", "##."), "row 2, column 2 .*no safe path leads to the goal"),
        (drawn(".~R"), "no safe path"),
        (drawn(".BR"), "no safe path"),
        (drawn(".Rk"), "no safe path leads to the key"),
        (drawn(".k#R"), "no safe path leads to the key and on"),
        (drawn("k....R"), "column 4 .*takes 9 steps, and max_episode_steps is 8"),
    ],
)
def test_a_malformed_or_unsolvable_task_is_refused(task, cause):
    with pytest.raises(UsageError, match=cause):
        read_task(task, dataclasses.replace(GRID, max_episode_steps=8), 3)


def test_the_check_accepts_exactly_the_maps_that_the_dynamics_can_solve():
    random, verdicts = np.random.default_rng(0), []
    dynamics = dataclasses.replace(GRID, max_episode_steps=10)
    for number in range(100):
        cells = random.choice(6, 49, p=[0.7, 0.15, 0.07, 0, 0.04, 0.04])
        cells[random.integers(49)] = 3 * (number % 2)
        task = {"cells": cells.reshape(7, 7).tolist(), "goal": 5}
        flat = task | {"cells": cells.tolist()}
        best = solution(flat)
        verdicts.append(all(start in best and best[start][0] <= 10 for start in starts_of(flat)))
        if verdicts[-1]:
            assert read_task(task, dynamics, 0) == flat
        else:
            with pytest.raises(UsageError):
                read_task(task, dynamics, 0)
    assert 10 < sum(verdicts) < 90


def test_tasks_cannot_drift():
    with pytest.raises(UsageError, match="cannot be interpolated"):
        small(ContinualRLSetting, dataset="Grid-v1").apply(Scripted())


@pytest.mark.parametrize("setting", [DiscreteTaskAgnosticRLSetting, TraditionalRLSetting])
def test_replays_give_exactly_the_eager_run(setting):
    def run(backend):
        # Tasks switch inside a rollout, and inside episodes.
        options = {"nb_tasks": 4, "train_steps_per_task": 44, "backend": backend}
        method = PPO(horizon=8, epochs=1, minibatches=1)
        results = small(setting, dataset="Grid-v1", **options).apply(method)
        assert results.backend == backend
        return method.state_dict(), results.test_returns

    (state, returns), (eager_state, eager_returns) = run("recorded"), run("eager")
    assert_same_state(state, eager_state)
    assert returns == eager_returns


def test_a_step_in_a_shared_task_stays_on_its_device():
    tasks = StepwiseTasks(TaskSchedule(tuple(TASKS[:2]), (0, 9), 18), TaskClock())
    env = BatchedEnv(GRID, tasks, num_envs=3, seed=0, device=torch.device("meta"))
    env.reset()
    observations, rewards, *_ = env.step(torch.zeros(3, dtype=torch.int64, device="meta"))
    assert observations.x.shape == (3, 5, 7, 7)
    assert {each.device.type for each in (observations.x, *vars(rewards).values())} == {"meta"}


def test_a_picture_draws_each_kind_of_cell_in_its_place_and_its_own_way():
    def tiles(goal, has_key):
        x = reference_view(*signs_of(drawn(".#~kRB", goal=goal)), (3, 3, has_key))
        image = picture(torch.tensor(x))
        assert (image.shape, image.dtype) == ((196, 196, 3), np.uint8)
        places = [(0, column) for column in range(6)] + [(3, 3)]
        return [image.reshape(7, 28, 7, 28, 3)[row, :, column].tobytes() for row, column in places]

    def changed(other):
        return [place for place in range(7) if other[place] != tiles("R", 0)[place]]

    assert len(set(tiles("R", 0))) == 7
    assert changed(tiles("B", 0)) == [6]
    assert changed(tiles("R", 1)) == [3, 4, 5]
