"""The options that a grid varies, with a row for each combination of their values."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sequoia.config.names import resolve_keys
from sequoia.config.stored import WHERE_RUNNERS_RUN
from sequoia.core.errors import UsageError, shown
from sequoia.reports.identity import EXECUTION_OPTIONS

MOST_COMBINATIONS = 1000


def read_varied(
    vary: Mapping[str, Any], known: Sequence[str], fixed: Iterable[str]
) -> dict[str, list[Any]]:
    """Return the values of each option, under its name as it is spelt."""
    if not isinstance(vary, Mapping):
        raise UsageError(f"vary maps options to values, as in {{'ppo.lr': [1, 2]}}: {shown(vary)}.")
    varied = {}
    for name, values in resolve_keys(vary, known, "option to vary").items():
        is_many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        varied[name] = list(itertools.islice(values, MOST_COMBINATIONS + 1)) if is_many else []
        if not varied[name]:
            raise UsageError(f"{name} needs a list of values to vary over, not {shown(values)}.")
        if name in fixed:
            raise UsageError(f"{name} is given a value, and is to be varied too. Choose one.")
        if name in EXECUTION_OPTIONS or name.partition(".")[2] in WHERE_RUNNERS_RUN:
            raise UsageError(
                f"{name} only says how a run is computed, so its values would share one row. "
                "Give each a folder of its own."
            )
    if math.prod(map(len, varied.values())) > MOST_COMBINATIONS:
        raise UsageError(f"The varied options have over {MOST_COMBINATIONS:,} combinations.")
    return varied


def combinations(varied: Mapping[str, list[Any]], names: Iterable[str]) -> list[dict[str, Any]]:
    """Return each combination of those varied options that are among `names`."""
    own = {name: varied[name] for name in sorted(varied.keys() & {*names})}
    return [dict(zip(own, each, strict=True)) for each in itertools.product(*own.values())]
