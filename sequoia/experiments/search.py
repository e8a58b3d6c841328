"""What a sweep searches: some of a Method's options, and the trials proposed in them."""

import contextlib
import dataclasses
import json
import math
import typing
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from sequoia.config.converter import convert
from sequoia.config.names import fold, resolve_name
from sequoia.config.options import Range, as_json, read_option
from sequoia.config.schedules import Schedule
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import derive_seed
from sequoia.experiments.config_files import MethodChoice
from sequoia.experiments.grid.options import SETTING_OPTIONS

_SIGNIFICANT_DIGITS = 3
RANDOM_TRIALS = 5
_MOST_DRAWS = 300
#: From this ratio of its ends, a range that names no scale is searched by its logarithm.
_WIDE_RATIO = 10


@dataclass(frozen=True)
class Dimension:
    """One option. A point on it is a number in its `Range`, or the index of one of its choices."""

    search: Range | list[Any]
    is_integer: bool
    #: Its preset or default.
    usual: Any

    def value_at(self, point: float) -> Any:
        """Return the option's value as JSON. A schedule keeps its shape, and peaks at `point`."""
        if isinstance(self.search, list):
            return self.search[int(point)]
        if not isinstance(self.usual, Schedule) or not (peak := max(self.usual.values)):
            return point
        scaled = [_rounded(point * each / peak, 12) for each in self.usual.values]
        return as_json(dataclasses.replace(self.usual, values=tuple(scaled)))

    def rounded(self, point: float) -> float:
        """Drop the digits that would only clutter a file."""
        if isinstance(self.search, list) or self.is_integer:
            return point
        low, high = self.search.low, self.search.high
        # A narrow range, such as 0.999 to 0.9999, needs more of them to hold any choice.
        shared = _exponent(max(abs(low), abs(high))) - _exponent(high - low)
        return min(max(_rounded(point, max(_SIGNIFICANT_DIGITS, shared + 2)), low), high)

    @property
    def usual_point(self) -> float | None:
        """Where the usual value lies; None if that is outside the search."""
        if isinstance(self.search, list):
            usual = as_json(self.usual)
            return self.search.index(usual) if usual in self.search else None
        number = max(self.usual.values) if isinstance(self.usual, Schedule) else self.usual
        # It may be None, or a word such as `auto`.
        is_inside = (
            isinstance(number, int | float) and self.search.low <= number <= self.search.high
        )
        return number if is_inside else None

    def to_json(self) -> Any:
        return self.search if isinstance(self.search, list) else dataclasses.asdict(self.search)


@dataclass
class Trial:
    """One setting of the searched options. Trial 0 has the presets and defaults."""

    number: int
    #: Each searched option's value, under names such as `ppo.lr`.
    options: dict[str, Any]
    #: The same as Optuna knows it.
    points: dict[str, float]
    #: A `failed` trial met an error that may not be its options' fault, so it is tried again.
    state: Literal["planned", "finished", "diverged", "refused", "failed"] = "planned"
    #: Each seed's value of the metric that the sweep ranks by.
    scores: list[float] = dataclasses.field(default_factory=list)
    error: str | None = None

    @property
    def score(self) -> float | None:
        """The mean over the seeds, if all finished."""
        return fmean(self.scores) if self.state == "finished" else None


def search_space(
    choice: MethodChoice,
    usual: Mapping[str, Any],
    fixed: Collection[str],
    only: Sequence[str] | Mapping[str, Any],
) -> dict[str, Dimension]:
    """Return what `only` names, or else every option that declares a search and is not `fixed`."""
    fields = {
        name: (hparams, field)
        for prefix, hparams in choice.hparams_classes.items()
        for field in dataclasses.fields(hparams)
        if (name := f"{prefix}.{field.name}") in usual
    }
    declared = {name: field.metadata.get("search") for name, (_, field) in fields.items()}
    searches: dict[str, Any] = {}
    wanted = _read_asked(only, [*choice.hparams_classes, *fields])
    for prefix in [name for name in wanted if name not in fields] if wanted else [""]:
        own = {name: each for name, each in declared.items() if each is not None}
        own = {name: own[name] for name in own if not prefix or name.startswith(f"{prefix}.")}
        if wanted.get(prefix) is not None:
            raise UsageError(f"{prefix} is a component. A range or choices are for one option.")
        if not own:
            raise UsageError(
                f"{prefix or choice.name} declares nothing to search. Give an option a `search`, "
                "as in option(0.1, search=Range(0.01, 1, log=True)), or use --search OPTION=0.01:1."
            )
        searches |= {name: each for name, each in own.items() if name not in fixed}
    for name in filter(fields.__contains__, wanted):
        if name in fixed:
            raise UsageError(f"{name} is given a value, and is to be searched too. Choose one.")
        searches[name] = declared[name] if wanted[name] is None else wanted[name]
    if not searches:
        raise UsageError(
            "There is nothing to search: each option is given a value, which holds it."
        )
    return {
        name: _dimension(*fields[name], name, usual[name], searches[name])
        for name in fields
        if name in searches
    }


def flag_of(name: str, search: Any, choice: MethodChoice) -> str:
    """Write a search, as `Dimension.to_json` gives it, for `--search`."""
    with contextlib.suppress(KeyError):
        prefix, _, option = name.rpartition(".")
        declared = choice.hparams_classes[prefix].__dataclass_fields__[option].metadata["search"]  # type: ignore[attr-defined]
        if search == (dataclasses.asdict(declared) if isinstance(declared, Range) else declared):
            return name
    if isinstance(search, list):
        return f"{name}={json.dumps(search, separators=(',', ':'))}"
    return f"{name}={search['low']}:{search['high']}:{'log' if search['log'] else 'linear'}"


def _read_asked(asked: Sequence[str] | Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    """Return the search that is given for each name, and None where there is only the name."""
    pairs: list[tuple[str, Any]] = []
    for text in () if isinstance(asked, Mapping) else asked:
        if pairs and (last := pairs[-1][1]) and last.count("[") > last.count("]"):
            # The shell splits `[1, 2]`.
            pairs[-1] = pairs[-1][0], f"{last} {text}"
        else:
            name, equals, search = text.partition("=")
            pairs.append((name.strip(), search if equals else None))
    wanted: dict[str, Any] = {}
    for given, search in asked.items() if isinstance(asked, Mapping) else pairs:
        if fold(given) in SETTING_OPTIONS:
            raise UsageError(
                f"{given} is the Setting's, and a sweep searches the Method's options. Compare its "
                f"values with `sequoia bench --vary {given} ...`."
            )
        name = resolve_name(given, known, "name to search")
        if wanted.setdefault(name, search) != search:
            raise UsageError(f"{name} is given two searches.")
    return wanted


def _dimension(
    hparams: type, field: dataclasses.Field[Any], label: str, usual: Any, search: Any
) -> Dimension:
    def read(value: Any) -> Any:
        return read_option(hparams, field.name, value, f"In the search, {label}")

    kind = typing.get_type_hints(hparams)[field.name]
    if search is None:
        search = _every_choice(kind, label)
    elif isinstance(search, str):
        search = _from_text(search, label, field.metadata.get("search"))
    if isinstance(search, Range):
        if any(isinstance(read(end), bool | str | tuple) for end in (search.low, search.high)):
            raise UsageError(f"{label} is not one number, so give choices: {label}=[A,B].")
    elif isinstance(search, list) and search:
        search = [as_json(read(each)) for each in search]
    else:
        raise UsageError(f"The search of {label} is a Range or a list, not {shown(search)}.")
    return Dimension(search, kind in (int, int | None), read(usual))


def _every_choice(kind: Any, label: str) -> list[Any]:
    if kind in (bool, bool | None):
        return [False, True]
    if typing.get_origin(kind) is Literal:
        return list(typing.get_args(kind))
    raise UsageError(
        f"{label} declares no search. Give it one, as {label}=LOW:HIGH or {label}=[A,B]."
    )


def _from_text(text: str, label: str, declared: Any) -> Range | list[Any]:
    """Read `[A,B]`, `LOW:HIGH`, or that with `:log` or `:linear`."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return _choices_in(text[1:-1])
    parts = text.split(":")
    ends, scale = parts[:2], parts[2:]
    if len(ends) < 2 or scale not in ([], ["log"], ["linear"]):
        raise UsageError(
            f"The search of {label} is LOW:HIGH, LOW:HIGH:log, LOW:HIGH:linear or [A,B], "
            f"not {shown(text)}."
        )
    start, end = (convert(f"In the search, {label}", each, float) for each in ends)
    is_wide = declared.log if isinstance(declared, Range) else end >= _WIDE_RATIO * start
    return Range(start, end, log=scale == ["log"] if scale else start > 0 and is_wide)


def _choices_in(text: str) -> list[str]:
    """Split at the commas outside brackets, as a list and a schedule hold some of their own."""
    choices, depth = [""], 0
    for each in text:
        depth += (each in "[(") - (each in "])")
        if each == "," and not depth:
            choices.append("")
        else:
            choices[-1] += each
    return [each.strip().strip("\"'") for each in choices if each.strip()]


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))


def _rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def propose(space: Mapping[str, Dimension], trials: Sequence[Trial]) -> Trial | None:
    """Return a trial unlike those so far; None if the space seems to hold no more.

    The answer depends on the earlier trials alone.
    """
    import optuna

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
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    search = dimension.search
    if isinstance(search, list):
        return CategoricalDistribution(range(len(search)))
    if dimension.is_integer:
        return IntDistribution(int(search.low), int(search.high), log=search.log)
    return FloatDistribution(search.low, search.high, log=search.log)


def _as_optuna_trial(trial: Trial, distributions: Mapping[str, Any]) -> Any:
    from optuna.trial import TrialState, create_trial

    state = {"planned": TrialState.RUNNING, "failed": TrialState.FAIL}.get(trial.state)
    # Counted as the worst, a trial that diverged steers the search away.
    score = -math.inf if trial.score is None else trial.score
    return create_trial(
        state=state if state is not None else TrialState.COMPLETE,
        value=score if state is None else None,
        params=trial.points,
        distributions={name: distributions[name] for name in trial.points},
    )
