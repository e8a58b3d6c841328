import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sequoia import RunError, UsageError
from sequoia.envs.gymnasium.vector import make_batched_env
from tests.envs.gymnasium.vector_toys import Faulty, is_running, survivors
from tests.thinning import slow_except

ROOT = Path(__file__).parents[3]
here_and_in_workers = pytest.mark.parametrize("workers", [0, 2])
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def error_from(fault, workers, kind=RunError, timeout=60, **attributes):
    """Plant a fault in copy 3 of 5, and return the error once no worker is left."""
    env = make_batched_env(Faulty, 5, num_workers=workers, timeout=timeout)
    pids = set(env.call("pid")) - {os.getpid()}
    assert len(pids) == workers
    env.reset()
    env.set_attr("fault", [None, None, None, fault, None])
    for name, value in attributes.items():
        env.set_attr(name, value)
    env.step([0] * 5)
    env.step([0] * 5)
    with pytest.raises(kind) as caught:
        env.step([0] * 5)
    assert env.closed
    assert not any(map(is_running, pids))
    return str(caught.value)


@here_and_in_workers
def test_an_exception_comes_with_its_traceback(workers):
    message = error_from("raises", workers)
    assert message.startswith(
        "The environment Faulty failed at step 10: copy 3 raised in step: KeyError: 'gearbox'."
    )
    assert 'raise KeyError("gearbox")' in message
    assert "toys.py" in message


@here_and_in_workers
def test_a_usage_error_stays_one(workers):
    assert error_from("misused", workers, UsageError).startswith("No such gear.")


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("NaN", 0, "an observation that is NaN"),
        ("NaN", 2, "an observation that is NaN"),
        ("infinite", 0, "an observation that is infinite"),
        ("huge", 0, "an observation that is infinite"),
        ("flat", 0, "an observation of shape () in place of (2,)"),
        ("NaN reward", 0, "a reward that is NaN"),
        ("infinite reward", 2, "a reward that is infinite"),
        ("no reward", 0, "a reward that is not a number"),
    ],
)
def test_unusable_numbers_are_refused(fault, workers, cause):
    assert f"Faulty failed at step 10: copy 3 returned {cause}" in error_from(fault, workers)


@pytest.mark.parametrize(("in_reset", "source"), [(False, "step"), (True, "reset")])
def test_both_observations_of_an_episode_end_are_checked(in_reset, source):
    message = error_from("NaN", 0, ends=True, in_reset=in_reset)
    assert f"copy 3 returned an observation that is NaN from {source}" in message


@pytest.mark.parametrize(
    ("fault", "workers", "activity"),
    [("sleeps", 0, "step"), ("spins", 0, "reset"), ("sleeps", 2, "reset"), ("spins", 2, "step")],
)
def test_a_hang_times_out(fault, workers, activity):
    message = error_from(fault, workers, timeout=1, ends=True, in_reset=activity == "reset")
    assert f"step 10: copy 3 hung in {activity}, past the timeout of 1 seconds" in message


def test_time_between_steps_is_not_a_hang():
    env = make_batched_env(Faulty, 1, num_workers=0, timeout=0.3)
    env.reset()
    time.sleep(0.7)
    assert env.step([0])[1] == [1]


@pytest.mark.parametrize(("fault", "how"), [("exits", "exit code 7"), ("killed", "signal 9")])
def test_a_worker_that_dies_is_reported(fault, how):
    message = error_from(fault, 2, timeout=None)
    assert (
        f"Faulty failed at step 10: copy 3 was lost when its worker process died ({how}" in message
    )


def test_a_worker_killed_between_steps_is_reported():
    env = make_batched_env(Faulty, 2, num_workers=2)
    env.reset()
    pids = env.call("pid")
    os.kill(pids[1], signal.SIGKILL)
    with pytest.raises(RunError, match="Faulty failed at step 0: copy 1 was lost"):
        env.step([0, 0])
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "collected"])
def test_workers_end_with_the_environment_and_so_does_what_they_started(is_closed):
    env = make_batched_env(Faulty, 2, num_workers=2)
    pids = env.call("pid") + env.call("start_simulator")
    assert all(map(is_running, pids))
    if is_closed:
        env.close()
    else:
        del env
        gc.collect()
    assert survivors(pids) == []


PARENT = """
import signal
from sequoia.envs.gymnasium.vector import make_batched_env
from tests.envs.gymnasium.vector_toys import Faulty

signal.signal(signal.SIGINT, signal.default_int_handler)
env = make_batched_env(Faulty, 2, num_workers=2, timeout=None)
print(*env.call("pid"), *env.call("start_simulator"), flush=True)
env.set_attr("in_reset", True)
env.set_attr("fault", [None, "holds the GIL"])
env.reset()
"""


@pytest.mark.parametrize("ending", slow_except([signal.SIGINT, signal.SIGKILL], signal.SIGKILL))
def test_no_process_outlives_a_parent_whose_worker_hangs(ending):
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        assert parent.stdout.readline() == "hanging\n"
        assert sum(map(is_running, pids)) == 4
        parent.send_signal(ending)
    left = survivors(pids)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert left == []
