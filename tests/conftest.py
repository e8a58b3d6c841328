import gc
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from sequoia.envs.supervised.published import PUBLISHED
from sequoia.settings import RLSetting
from tests import simulated_gpu
from tests.supervised.toys import write_idx
from tests.thinning import thin_out

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# The suite runs a process on each core.
torch.set_num_threads(1)
# So that the programs which tests start find the package where it is not installed.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")])
)


def pytest_configure(config):
    # Beside pytest's own cache, and so outside the checkout.
    caches = Path(config.getini("cache_dir")).expanduser()
    os.environ.setdefault("SEQUOIA_CACHE_DIR", str(caches))
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(caches / "hypothesis"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    thin_out(items)


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """With torch and the rest imported, each full collection would take a third of a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_downloads(tmp_path_factory):
    """`mnist` is a few made-up images, and a data set's address is one that cannot be opened."""
    os.environ["SEQUOIA_DATA_DIR"] = str(
        write_idx(tmp_path_factory.mktemp("data") / "mnist").parent
    )
    PUBLISHED.update({name: replace(each, url="nowhere:///") for name, each in PUBLISHED.items()})


@pytest.fixture
def short_runs(monkeypatch):
    """Cut every Setting's budgets down, for a program that sets its own. Return the cuts."""
    check = RLSetting.__post_init__
    brief = {"max_episode_steps": 10, "test_episodes_per_task": 2, "device": "cpu"}

    def shorten(setting):
        # From a flag it is still text.
        steps = min(int(setting.train_steps_per_task or 2048), 2048)
        vars(setting).update(brief, train_steps_per_task=steps)
        check(setting)

    monkeypatch.setattr(RLSetting, "__post_init__", shorten)
    monkeypatch.setattr("sequoia.methods.checking.check._BATCHES", 3)
    return brief


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a small run."""
    monkeypatch.setattr("sequoia.results.Results.make_plots", lambda _: {})


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    if item.get_closest_marker("simulator") and not simulated_gpu.mode():
        pytest.skip("needs the simulated GPU")
    if item.get_closest_marker("triton") and simulated_gpu.mode() == "plain":
        pytest.skip("needs Triton: `make gpu-sim-triton TRITON_TESTS=FILE` runs it")
