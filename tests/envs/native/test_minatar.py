"""The games against the MinAtar package's play, and their attributes against counts by hand."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from perf.minatar import agreement, means, steps
from sequoia.core.errors import NotApplicable, UsageError
from sequoia.envs import check_dynamics
from sequoia.envs.native.minatar import GAMES
from sequoia.envs.native.minatar.game import FIRE, LEFT, NOTHING, RIGHT, UP
from sequoia.envs.native.tasks import read_task
from sequoia.methods import PPO, capture
from sequoia.settings import ContinualRLSetting, DiscreteTaskAgnosticRLSetting
from tests.helpers import Scripted, assert_same_state, on_gpu, small
from tests.thinning import slow_except

BREAKOUT, ASTERIX, FREEWAY, INVADERS = GAMES
#: The `checksum` of the package's own play (1.0.15), which a slow test works out again.
CHECKSUMS = {BREAKOUT: 0x98B2CBD5, ASTERIX: 0x73D19093, FREEWAY: 0x1783ECA0, INVADERS: 0x99A85B07}


def random_script(game, episodes=64, length=160):
    random = np.random.RandomState(0)
    draws = [(episodes, game.nb_draws), (length, episodes, game.nb_step_draws)]
    actions = random.choice(6, (length, episodes), p=np.array([1, 2, 2, 2, 1, 2]) / 10)
    uniform = [torch.tensor(random.randint(2**20, size=each) / 2**20).float() for each in draws]
    return steps.Script(*uniform, torch.tensor(actions))


def checksum(episodes):
    """Of every screen, reward and end of the `episodes`, each up to its end."""
    total = 0
    for episode in episodes:
        for screen, reward, is_over in episode:
            total = zlib.crc32(screen.tobytes() + bytes([int(reward), is_over]), total)
            if is_over:
                break
    return total


@pytest.fixture
def package():
    pytest.importorskip("minatar")


class Play:
    """One episode, with no sticky actions, in which every random draw is `draw`."""

    def __init__(self, name, draw=0.25, options=None, **attributes):
        self.game = replace(GAMES[name], **{"sticky_action_prob": 0} | (options or {}))
        task = read_task(attributes, self.game, 0)
        self.task, self.draw = {key: torch.tensor([task[key]]) for key in task}, draw
        self.state = self.game.initial_state(torch.full((1, self.game.nb_draws), draw), self.task)
        self.score, self.is_over = 0, False

    def step(self, action=NOTHING):
        assert not self.is_over
        uniform = torch.full((1, self.game.nb_step_draws), self.draw)
        self.state, reward, self.is_over = self.game.step(
            self.state, torch.tensor([action]), self.task, uniform
        )
        self.score += int(reward)
        return self

    def cells(self, channel):
        """Return the (line, column) of each thing of a kind."""
        screen = self.game.observe(self.state, self.task)[0]
        return [
            tuple(at) for at in screen[..., self.game.channels.index(channel)].nonzero().tolist()
        ]

    def changes(self, look, count, action=NOTHING):
        """Return the steps, of the next `count`, at which the answer of `look` changes."""
        seen = [look(self), *(look(self.step(action)) for _ in range(count))]
        return [step for step in range(1, count + 1) if seen[step] != seen[step - 1]]


@pytest.mark.parametrize("name", GAMES)
def test_random_play_is_what_the_package_showed(name):
    script = random_script(game := GAMES[name])
    played = list(steps.our_steps(game, script))
    episodes = ([[each[row] for each in step] for step in played] for row in range(64))
    assert checksum(episodes) == CHECKSUMS[name]
    assert played[-1][0][0] in game.observation_space()


@pytest.mark.slow
@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("name", GAMES)
def test_the_checksums_are_the_packages(name):
    script = random_script(game := GAMES[name])
    assert checksum(steps.package_steps(game, script, row) for row in range(64)) == CHECKSUMS[name]
    assert tuple(steps.package_game(game).env.channels) == game.channels


@pytest.mark.slow
@pytest.mark.usefixtures("package")
@pytest.mark.parametrize("name", GAMES)
def test_long_episodes_agree_with_the_package_at_every_step(name):
    # Few of the search's episodes get to Breakout's second refill.
    episodes = agreement.EPISODES if name == BREAKOUT else 10
    assert not agreement.check_steps(GAMES[name], episodes)


@pytest.mark.slow
@pytest.mark.usefixtures("package")
def test_both_comparisons_see_a_rule_that_is_off(monkeypatch):
    game = GAMES[INVADERS]
    slower = replace(game.attributes["shot_interval"], default=12.0)
    monkeypatch.setitem(game.attributes, "shot_interval", slower)
    with pytest.raises(steps.Disagreement, match="episode 0 after 11 steps"):
        steps.compare(game, random_script(game, episodes=2))
    compared = means.compare(game, means.random_policy([1] * 6), most_steps=100_000)
    assert not compared["length"].agree


@pytest.mark.parametrize("name", slow_except(GAMES))
def test_it_passes_the_check_of_a_users_environment(name):
    # Random players are hit before a ramp.
    rare = ["ramp_interval"] * (name == ASTERIX)
    assert "passed" in check_dynamics(name, steps=200, rare=rare)


@pytest.mark.parametrize(("draw", "column"), [(0.29, 5), (0.31, 6)])
def test_an_action_sticks_when_its_draw_is_below_the_chance(draw, column):
    play = Play(BREAKOUT, draw=0.9, options={"sticky_action_prob": 0.3}).step(LEFT)
    play.step(RIGHT).step(RIGHT).step(NOTHING).draw = draw
    assert play.step(RIGHT).cells("paddle") == [(9, column)]


def test_breakouts_wall_paddle_and_ball_follow_their_attributes():
    play = Play(BREAKOUT, brick_rows=2, top_brick_row=3, paddle_width=3, ball_interval=3)
    assert play.cells("brick") == [(line, column) for line in (3, 4) for column in range(10)]
    assert play.changes(lambda each: each.cells("ball"), 9, RIGHT) == [1, 4, 7]
    assert play.cells("ball") == [(7, 3)]
    assert play.cells("paddle") == [(9, 7), (9, 8), (9, 9)]


def test_breakouts_wall_returns_when_the_ball_next_lands():
    play = Play(BREAKOUT, brick_rows=1, top_brick_row=4, paddle_width=5)
    parts = play.game._parts(play.state)
    # The ball rebounds from the paddle at column 5, and next meets the wall at column 9.
    parts.bricks.fill_(1 << 9)
    assert play.changes(lambda each: len(each.cells("brick")), 13) == [9, 13]
    assert (play.score, len(play.cells("brick"))) == (1, 10)


def test_asterix_spawns_and_moves_at_its_intervals():
    def things(each):
        return len(each.cells("gold")), len(each.cells("enemy"))

    play = Play(ASTERIX, spawn_interval=4, move_interval=100, gold_share=0.3)
    assert play.changes(things, 13) == [5, 9, 13]
    assert things(play) == (3, 0)
    play = Play(ASTERIX, spawn_interval=12, move_interval=3, gold_share=0.2)
    assert play.changes(lambda each: each.cells("enemy"), 22) == [13, 16, 19, 22]


@pytest.mark.parametrize(("ramps", "spawns"), [(True, [6, 10, 14, 17]), (False, [6, 11, 16])])
def test_asterix_spawns_a_step_sooner_after_each_ramp(ramps, spawns):
    attributes = {"spawn_interval": 5, "move_interval": 100, "ramp_interval": 5}
    play = Play(ASTERIX, options={"difficulty_ramping": ramps}, **attributes)
    assert play.changes(lambda each: len(each.cells("gold")), 17) == spawns


def test_freeways_chicken_and_cars_follow_their_attributes():
    play = Play(FREEWAY, chicken_interval=2, chicken_column=7, car_interval=50)
    assert play.changes(lambda each: each.cells("chicken"), 7, UP) == [3, 5, 7]
    assert play.cells("chicken") == [(6, 7)]
    assert play.changes(lambda each: each.score, 12, UP) == [12]
    # A draw of 0.25 is the second speed of five.
    for share, column in ((0.8, 2), (0.7, 8)):
        play = Play(FREEWAY, car_interval=3, rightward_share=share)
        assert play.changes(lambda each: each.cells("car"), 8) == [4, 8]
        assert play.cells("car") == [(lane, column) for lane in range(1, 9)]


def test_invaders_march_and_fire_at_their_intervals():
    play = Play(INVADERS, alien_rows=2, march_interval=4)
    assert play.cells("alien") == [(line, column) for line in (0, 1) for column in range(2, 8)]
    assert play.changes(lambda each: each.cells("alien"), 9) == [5, 9]
    play = Play(INVADERS, alien_rows=1, shot_interval=3)
    assert play.changes(lambda each: len(each.cells("enemy_bullet")), 10) == [4, 7, 10]
    play = Play(INVADERS, alien_rows=1, cannon_interval=2)
    assert play.changes(lambda each: len(each.cells("friendly_bullet")), 6, FIRE) == [1, 3, 5]


@pytest.mark.parametrize(("ramps", "interval"), [(True, 11), (False, 12)])
def test_a_cleared_wave_returns_and_is_faster(ramps, interval):
    play = Play(INVADERS, options={"difficulty_ramping": ramps}, shot_interval=100)
    parts = play.game._parts(play.state)
    parts.aliens.copy_(torch.tensor([0] * 7 + [1 << 5, 0, 0]))
    parts.survivors.fill_(1)
    assert (play.step(FIRE).step().score, len(play.cells("alien"))) == (1, 24)
    first, second = play.changes(lambda each: each.cells("alien"), 24)
    assert second - first == interval


@pytest.mark.parametrize("name", GAMES)
def test_a_mirror_and_an_order_of_channels_only_rearrange_the_screen(name):
    play = Play(name, draw=0.6)
    for _ in range(5):
        play.step(FIRE)
    plain = play.game.observe(play.state, play.task)[0].numpy()
    order = np.roll(np.arange(plain.shape[2]), -1)
    other = {"mirrored": torch.ones(1), "channel_order": torch.tensor(order[None]).float()}
    shown = play.game.observe(play.state, play.task | other)[0].numpy()
    np.testing.assert_array_equal(shown[:, ::-1, order], plain)


@pytest.mark.parametrize("game", GAMES.values(), ids=list(GAMES))
def test_sampled_tasks_are_valid_and_begin_with_the_published_game(game):
    tasks = game.sample_tasks(30, seed=0)
    assert [read_task(task, game, 0) for task in tasks] == tasks
    assert tasks[:3] == game.sample_tasks(3, seed=0)
    assert tasks[0] == game.default_task()
    assert all(any(task[key] != tasks[0][key] for task in tasks) for key in game.attributes)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"train_task_schedule": [{"channel_order": [0, 1, 1, 3]}]}, "each of 0 to 3 once"),
        ({"train_task_schedule": [{"brick_rows": 4}]}, "brick_rows.*3"),
        ({"train_task_schedule": [{"ball_interval": 1.5}]}, "ball_interval.*whole"),
        ({"dataset_kwargs": {"sticky_action_prob": 2}}, "sticky_action_prob"),
    ],
)
def test_bad_rules_are_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        small(dataset=BREAKOUT, **fields).apply(Scripted())


def test_games_cannot_drift():
    with pytest.raises(NotApplicable, match="cannot be interpolated"):
        small(ContinualRLSetting, dataset=ASTERIX).apply(Scripted())


@pytest.mark.parametrize("name", slow_except(GAMES, BREAKOUT))
@pytest.mark.parametrize(("device", "backend"), [("cpu", "recorded"), on_gpu("cuda", "graph")])
def test_a_captured_rollout_trains_the_weights_of_an_eager_one(name, device, backend):
    def train(backend):
        method = PPO(horizon=8, epochs=1, minibatches=1, cnn_filters=2, hidden=[8])
        fields = {"dataset": name, "device": device, "backend": backend, "max_episode_steps": 12}
        return method, small(DiscreteTaskAgnosticRLSetting, **fields).apply(method)

    (method, results), (eager_method, eager) = train(backend), train("eager")
    assert results.backend == backend
    assert results.test_returns == eager.test_returns
    assert_same_state(method.state_dict(), eager_method.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES.values(), ids=list(GAMES))
def test_compiled_steps_are_the_eager_ones_in_every_row_of_mixed_tasks(game):
    tasks, script = game.sample_tasks(64, seed=0), random_script(game, length=400)
    task = {key: torch.tensor([each[key] for each in tasks]) for key in tasks[0]}
    first = game.initial_state(script.start_draws, task)
    state, actions, draws = first.clone(), script.actions[0].clone(), script.step_draws[0].clone()

    def step():
        following, reward, is_over = game.step(state, actions, task, draws)
        state.copy_(torch.where(is_over[:, None], first, following))
        return game.observe(following, task), reward, is_over

    def play(step):
        state.copy_(first)
        for given in zip(script.actions, script.step_draws, strict=True):
            actions.copy_(given[0]), draws.copy_(given[1])
            yield [each.clone() for each in step()]

    compiled = list(play(capture(step, backend="compile", device="cpu")))
    torch.testing.assert_close(compiled, list(play(step)), rtol=0, atol=0)
