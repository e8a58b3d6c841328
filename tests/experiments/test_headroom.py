"""The headroom finding: on figures worked by hand, and through `sequoia certify`."""

import json
from pathlib import Path

import pytest
import torch

from sequoia import UsageError
from sequoia.cli.catalog import _standing
from sequoia.cli.main import main
from sequoia.experiments import build_leaderboard, certificate_text, certify_benchmark, load_results
from sequoia.experiments import certificates as certifying
from sequoia.experiments.certificates.criteria import figure_of, make_certificate
from sequoia.experiments.certificates.headroom import (
    RETENTION,
    Candidate,
    judge_headroom,
    retention_methods,
)
from sequoia.methods import strategies
from sequoia.settings.benchmarks import Benchmark, read_benchmark
from tests.experiments.grid import toys
from tests.experiments.test_certificate_criteria import TASKS, forgetful, run

TUNED = toys.BENCHMARK.replace(
    "epochs: 1}", "epochs: 1, lr: 0.001}, clone: {memory: 8}, ewc: {strength: 30}, l2: {}"
).replace("512", "256")
SHIPPED = ("ppo+clone", "ppo+agem", "ppo+ewc")


def judged(means, seeds=5, spread=0.0, untuned=()):
    """Scratch scores 0.9. A candidate's seed s adds (s - 2) * spread to its mean."""
    presets = {name: "untuned" if name in untuned else "tuned" for name in SHIPPED}
    tried = [
        {"method": name, "presets": presets[name], "kept_bytes": 1000 + index}
        | figure_of([mean + (seed - 2) * spread for seed in range(seeds)])
        for index, (name, mean) in enumerate(means.items())
    ]
    certificate = {"setting": "incremental_rl", "learner": "ppo", "seeds": range(seeds)}
    certificate["figures"] = {"scratch": figure_of([0.9] * seeds)}
    return judge_headroom(certificate, [Candidate(n, presets[n], []) for n in SHIPPED], tried)


def test_the_finding_names_the_best_method_and_what_was_left_out():
    found = judged({"ppo+clone": 0.5, "ppo+ewc": 0.75})
    assert (found["state"], found["best"], found["kept_bytes"]) == ("earned", "ppo+ewc", 1001)
    assert found["verdict"] == (
        "Headroom in incremental_rl: the best Method tried, ppo+ewc, keeps 1,001 bytes and ends "
        "at 0.75, against 0.90 for training each task from scratch. The gap is 0.15, with "
        "intervals apart. Not tried: ppo+agem."
    )


@pytest.mark.parametrize(
    ("means", "more", "state", "words"),
    [
        ({"ppo+clone": 0.751}, {}, "none", "gap is 0.1490, and it needs 0.15"),
        ({"ppo+agem": 0.9}, {"untuned": SHIPPED}, "none", "gap is 0.00"),
        ({"ppo+clone": 0.5, "ppo+ewc": 0.7}, {"spread": 0.12}, "undecided", "ppo+ewc overlap"),
        ({"ppo+clone": 0.5, "ppo+ewc": 0.2}, {"seeds": 4}, "undecided", "and this has 4"),
        ({"ppo+clone": 1}, {"seeds": 1}, "undecided", "and this has 1"),
        ({"ppo+agem": 0.5, "ppo+ewc": 0.2}, {}, "undecided", "needs runs of ppo+clone with tuned"),
        (dict.fromkeys(SHIPPED, 0.1), {"untuned": ["ppo+ewc"]}, "undecided", "runs of ppo+ewc"),
        ({}, {}, "undecided", "needs runs of ppo+clone and ppo+ewc"),
    ],
)
def test_what_keeps_the_finding_from_being_earned(means, more, state, words):
    found = judged(means, **more)
    assert found["state"] == state
    assert words in found["verdict"]


@pytest.mark.parametrize("learner", ["ppo", "PPO", "sequoia.methods:PPO"])
def test_one_strategy_of_each_kind_is_needed_however_the_learner_is_spelt(learner):
    candidates = [Candidate(name, "tuned", []) for name in retention_methods(learner)]
    assert [each.method.split("+")[1] for each in candidates if each.is_needed] == [
        "packnet",
        "clone",
        "ewc",
    ]


def test_every_shipped_retention_strategy_is_a_candidate():
    classes = [getattr(strategies, name) for name in strategies.__all__ if name[0].isupper()]
    shipped = [each() for each in classes if "_registered_name" in vars(each)]
    # The supervised Settings have no certificates.
    shipped = [each for each in shipped if each.needs_experience != ("examples",)]
    assert {each.get_name() for each in shipped if each.retains} == set(RETENTION)


def hard_games(**fields):
    fields = {"random_score": 10, "solved_score": 110, "published_in": "A table."} | fields
    return Benchmark(name="b", dataset="CartPole-v1", tasks=[{}] * TASKS, **fields)


@pytest.mark.parametrize(
    ("published", "scratch", "joint", "fault"),
    [
        ([30, 50, 70, 90], 0.5, 0.5, None),
        ([30, 50, 70, 90], 0.49, 0.5, "scratch reaches 0.49 (it needs the published 0.50)"),
        ([30, 50, 70, 90], 0.5, 0.49, "joint training reaches 0.49 (it needs the published"),
        (110, 0.9, 0.9, "scratch reaches 0.90 (it needs the published 1.00)"),
        (110, 1, 0.8, None),
    ],
)
def test_published_scores_take_the_place_of_the_usual_mark(published, scratch, joint, fault):
    rows = {"scratch": forgetful([scratch] * TASKS), "fine_tuning": forgetful([0.4] * TASKS)}
    rows["joint"] = [[joint] * TASKS]
    runs = {role: [run(seed, each) for seed in range(5)] for role, each in rows.items()}
    made = make_certificate(hard_games(published_score=published), runs)
    assert made["earned"] == (fault is None)
    assert (fault or "Earns") in made["verdict"]
    assert "The published scores: A table." in certificate_text(made)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "both published_score and published_in"),
        ({"published_score": 50, "published_in": " "}, "both published_score and published_in"),
        ({"published_score": [50, 60]}, "2 numbers, for 4 tasks"),
        ({"published_score": [50, 50, 50, 10]}, "must be above"),
        ({"published_score": 50, "random_score": None, "solved_score": None}, "needs a random"),
    ],
)
def test_bad_published_scores_are_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        hard_games(**fields)


@pytest.fixture
def trained(monkeypatch, tmp_path):
    (tmp_path / "tiny.yaml").write_text(TUNED)
    return toys.train_inline(monkeypatch, tmp_path)


def methods_in(trained):
    return [folder.split("/")[2] for folder in trained]


def test_it_shares_a_benchs_runs_and_stops_at_the_ceiling(trained, monkeypatch, capsys):
    common = ["--benchmark", "tiny.yaml", "--seeds", "1", "--output", "out"]
    bench = ["bench", "--setting", "incremental_rl", *common, "--method"]
    assert main([*bench, "ppo+clone", "ppo+ewc", "--ewc.strength", "7"]) == 0
    trained.clear()
    measured, means = certifying.measured, {"ppo+clone": -9, "ppo+ewc": 9}
    monkeypatch.setattr(
        certifying, "measured", lambda c, runs: measured(c, runs) | {"mean": means[c.method]}
    )
    assert main(["certify", *common]) == 0
    assert methods_in(trained) == ["ppo", "ppo+reset", "ppo", "ppo+ewc@certify"]

    found = json.loads(Path("tiny.certificate.json").read_text())["headroom"]
    assert found["not_tried"] == [
        {"method": "ppo+agem", "reason": "it has no tuned preset here"},
        {"method": "ppo+progress_compress", "reason": "it has no tuned preset here"},
        {"method": "ppo+si", "reason": "it has no tuned preset here"},
        {"method": "ppo+mas", "reason": "it has no tuned preset here"},
        {"method": "ppo+l2", "reason": "ppo+ewc had ruled out the finding"},
    ]
    # Beyond PPO's own: twice 8 rows of 4 floats, a label and a mask; 8 pairs of logits; 2 scalars;
    # and a stream.
    plain = load_results("out/incremental_rl/tiny-v1/ppo/seed0").costs["state_bytes"]
    stream = torch.Generator().get_state().nbytes
    assert found["tried"][0]["kept_bytes"] - plain == 2 * 8 * (16 + 8 + 2) + 8 * 8 + 2 * 4 + stream
    assert found["tried"][1]["options"]["method"]["strategies"]["ewc"]["strength"] == 30
    assert "ppo+l2 not tried" in " ".join(capsys.readouterr().out.split())
    boards = build_leaderboard("out").boards
    told = [b.title for b in boards if any(found["verdict"] in note for note in b.notes)]
    assert told == ["incremental_rl on tiny-v1"]


@pytest.mark.slow
def test_the_benchmark_names_the_learner_and_a_flag_the_candidates(trained):
    Path("tiny.yaml").write_text(TUNED + "certify_with: dqn")
    flags = ["--seeds", "1", "--output", "out", "--candidates", "DQN+Replay"]
    assert main(["certify", "--benchmark", "tiny.yaml", *flags]) == 0
    assert methods_in(trained) == ["dqn", "dqn+reset", "dqn", "dqn+replay"]
    assert read_benchmark("tiny.yaml").valid_certificate["headroom"]["best"] == "dqn+replay"


@pytest.mark.slow
def test_candidates_get_the_learning_rates_that_scratch_gets(trained):
    Path("tiny.yaml").write_text(TUNED.replace(", lr: 0.001", ""))
    (tried,) = certify_benchmark("tiny.yaml", seeds=1, candidates="ppo+l2")["headroom"]["tried"]
    assert tried["presets"] == "tuned"
    assert tried["options"]["method"]["options"]["restart_schedules"]
    assert certify_benchmark("tiny.yaml", seeds=1, candidates=["none"])["headroom"]["tried"] == []


@pytest.mark.parametrize(
    ("lines", "candidate", "message"),
    [
        ("", "ppo+packnet", "needs task labels in testing"),
        ("", "clone", "ppo+clone"),
        ("measures: plasticity", "ppo+clone", "Leave out the candidates"),
        ("certify_with: ppq", "ppo+clone", "ppq"),
    ],
)
def test_bad_candidates_are_refused_before_any_training(trained, capsys, lines, candidate, message):
    Path("tiny.yaml").write_text(TUNED + lines)
    assert main(["certify", "--benchmark", "tiny.yaml", "--candidates", candidate]) == 2
    assert (message in capsys.readouterr().err, trained) == (True, [])


@pytest.mark.parametrize(
    ("more", "standing"),
    [
        ({}, "retention"),
        ({"headroom": {"state": "undecided"}}, "retention"),
        ({"headroom": {"state": "earned"}}, "retention, headroom"),
        ({"headroom": {"state": "none"}}, "retention, no headroom"),
    ],
)
def test_the_list_shows_the_finding(more, standing):
    fields = {"published_score": 50}
    certificate = {"fingerprint": hard_games(**fields).fingerprint, "earned": True} | more
    assert _standing(hard_games(**fields, certificate=certificate)) == standing
