"""Breaking runs off, and going on with them."""

from sequoia.experiments import run_in_folder
from sequoia.settings.monitor import Monitor
from tests.helpers import without_times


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
