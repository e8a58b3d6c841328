"""A group of runs in CUDA graphs, and what it asks of the device beside one run."""

import warnings
from pathlib import Path

import pytest

from sequoia.experiments import bench
from tests.experiments.grid import toys
from tests.experiments.grid.test_together import MEDDLER, assert_alike, grid

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    return toys.train_inline(monkeypatch, tmp_path)


def counted(train):
    """Return the kernels that it launches, in graphs and outside, and its waits for the device."""
    from tests.simulated_gpu import runtime

    def counts():
        return runtime.kernels.value + runtime.replayed.value, runtime.syncs.value

    before = counts()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert not train().failed
    return [after - each for each, after in zip(before, counts(), strict=True)]


@pytest.mark.parametrize("method", ["ppo+clone", pytest.param("pqn", marks=pytest.mark.slow)])
def test_runs_train_together_by_default_and_give_the_logs_of_runs_apart(method, trained):
    with warnings.catch_warnings(action="error", category=UserWarning):
        grid("together", method, {"device": "cuda:0"}, seeds=2)
    assert [len(each) for each in trained] == [2]
    assert {each.backend for each, _ in toys.finished_runs("together").values()} == {"graph"}
    grid("apart", method, {"device": "cuda:0"}, seeds=2, together=1)
    assert_alike("together", "apart")


@pytest.mark.slow
def test_a_read_inside_a_backward_pass_blocks_no_other_run():
    options = {"device": "cuda:0", "meddler.reads_gradients": True}
    assert len(grid("together", MEDDLER, options, seeds=2).finished) == 2


@pytest.mark.slow
@pytest.mark.simulator
def test_32_seeds_take_few_more_kernels_and_waits_than_one():
    def train(seeds):
        given = {"settings": "incremental_rl", "benchmarks": "cartpole-sensors-v1"}
        options = {"device": "cuda:0"}
        return bench(**given, methods="ppo", seeds=seeds, output=Path(str(seeds)), options=options)

    one, many = counted(lambda: train(1)), counted(lambda: train(32))
    print(f"\nKernels and waits: {one} for one seed, {many} for 32")
    assert many[0] <= 4 * one[0]
    assert many[1] <= 2 * one[1]
