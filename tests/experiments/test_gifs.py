import math

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.pictures import picture_of_state
from sequoia.experiments import make_gifs, run_in_folder
from sequoia.experiments.gifs import MOST_FRAMES, check_filmable, film
from sequoia.methods import RandomMethod
from sequoia.settings.plan import plan_run
from tests.helpers import Scripted, small

pytestmark = pytest.mark.usefixtures("no_plots")
ORANGE, BLUE = (232, 115, 26), (35, 105, 220)


def frames_of(path):
    with Image.open(path) as image:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


def filmed(setting, folder, **options):
    method = Scripted()
    return film(plan_run(setting, method), method, folder, **options)


def where(colour, name, state, **task):
    """Return the x and the y, which grows upwards, of a picture's pixels of one colour."""
    dynamics = NATIVE_ENVS[name]
    picture = picture_of_state(dynamics, state, dynamics.default_task() | task, (400, 300))
    rows, columns = (np.abs(np.array(picture).astype(int) - colour).sum(2) < 30).nonzero()
    return columns - 199.5, 149.5 - rows


@pytest.mark.parametrize("name", ["CartPole-v1", "CartPoleSensors-v1", "CartPoleOffsets-v1"])
def test_the_cart_and_its_pole_are_where_the_state_says(name):
    pixels_per_metre = 400 / 5.6
    assert where(BLUE, name, [1.4, 0, 0, 0])[0].mean() == pytest.approx(100, abs=1.5)
    short, long = (where(ORANGE, name, [0] * 4, length=each)[1].max() for each in (0.25, 1.0))
    assert long - short == pytest.approx(1.5 * pixels_per_metre, abs=2)
    x, y = where(ORANGE, name, [0, 0, 0.2, 0])
    assert np.polyfit(y, x, 1)[0] == pytest.approx(math.tan(0.2), abs=0.02)


def test_the_other_pictures_follow_their_states():
    for angle in (0.0, 1.0, -2.5):
        x, y = where(ORANGE, "Pendulum-v1", [angle, 0])
        assert math.atan2(-x.mean(), y.mean()) == pytest.approx(angle, abs=0.03)
    x, y = where(ORANGE, "Acrobot-v1", [math.pi / 2, math.pi / 2, 0, 0])
    assert [x.mean(), y.max()] == pytest.approx([300 / 4.62] * 2, abs=2)
    for name in ("MountainCar-v0", "MountainCarContinuous-v0"):
        x, y = where(BLUE, name, [-math.pi / 6, 0])
        assert x.mean() == pytest.approx((0.3 - math.pi / 6) * 400 / 1.9, abs=2)


@pytest.mark.parametrize("dataset", NATIVE_ENVS)
def test_every_native_environment_is_filmed(dataset, tmp_path):
    (path,) = filmed(small(dataset=dataset, max_episode_steps=3), tmp_path)
    frames = frames_of(path)
    assert (path.name, frames[0].shape) == ("tasks.gif", (260, 644, 3))
    assert frames[0][100:].std() > 5
    assert not np.array_equal(frames[0], frames[-1])


class Lamp(gymnasium.Env):
    """Red by the step and blue by the task, for episodes of the task's `length`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.length, self.blue = 3, 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 1.0, self.steps == self.length, False, {}

    def render(self):
        return np.full((6, 8, 3), (60 * self.steps, 0, self.blue), np.uint8)


@pytest.mark.parametrize("dataset", [Lamp, [Lamp, Lamp]])
def test_each_tile_shows_its_tasks_first_episode_and_then_stands_still(dataset, tmp_path):
    tasks = [{"length": 2}, {"length": 4, "blue": 200}]
    (path,) = filmed(small(dataset=dataset, train_task_schedule=tasks), tmp_path)
    frames = np.array(frames_of(path))
    left, right = frames[:, 100, 100], frames[:, 100, 500]
    np.testing.assert_allclose(left, [[red, 0, 0] for red in (0, 60, 60, 60, 60)], atol=8)
    np.testing.assert_allclose(right, [[red, 0, 200] for red in (0, 60, 120, 180, 180)], atol=8)
    is_dark = frames[:, 1, [160, 484]].sum(2) < 200
    assert is_dark.T.tolist() == [[False] * 2 + [True] * 3, [False] * 4 + [True]]
    with Image.open(path) as image:
        assert image.info["duration"] == 200


def test_many_tasks_and_long_episodes_stay_bounded(tmp_path):
    paths = filmed(small(nb_tasks=52, max_episode_steps=1), tmp_path)
    names = ["tasks_0-24.gif", "tasks_25-49.gif", "tasks_50-51.gif"]
    assert [path.name for path in paths] == names
    assert frames_of(paths[0])[0].shape == (866, 1016, 3)
    (path,) = filmed(small(dataset="Pendulum-v1", max_episode_steps=300), tmp_path, tasks=[1])
    assert len(frames_of(path)) == 300 // 4 + 1 <= MOST_FRAMES


def test_an_environment_that_cannot_render_is_refused():
    class Dark(Lamp):
        metadata = {"render_modes": []}  # noqa: RUF012

    check_filmable(plan_run(small(dataset=[Lamp, Lamp]), Scripted()))
    with pytest.raises(UsageError, match=r"No GIF can be made.*rgb_array.*Dark"):
        check_filmable(plan_run(small(dataset=[Lamp, Dark]), Scripted()))


def test_the_flag_and_the_command_film_the_same_trained_method(tmp_path, capsys):
    words = "--setting incremental_rl --method ppo --nb_tasks 2 --train_steps_per_task 512 --gif"
    words = [*words.split(), "--max_episode_steps", "30", "--output", str(tmp_path)]
    assert main(words) == 0
    assert f"GIF: {tmp_path / 'tasks.gif'}" in capsys.readouterr().out
    first = (tmp_path / "tasks.gif").read_bytes()
    for again in (words, ["gif", str(tmp_path)]):
        (tmp_path / "tasks.gif").unlink()
        assert main(again) == 0
        assert (tmp_path / "tasks.gif").read_bytes() == first
    assert main(["gif", str(tmp_path), "--tasks", "1", "--output", str(tmp_path / "new")]) == 0
    assert (tmp_path / "new/task_1.gif").exists()
    assert main(["gif", str(tmp_path), "--tasks", "0", "2"]) == 2
    assert "must be at most 1, not 2" in capsys.readouterr().err


def test_another_seed_films_other_episodes(tmp_path):
    run_in_folder(small(), RandomMethod(), tmp_path)
    assert make_gifs(tmp_path)[0].read_bytes() != make_gifs(tmp_path, seed=1)[0].read_bytes()
