"""GIFs of a trained Method: an episode of each task, side by side."""

import io
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from sequoia.config.values import check_range, read_int
from sequoia.core.errors import RunError, UsageError
from sequoia.core.files import explaining_failure, write_atomically
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs.base import EnvFamily, EnvRequest, ScoredEnv, TaskClock
from sequoia.envs.pictures import Shot, step_seconds, take_shots
from sequoia.envs.scores import FirstEpisodes
from sequoia.experiments.loading import load_trained, read_seed
from sequoia.settings.plan import Plan
from sequoia.settings.rl.evaluation import Round, play
from sequoia.settings.rl.held_out_tests import HeldOutTests
from sequoia.settings.rl.plan import request_of
from sequoia.settings.tree import AnySetting

MOST_TILES, MOST_FRAMES = 25, 128
_COLUMNS, _LABEL_HEIGHT, _GAP = 5, 20, 4
_TILE, _LARGE_TILE = (200, 150), (320, 240)
_MOST_SECONDS, _PAUSE_SECONDS = 15.0, 1.5


def make_gifs(
    folder: str | Path,
    *,
    tasks: Sequence[int] | None = None,
    seed: int | None = None,
    output: str | Path | None = None,
    setting: AnySetting | None = None,
    method: Any = None,
    device: str | None = None,
) -> list[Path]:
    """Film the trained Method of a run folder, and return the files, each of up to 25 tasks.

    Args:
        folder: The run's folder.
        tasks: The numbers of the tasks to film. Unset: all, and any held-out ones.
        seed: Changes the episodes. Unset: the run's.
        output: The folder for the files. Unset: the run's.
        setting, method, device: As for `load_method`.
    """
    trained = load_trained(folder, setting, method, device)
    output = folder if output is None else output
    return film(trained.plan, trained.method, output, tasks, seed, trained.latest_label)


def film(
    plan: Plan,
    method: Method,
    output: str | Path,
    tasks: Sequence[int] | None = None,
    seed: int | None = None,
    latest_label: int | None = None,
) -> list[Path]:
    """Write the GIFs of a Method that is ready to act. Unset, `latest_label` is the last one."""
    _refuse_examples(plan)
    count, folder = len(plan.setting.schedule.tasks), Path(os.path.expanduser(output))
    chosen = sorted({read_int("A task", each) for each in tasks or range(count)})
    for task in chosen:
        check_range("A task", task, at_least=0, at_most=count - 1)
    setting, request, paths = plan.setting, _request(plan, seed), []

    def write(name: str, titles: list[str], family: EnvFamily, round_: Round) -> None:
        reel = _Reel(titles, [round_.request.schedule.tasks[at] for at in round_.labels.tolist()])
        with seeded_globals(derive_seed(request.seed, "globals"), plan.device), torch.no_grad():
            scores = play(method, family, round_, reel.watch)
        ends = [_outcome(each, family.score) for each in scores.returns.tolist()]
        content = reel.gif(ends, scores.lengths.tolist())
        paths.append(folder / name)
        with explaining_failure(folder, RunError):
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(paths[-1], content)

    for page in _pages(chosen):
        round_ = Round(request, torch.tensor([setting.order.index(task) for task in page]))
        write(_file_name(page, count), [f"task {task}" for task in page], setting.family, round_)
    if (held_out := setting.held_out) and not tasks:
        tests, count = HeldOutTests(plan, held_out, request.seed), len(held_out.tasks)
        latest_label = setting.schedule.labels[-1] if latest_label is None else latest_label
        for page in _pages(list(range(count))):
            shown = tests.labels(len(page), latest_label)
            round_ = Round(replace(tests.request, num_workers=0), torch.tensor(page), shown=shown)
            titles = [f"held out {task}" for task in page]
            write(f"held_out_{_file_name(page, count)}", titles, held_out.family, round_)
    return paths


def _pages(tasks: list[int]) -> list[list[int]]:
    return [tasks[start : start + MOST_TILES] for start in range(0, len(tasks), MOST_TILES)]


def check_filmable(plan: Plan) -> None:
    """Raise, before any training, the `UsageError` of an environment that cannot be drawn."""
    _refuse_examples(plan)
    dataset, request = plan.setting.resolved_dataset, _request(plan, None)
    count = len(dataset) if isinstance(dataset, tuple) else 1
    with closing(plan.setting.family.make(replace(request, num_envs=count))) as env:
        env.assign_tasks(torch.arange(count))
        env.reset()
        take_shots(env, list(request.schedule.tasks[:count]), _TILE)


def _refuse_examples(plan: Plan) -> None:
    if plan.setting.assumptions.supervised:
        raise UsageError(f"{plan.setting.name} has no episodes to film.")


def _request(plan: Plan, seed: int | None) -> EnvRequest:
    seed = derive_seed(read_seed(plan, seed), "gif")
    request = request_of(plan, "test", TaskClock())
    return replace(request, seed=seed, task_change="fixed", num_workers=0)


def _outcome(figure: float, score: str = "return") -> str:
    if score == "success":
        return "success" if figure else "failure"
    return f"return {figure:z,.0f}" if abs(figure) >= 100 else f"return {figure:z.3g}"


def _file_name(page: list[int], count: int) -> str:
    if len(page) == count:
        return "tasks.gif"
    if len(page) == 1:
        return f"task_{page[0]}.gif"
    if page[-1] - page[0] == len(page) - 1:
        return f"tasks_{page[0]}-{page[-1]}.gif"
    return f"tasks_{'_'.join(map(str, page))}.gif"


class _Reel:
    """Keeps every `stride`-th step of each row's first episode. The stride doubles when full."""

    def __init__(self, titles: list[str], tasks: list[Any]) -> None:
        self._titles, self._tasks = titles, tasks
        self._size = _LARGE_TILE if len(titles) <= 3 else _TILE
        self._steps, self._stride = 0, 1
        #: For each kept step, each row's picture and its return so far.
        self._frames: list[list[tuple[Shot, float]]] = []
        #: Each row's latest picture in its first episode.
        self._latest: dict[int, Shot] = {}

    def watch(self, env: ScoredEnv, scores: FirstEpisodes) -> None:
        is_kept = self._steps % self._stride == 0
        self._steps += 1
        # A native shot costs nothing until it is drawn, and any step may be an episode's last.
        if is_kept or env.is_native:
            shots = take_shots(env, self._tasks, self._size)
            playing = (scores.lengths == 0).nonzero()[:, 0].tolist()
            self._latest |= {row: shots[row] for row in playing}
        if is_kept:
            self._seconds = step_seconds(env, self._tasks[0])
            returns = env.episode_returns.tolist()
            self._frames.append(list(zip(self._latest.values(), returns, strict=True)))
            if len(self._frames) == MOST_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride

    def gif(self, outcomes: list[str], lengths: list[int]) -> bytes:
        """Return the file. An episode that has ended stands still, under its outcome."""
        font, images = ImageFont.load_default(13), []
        ends = [
            self._tile(shot(), row, outcomes[row], True, font) for row, shot in self._latest.items()
        ]
        for index, frame in enumerate(self._frames):
            tiles = list(ends)
            for row, (shot, so_far) in enumerate(frame):
                if index * self._stride < lengths[row]:
                    tiles[row] = self._tile(shot(), row, _outcome(so_far), False, font)
            images.append(_tiled(tiles))
        images.append(_tiled(ends))
        seconds = min(self._stride * self._seconds, _MOST_SECONDS / len(images))
        # Viewers slow down any frame that is shorter than 20 ms.
        durations = [max(20, round(1000 * seconds))] * (len(images) - 1)
        return _encoded(images, [*durations, round(1000 * _PAUSE_SECONDS)])

    def _tile(
        self, picture: Image.Image, row: int, outcome: str, has_ended: bool, font: Any
    ) -> Image.Image:
        width, height = self._size
        tile = Image.new("RGB", (width, height + _LABEL_HEIGHT), "#f5f3ec")
        corner = (width - picture.width) // 2, _LABEL_HEIGHT + (height - picture.height) // 2
        tile.paste(picture, corner)
        pen, ink = ImageDraw.Draw(tile), "white" if has_ended else "black"
        pen.rectangle((0, 0, width, _LABEL_HEIGHT - 1), "#1e1e24" if has_ended else "#dcd9cf")
        pen.text((5, 2), self._titles[row], ink, font)
        pen.text((width - 5, 2), outcome, ink, font, anchor="ra")
        return tile


def _tiled(tiles: list[Image.Image]) -> Image.Image:
    rows = math.ceil(len(tiles) / _COLUMNS)
    columns = math.ceil(len(tiles) / rows)
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP
    image = Image.new("RGB", (columns * width - _GAP, rows * height - _GAP), "white")
    for index, tile in enumerate(tiles):
        image.paste(tile, (index % columns * width, index // columns * height))
    return image


def _encoded(images: list[Image.Image], durations: list[int]) -> bytes:
    # With one palette, a frame stores only what has changed, and nothing flickers.
    small = images[0].width // 4, images[0].height // 4
    samples = [each.resize(small, Image.Resampling.NEAREST) for each in images]
    palette = _tiled(samples).quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in images)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()
