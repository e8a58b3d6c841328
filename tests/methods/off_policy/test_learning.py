"""The learning marks, with default options, on seeds that no tuning has seen."""

import functools
from operator import gt, mul
from statistics import fmean

import pytest

from sequoia.methods import DQN, MAPO, MBPO, SAC, Clone, PackNet
from sequoia.settings import IncrementalRLSetting, TaskIncrementalRLSetting
from tests.methods.off_policy.probes import Ladder, Lock, Recall, TwoCameras
from tests.methods.off_policy.runs import on_probe

SEEDS = range(5)


@functools.cache
def default_run(kind, dataset, steps, seed, **fields):
    every = 200 if dataset == "Pendulum-v1" and not fields else None
    return IncrementalRLSetting(
        dataset=dataset,
        nb_tasks=1,
        train_steps_per_task=steps,
        eval_every=every,
        seed=seed,
        **fields,
    ).apply(kind())


def report(label, values):
    print(f"\n{label}", [round(each, 2) for each in values], flush=True)
    return values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dataset", "steps", "mark"),
    [
        (SAC, "Pendulum-v1", 20_000, -200),
        (MBPO, "Pendulum-v1", 5_000, -250),
        (MAPO, "Pendulum-v1", 5_000, -250),
        (SAC, "CartPole-v1", 100_000, 450),
        (DQN, "CartPole-v1", 100_000, 450),
    ],
)
def test_each_reaches_its_mark_on_four_of_five_seeds(kind, dataset, steps, mark):
    returns = [default_run(kind, dataset, steps, seed).objective for seed in SEEDS]
    assert sum(each >= mark for each in report(f"{kind.__name__} {dataset}", returns)) >= 4


@pytest.mark.slow
def test_mbpo_gets_there_in_half_the_real_steps_of_sac():
    def steps_to_mark(kind, steps):
        runs = [default_run(kind, "Pendulum-v1", steps, seed) for seed in SEEDS]
        tests = [zip(run.periodic_steps, run.periodic_scores, strict=True) for run in runs]
        firsts = [next(at for at, (score,) in each if score >= -250) for each in tests]
        return report(f"{kind.__name__} steps to -250", firsts)

    steps_to_mark(MAPO, 5_000)
    pairs = zip(steps_to_mark(MBPO, 5_000), steps_to_mark(SAC, 20_000), strict=True)
    assert sum(2 * mbpo <= sac for mbpo, sac in pairs) >= 4


@pytest.mark.gpu
def test_sac_learns_inside_cuda_graphs():
    assert default_run(SAC, "Pendulum-v1", 8_000, 0, backend="graph").objective > -300


def probe_scores(env, steps, **options):
    scores = [on_probe(env, steps, SAC(**options), seed).objective for seed in SEEDS]
    return report(f"{env.__name__} {options}", scores)


@pytest.mark.slow
def test_only_the_recurrent_policy_recalls():
    assert sum(each > 0.95 for each in probe_scores(Recall, 3000, memory=16)) >= 4
    assert max(probe_scores(Recall, 3000)) < 0.65


@pytest.mark.slow
def test_the_visual_policy_reads_both_cameras():
    assert sum(each > 0.95 for each in probe_scores(TwoCameras, 400, batch=16)) >= 4


@pytest.mark.slow
def test_branches_are_learned():
    assert sum(each == 1 for each in probe_scores(Lock, 4000)) >= 4


@pytest.mark.slow
def test_curiosity_reaches_a_sparse_reward_more_often():
    # Curiosity leads back to the highest rung so far, and from there only chance goes on.
    shared = {"batch": 64, "lr": 0.003, "target_entropy": 0.5}

    def arrivals(**options):
        runs = [on_probe(Ladder, 8000, SAC(**shared, **options), seed) for seed in SEEDS]
        curves = [run.training_curves[0] for run in runs]
        counts = [round(sum(map(mul, each.mean_returns, each.episodes))) for each in curves]
        return report(f"Ladder {options}", counts)

    assert sum(map(gt, arrivals(curiosity=1), arrivals())) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Clone, PackNet])
def test_a_strategy_keeps_what_sac_forgets(kind):
    assert fmean(on_sensors(kind)) >= fmean(on_sensors()) + 0.3


@functools.cache
def on_sensors(*kinds):
    settings = [TaskIncrementalRLSetting(benchmark="pendulum-sensors-v1", seed=s) for s in SEEDS]
    runs = [each.apply(SAC(strategies=[kind() for kind in kinds])) for each in settings]
    return report(f"sensors {kinds}", [run.metrics["final_performance"] for run in runs])
