import json
import math
import re
import subprocess
import sys

import pytest

from sequoia import UsageError
from sequoia.methods import RandomMethod
from sequoia.results import Results
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting, TraditionalRLSetting
from tests.helpers import small
from tests.results.by_hand import benchmark, drawn, hidden, many, worked

FULL = worked(
    benchmark=benchmark(),
    periodic_steps=[150, 300],
    periodic_scores=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]],
    dormant_shares=[0.0, 0.1, 0.2],
    notes=["A note."],
)
GONE = object()


def stored(results=FULL):
    return json.loads(json.dumps(results.to_json(), allow_nan=False))


def changed(path, value):
    content = holder = stored()
    for key in path[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return content


def paths_in(value):
    items = value.items() if isinstance(value, dict) else []
    for key, item in [(0, value[0])] if isinstance(value, list) and value else items:
        yield (key,)
        yield from ((key, *path) for path in paths_in(item))


@pytest.mark.parametrize("results", [FULL, hidden(task_change="smooth"), drawn(), many(1)])
def test_json_reads_back(results):
    read = Results.from_json(stored(results))
    assert read == results
    assert read.to_json() == stored(results)


@pytest.mark.parametrize(
    "setting", [ContinualRLSetting, IncrementalRLSetting, TraditionalRLSetting]
)
def test_a_real_run_with_uneven_tasks_reads_back(setting):
    schedule = {0: {}, 75: {"length": 1}, 102: {}}
    results = small(setting, train_task_schedule=schedule, eval_every=25).apply(RandomMethod())
    assert Results.from_json(stored(results)) == results
    assert (results.metrics["forgetting"] is None) == (setting is TraditionalRLSetting)


def test_unknown_keys_and_stored_metrics_are_ignored():
    content = stored() | {"later": 1, "metrics": {"forgetting": 7}, "train_log": 3}
    content["benchmark"]["later"] = content["training_curves"][0]["later"] = 1
    assert Results.from_json(content).to_json() == stored()


def test_a_run_without_the_optional_fields_is_read():
    smooth = hidden(task_change="smooth")
    smooth.config["setting"]["name"] = "continual_rl"
    optional = ("task_change", "benchmark", "periodic_steps", "periodic_scores", "notes")
    for results in (worked(), drawn(), smooth):
        content = {key: value for key, value in stored(results).items() if key not in optional}
        assert Results.from_json(content) == results


def test_a_benchmarks_run_needs_its_record():
    content = changed(["benchmark"], GONE)
    content["config"]["setting"]["benchmark"] = "toy-v1"
    with pytest.raises(UsageError, match="benchmark is missing"):
        Results.from_json(content)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["format_version"], 2, "format_version 2"),
        (["backend"], GONE, "incomplete: backend is missing"),
        (["config", "method", "name"], GONE, "config.method.name is missing"),
        (["config", "setting", "train_steps_per_task"], 0, "train_steps_per_task"),
        (["test_returns", 1, 2, 0], math.nan, "test_returns[1][2][0] must be a finite number"),
        (["test_returns", 1, 2, 0], "3", "must be a finite number, not '3'"),
        (["test_returns", 1, 2, 0], True, "must be a finite number, not True"),
        (["test_returns", 1, 2, 0], 10**400, "must be a finite number"),
        (["test_returns", 1, 2], [1e308, 1e308], "too large"),
        (["test_returns", 1, 2, 0], GONE, "lacks some episodes"),
        (["test_returns", 1, 2], GONE, "must test all 3 tasks"),
        (["test_returns", 1], GONE, "must test all 3 tasks"),
        (["training_curves", 0, "mean_returns", 0], math.inf, "training_curves[0].mean_returns[0]"),
        (["training_curves", 0, "episodes", 0], 0, "training_curves[0]"),
        (["training_curves", 0, "steps"], [20, 10], "training_curves[0]"),
        (["training_curves", 2], GONE, "the same tasks"),
        (["task_starts"], [0, 200, 100], "task_starts"),
        (["task_starts"], [0, 100, 300], "task_starts"),
        (["task_starts"], None, "task_starts"),
        (["task_change"], "sudden", "not 'sudden'"),
        (["periodic_steps"], [150, 301], "periodic_steps"),
        (["periodic_scores", 1, 2], GONE, "periodic_scores"),
        (["dormant_shares", 0], 1.5, "dormant_shares"),
        (["benchmark", "solved_scores", 0], 0, "different solved score"),
        (["benchmark", "solved_scores", 0], 1e-320, "too large"),
        (["benchmark", "solved_scores"], None, "solved score"),
        (["benchmark", "reference_auc", 0], GONE, "reference_auc"),
        (["benchmark", "presets"], "best", "not 'best'"),
        (["wall_seconds"], -1, "wall_seconds"),
    ],
    ids=lambda value: str(value)[:30] if value is not GONE else "gone",
)
def test_damage_is_refused_by_name(path, value, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        Results.from_json(changed(path, value))


def test_no_damage_fails_later():
    refused = 0
    derived = stored().keys() - Results.__dataclass_fields__.keys()
    for path in [path for path in paths_in(stored()) if path[0] not in derived]:
        for value in (GONE, None, "x", -1, math.nan, [], [None], {}):
            try:
                results = Results.from_json(changed(path, value))
            except UsageError:
                refused += 1
            else:
                assert "final_performance" in results.summary()
                assert results.to_json()["objective"] == 19
    assert refused > 0


def test_reading_results_loads_no_heavy_library():
    check = "import sys, sequoia.results; print({'torch', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
