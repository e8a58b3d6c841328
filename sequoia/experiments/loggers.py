"""Sending a run to TensorBoard, Weights & Biases, or any other Lightning logger."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from sequoia.config.extras import require_extra
from sequoia.config.names import resolve_name
from sequoia.core.errors import UsageError, shown
from sequoia.core.streams import undoing_draws
from sequoia.core.terminal import as_rank_zero, lossy_streams
from sequoia.results import Results
from sequoia.results.records import by_number
from sequoia.settings.monitor import History, Monitor
from sequoia.settings.orders import order_of


class LoggerMonitor(Monitor):
    """Gives a Lightning logger the config, the log, each test and the final metrics.

    A resumed run first sends all that came before, so that no logger holds half of a curve.

    Args:
        logger: A Lightning logger, such as `CSVLogger`.
    """

    #: Scores go by task number, so that seeds with other orders line up.
    _order: list[int] | None = None

    def __init__(self, logger: Any) -> None:
        if not hasattr(logger, "log_metrics"):
            raise UsageError(
                f"A logger is tensorboard, wandb or a Lightning logger, not {shown(logger)}."
            )
        self._logger = logger

    def on_config(self, config: dict[str, Any]) -> None:
        setting = config["setting"]
        given = setting.get("task_order")
        self._order = given and order_of(given, setting["nb_tasks"], setting["seed"])
        with undoing_draws(), as_rank_zero():
            self._logger.log_hyperparams(config)

    def on_resume(self, history: History) -> None:
        events = [(line["env_steps"], partial(self.on_log, line)) for line in history.log]
        events += [(test[0], partial(self.on_test, *test)) for test in history.tests]
        events += [(x[0], partial(self.on_held_out_test, *x)) for x in history.held_out_tests]
        for _, send in sorted(events, key=lambda event: event[0]):
            send()

    def on_log(self, line: dict[str, Any]) -> None:
        terms = {f"train/{name}": float(line[name]) for name in line if name != "env_steps"}
        self._send(terms, line["env_steps"])

    def on_test(self, env_steps: int, scores: list[Any]) -> None:
        numbered = by_number(scores, self._order) if self._order else scores
        self._send_test("test", numbered, env_steps)

    def on_held_out_test(self, env_steps: int, scores: list[float]) -> None:
        self._send_test("held_out", scores, env_steps)

    def on_end(self, results: Results | None) -> None:
        if results is not None:
            figures = {"objective": results.objective, **results.metrics}
            defined = {f"final/{name}": each for name, each in figures.items() if each is not None}
            self._send(defined, results.env_steps["train"])
        with as_rank_zero():
            self._logger.finalize("failed" if results is None else "success")

    def _send_test(self, kind: str, scores: list[Any], env_steps: int) -> None:
        tasks = {
            f"{kind}/task_{task}": each for task, each in enumerate(scores) if each is not None
        }
        mean = {} if None in scores else {f"{kind}/mean": fmean(scores)}
        self._send(mean | tasks, env_steps)

    def _send(self, metrics: dict[str, float], env_steps: int) -> None:
        # A logger's library may draw from the generators that the Method trains with.
        with undoing_draws(), as_rank_zero():
            self._logger.log_metrics(metrics, step=env_steps)


class _TensorBoard(LoggerMonitor):
    def __init__(self, folder: Path) -> None:
        from pytorch_lightning.loggers import TensorBoardLogger

        # `purge_step` makes a TensorBoard that is watching drop what an earlier attempt sent.
        super().__init__(
            TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False, purge_step=0)
        )

    def on_start(self, train_steps: int) -> None:
        for earlier in Path(self._logger.log_dir).glob("events.out.tfevents.*"):
            earlier.unlink()
        Path(self._logger.log_dir, "hparams.yaml").unlink(missing_ok=True)


class _WeightsAndBiases(LoggerMonitor):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def on_start(self, train_steps: int) -> None:
        import wandb
        from pytorch_lightning.loggers import WandbLogger

        folder = self._folder.resolve()
        project = os.environ.get("WANDB_PROJECT", "sequoia")
        name = os.environ.get("WANDB_NAME", folder.name)
        # Left to itself, Lightning would write into any run that this process has open.
        with undoing_draws(), lossy_streams():
            try:
                run = wandb.init(project=project, name=name, dir=folder, reinit="create_new")
            except wandb.Error as error:
                raise UsageError(
                    f"Weights & Biases did not start: {error} With WANDB_MODE=offline, it needs "
                    "no account."
                ) from None
        run.define_metric("*", step_metric="trainer/global_step")
        self._run = run
        self._logger = WandbLogger(experiment=run, save_dir=folder)

    def on_end(self, results: Results | None) -> None:
        super().on_end(results)
        with lossy_streams():
            self._run.finish(exit_code=int(results is None))


_BY_NAME: dict[str, Callable[[Path], Monitor]] = {
    "tensorboard": _TensorBoard,
    "wandb": _WeightsAndBiases,
}


def monitors_for(loggers: Any, folder: Path) -> list[Monitor]:
    """Return a Monitor for each logger or name. None of them writes before the run starts."""
    is_many = isinstance(loggers, Iterable) and not isinstance(loggers, str)
    given = list(loggers) if is_many else [loggers]
    names = {resolve_name(each, _BY_NAME, "logger") for each in given if isinstance(each, str)}
    for name in sorted(names):
        require_extra(name, f"The logger {name}")
    named = [_BY_NAME[name](folder) for name in sorted(names)]
    return named + [LoggerMonitor(each) for each in given if not isinstance(each, str)]
