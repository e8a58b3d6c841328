"""Diagnostics: their values, and that a run is the same run with them."""

import math

import pytest
import torch

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import Diagnostics, bench, build_leaderboard, load_results, run_in_folder
from sequoia.experiments.config_files import choose_method
from sequoia.methods.ops.rank import effective_rank
from sequoia.settings import IncrementalRLSetting
from tests.experiments.grid import toys
from tests.experiments.grid.toys import BENCHMARK, SMALL, Dial
from tests.thinning import slow_except

ALL = ("weight_norm", "effective_rank", "dormant_share")
LEARNERS = {
    "ppo+ewc": {"ppo.horizon": 4, "ppo.epochs": 1},
    "dqn": {"dqn.warmup_steps": 32, "dqn.updates_per_step": 0.125, "dqn.batch": 8},
    "ppo": {"ppo.horizon": 4, "ppo.epochs": 1, "ppo.memory": 4},
    "pqn": {"pqn.horizon": 4, "pqn.minibatches": 2, "pqn.hidden": 8},
    "appo": {},
    "base": {},
}


def drawing(method, observations):
    return {"drawn": torch.rand(()), "pole": observations.x[:, 2].mean(), "never": math.nan}


def test_effective_rank_by_hand():
    assert effective_rank(torch.eye(5)) == pytest.approx(5)
    assert effective_rank(torch.ones(7, 3)) == pytest.approx(1)
    assert effective_rank(torch.diag(torch.tensor([2.0, 1, 1]))) == pytest.approx(2**1.5)
    assert effective_rank(torch.zeros(4, 4)) == 0


@pytest.mark.parametrize("name", slow_except(LEARNERS, "ppo+ewc", "dqn"))
@pytest.mark.filterwarnings("ignore:base made no update")
def test_they_change_no_weight_and_no_line_of_the_methods(name):
    setting = IncrementalRLSetting(**SMALL | {"batch_size": 16, "backend": "recorded"})
    plain, watched = (choose_method(name).build(LEARNERS[name]) for _ in range(2))
    without = setting.apply(plain)
    results = setting.apply(watched, monitors=[Diagnostics(*ALL, drawing)])

    assert (results, results.costs) == (without, without.costs)
    weights = [torch.cat([w.flatten() for w in x.trained_parameters()]) for x in (plain, watched)]
    assert torch.equal(*weights)
    assert results.diagnostics == [*ALL, "drawn", "pole"]
    for ours, theirs in zip(results.train_log, without.train_log, strict=False):
        own = [term for term in theirs if "second" not in term]
        assert [ours[term] for term in own] == [theirs[term] for term in own]
    last = results.train_log[-1]
    assert last["weight_norm"] == pytest.approx(weights[0].norm().item())
    assert 1 < last["effective_rank"] <= 64


def test_effective_rank_is_not_bounded_by_a_small_batch():
    method = choose_method("ppo").build({"ppo.horizon": 64, "ppo.epochs": 1})
    setting = IncrementalRLSetting(**SMALL | {"batch_size": 1, "nb_tasks": 1})
    results = setting.apply(method, monitors=[Diagnostics(*ALL)])
    assert results.train_log[-1]["effective_rank"] > 2
    assert 0 <= results.train_log[-1]["dormant_share"] < 0.5


def test_seeds_with_and_without_them_are_one_row_with_tuned_presets(monkeypatch, tmp_path):
    toys.train_inline(monkeypatch, tmp_path)
    (tmp_path / "tiny.yaml").write_text(BENCHMARK)
    grid = {"settings": "incremental_rl", "benchmarks": "tiny.yaml", "methods": "ppo", "jobs": 1}
    bench(**grid, seeds=1, output="out")
    first, second = bench(**grid, seeds=2, output="out", diagnostics=["weight_norm"]).finished
    (row,) = build_leaderboard("out").boards[0].rows
    assert (row.label, row.seeds, row.presets) == ("ppo", [0, 1], "tuned")
    assert [load_results(each).diagnostics for each in (first, second)] == [[], ["weight_norm"]]


def test_the_flag_logs_and_plots_a_users_function_for_a_method_that_never_logs(tmp_path):
    command = [
        "--setting",
        "incremental_rl",
        "--method",
        f"{toys.__name__}:Dial",
        *toys.SMALL_FLAGS,
    ]
    function = "tests.experiments.test_diagnostics:drawing"
    assert main([*command, "--diagnostics", function, "--output", str(tmp_path)]) == 0
    results = load_results(tmp_path)
    assert ["pole" in line for line in results.train_log] == [True, True]
    assert (tmp_path / "diagnostics.png").stat().st_size > 1000
    panels = results.make_plots()["diagnostics"].axes
    assert list(panels[1].lines[0].get_ydata()) == [line["pole"] for line in results.train_log]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("weight_nrom", "Did you mean 'weight_norm'"),
        ("nowhere:at_all", "cannot be imported"),
        (lambda method: 0, r"function of \(method, observations\)"),
        ("weight_norm", "finds no weights"),
        ("effective_rank", "needs a learner"),
        ("dormant_share", "to define dormant_share"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_anything_is_written(given, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run_in_folder(IncrementalRLSetting(**SMALL), Dial(), tmp_path / "run", diagnostics=given)
    assert not (tmp_path / "run").exists()


def test_none_may_overwrite_a_term_of_the_methods():
    method = choose_method("ppo").build({"ppo.horizon": 4})
    with pytest.raises(UsageError, match="logs lr itself"):
        IncrementalRLSetting(**SMALL).apply(method, monitors=[Diagnostics(lambda m, o: {"lr": 1})])


def test_a_grids_baseline_goes_without_what_it_cannot_give(monkeypatch, tmp_path):
    toys.train_inline(monkeypatch, tmp_path)
    grid = {"settings": "incremental_rl", "options": SMALL, "seeds": 1, "jobs": 1, "output": "out"}
    with pytest.warns(UserWarning, match=r"of random\. Its runs go without it"):
        done = bench(**grid, methods="random", diagnostics=["weight_norm", drawing])
    assert done.failed == {}
    assert load_results(done.finished[0]).diagnostics == ["drawn", "pole"]
