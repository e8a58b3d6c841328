"""A published table, as a data file: its figures, its source, its runs and how ours differ."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia.config.names import resolve_name
from sequoia.config.options import Options, option
from sequoia.config.yaml_files import is_path, read_config
from sequoia.core.errors import UsageError, shown
from sequoia.experiments.grid.options import MOST_SEEDS
from sequoia.reports.columns import METRICS

_SHIPPED = Path(__file__).with_name("tables")


@dataclass(frozen=True, kw_only=True)
class TableRow(Options):
    """One published figure, and the run that stands for it."""

    method: str = option("")
    published: float | None = option(None)
    #: What the source gives after its plus-or-minus sign.
    spread: float | None = option(None, at_least=0)
    #: Unset, they are the Method's name and the table's Setting.
    name: str | None = option(None)
    setting: str | None = option(None)
    options: Any = option(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.method or self.published is None:
            raise UsageError("Each row needs a `method`, and its `published` figure.")
        object.__setattr__(self, "name", self.name or self.method)
        object.__setattr__(self, "options", _mapping("A row's options", self.options))


@dataclass(frozen=True, kw_only=True)
class Table(Options):
    """`options` are flags, each for the rows that have it. `scale` multiplies the `metric`."""

    name: str = option("")
    description: str = option("")
    source: str = option("")
    setting: str | None = option(None)
    benchmark: str | None = option(None)
    metric: str = option("final_performance")
    scale: float = option(1.0, above=0)
    seeds: int = option(5, at_least=1, at_most=MOST_SEEDS)
    options: Any = option(None)
    rows: Any = option(None)
    differences: Any = option(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = [TableRow(**_mapping("A row", each)) for each in _list("rows", self.rows)]
        if not (rows and self.source):
            raise UsageError("A table needs its `source`, and `rows`.")
        if not all(self.setting or row.setting for row in rows):
            raise UsageError("A table needs a `setting`, unless each of its rows has one.")
        if twice := [name for name, count in Counter(x.name for x in rows).items() if count > 1]:
            raise UsageError(f"Two rows are named {shown(twice[0])}. Give each a `name`.")
        differences = _list("differences", self.differences)
        if odd := [each for each in differences if not isinstance(each, str)]:
            raise UsageError(f"A difference is a sentence, not {shown(odd[0])}. Put it in quotes.")
        read = {"rows": rows, "differences": differences}
        read |= {"options": _mapping("options", self.options)}  # type: ignore[dict-item]
        vars(self).update(read, metric=resolve_name(self.metric, METRICS, "metric"))


def table_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def read_table(given: str | Path) -> Table:
    """Read a table that ships, by its name, or a YAML file."""
    path = Path(given)
    if not is_path(str(given)):
        path = _SHIPPED / f"{resolve_name(given, table_names(), 'table')}.yaml"
    name, content = read_config(path, "table")
    try:
        return Table(**{**content, "name": name})
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None


def _mapping(label: str, given: Any) -> dict[str, Any]:
    if given and not isinstance(given, Mapping):
        raise UsageError(f"{label} must be `key: value` pairs, not {shown(given)}.")
    return dict(given or {})


def _list(label: str, given: Any) -> list[Any]:
    if given and not isinstance(given, list):
        raise UsageError(f"{label} must be a list, not {shown(given)}.")
    return given or []
