"""PPO's learning marks, with default options, on seeds that no tuning has seen."""

import pytest

from sequoia.methods import PPO
from sequoia.settings import IncrementalRLSetting


def final_return(dataset, steps, seed, **options):
    setting = IncrementalRLSetting(
        dataset=dataset, nb_tasks=1, train_steps_per_task=steps, seed=seed, **options
    )
    return setting.apply(PPO()).objective


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "steps", "mark"),
    [
        ("CartPole-v1", 200_000, 475),
        ("gymnasium:CartPole-v1", 200_000, 475),
        ("Acrobot-v1", 500_000, -100),
        ("Pendulum-v1", 500_000, -250),
    ],
)
def test_ppo_reaches_its_mark_on_four_of_five_seeds(dataset, steps, mark):
    returns = [final_return(dataset, steps, seed) for seed in range(5)]
    print(dataset, [round(each, 1) for each in returns])
    assert sum(each >= mark for each in returns) >= 4


@pytest.mark.gpu
def test_ppo_learns_inside_cuda_graphs():
    returns = [final_return("CartPole-v1", 200_000, seed, backend="graph") for seed in range(5)]
    assert sum(each >= 475 for each in returns) >= 4
