"""What a grid runs, skips, records and refuses."""

import json
import re
import shlex
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import bench, load_results
from sequoia.experiments.grid.planning import plan_grid, safe_name
from sequoia.methods import EWC, PPO
from sequoia.settings import IncrementalRLSetting
from tests.experiments.grid import toys
from tests.experiments.grid.toys import SMALL, Dial, finished_runs
from tests.helpers import ROOT, Scripted

TOYS = toys.__name__
GRID = f"bench --setting incremental_rl --output out {shlex.join(toys.SMALL_FLAGS)}"
HERE = "incremental_rl/CartPole-v1"


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    return toys.train_inline(monkeypatch, tmp_path)


@pytest.fixture
def sequoia(capsys):
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


def stored(path):
    return json.loads(Path(path).read_text())


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def test_a_grid_runs_only_what_is_missing_as_it_grows(sequoia, trained):
    code, out, _ = sequoia(f"{GRID} --method random --seeds 2")
    assert (code, trained) == (0, [f"{HERE}/random/seed0", f"{HERE}/random/seed1"])
    assert "incremental_rl on CartPole-v1" in out
    before = contents(f"out/{HERE}")

    trained.clear()
    assert sequoia(f"{GRID} --method random --method ppo --first_seed 1 --seeds 2")[0] == 0
    assert trained == [f"{HERE}/ppo/seed1", f"{HERE}/random/seed2", f"{HERE}/ppo/seed2"]
    assert before.items() <= contents(f"out/{HERE}").items()
    listed = {run["folder"]: run for run in stored("out/grid.json")["runs"]}
    assert listed.keys() == finished_runs("out").keys()
    assert all(run["config"] == load_results(f"out/{name}").config for name, run in listed.items())


def test_a_flag_goes_to_the_methods_with_its_component(sequoia):
    command = f"{GRID} --method ppo ppo+ewc random --seeds 1 --ppo.lr 0.02 --ewc.strength 7"
    assert sequoia(command)[0] == 0
    ppo, ewc = (load_results(f"out/{HERE}/{name}/seed0").config for name in ("ppo", "ppo+ewc"))
    assert ppo["method"]["options"]["lr"] == ewc["method"]["options"]["lr"] == 0.02
    assert ewc["method"]["strategies"]["ewc"]["strength"] == 7


def test_python_takes_classes_and_instances():
    methods = [Dial, PPO(lr=0.02, strategies=[EWC()])]
    results = bench(
        settings=IncrementalRLSetting, methods=methods, seeds=2, output="out", options=SMALL
    )
    assert (len(results.finished), results.failed, results.skipped) == (4, {}, [])
    alone = IncrementalRLSetting(**SMALL, seed=1).apply(PPO(lr=0.02, strategies=[EWC()]))
    assert load_results(f"out/{HERE}/ppo+ewc/seed1") == alone


def test_the_manuals_example_runs():
    names = {}
    page = (ROOT / "docs/how-to/bench.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.S)[1]
    short = '256, "batch_size": 4, "max_episode_steps": 20, "backend": "eager"'
    exec(example.replace("4096", short), names)
    assert (len(names["grid"].finished), names["grid"].failed) == (4, {})


def test_each_run_can_be_filmed(sequoia):
    assert sequoia(f"{GRID} --method random --seeds 1 --gif")[0] == 0
    assert Path(f"out/{HERE}/random/seed0/tasks.gif").read_bytes().startswith(b"GIF8")


def test_pairs_that_do_not_apply_are_listed_with_the_reason(sequoia, trained):
    command = f"{GRID} --setting task_incremental_rl --method ppo+packnet {TOYS}:Choosy --seeds 1"
    code, _, err = sequoia(command)
    assert code == 0
    assert {folder.partition("/")[0] for folder in trained} == {"task_incremental_rl"}
    packnet, choosy = stored("out/grid.json")["skipped"]
    assert (packnet["setting"], packnet["method"]) == ("incremental_rl", "ppo+packnet")
    assert "needs task labels" in packnet["reason"]
    assert choosy["reason"] == "It wants labels."
    assert "Skipped Choosy in incremental_rl: It wants labels." in err


def test_a_failed_run_is_recorded_and_tried_again(sequoia, trained):
    Path("mishaps").write_text("raise")
    command = f"{GRID} --method {TOYS}:Dial --dial.mishaps mishaps --seeds 2"
    code, _, err = sequoia(command)
    failure = stored(f"out/{HERE}/Dial/seed0/failure.json")
    assert (code, list(finished_runs("out"))) == (1, [f"{HERE}/Dial/seed1"])
    assert "1 of 2 runs failed" in err
    assert (failure["format_version"], failure["environment"]) == (1, "CartPole-v1")
    assert failure["error"] == "ZeroDivisionError: bad luck"
    assert "in fit" in failure["traceback"]

    trained.clear()
    assert (sequoia(command)[0], trained) == (0, [f"{HERE}/Dial/seed0"])
    assert list(Path("out").rglob("failure.json")) == []


@pytest.mark.parametrize("seeds", ["--seeds 1", "--seeds 1 --first_seed 5"])
def test_another_configuration_is_refused_before_any_training(sequoia, trained, seeds):
    sequoia(f"{GRID} --method {TOYS}:Dial --seeds 1")
    before = contents("out")
    code, _, err = sequoia(f"{GRID} --method random {TOYS}:Dial --dial.level 0.5 {seeds}")
    assert (code, len(trained), contents("out")) == (2, 1, before)
    assert "level is 0.02 there and 0.5 here" in err


def test_a_second_grid_on_the_folder_is_refused(sequoia, trained):
    Path("out").mkdir()
    with FileLock("out/.grid.lock"):
        code, _, err = sequoia(f"{GRID} --method random")
    assert (code, trained) == (2, [])
    assert "Another process" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"rows": 3}', "not written by Sequoia"),
        ('{"format_version": 2, "runs": [], "skipped": []}', "format_version 2"),
        ('{"format_version": 1, "runs": [3], "skipped": []}', "damaged"),
    ],
)
def test_a_foreign_list_of_runs_is_left_alone(sequoia, content, message):
    Path("out").mkdir()
    Path("out/grid.json").write_text(content)
    code, _, err = sequoia(f"{GRID} --method random")
    assert (code, Path("out/grid.json").read_text()) == (2, content)
    assert message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--method is required"),
        ("--method ppo --ewc.strength 1", "Unknown flag '--ewc.strength'"),
        ("--method ppo --seed 3", "Did you mean '--seeds'?"),
        ("--method ppo --seeds 0", "seeds must be"),
        ("--method ppo --jobs 0", "--jobs must be"),
        ("--method ppo --ppo.lr fast", "ppo.lr"),
        ("--method ppo pop", "Unknown Method 'pop'"),
        ("--method ppo+packnet", "nothing to run"),
        ("--method ppo --ppo.minibatches 9999", "a rollout has only"),
        ("--method ppo --checkpoint_every 0", "checkpoint_every must be"),
        ("--method ppo --logger tensorbored", "Did you mean 'tensorboard'?"),
        ("--method ppo --ray nowhere", "HOST:PORT"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(sequoia, flags, message):
    code, _, err = sequoia(f"{GRID} {flags}")
    assert (code, Path("out").exists()) == (2, False)
    assert message in err


def test_files_with_one_name_get_their_own_folders(sequoia, trained):
    for folder, level in (("a b", 0.1), ("c", 0.2)):
        Path(folder).mkdir()
        Path(folder, "m.yaml").write_text(f"method: {TOYS}:Dial\ndial: {{level: {level}}}")
    Path("b.yaml").write_text(toys.BENCHMARK.replace("tiny-v1", "'../<b>x</b>'"))
    methods = "'a b/m.yaml' c/m.yaml c/m.yaml"
    assert sequoia(f"{GRID} --benchmark b.yaml --method {methods} --seeds 1")[0] == 0
    runs = finished_runs("out")
    assert [Path(folder).parts[2] for folder in trained] == ["Dial@m", "Dial@m~2"]
    assert [runs[name][0].config["method"]["options"]["level"] for name in trained] == [0.1, 0.2]


@given(st.text(), st.text())
def test_any_name_gives_a_safe_folder_of_its_own(first, second):
    names = {first, second, first + "/", first + "?", safe_name(first + "/"), ".", "..", "x" * 999}
    folders = set(map(safe_name, names))
    assert len(folders) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_][\w.+@-]{0,99}", each) for each in folders)


def test_a_method_that_cannot_travel_is_named():
    method = Dial()
    method.stream = (each for each in [])
    with pytest.raises(UsageError, match=r"cannot be (sent|copied)"):
        bench(settings="incremental_rl", methods=method, output="out", options=SMALL)


def planned(*methods):
    return [run.folder for run in plan_grid(["incremental_rl"], [], methods, [0], SMALL).runs]


def test_instances_with_other_modules_or_lambdas_each_get_their_runs():
    arguments = [nn.Linear(4, 8), nn.Linear(4, 64), lambda t: 0.1, lambda t: 0.9]
    assert len(set(planned(*map(Scripted, arguments)))) == 4


def test_entries_that_no_configuration_tells_apart_are_refused():
    changed = Dial()
    changed.level = 1
    for twins in (
        [Scripted(nn.Linear(4, 8)), Scripted(nn.Linear(4, 8))],
        [Dial, changed],
        [type("Made", (Dial,), {"level": level}) for level in (0, 1)],
    ):
        with pytest.raises(UsageError, match="different objects with the same configuration"):
            planned(*twins)
    assert len(planned(changed, changed, "ppo", PPO, "ppo")) == 2


def test_a_grid_goes_on_with_another_timeout_and_path_of_its_benchmark(sequoia, trained):
    for name in ("tiny.yaml", "moved.yaml"):
        Path(name).write_text(toys.BENCHMARK)
    command = f"{GRID} --method random --seeds 1"
    assert sequoia(f"{command} --benchmark tiny.yaml")[0] == 0
    later = f"{command} --benchmark moved.yaml --env_timeout 120 --num_workers 0"
    assert (sequoia(later)[0], len(trained)) == (0, 1)
    assert (sequoia(f"{later} --first_seed 1 --benchmark tiny.yaml")[0], len(trained)) == (0, 2)
    assert sequoia(f"{command} --benchmark tiny.yaml --first_seed 1")[0] == 0
    assert len(stored("out/grid.json")["runs"]) == 2
    Path("moved.yaml").write_text(toys.BENCHMARK.replace("-10", "-9"))
    code, _, err = sequoia(later)
    assert (code, "benchmark_fingerprint is" in err, "to continue" in err) == (2, True, False)


def test_a_refusal_has_every_pairs_differences_and_the_flags_that_go_on(sequoia, trained):
    command = f"{GRID} --method ppo {TOYS}:Dial --seeds 1"
    assert sequoia(f"{command} --ppo.lr 'linear(0.1,0)' --ppo.hidden 4 --dial.level 0.5")[0] == 0
    code, _, err = sequoia(command)
    flags = re.findall("to continue it give: (.*)", err)
    assert (code, len(flags), err.count(" there and ")) == (2, 2, 3)
    assert (sequoia(" ".join([command, *flags]))[0], len(trained)) == (0, 2)
