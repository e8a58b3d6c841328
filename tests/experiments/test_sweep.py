"""Sweeps, on a Method whose score is known to rise with its one option."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from sequoia import Options, Range, UsageError, option
from sequoia.cli.main import main
from sequoia.experiments import build_leaderboard, load_results, run_sweep
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.search import Dimension, search_space
from sequoia.methods.strategies.strategy import STRATEGIES
from tests.experiments.grid import toys
from tests.experiments.grid.toys import SMALL, SMALL_FLAGS, Dial
from tests.thinning import slow_except

pytest.importorskip("optuna")
OPTIONS = SMALL | {"nb_tasks": 1, "max_episode_steps": 40}
SWEEP = ["sweep", "--setting", "incremental_rl", "--output", "out", "--jobs", "1"]


class Few(Dial):
    @dataclass(frozen=True)
    class HParams(Dial.HParams):
        level: float = option(0.02, search=[0.02, 0.5])
        count: int = option(1, search=Range(1, 2))


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    return toys.train_inline(monkeypatch, tmp_path)


def sweep(trials, method=Dial, output="out", jobs=1, **options):
    options = OPTIONS | {f"dial.{name}": value for name, value in options.items()}
    given = {"trials": trials, "output": output, "options": options, "jobs": jobs}
    return run_sweep(setting="incremental_rl", method=method, **given)


def test_the_best_file_gives_the_best_trials_scores():
    results = sweep(8, diverges_above=0.6)
    levels = [each.options["dial.level"] for each in results.trials]
    assert (levels[0], len(set(levels))) == (0.02, 8)
    assert max(levels) > 0.6
    for trial, level in zip(results.trials, levels, strict=True):
        assert trial.state == ("diverged" if level > 0.6 else "finished")
    highest = max(level for level in levels if level <= 0.6)
    assert results.best.options["dial.level"] == pytest.approx(highest, abs=0.03)

    flags = [word for name, value in OPTIONS.items() for word in (f"--{name}", str(value))]
    command = ["--setting", "incremental_rl", "--method", "out/best.yaml", *flags]
    for seed in ("100", "101"):
        assert main([*command, "--seed", seed, "--output", seed]) == 0
    scores = [load_results(seed).objective for seed in ("100", "101")]
    assert (results.best.scores, results.best.score) == (scores, sum(scores) / 2)


@pytest.mark.parametrize("jobs", slow_except([1, 4], 4))
@pytest.mark.filterwarnings("ignore:The run in")
def test_an_interrupted_sweep_loses_and_repeats_nothing(trained, jobs):
    Path("mishaps").touch()
    unbroken = sweep(7, output="unbroken", jobs=jobs, mishaps="mishaps").trials
    assert len({each.score for each in unbroken}) > 2
    trained.clear()
    Path("mishaps").write_text("-\n" * 3 + "interrupt\n" + "-\n" * 7 + "interrupt")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sweep(7, jobs=jobs, mishaps="mishaps")
    assert sweep(7, jobs=jobs, mishaps="mishaps").trials == unbroken
    assert len(trained) == 7 * 2 + 2
    assert sweep(8, jobs=jobs, mishaps="mishaps").trials[:7] == unbroken
    assert len(trained) == 8 * 2 + 2


def test_a_crashed_trial_is_tried_again_and_a_diverged_one_is_not(trained, capsys):
    Path("mishaps").write_text("raise")
    command = [*SWEEP, *SMALL_FLAGS, "--method", f"{toys.__name__}:Dial", "--trials", "3"]
    command += ["--dial.mishaps", "mishaps", "--dial.diverges_above", "0.02"]
    assert main(command) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    trained.clear()
    assert (main(command), trained) == (0, ["trial0/seed100"])
    assert "diverged" in capsys.readouterr().out


def test_given_options_are_held_and_trial_0_has_the_presets():
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace("epochs: 1", "lr: 'cosine(0.02,0.002)'"))
    Path("m.yaml").write_text("method: ppo+l2\nppo: {epochs: 1}")
    command = [*SWEEP, "--benchmark", "tiny.yaml", "--method", "m.yaml", "--ppo.minibatches", "2"]
    assert main([*command, "--trials", "2", "--seeds", "1"]) == 0
    stored = json.loads(Path("out/sweep.json").read_text())
    assert stored["format_version"] == 1
    assert set(stored["space"]) == {"ppo.lr", "ppo.ent_coef", "ppo.gae_lambda", "l2.strength"}
    first, second = (load_results(f"out/trial{n}/seed100").config["method"] for n in (0, 1))
    assert first["options"]["lr"] == "cosine(0.02,0.002)"
    peak = stored["trials"][1]["points"]["ppo.lr"]
    start, end = map(float, second["options"]["lr"].removeprefix("cosine(")[:-1].split(","))
    assert (start, end) == pytest.approx((peak, peak / 10))
    assert [second["options"][name] for name in ("epochs", "minibatches", "horizon")] == [1, 2, 4]
    best = choose_method("out/best.yaml").build({})
    assert (best.full_name(), best.hparams.horizon) == ("ppo+l2", 4)


def test_a_sweep_goes_on_as_it_began_after_its_presets_change(capsys):
    command = [*SWEEP, "--benchmark", "tiny.yaml", "--method", "ppo", "--search", "ppo.lr"]
    command += ["--seeds", "1", *SMALL_FLAGS, "--ppo.gamma", "0.5"]
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace("epochs: 1", "epochs: 1, lr: 0.02"))
    assert main([*command, "--trials", "1"]) == 0
    Path("tiny.yaml").write_text(toys.BENCHMARK.replace("epochs: 1", "clip: 1, lr: 'linear(1,0)'"))
    assert main([*command, "--trials", "2"]) == 0
    assert "keeps ppo.epochs=1, ppo.lr=0.02, ppo.clip=0.2" in capsys.readouterr().err
    first, second = (load_results(f"out/trial{n}/seed100").config["method"] for n in (0, 1))
    assert second["options"] | {"lr": 0.02} == first["options"]
    assert isinstance(second["options"]["lr"], float)
    assert choose_method("out/best.yaml").build({}).hparams.clip.values == (0.2,)

    # A flag that is left out is no change of presets.
    assert main([*command[:-2], "--trials", "3", "--first_seed", "50", "--search", "ppo"]) == 2
    assert "give: --ppo.gamma 0.5 --seeds 1 --first_seed 100 --search ppo.lr\n" in (
        capsys.readouterr().err
    )


def test_tuning_runs_never_join_a_reported_row():
    sweep(1, output="runs/tuning")
    flags = [word for name, value in OPTIONS.items() for word in (f"--{name}", str(value))]
    command = ["--setting", "incremental_rl", "--method", "runs/tuning/best.yaml", *flags]
    assert main([*command, "--output", "runs/reported"]) == 0

    def seeds(*folders):
        return [board.seeds for board in build_leaderboard(folders).boards]

    assert seeds("runs") == [[0]]
    assert "runs/tuning holds a sweep" in build_leaderboard("runs").summary()
    assert seeds("runs/tuning") == [[100, 101]]
    assert seeds("runs", "runs/tuning") == seeds("runs", "runs/tuning/trial0") == [[0], [100, 101]]
    Path("runs/link").symlink_to("tuning/trial0/seed101")
    assert seeds("runs") == [[0], [101]]
    assert build_leaderboard("runs").boards[1].title.endswith("tuning runs of runs/tuning")


def test_a_small_space_is_tried_once_and_whole():
    with pytest.warns(UserWarning, match="only 4 trials"):
        trials = sweep(9, Few).trials
    tried = sorted(tuple(each.options.values()) for each in trials)
    assert tried == [(0.02, 1), (0.02, 2), (0.5, 1), (0.5, 2)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds", "2"], "its seeds are [100] there"),
        (["--ppo.gamma", "0.5"], "gamma is 0.99 there and 0.5 here"),
        (["--search", "ppo.epochs"], "the search of ppo.epochs is None there"),
    ],
)
def test_another_sweep_is_refused(trained, capsys, flags, message):
    command = [*SWEEP, *SMALL_FLAGS, "--method", "ppo", "--search", "ppo.lr", "--seeds", "1"]
    assert main([*command, "--trials", "1"]) == 0
    assert (main([*command, "--trials", "2", *flags]), len(trained)) == (2, 1)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method ppo", "--trials is required"),
        ("--method ppo --trials 0", "trials must be"),
        ("--method random --trials 2", "declares nothing to search"),
        ("--method ppo+packnet --trials 2", "does not apply"),
        ("--method ppo --trials 2 --search ppo.lrr", "Did you mean 'ppo.lr'?"),
        ("--method ppo --trials 2 --search ppo.lr --ppo.lr 1", "Choose one"),
        ("--method ppo+l2 --trials 2 --search l2 --l2.strength 1", "nothing to search"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(capsys, flags, message):
    assert (main([*SWEEP, *SMALL_FLAGS, *flags.split()]), Path("out").exists()) == (2, False)
    assert message in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UsageError, match=r'pip install -e "\.\[sweep\]"'):
        sweep(1)


@pytest.mark.parametrize(
    "name", ["ppo", "base", *(f"ppo+{each}" for each in STRATEGIES.names() if each != "reset")]
)
def test_each_built_in_declares_a_search_within_its_bounds(name):
    choice = choose_method(name)
    component = choice.build({}).components()[-1]
    prefix = component.get_name()
    usual = {f"{prefix}.{key}": value for key, value in vars(component.hparams).items()}
    assert search_space(choice, usual, fixed=(), only=[prefix])


def test_a_search_beyond_an_options_bounds_is_refused():
    class Wide(Dial):
        @dataclass(frozen=True)
        class HParams(Options):
            level: float = option(0.5, at_most=1, search=Range(0, 2))

    with pytest.raises(UsageError, match=r"In the search, wide\.level must be"):
        sweep(1, Wide)
    with pytest.raises(UsageError, match="above 0"):
        Range(0, 1, log=True)


def searched(*asked):
    choice = choose_method("ppo+ewc")
    usual = dict.fromkeys(choice.option_names, 1) | {"ppo.activation": "tanh"}
    usual |= {"ppo.hidden": [8], "ppo.normalize_rewards": True, "ppo.norm": "none"}
    space = search_space(choice, usual, (), asked)
    return {name: each.search for name, each in space.items()}


@pytest.mark.parametrize(
    ("asked", "search"),
    [
        (["ppo.gamma=0.9:0.999"], Range(0.9, 0.999)),
        (["ppo.vf_coef=0.01:1"], Range(0.01, 1, log=True)),
        (["ppo.vf_coef=0.01:1:linear"], Range(0.01, 1)),
        (["ppo.vf_coef=0:1"], Range(0, 1)),
        (["ewc.strength=10:30"], Range(10, 30, log=True)),
        (["ppo.horizon=[8,", "16]"], [8, 16]),
        (["ppo.hidden=[[8,8],[16]]"], [[8, 8], [16]]),
        (["ppo.lr=[0.001, linear(0.003,0)]"], [0.001, "linear(0.003,0.0)"]),
        (["ppo.activation=[relu,'tanh']"], ["relu", "tanh"]),
        (["ppo.norm"], ["none", "layer"]),
        (["ppo.normalize_rewards"], [False, True]),
    ],
)
def test_any_option_takes_a_range_or_choices(asked, search):
    assert searched(*asked) == {asked[0].partition("=")[0]: search}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("ppo.vf_coef", "declares no search"),
        ("ppo.vf_coef=1", "is LOW:HIGH"),
        ("ppo.vf_coef=2:1", "low below high"),
        ("ppo.vf_coef=0:1:log", "both above 0"),
        ("ppo.vf_coef=a:1", "must be a number"),
        ("ppo.gamma=0.5:2", "at most 1"),
        ("ppo.horizon=1.5:8", "whole number"),
        ("ppo.hidden=8:64", "not one number"),
        ("ppo.activation=[relu,swish]", "swish"),
        ("ppo.epochs=[]", "a Range or a list"),
        ("ppo=1:2", "is a component"),
        ("batch_size=[1,2]", "bench --vary batch_size"),
    ],
)
def test_a_search_that_cannot_be_is_named(asked, message):
    with pytest.raises(UsageError, match=message):
        searched(asked)


class Eager(Dial):
    """In training it balances only at a low level, so online and final performance pull apart."""

    def fit(self, train_env, valid_env):
        for observations in train_env:
            balancing = observations.x[:, 2] + observations.x[:, 3] > 0
            train_env.send((balancing | (self.hparams.level > 0.5)).long())


def test_the_metric_decides_the_best_trial_and_stays_with_the_folder():
    given = {"setting": "incremental_rl", "method": Eager, "jobs": 1}
    given["options"] = OPTIONS | {"train_steps_per_task": 256}
    given |= {"trials": 2, "search": {"eager.level": [0.02, 0.98]}}
    final = run_sweep(**given, output="final")
    online = run_sweep(**given, output="online", rank_by="online_performance")
    assert [each.best.options["eager.level"] for each in (final, online)] == [0.98, 0.02]
    assert (
        online.best.scores[0] == load_results("online/trial0/seed100").metrics["online_performance"]
    )
    assert "mean online performance" in online.summary()
    with pytest.raises(UsageError, match="--rank_by online_performance"):
        run_sweep(**given, output="online")
    with pytest.raises(UsageError, match=r"--search 'eager.level=\[0.02,0.98\]'"):
        run_sweep(**given | {"search": ["eager.level=0.1:0.2"]}, output="final")


@pytest.mark.parametrize(
    ("metric", "message"),
    [("generalization", "no test_tasks"), ("cl_score", "normalised"), ("forgetting", "Unknown")],
)
def test_a_metric_that_cannot_rank_is_refused_before_any_trial(metric, message, trained, capsys):
    method = ["--method", f"{toys.__name__}:Dial", "--trials", "2"]
    assert main([*SWEEP, *method, *SMALL_FLAGS, "--rank_by", metric]) == 2
    assert message in capsys.readouterr().err
    assert not trained


@pytest.mark.parametrize(
    ("low", "high", "point", "rounded"),
    [(0.8, 1, 0.912345, 0.912), (0.999, 0.9999, 0.9993456, 0.99935), (-1.02, -1, -1.01234, -1.012)],
)
def test_a_narrow_range_keeps_the_digits_that_tell_its_points_apart(low, high, point, rounded):
    assert Dimension(Range(low, high), False, None).rounded(point) == rounded


def test_a_range_may_be_searched_where_the_default_is_a_word():
    usual = {"sb3_sac.ent_coef": "auto"}
    space = search_space(choose_method("sb3_sac"), usual, (), ["sb3_sac.ent_coef=0.1:0.5"])
    assert space["sb3_sac.ent_coef"].usual_point is None
