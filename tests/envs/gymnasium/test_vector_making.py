import functools
import itertools
import subprocess
import sys
import threading
import types

import gymnasium
import pytest
from gymnasium import spaces

from sequoia import RunError, UsageError
from sequoia.envs.gymnasium import workers
from sequoia.envs.gymnasium.factories import make_env, name_of
from sequoia.envs.gymnasium.vector import make_batched_env
from sequoia.envs.gymnasium.workers import Cost, fastest_num_workers
from tests.envs.gymnasium.vector_toys import Configured, Counter, Faulty, Slow


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)


def test_names():
    assert name_of("CartPole-v1") == "CartPole-v1"
    assert name_of(Counter) == name_of(functools.partial(Counter)) == "Counter"
    assert name_of(functools.partial(gymnasium.make, "Acrobot-v1")) == "Acrobot-v1"


def test_an_id_is_made_as_gymnasium_makes_it():
    assert make_env("gymnasium.envs:CartPole").spec == gymnasium.make("CartPole-v1").spec


def needs_a_package():
    raise gymnasium.error.DependencyNotInstalled('Run `pip install "gymnasium[box2d]"`')


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("Pendulum-v7", "Did you mean 'Pendulum-v1'"),
        ("no_such_module:Thing-v0", "No module named 'no_such_module'"),
        (needs_a_package, r"pip install .gymnasium\[box2d\]"),
        (lambda: gymnasium.make("CartPol-v1"), "unknown environment.*CartPole"),
        (lambda: None, "single gymnasium.Env, not None"),
        (lambda: gymnasium.make_vec("CartPole-v1"), "not a vector environment"),
        (gymnasium.Env, "no Gymnasium observation_space"),
        (lambda size: Counter(), "no arguments.*size"),
        (Counter(), "not the instance"),
        (3, "id or a factory, not 3"),
    ],
)
def test_a_bad_id_or_factory_is_a_usage_error(given, message):
    with pytest.raises(UsageError, match=message):
        make_env(given)
    with pytest.raises(UsageError, match=message):
        make_batched_env(given, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 1.5}, "batch_size must be a whole number"),
        ({"num_workers": -1}, "num_workers must be at least 0"),
        ({"timeout": 0}, "timeout must be above 0"),
        ({"wrappers": Slow}, "list of callables"),
        ({"wrappers": [lambda env: None]}, "The wrapper <lambda> must return"),
        ({"wrappers": [lambda env: None], "num_workers": 1}, "The wrapper <lambda> must return"),
    ],
)
def test_bad_options_are_usage_errors(options, message):
    with pytest.raises(UsageError, match=message):
        make_batched_env(Counter, **{"batch_size": 2} | options)


def test_copies_must_be_separate_and_alike():
    sizes, shared = itertools.count(2), Counter()

    def growing():
        env = Counter()
        env.action_space = spaces.Discrete(next(sizes))
        return env

    with pytest.raises(UsageError, match=r"action_space.*Discrete\(2\).*Discrete\(3\)"):
        make_batched_env(growing, 2, num_workers=0)
    with pytest.raises(UsageError, match="a new environment each time"):
        make_batched_env(lambda: shared, 2, num_workers=0)


@pytest.mark.parametrize("workers", [None, 1])
def test_a_constructor_that_raises_is_a_run_error(workers):
    with pytest.raises(RunError, match="copy 0 raised in its constructor: ZeroDivisionError"):
        make_batched_env(lambda: 1 / 0, 2, num_workers=workers)


def holds_a_lock(monkeypatch):
    lock = threading.Lock()
    return lambda: lock and Faulty()


def lives_in_a_module_with_no_file(monkeypatch):
    module = types.ModuleType("only_here")
    module.Env = type("Env", (Faulty,), {"__module__": "only_here"})
    monkeypatch.setitem(sys.modules, "only_here", module)
    return module.Env


@pytest.mark.parametrize("make_factory", [holds_a_lock, lives_in_a_module_with_no_file])
def test_a_factory_that_cannot_travel_stays_here(make_factory, monkeypatch, two_cores):
    factory = make_factory(monkeypatch)
    env = make_batched_env(factory, 2, [Slow])
    assert env.num_workers == 0
    assert env.reset()[0].shape == (2, 2)
    with pytest.raises(UsageError, match=r"cannot be pickled.*num_workers=0"):
        make_batched_env(factory, 2, num_workers=1)


def test_an_environment_that_a_worker_would_import_differently_stays_here(monkeypatch, two_cores):
    monkeypatch.setattr(Configured, "reward", 5.0)
    with make_batched_env(Configured, 2, [Slow]) as env:
        env.reset()
        assert env.step([0, 0])[1].tolist() == [5, 5]


def test_slow_steps_get_workers_where_there_are_cores(monkeypatch, two_cores):
    with make_batched_env(Counter, 4, [Slow]) as env:
        assert env.num_workers == 2
    assert make_batched_env(Counter, 1, [Slow]).num_workers == 0
    monkeypatch.setattr(workers, "available_cores", lambda: 1)
    assert make_batched_env(Counter, 4, [Slow]).num_workers == 0


@pytest.mark.parametrize(
    ("cost", "batch_size", "cores", "expected"),
    [
        (Cost(20e-6, 500), 16, 16, 0),
        (Cost(10e-3, 500), 16, 8, 8),
        (Cost(10e-3, 500), 5, 4, 3),
        (Cost(1e-3, 10**6), 16, 8, 0),
    ],
)
def test_workers_are_used_only_where_they_pay(cost, batch_size, cores, expected):
    assert fastest_num_workers(cost, batch_size, cores) == expected


UNGUARDED_SCRIPT = """
import sys
import gymnasium
from sequoia.envs.gymnasium.vector import make_batched_env

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(5)
    def reset(self, *, seed=None, options=None):
        return 4, {"has_torch": "torch" in sys.modules}

print("started")
gymnasium.register("Mine-v0", Mine)
for given in (Mine, "Mine-v0", lambda: gymnasium.make("Mine-v0")):
    observations, info = make_batched_env(given, 2, num_workers=1).reset()
    print(observations, info["has_torch"].any())
"""


def test_a_script_needs_no_main_guard_and_workers_need_no_torch(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["started"] + ["[4 4] False"] * 3, done.stderr
