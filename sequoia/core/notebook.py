"""Progress in a notebook: one line that changes, where a log would get many."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sequoia.core.errors import printable


def is_in_notebook() -> bool:
    # A kernel has always imported IPython, and nothing else should pay for that.
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


class StatusLine:
    """A line of a cell's output, which each call replaces."""

    def __init__(self) -> None:
        self._handle: Any = None

    def __call__(self, text: str) -> None:
        from IPython.display import display

        content = {"text/plain": printable(text)}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)

    def clear(self) -> None:
        if self._handle is not None:
            self("")


@contextmanager
def reporting(given: Callable[[str], object] | None) -> Iterator[Callable[[str], object] | None]:
    """Yield what is to hear of a grid's progress: `given`, or else in a notebook a status line."""
    if given is not None or not is_in_notebook():
        yield given
        return
    line = StatusLine()
    try:
        yield line
    finally:
        line.clear()
