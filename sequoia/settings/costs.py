"""What a trained Method holds, and the gradient steps that it took."""

from collections.abc import Callable
from typing import Any

from sequoia.core.errors import warn
from sequoia.core.memory import state_bytes
from sequoia.core.method import Method
from sequoia.core.streams import undoing_draws
from sequoia.results.records import COSTS


def costs_of(method: Method) -> dict[str, int | None]:
    """Return each of `COSTS`, or None for one that the Method does not show."""
    counts: dict[str, Callable[[Any], Any]] = {
        "parameters": _parameters,
        "state_bytes": _state_bytes,
        "gradient_steps": lambda method: method.gradient_steps_taken(),
    }
    costs: dict[str, int | None] = dict.fromkeys(COSTS)
    for name in COSTS:
        try:
            with undoing_draws():
                count = counts[name](method)
            if count is not None and (count < 0 or count != int(count)):
                raise ValueError(f"{count} is no count")
            costs[name] = None if count is None else int(count)
        except Exception as error:
            # The scores are worth more than a cost.
            warn(f"The run's {name} could not be counted ({type(error).__name__}: {error}).")
    return costs


def _parameters(method: Method) -> int | None:
    return sum(each.numel() for each in method.trained_parameters()) or None


def _state_bytes(method: Any) -> int | None:
    return state_bytes(method.state_dict()) if hasattr(method, "state_dict") else None
