"""`python -m perf.presets`, which tunes the shipped presets."""

from pathlib import Path

import pytest

from perf import presets
from sequoia.config.yaml_files import read_yaml
from sequoia.experiments import load_results
from sequoia.settings.benchmarks import read_benchmark
from tests.experiments.grid import toys


def climbed(monkeypatch, tmp_path, peaks, trials):
    """Each entry's score falls with the distance, in rungs, from its peak's options."""

    def train_round(tuning, climbs, root, pool):
        for entry, climb in climbs.items():
            point = climb.next_point()
            rungs = zip(climb.ladders.values(), peaks[entry], point, strict=True)
            climb.scores[point] = (-sum(abs(each.index(peak) - at) for each, peak, at in rungs), 0)

    monkeypatch.setattr(presets, "train_round", train_round)
    tuning = presets.Tuning(read_benchmark("cartpole-sensors-v1"), "ppo", range(1), {}, {})
    return presets.tune(tuning, list(peaks), trials, tmp_path)


def test_a_best_at_an_end_lengthens_every_entrys_search(monkeypatch, tmp_path):
    climbs = climbed(monkeypatch, tmp_path, {"mas": [10], "l2": [0.001]}, range(3, 20))
    # From 0.03 up to 10 are six rungs, and a seventh shows that 10 is the best.
    assert [len(each.scores) for each in climbs.values()] == [7, 7]
    assert read_yaml(presets.presets_text("sac", climbs), "out") == read_yaml(
        "sac+mas: {strength: 10}\nsac+l2: {strength: 0.001}", "expected"
    )


def test_a_search_that_is_cut_short_says_so(monkeypatch, tmp_path):
    climbs = climbed(monkeypatch, tmp_path, {"mas": [10]}, range(3, 4))
    assert presets.presets_text("ppo", climbs) == (
        "mas: {strength: 1}  # The best of 4 trials, and a rung beside it is untried."
    )


def test_the_better_form_of_ewc_is_the_preset(monkeypatch, tmp_path):
    peaks = {"ewc-summed": [1e6, False], "ewc-online": [10, 1, True]}
    online, summed = presets.presets_text(
        "ppo", climbed(monkeypatch, tmp_path, peaks, range(8, 8))
    ).splitlines()
    assert online.startswith("ewc: {strength: 10, decay: 1, online: true}  # The best of 8")
    assert summed.startswith("# ewc: {strength: 100000, online: false}  # The best of 8")


@pytest.mark.slow
def test_it_goes_on_from_its_folder(monkeypatch, tmp_path, capsys):
    trained = toys.train_inline(monkeypatch, tmp_path)
    Path("tiny.yaml").write_text(toys.BENCHMARK)
    common = ["tiny.yaml", "clone", "packnet", "--seeds", "1", "--output", "out"]
    common += ["--set", "backend=eager", "clone.memory=16", "--start", "clone.strength=3"]
    presets.main([*common, "--trials", "1", "--most_trials", "1"])
    presets.main([*common, "--trials", "2", "--most_trials", "2"])
    assert [folder.removesuffix("/seed100") for folder in trained] == [
        "ppo+clone/strength-3.0_memory-16",
        "ppo+packnet/retrain-0.5_keep-None",
        "ppo+clone/strength-10.0_memory-16",
        "ppo+packnet/retrain-0.65_keep-None",
    ]
    options = load_results(f"out/{trained[2]}").config["method"]["strategies"]["clone"]
    assert (options["strength"], options["memory"]) == (10, 16)
    assert "The best of 2 trials" in capsys.readouterr().out
