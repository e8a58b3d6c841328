"""Checking that a Method's state survives a checkpoint."""

import io
import pickle
import re
from collections.abc import Iterator
from typing import Any

import torch
from gymnasium.vector.utils import batch_space

from sequoia.core.method import Method
from sequoia.core.seeding import seeded_globals
from sequoia.methods.checking.problems import Problem, problem_of
from sequoia.methods.checking.states import changed, flatten, listed
from sequoia.methods.checking.watched import WatchedMethod, actions_of


def saving_problems(trained: WatchedMethod, fresh: Any, compare_actions: bool) -> Iterator[Problem]:
    """Save the trained Method, and load it into a fresh one, as a resumed run does."""
    method: Any = trained.method
    file = io.BytesIO()
    try:
        torch.save(method.state_dict(), file)
        file.seek(0)
        state = torch.load(file, weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it holds a {culprit[1]}" if culprit else str(error).partition("\n")[0]
        yield Problem(
            "weights_only",
            f"What state_dict returns does not load with weights_only=True: {cause}. Keep to "
            "tensors, Python numbers and strings, in dicts, lists and tuples.",
        )
        return
    if not hasattr(fresh, "load_state_dict"):
        return

    saved = flatten(state)
    try:
        with seeded_globals(0, trained.view.device):
            fresh.configure(trained.view)
            fresh.load_state_dict(state)
            lost = changed(saved, flatten(fresh.state_dict()))
        differs = compare_actions and _act(fresh, trained) != _act(method, trained)
    except Exception as error:
        hint = "A resumed run calls configure on a new Method, then load_state_dict."
        yield problem_of("Resuming", error, hint)
        return
    if lost:
        yield Problem("lost", f"load_state_dict does not restore {listed(lost)}.")
    elif differs:
        yield Problem(
            "incomplete",
            "A new Method that loads the state acts differently from the one that saved it: "
            "state_dict leaves out something that get_actions uses.",
        )


def _act(method: Method, trained: WatchedMethod) -> list[Any]:
    view, observations = trained.view, trained.first_observations
    assert observations is not None
    space = batch_space(view.action_space, observations.batch_size)
    space.seed(0)
    with seeded_globals(0, view.device), torch.no_grad():
        return actions_of(method, view, observations.map(torch.clone), space).tolist()
