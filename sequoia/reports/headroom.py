"""Telling a board's reader whether its benchmark leaves a new Method anything to win."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sequoia.core.errors import UsageError
from sequoia.core.files import read_json
from sequoia.reports.board import Board

# By its path, since a board is built without torch, which the benchmarks import.
_SHIPPED = Path(__file__).parents[1] / "settings" / "benchmarks" / "certificates"


def add_headroom_notes(boards: Iterable[Board], folders: Sequence[Path]) -> None:
    """Note the finding of each board's certificate: those under `folders`, or else ours."""
    own = _findings(path for folder in folders for path in folder.rglob("*.certificate.json"))
    shipped = _findings(_SHIPPED.glob("*.json"))
    for board in boards:
        conditions = board.conditions
        key = tuple(conditions.get(name) for name in ("benchmark", "fingerprint", "setting"))
        if not conditions.get("modified"):
            verdicts = own.get(key) or shipped.get(key, set())
            board.notes += [
                f"From the benchmark's certificate. {each}" for each in sorted(verdicts)
            ]


def _findings(paths: Iterable[Path]) -> dict[tuple[object, ...], set[str]]:
    found: dict[tuple[object, ...], set[str]] = {}
    for path in paths:
        # One that is damaged, or from before this finding, has nothing to tell.
        with suppress(UsageError, AttributeError, LookupError, TypeError):
            content = read_json(path)
            # A run stores the fingerprint without its part for Python objects.
            key = content["benchmark"], content["fingerprint"].partition("-")[0], content["setting"]
            verdict = str(content["headroom"]["verdict"])
            found.setdefault(key, set()).add(verdict)
    return found
