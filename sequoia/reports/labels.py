"""What boards and rows are called: by their runs, or as the user chooses."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sequoia.config.names import resolve_name
from sequoia.core.errors import UsageError, shown
from sequoia.reports.identity import key_of

_LONGEST_VALUE = 40


class RowChoice:
    """The rows that a user wants, and their names. `known` has every label and every Method."""

    def __init__(
        self, rows: Sequence[str], rename: Mapping[str, str] | Sequence[str], known: Collection[str]
    ) -> None:
        self._known = known
        self._wanted = set(map(self._find, [rows] if isinstance(rows, str) else rows))
        given = [rename] if isinstance(rename, str) else rename
        pairs = given.items() if isinstance(given, Mapping) else map(self._split, given)
        self._names: dict[str, str] = {}
        for old, new in pairs:
            if not (isinstance(new, str) and new.strip()):
                raise UsageError(f"The new name of {shown(old)} must be text, not {shown(new)}.")
            if self._names.setdefault(self._find(old), new) != new:
                raise UsageError(f"The row {shown(old)} is given two names.")

    def wants(self, label: str, method: str) -> bool:
        return not self._wanted or not self._wanted.isdisjoint((label, method))

    def new_name(self, label: str, method: str) -> str | None:
        """Return what a row is renamed to, if it is. A Method's new name keeps the options."""
        if label in self._names or method not in self._names:
            return self._names.get(label)
        return self._names[method] + label.removeprefix(method)

    def _find(self, name: str) -> str:
        return name if name in self._known else resolve_name(name, sorted(self._known), "row")

    def _split(self, text: str) -> tuple[str, str]:
        # Both names may hold an equals sign.
        starts = [name for name in self._known if text.startswith(f"{name}=")]
        old = max(starts, key=len, default=text.rpartition("=")[0])
        if not old:
            raise UsageError(f"rename takes OLD=NEW, as in ppo+ewc=EWC, not {shown(text)}.")
        return old, text[len(old) + 1 :]


def title_of(conditions: dict[str, Any]) -> str:
    tasks = conditions.get("benchmark") or conditions["environment"] or conditions.get("dataset")
    title = f"{conditions['setting']} on {_short(tasks, 2 * _LONGEST_VALUE)}"
    if "dataset_kwargs" in conditions and "benchmark" not in conditions:
        title += f" with {_short(conditions['dataset_kwargs'], 2 * _LONGEST_VALUE)}"
    if "task_order" in conditions and "benchmark" not in conditions:
        title += f", task_order={_short(conditions['task_order'])}"
    if "sweep" in conditions:
        title += f", tuning runs of {conditions['sweep']}"
    if conditions["environment"] is None:
        return f"{title}, unfinished runs"
    modified = [f"{name}={_short(conditions.get(name))}" for name in conditions.get("modified", [])]
    return f"{title}, modified: {', '.join(modified)}" if modified else title


def told_apart(
    names: Sequence[str], options: Sequence[dict[str, Any]], shown: Sequence[str] = ()
) -> list[str]:
    """Add to each name the options in which its namesakes differ, and those that are `shown`."""
    namesakes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for name, own in zip(names, options, strict=True):
        namesakes[name].append(own)
    differing = {
        name: [
            key
            for key in sorted({key for each in group for key in each})
            if key in shown or len({key_of(each.get(key)) for each in group}) > 1
        ]
        for name, group in namesakes.items()
    }
    labels = []
    for name, own in zip(names, options, strict=True):
        values = ", ".join(f"{key}={_short(own.get(key))}" for key in differing[name])
        labels.append(f"{name} ({values})" if values else name)
    return numbered(labels)


def numbered(texts: Sequence[str]) -> list[str]:
    """Number the texts that are alike, as those may be that were cut short."""
    labels, counts, numbers = list(texts), Counter(texts), Counter[str]()
    for index, label in enumerate(labels):
        if counts[label] > 1:
            numbers[label] += 1
            labels[index] = f"{label} #{numbers[label]}"
    return labels


def _short(value: Any, longest: int = _LONGEST_VALUE) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= longest else f"{text[: longest - 3]}..."
