"""PQN's learning marks, with its published options, which nothing here has tuned."""

from statistics import fmean

import pytest

from sequoia.experiments import run_in_folder
from sequoia.experiments.config_files import choose_method
from sequoia.methods import PQN
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]
#: After 5M steps, which is twice what ours get, read off the plot of Young and Tian (2019).
DQN_RETURNS = {"Breakout": 10, "Asterix": 17, "Freeway": 50, "SpaceInvaders": 44}


def one_task(dataset, steps, seed, **fields):
    return IncrementalRLSetting(
        dataset=dataset, nb_tasks=1, train_steps_per_task=steps, seed=seed, **fields
    )


def test_pqn_reaches_450_on_four_of_five_seeds():
    returns = [one_task("CartPole-v1", 500_000, seed).apply(PQN()).objective for seed in range(5)]
    print("\nCartPole-v1", [round(each, 1) for each in returns])
    assert sum(each >= 450 for each in returns) >= 4


def test_pqn_reaches_the_published_return_of_dqn_on_three_of_four_games(tmp_path):
    def final_return(game, seed):
        fields = {"batch_size": 128, "backend": "compile", "test_episodes_per_task": 100}
        setting = one_task(f"MinAtar{game}-v1", 2_498_560, seed, **fields)
        method = choose_method(str(ROOT / "methods/pqn_minatar.yaml")).build({})
        return run_in_folder(setting, method, tmp_path / f"{game}{seed}").objective

    reached = 0
    for game, published in DQN_RETURNS.items():
        returns = [final_return(game, seed) for seed in range(3)]
        print(f"\n{game}", [round(each, 1) for each in returns], flush=True)
        reached += fmean(returns) >= published
    assert reached >= 3
