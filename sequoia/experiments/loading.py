"""The trained Method of a run folder: loading it, and testing it again."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from sequoia.capture import Capturer
from sequoia.config.options import read_option
from sequoia.config.setting_options import RLSettingOptions
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError, warn
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs.base import TaskClock
from sequoia.experiments.checkpoints import CHECKPOINT, latest_checkpoint, read_checkpoint
from sequoia.experiments.rebuilding import rebuild_method, rebuild_setting
from sequoia.results.fingerprints import names_text
from sequoia.results.reading import read_fingerprints
from sequoia.results.results import CONFIG, RESULTS
from sequoia.settings import SettingView
from sequoia.settings.plan import Plan, plan_run, view_of
from sequoia.settings.resuming import load_method_state
from sequoia.settings.rl.evaluation import Evaluator
from sequoia.settings.rl.held_out_tests import HeldOutTests
from sequoia.settings.rl.plan import request_of
from sequoia.settings.sl.scenario import SLScenario
from sequoia.settings.tree import AnySetting


@dataclass(frozen=True)
class Evaluation:
    """One more test of a trained Method, in raw scores."""

    #: Each episode's score, by task and episode.
    test_returns: list[list[float]] = field(repr=False)
    seed: int
    env_steps: int
    #: What an episode scores: its `return`, `success` or `accuracy`.
    score: str = "return"
    #: The number of each task of `test_returns`, as in Results.
    task_order: list[int] = field(default_factory=list, repr=False)
    #: The same as `test_returns`, for the held-out tasks.
    held_out_returns: list[list[float]] = field(default_factory=list, repr=False)

    @property
    def held_out_scores(self) -> list[float]:
        """Each held-out task's mean score."""
        return [fmean(task) for task in self.held_out_returns]

    @property
    def scores(self) -> list[float]:
        """Each task's mean score."""
        return [fmean(task) for task in self.test_returns]

    @property
    def objective(self) -> float:
        """The unweighted mean over tasks."""
        return fmean(self.scores)


@dataclass(frozen=True)
class Trained:
    plan: Plan
    method: Method
    #: Of the backend that the run's tests had, where that can run here: backends round differently.
    capturer: Capturer
    #: The label of the task that was trained last.
    latest_label: int


def load_method(
    folder: str | Path,
    *,
    setting: AnySetting | None = None,
    method: Method | str | None = None,
    device: str | None = None,
) -> Method:
    """Return a run's trained Method, ready for `get_actions`.

    Args:
        folder: The run's folder. An unfinished run loads from its latest checkpoint.
        setting: The run's Setting, if its class, dataset or tasks are your own Python objects.
        method: An instance or a `--method` value, if the Method or a strategy is not built in, or
            its `network` or `optimizer` was a Python object. It gets the stored options.
        device: Unset: the run's, or the CPU where that is missing.
    """
    return load_trained(folder, setting, method, device).method


def evaluate_run(
    folder: str | Path,
    *,
    seed: int | None = None,
    test_episodes_per_task: int | None = None,
    setting: AnySetting | None = None,
    method: Method | str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Test a run's trained Method on its tasks. By default this repeats the run's last test.

    Args:
        folder: The run's folder.
        seed: Changes the episodes, and never the tasks. Unset: the run's.
        test_episodes_per_task: Unset: as many as the run had.
        setting, method, device: As for `load_method`.
    """
    trained = load_trained(folder, setting, method, device)
    plan = trained.plan
    if plan.setting.assumptions.supervised:
        return _evaluate_supervised(trained, seed, test_episodes_per_task)
    return _evaluate_episodes(trained, seed, test_episodes_per_task)


def _evaluate_supervised(trained: Trained, seed: int | None, episodes: int | None) -> Evaluation:
    if episodes is not None:
        raise UsageError("A supervised test covers the whole test set, and has no episodes to set.")
    scenario = SLScenario(trained.plan, trained.method)
    scenario.open(ExitStack(), _ignore, _ignore)
    scenario.seed = read_seed(trained.plan, seed)
    accuracies, steps = scenario.test(None)
    return Evaluation(accuracies, scenario.seed, steps, "accuracy", list(scenario.task_order))


def _evaluate_episodes(
    trained: Trained, seed: int | None, test_episodes_per_task: int | None
) -> Evaluation:
    plan, setting = trained.plan, trained.plan.setting
    if test_episodes_per_task is not None:
        setting = replace(setting, test_episodes_per_task=test_episodes_per_task)
    seed = read_seed(plan, seed)
    request = replace(request_of(plan, "test", TaskClock()), seed=derive_seed(seed, "test"))
    episodes = setting.test_episodes_per_task
    evaluator = Evaluator(trained.method, setting.family, request, episodes, trained.capturer)
    held_out: list[list[float]] = []
    with closing(trained.capturer):
        returns, steps = evaluator.test()
        if setting.held_out:
            tests = HeldOutTests(plan, setting.held_out, seed)
            tests.open(trained.method, episodes, trained.capturer)
            held_out, more_steps = tests.test(trained.latest_label)
            steps += more_steps
    return Evaluation(returns, seed, steps, setting.family.score, setting.order, held_out)


def read_seed(plan: Plan, seed: object) -> int:
    """Return the seed that was given, or else the run's."""
    return plan.setting.seed if seed is None else read_option(RLSettingOptions, "seed", seed)


def load_trained(
    folder: str | Path, setting: AnySetting | None, method: Method | str | None, device: str | None
) -> Trained:
    """Rebuild a run's Setting and Method, configure the Method, and load its state."""
    path = Path(os.path.expanduser(folder))
    saved = _last_checkpoint(path, resolve_device(device) if device else None)
    config = saved["config"]
    trained_on = torch.device(config["setting"]["device"])
    if device is None:
        device = str(trained_on) if (trained_on.index or 0) < torch.cuda.device_count() else "cpu"
    setting = rebuild_setting(config, saved["recipe"], setting, device)
    with seeded_globals(derive_seed(setting.seed, "constructor"), torch.device("cpu")):
        loaded: Any = rebuild_method(config, read_fingerprints(saved), method)
    if not hasattr(loaded, "load_state_dict"):
        raise UsageError(f"The Method {loaded.get_name()} has no load_state_dict.")
    plan = plan_run(setting, loaded)
    if edited := plan.fingerprints.edited(read_fingerprints(saved), "method"):
        warn(f"The Method's code has been edited since the run, in {names_text(edited)}.")
    with seeded_globals(derive_seed(setting.seed, "globals"), plan.device):
        loaded.configure(_view_for_loading(plan, loaded))
        state = saved["method"]
        if plan.device.type != trained_on.type:
            state = _with_own_generators(state, loaded.state_dict())
        load_method_state(loaded, state)
    latest_label = setting.schedule.task_at(plan.phases[saved["fit"]].end - 1)
    return Trained(plan, loaded, _capturer_of_tests(saved, plan.device), latest_label)


def _view_for_loading(plan: Plan, method: Method) -> SettingView:
    if plan.setting.assumptions.supervised:
        return replace(SLScenario(plan, method).open(ExitStack(), _ignore, _ignore), at_end=None)
    request = replace(request_of(plan, "train", TaskClock()), num_envs=1, num_workers=0)
    with closing(plan.setting.family.make(request)) as env:
        return view_of(plan, env, Capturer("eager", plan.device), _ignore, _ignore)


def _capturer_of_tests(saved: dict[str, Any], device: torch.device) -> Capturer:
    backend = saved.get("test_backend", "eager")
    try:
        capturer = Capturer(backend, device, batches=0)
    except UsageError:
        return Capturer("eager", device)
    capturer.compiles |= backend == "graph" and saved["capturer"]["compiles"]
    return capturer


def _last_checkpoint(path: Path, device: torch.device | None) -> dict[str, Any]:
    if not (path / CONFIG).is_file() and not (path / CHECKPOINT).is_file():
        raise UsageError(f"{path} is not a run folder: it has no {CONFIG}.")
    is_finished = (path / RESULTS).exists()
    # An earlier checkpoint must never pass for the Method that the Results are of.
    if is_finished:
        last = path / CHECKPOINT
        saved = read_checkpoint(last, device) if last.exists() else None
    else:
        saved = latest_checkpoint(path, device)
    if saved is None or (is_finished and not saved["is_trained"]):
        cause = "Its Method had no state_dict that could be saved." if is_finished else ""
        raise UsageError(f"The run in {path} has no checkpoint to load. {cause}".strip())
    if not saved["is_trained"]:
        steps = saved["train_budget"]["total_spent"]
        warn(f"The run in {path} is unfinished, at step {steps:,}.", stacklevel=4)
    return saved


def _with_own_generators(state: Any, own: Any) -> Any:
    """A CPU generator cannot take a GPU's state, nor the reverse. Only training needs them."""
    if not isinstance(state, dict):
        return state
    return state | {
        key: own[key]
        for key, value in state.items()
        if key in own
        and str(key).endswith("_extra_state")
        and getattr(value, "dtype", None) == torch.uint8
    }


def _ignore(**terms: Any) -> None:
    """Stand in for the log and the checkpoints of a run."""
