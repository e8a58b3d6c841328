"""Every learner and strategy on the last GPU, which is not the current one where there are two."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from sequoia.experiments import bench, evaluate_run, load_method, load_results
from sequoia.methods import APPO, CLEAR, BaseMethod, RandomMethod, Replay
from sequoia.settings import IncrementalRLSetting, TaskIncrementalRLSetting
from tests.experiments.breaks import assert_same_run, crash, ppo, run_in_pieces
from tests.helpers import assert_same_state, small
from tests.methods.off_policy import runs as off_policy
from tests.methods.pqn.runs import pqn
from tests.methods.strategies.runs import NAMES, strategy

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error:(No checkpoint|The graph backend|Tests run step)"),
    pytest.mark.usefixtures("no_plots"),
]
LAST = f"cuda:{torch.cuda.device_count() - 1}"
LEARNERS = {
    "random": (RandomMethod, {"dataset": "Pendulum-v1"}),
    "ppo": (lambda: ppo(*map(strategy, NAMES), multihead=True), {"dataset": "CartPoleSensors-v1"}),
    "pqn": (
        lambda: pqn(*map(strategy, NAMES), multihead=True, cnn_filters=2, memory=3),
        {"dataset": "MinAtarBreakout-v1"},
    ),
    "appo": (
        lambda: APPO(strategies=[CLEAR()], num_runners=0, horizon=2, batch_fragments=4, hidden=[8]),
        {},
    ),
    "base": (partial(BaseMethod, horizon=4, hidden=[8]), {"setting": IncrementalRLSetting}),
} | {
    name: (lambda name=name: off_policy.learner(name, Replay()), {"dataset": dataset})
    for name, (_, dataset, _) in off_policy.VARIANTS.items()
}


def setting_with(setting=TaskIncrementalRLSetting, **fields):
    return small(setting, train_steps_per_task=48, max_episode_steps=5, device=LAST, **fields)


@pytest.mark.parametrize("name", LEARNERS)
def test_it_saves_resumes_and_loads_and_gives_the_eager_result(name, tmp_path):
    make, fields = LEARNERS[name]
    eager = setting_with(backend="eager", **fields).apply(eager_method := make())
    setting = setting_with(**fields)
    crash(setting, make(), tmp_path, 70, checkpoint_every=16)
    results, method, _ = run_in_pieces(setting, make, tmp_path, 96, checkpoint_every=1000)

    assert results.backend == ("eager" if name in ("random", "base") else "graph")
    assert_same_run(replace(results, backend="eager", config=eager.config), eager)
    for each in (method, load_method(tmp_path)):
        assert_same_state(each.state_dict(), eager_method.state_dict())
    assert evaluate_run(tmp_path).test_returns == eager.test_returns[-1]
    assert torch.cuda.current_device() == 0


def test_a_replay_is_saved_outside_its_run(tmp_path):
    method, _ = off_policy.train("dqn", fields={"device": LAST, "nb_tasks": 1, "backend": "eager"})
    method.save_replay(tmp_path / "replay.pt")
    fields = {"device": LAST, "nb_tasks": 1, "backend": "eager"}
    loaded, _ = off_policy.train("dqn", fields=fields, load_replay=str(tmp_path / "replay.pt"))
    assert len(loaded.agent.replay) == 2 * len(method.agent.replay)


@pytest.mark.filterwarnings("ignore:You are trying to run")
@pytest.mark.parametrize("name", ["sb3_ppo", "sb3_a2c", "sb3_dqn", "sb3_sac", "sb3_td3"])
def test_stable_baselines3_saves_and_loads(name, tmp_path):
    pytest.importorskip("stable_baselines3")
    from tests.methods.sb3.agents import TINY, dataset_for

    setting = setting_with(dataset=dataset_for(name))
    results, _, crashes = run_in_pieces(setting, TINY[name], tmp_path, 70, checkpoint_every=16)
    assert (crashes, results.env_steps["train"]) == (1, 96)
    assert evaluate_run(tmp_path).test_returns == results.test_returns[-1]


def test_the_workers_of_bench_train_in_graphs(tmp_path):
    options = {"nb_tasks": 1, "train_steps_per_task": 32, "batch_size": 4, "device": "cuda"}
    options |= {"max_episode_steps": 5, "test_episodes_per_task": 2}
    grid = bench(
        settings="incremental_rl", methods=ppo(), output=tmp_path, options=options, seeds=2, jobs=2
    )
    assert (len(grid.finished), grid.failed) == (2, {})
    for results in map(load_results, grid.finished):
        here = IncrementalRLSetting(**options, seed=results.config["setting"]["seed"]).apply(ppo())
        assert (results.backend, results.test_returns) == ("graph", here.test_returns)
        assert results.train_log[-1]["total_loss"] == here.train_log[-1]["total_loss"]
