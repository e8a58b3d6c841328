"""APPO's and CLEAR's learning marks, with two runners, on seeds that no tuning has seen."""

from statistics import fmean

import pytest

from sequoia.methods import APPO, CLEAR
from sequoia.settings import DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from tests.loopback import local_ray, needs_ray

pytestmark = [needs_ray, pytest.mark.slow]


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with local_ray():
        yield


def final_return(seed, steps, dataset="CartPole-v1", **options):
    setting = IncrementalRLSetting(
        dataset=dataset, nb_tasks=1, train_steps_per_task=steps, seed=seed
    )
    score = setting.apply(APPO(num_runners=2, **options)).objective
    print(dataset, options, f"seed {seed}: {score:.0f}", flush=True)
    return score


def test_it_reaches_450_on_four_of_five_seeds():
    assert sum(final_return(seed, 1_000_000) >= 450 for seed in range(5)) >= 4


@pytest.mark.parametrize(
    "options",
    [{"state_server": True}, {"kl_loss": True}, {"value_lr": 0.001}, {"share_layers": True}],
    ids=lambda options: next(iter(options)),
)
def test_each_variant_learns(options):
    assert final_return(0, 600_000, **options) >= 450


def test_it_learns_continuous_actions():
    assert (
        final_return(0, 1_000_000, "Pendulum-v1", lr="linear(0.002,0)", batch_uses=4, ent_coef=0)
        >= -250
    )


def test_clear_ends_far_above_plain_appo_with_hidden_boundaries():
    def score(seed, *strategies):
        setting = DiscreteTaskAgnosticRLSetting(benchmark="cartpole-sensors-v1", seed=seed)
        results = setting.apply(method := APPO(num_runners=2, strategies=strategies))
        final = results.metrics["final_performance"]
        print(method.full_name(), f"seed {seed}: {final:.2f}", flush=True)
        return final

    assert fmean(score(seed, CLEAR()) - score(seed) for seed in range(3)) >= 0.3
