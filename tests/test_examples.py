import os
import re
import runpy
import subprocess
import sys

import pytest

from sequoia.methods import check_method
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"
# Random actions keep CartPole up for about 22 steps.
LEARNED = 150


def mean_returns(output):
    return [float(each) for each in re.findall(r"^Mean return.*: ([\d.]+)$", output, re.MULTILINE)]


def check_quick_start(output, folder):
    assert mean_returns(output)[0] > LEARNED
    assert (folder / "task_matrix.png").read_bytes().startswith(b"\x89PNG")


def check_own_method(output, folder):
    assert mean_returns(output)[0] > LEARNED


def check_own_capture(output, folder):
    eager, recorded = mean_returns(output)
    assert "Mean return, recorded" in output
    assert eager == recorded > LEARNED


def check_custom_setting(output, folder):
    assert output.count("A new task, with label None") == 3
    assert "announced_planets" in output
    assert LEARNED < mean_returns(output)[0] <= 200


def check_custom_environment(output, folder):
    # From a start of -1, 0 or 1, the shortest walk to either exit takes 2 to 4 steps.
    assert -4 < float(re.search(r"final_performance +(\S+)", output)[1]) < -2


def check_wrapper_stack(output, folder):
    returns = [float(each) for each in re.findall(r"mean return (\S+)", output)]
    assert max(returns) > 2 * returns[0]


def check_own_shards(output, folder):
    # Random actions, as the shards' own environments scored them.
    assert 15 < float(re.search(r"online_performance +(\S+)", output)[1]) < 30
    assert "4,000 train" in output


def check_own_strategy(output, folder):
    assert "ppo+SynapticIntelligence" in output
    # The first task is solved, and the second does not undo that.
    assert float(re.search(r"after task 1 +(\S+)", output)[1]) > LEARNED


def check_tensor_environment(output, folder):
    assert "Catch passed" in output
    # A random paddle catches a third of the balls.
    assert float(re.search(r"final_performance +(\S+)", output)[1]) > 0.8


def check_own_data(output, folder):
    plain, replayed = map(float, re.findall(r"final_performance +(\S+)", output))
    assert plain < 0.5 < 0.9 < replayed


def check_each_learns(output, folder):
    assert min(mean_returns(output)) > LEARNED


#: They take a backend as their argument.
ON_ANY_BACKEND = ("own_network", "own_optimizer", "task_masks")
OUTCOMES = {
    **dict.fromkeys(ON_ANY_BACKEND, check_each_learns),
    "tensor_environment": check_tensor_environment,
    "own_data": check_own_data,
    "own_shards": check_own_shards,
    "own_strategy": check_own_strategy,
    "custom_environment": check_custom_environment,
    "wrapper_stack": check_wrapper_stack,
    "quick_start": check_quick_start,
    "own_method": check_own_method,
    "own_capture": check_own_capture,
    "custom_setting": check_custom_setting,
}


NAMES = sorted({*OUTCOMES, *(path.stem for path in EXAMPLES.glob("*.py"))})


# One has no Setting, one starts processes, and one needs a whole rollout: the checker runs that.
@pytest.mark.parametrize(
    "name", sorted(set(NAMES) - {"wrapper_stack", "own_shards", "own_capture"})
)
def test_example_trains_on_a_short_budget(name, short_runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.setattr("sequoia.methods.registry.METHODS._registered", {})
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.search(r"^Mean return.*: \d|final_performance +-?\d", capsys.readouterr().out, re.M)


def test_the_wrapper_stack_trains_on_a_short_budget(capsys):
    main = runpy.run_path(str(EXAMPLES / "wrapper_stack.py"))["main"]
    main.__globals__["STEPS"] = 4000
    main()
    assert re.fullmatch(r" 4,000 steps: mean return [\d.]+\n", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_example_runs(name, tmp_path):
    # On the CPU and one thread, since the suite runs a process on each core.
    variables = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    OUTCOMES[name](done.stdout, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["recorded", "compile"])
@pytest.mark.parametrize("name", ON_ANY_BACKEND)
def test_example_learns_under_capture(name, backend, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, backend])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    print(output := capsys.readouterr().out)
    assert output.count(f" on {backend}: ") == len(mean_returns(output))
    check_each_learns(output, None)


@pytest.mark.parametrize("name", ["own_strategy", *ON_ANY_BACKEND])
def test_it_takes_under_40_lines(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def test_a_whole_method_takes_under_60_lines():
    assert len((EXAMPLES / "own_method.py").read_text().splitlines()) < 60


@pytest.mark.parametrize(
    ("name", "method"), [("own_method", "CrossEntropy"), ("own_capture", "CapturedCrossEntropy")]
)
def test_the_example_methods_pass_the_checker(name, method, monkeypatch):
    monkeypatch.setattr("sequoia.methods.registry.METHODS._registered", {})
    method_class = runpy.run_path(str(EXAMPLES / f"{name}.py"))[method]
    options = {"dataset": "CartPole-v1", "batch_size": 2, "train_steps_per_task": 400}
    [run] = check_method(method_class, settings=[IncrementalRLSetting], **options)
    assert run.train_steps == 800
