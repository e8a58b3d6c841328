"""A Griffe extension, for what its reading of the source would miss."""

import copy
import re
from itertools import takewhile
from typing import Any

import griffe

#: Exports that are bound methods, with the method that each one is.
BOUND_METHODS = {
    "methods.registry.register_method": "methods.registry.Registry.register",
    "methods.strategies.strategy.register_strategy": "methods.registry.Registry.register",
}
SHARED_ENTRY = re.compile(r"^    (\w+(?:, \**\w+)+):(.*(?:\n {8}.*)*)", re.MULTILINE)


class Reading(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, agent: Any, **_: Any) -> None:
        """Take the `#:` comment above an attribute as its docstring."""
        above = attr.module.lines[: attr.lineno - 1]
        comment = takewhile(lambda line: line.startswith("#:"), map(str.strip, reversed(above)))
        if text := "\n".join(line[2:].strip() for line in reversed(list(comment))):
            attr.docstring = griffe.Docstring(text, parent=attr, parser=agent.docstring_parser)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """Give each argument of an entry such as `jobs, ray: As for bench.` an entry of its own."""

        def one_each(entry: re.Match[str]) -> str:
            return "\n".join(f"    {name}:{entry[2]}" for name in entry[1].split(", "))

        if func.docstring:
            func.docstring.value = SHARED_ENTRY.sub(one_each, func.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Show a bound method as the function that it is to its callers."""
        for path, method in BOUND_METHODS.items():
            module, _, name = path.rpartition(".")
            _self, *parameters = map(copy.copy, pkg[method].parameters)
            function = griffe.Function(
                name,
                parameters=griffe.Parameters(*parameters),
                docstring=copy.copy(pkg[method].docstring),
            )
            pkg[module].set_member(name, function)
