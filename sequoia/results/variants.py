"""Where a run's strategies are not the published methods that their names suggest."""

from collections.abc import Callable, Mapping
from typing import Any

_Options = Mapping[str, Any]
# By name, since a board is built without torch, which the Settings import.
_KNOWN_BOUNDARIES = {
    f"{name}_{branch}": name not in ("continual", "discrete_task_agnostic")
    for name in (
        "continual",
        "discrete_task_agnostic",
        "incremental",
        "domain_incremental",
        "task_incremental",
        "traditional",
        "multi_task",
    )
    for branch in ("rl", "sl")
}
#: No option gives these strategies their published form.
_OWN_FORMS = {
    "redo": "ReDo, centred activity",
    "hat": "HAT, gates annealed once a task",
    "prognet": "progressive network, no adapters",
    "progress_compress": "Progress & Compress, no adapters",
}


def variants_of(config: Mapping[str, Any]) -> dict[str, str]:
    """Name each variant in a run's stored configuration, as in `{"ewc": "online EWC, decay 0.9"}`.

    A strategy that runs as published is left out, and so is a class of the user's own.
    """
    # A Setting of the user's own does not store its assumptions.
    method, announced = config["method"], _KNOWN_BOUNDARIES.get(config["setting"]["name"])
    variants = {}
    for name, options in method.get("strategies", {}).items():
        if name in _NAMERS and name not in method.get("strategy_classes", {}):
            variants[name] = _NAMERS[name](name, options, announced)
    return {name: variant for name, variant in variants.items() if variant}


def is_online(online: bool | None, interval: int | None, known_boundaries: bool) -> bool:
    """Tell whether an anchoring strategy with these options keeps only the latest anchor."""
    return (interval is not None or not known_boundaries) if online is None else online


def _anchors(name: str, options: _Options, announced: bool | None) -> str | None:
    forms = {
        is_online(options.get("online"), options.get("interval"), each)
        for each in ((True, False) if announced is None else (announced,))
    }
    label, details = name.upper(), []
    if True in forms:
        label = f"online {label}" if len(forms) == 1 else f"{label}, online without boundaries"
        details.append(f"decay {options.get('decay')}")
    if options.get("floor"):
        details.append(f"floor {options['floor']}")
    return ", ".join([label, *details]) if details else None


def _agem(name: str, options: _Options, announced: bool | None) -> str | None:
    details = []
    if options.get("reference", "cloning") == "cloning":
        details.append("cloning loss")
    if (strength := options.get("strength", 1)) != 1:
        details.append(f"{strength} of a projection")
    return ", ".join(["A-GEM", *details]) if details else None


def _shrink_perturb(name: str, options: _Options, announced: bool | None) -> str | None:
    is_tied = options.get("shrink") is None and options.get("perturb") is None
    return "shrink and perturb, tied to sum to 1" if is_tied else None


def _in_part(name: str, options: _Options, announced: bool | None) -> str | None:
    strength = options.get("strength", 1)
    return None if strength == 1 else f"{name.upper()}, {strength} of its change"


def _trac(name: str, options: _Options, announced: bool | None) -> str | None:
    label, scale = _in_part(name, options, announced), options.get("first_scale", 1e-8)
    return label if scale == 1e-8 else f"{label or 'TRAC'}, first scale {scale:g}"


def _always(name: str, options: _Options, announced: bool | None) -> str | None:
    return _OWN_FORMS[name]


_NAMERS: dict[str, Callable[[str, _Options, bool | None], str | None]] = {
    "ewc": _anchors,
    "mas": _anchors,
    "l2": _anchors,
    "agem": _agem,
    "shrink_perturb": _shrink_perturb,
    "trac": _trac,
    "upgd": _in_part,
    **dict.fromkeys(_OWN_FORMS, _always),
}
