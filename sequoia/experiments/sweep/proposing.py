"""Asking Optuna for the next trial. The answer depends on the earlier trials alone."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sequoia.core.seeding import derive_seed
from sequoia.experiments.sweep.space import Dimension
from sequoia.experiments.sweep.trials import Trial

RANDOM_TRIALS = 5
_MOST_DRAWS = 300


def propose(space: Mapping[str, Dimension], trials: Sequence[Trial]) -> Trial | None:
    """Return a trial unlike those so far; None if the space seems to hold no more."""
    distributions = {name: _distribution(each) for name, each in space.items()}
    seed = derive_seed(len(trials), "sweep")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True
            )
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials([_as_optuna_trial(each, distributions) for each in trials])
            for draw in range(_MOST_DRAWS):
                if draw == 1:
                    # What TPE likes best has been tried, and it would only offer that again.
                    study.sampler = optuna.samplers.RandomSampler(seed)
                drawn = study.ask(distributions).params
                points = {name: space[name].rounded(drawn[name]) for name in space}
                options = {name: space[name].value_at(points[name]) for name in space}
                if all(options != each.options for each in trials):
                    return Trial(len(trials), options, points)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return None


def _distribution(dimension: Dimension) -> Any:
    search = dimension.search
    if isinstance(search, list):
        return CategoricalDistribution(range(len(search)))
    if dimension.is_integer:
        return IntDistribution(int(search.low), int(search.high), log=search.log)
    return FloatDistribution(search.low, search.high, log=search.log)


def _as_optuna_trial(trial: Trial, distributions: Mapping[str, Any]) -> Any:
    state = {"planned": TrialState.RUNNING, "failed": TrialState.FAIL}.get(trial.state)
    # Counted as the worst, a trial that diverged steers the search away.
    score = -math.inf if trial.score is None else trial.score
    return optuna.trial.create_trial(
        state=state if state is not None else TrialState.COMPLETE,
        value=score if state is None else None,
        params=trial.points,
        distributions={name: distributions[name] for name in trial.points},
    )
