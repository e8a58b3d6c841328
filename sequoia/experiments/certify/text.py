"""A certificate as a text table."""

import textwrap
from collections.abc import Mapping
from typing import Any

_LABELS = {
    "scratch": "Scratch, each task just trained",
    "joint": "Joint training, at the end",
    "fine_tuning": "Fine-tuning, at the end",
    "gap": "Joint less fine-tuning",
    "scratch_later": "Scratch, later tasks",
    "fine_tuning_later": "Fine-tuning, later tasks",
}


def certificate_text(certificate: Mapping[str, Any]) -> str:
    """Return the verdict, the figures and the criteria, as `sequoia certify` prints them."""
    try:
        return "\n".join(_lines(certificate))
    except (LookupError, TypeError, ValueError):
        return "The certificate is damaged, or of another version. Run `sequoia certify` again."


def _lines(certificate: Mapping[str, Any]) -> list[str]:
    state = "EARNED" if certificate["earned"] else "NOT EARNED"
    figures = certificate["figures"]
    rows = [["Normalised score", "Mean", "95% interval", "By seed"]]
    rows += [[label, *_cells(figures[name])] for name, label in _LABELS.items() if name in figures]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    later = certificate["later_tasks"]
    return [
        f"{certificate['benchmark']}, {certificate['measures']} certificate: {state}",
        textwrap.fill(certificate["verdict"], 100),
        "",
        *(f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:<{widths[2]}}  {d}" for a, b, c, d in rows),
        "",
        *map(_criterion_line, certificate["criteria"]),
        "",
        f"Seeds: {', '.join(map(str, certificate['seeds']))}. "
        f"The later tasks start at task {later[0]}, and each is scored just after it is trained.",
    ]


def _cells(figure: Mapping[str, Any]) -> list[str]:
    interval = "none" if figure["low"] is None else f"{figure['low']:.2f} to {figure['high']:.2f}"
    return [f"{figure['mean']:.2f}", interval, " ".join(f"{each:5.2f}" for each in figure["seeds"])]


def _criterion_line(criterion: Mapping[str, Any]) -> str:
    aside = "" if criterion["required"] else " (not required)"
    return f"{'met' if criterion['met'] else 'not met':<9}{criterion['rule']}{aside}"
