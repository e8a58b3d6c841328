"""Breaking runs off, and going on with them."""

import pytest

from sequoia.experiments import run_in_folder
from sequoia.methods import PPO
from sequoia.settings.monitor import Monitor
from tests.helpers import without_times


def ppo(*strategies, **options):
    defaults = {"horizon": 4, "epochs": 1, "minibatches": 2, "hidden": [8]}
    defaults |= {"lr": "linear(0.01,0)", "ent_coef": "cosine(0.1,0)"}
    defaults |= {"normalize_observations": True, "normalize_rewards": True}
    return PPO(strategies=strategies, **defaults | options)


class Crash(Exception):
    pass


class CrashAfter(Monitor):
    """Ends the run, with no chance to save, once this attempt has taken more than `steps` steps."""

    def __init__(self, steps):
        self._limit = steps

    def on_resume(self, history):
        self._limit += history.env_steps

    def on_steps(self, env_steps, capture_seconds):
        if env_steps > self._limit:
            raise Crash


def crash(setting, method, folder, steps, **options):
    """Leave an unfinished run in `folder`."""
    options.setdefault("checkpoint_every", 1)
    with pytest.raises(Crash):
        run_in_folder(setting, method, folder, monitors=[CrashAfter(steps)], **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run_in_pieces(setting, make_method, folder, steps, **options):
    """Crash every `steps` steps, and go on. Return the Results, the Method and the crashes."""
    options.setdefault("checkpoint_every", 1)
    for crashes in range(100):
        method = make_method()
        try:
            monitors = [CrashAfter(steps)]
            results = run_in_folder(setting, method, folder, monitors=monitors, **options)
        except Crash:
            continue
        return results, method, crashes
    raise AssertionError("The run makes no progress.")


def assert_same_run(first, second):
    assert first == second
    assert without_times(first.train_log) == without_times(second.train_log)
