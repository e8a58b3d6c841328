"""A certificate as text."""

import textwrap
from collections.abc import Mapping
from typing import Any

from sequoia.experiments.certificates.headroom import bytes_text

_LABELS = {
    "scratch": "Scratch, each task just trained",
    "joint": "Joint training, at the end",
    "fine_tuning": "Fine-tuning, at the end",
    "gap": "Joint less fine-tuning",
    "scratch_later": "Scratch, later tasks",
    "fine_tuning_later": "Fine-tuning, later tasks",
}


def certificate_text(certificate: Mapping[str, Any]) -> str:
    """Return the verdict, the figures and the criteria, as `sequoia certify` prints them.

    Args:
        certificate: What `certify_benchmark` returned, or the parsed content of its file.
    """
    try:
        return "\n".join(_lines(certificate))
    except (AttributeError, LookupError, TypeError, ValueError):
        return "The certificate is damaged, or of another version. Run `sequoia certify` again."


def _lines(certificate: Mapping[str, Any]) -> list[str]:
    state = "EARNED" if certificate["earned"] else "NOT EARNED"
    figures = certificate["figures"]
    rows = [["Normalised score", "Mean", "95% interval", "By seed"]]
    rows += [[label, *_cells(figures[name])] for name, label in _LABELS.items() if name in figures]
    # Certificates of the first release have neither of these.
    headroom, published = certificate.get("headroom"), certificate.get("published")
    tried = headroom["tried"] if headroom else []
    rows += [[f"{each['method']}, at the end", *_cells(each)] for each in tried]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    later = certificate["later_tasks"]
    return [
        f"{certificate['benchmark']}, {certificate['measures']} certificate: {state}",
        _filled(certificate["verdict"]),
        "",
        *(f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:<{widths[2]}}  {d}" for a, b, c, d in rows),
        "",
        *map(_criterion_line, certificate["criteria"]),
        *([_filled(f"The published scores: {published['source']}")] if published else []),
        *(_headroom_lines(headroom) if headroom else []),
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


def _headroom_lines(headroom: Mapping[str, Any]) -> list[str]:
    rows = [
        (each["method"], f"tried with {each['presets']} presets; keeps {bytes_text(each)}")
        for each in headroom["tried"]
    ]
    rows += [(each["method"], f"not tried: {each['reason']}") for each in headroom["not_tried"]]
    width = max((len(name) for name, _ in rows), default=0)
    return ["", _filled(headroom["verdict"]), *(f"  {a:<{width}}  {b}" for a, b in rows)]


def _filled(text: str) -> str:
    return textwrap.fill(text, 100)
