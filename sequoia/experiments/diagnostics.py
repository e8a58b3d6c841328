"""Measures of a Method in training, which join its log and are no part of its configuration."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import torch

from sequoia.config.names import resolve_name
from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError, shown, warn
from sequoia.core.method import Method
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.ops.rank import effective_rank as rank_of
from sequoia.settings.monitor import Probe

#: Takes the Method and the training environments' present observations.
Diagnostic = Callable[[Any, Observations], Any]


def weight_norm(method: Method, observations: Observations) -> Any:
    """The Euclidean norm of all trained weights together."""
    return torch.nn.utils.get_total_norm(method.trained_parameters())


def effective_rank(method: LearnerMethod, observations: Observations) -> Any:
    """The effective rank of the features that the policy's head reads."""
    agent = method.agent
    return rank_of(agent.policy.features(agent.recent_samples(observations)))


def dormant_share(method: Method, observations: Observations) -> Any:
    """The share of the policy's hidden units that hardly vary."""
    if not isinstance(method, LearnerMethod):
        return method.dormant_share(observations)
    return method.agent.strategies.dormant_share(method.agent.recent_samples(observations))


_BUILT_IN: dict[str, Diagnostic] = {
    each.__name__: each for each in (weight_norm, effective_rank, dormant_share)
}


class Diagnostics(Probe):
    """A Monitor that adds measures of the Method to each line of the log, and has them plotted.

    Args:
        *diagnostics: Each is `weight_norm`, `effective_rank`, `dormant_share`, a function, or a
            function's `package.module:name`. A function takes `(method, observations)`, and returns
            one number, a dict of named numbers, or None.
    """

    def __init__(self, *diagnostics: str | Diagnostic) -> None:
        self.functions: dict[str, Diagnostic] = {}
        for function in map(_read, diagnostics):
            name = getattr(function, "__name__", type(function).__name__)
            if self.functions.setdefault(name, function) != function:
                raise UsageError(f"Two diagnostics are named {name}. Rename one.")

    def check(self, method: Method) -> None:
        for function in self.functions.values():
            if reason := _refusal(function, method):
                raise UsageError(reason)

    def measure(self, method: Method, observations: Observations) -> dict[str, Any]:
        terms: dict[str, Any] = {}
        for name, function in self.functions.items():
            found = function(method, observations)
            own = found if isinstance(found, Mapping) else {name: found}
            if twice := terms.keys() & own.keys():
                raise UsageError(f"Two diagnostics give {twice.pop()}. Rename one.")
            terms |= {str(term): each for term, each in own.items() if each is not None}
        return terms


class GridDiagnostics(Diagnostics):
    """Leaves out what a Method cannot give, so that a baseline such as `random` keeps its row."""

    def check(self, method: Method) -> None:
        for name, function in list(self.functions.items()):
            if reason := _refusal(function, method):
                warn(f"{reason} Its runs go without it.")
                del self.functions[name]


def read_diagnostics(given: Any, kind: type[Diagnostics] = Diagnostics) -> list[Diagnostics]:
    """Return the Monitor for one diagnostic or several, and none for none."""
    each = [given] if isinstance(given, str) or callable(given) else list(given or ())
    return [kind(*each)] if each else []


def _refusal(function: Diagnostic, method: Method) -> str | None:
    name = method.full_name()
    if function is effective_rank and not isinstance(method, LearnerMethod):
        return f"effective_rank needs a learner such as ppo, and {name} is none."
    if function is dormant_share and type(method).dormant_share is Method.dormant_share:
        return f"The diagnostic dormant_share needs {name} to define dormant_share."
    if function is weight_norm and not method.trained_parameters():
        return f"weight_norm finds no weights in the trained_parameters of {name}."
    return None


def _read(given: Any) -> Diagnostic:
    if isinstance(given, str) and ":" not in given:
        return _BUILT_IN[resolve_name(given, _BUILT_IN, "diagnostic")]
    try:
        function = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"The diagnostic {shown(given)} cannot be imported: {error}.") from None
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise UsageError(
            f"The diagnostic {shown(given)} must be a function of (method, observations)."
        ) from None
    return function
