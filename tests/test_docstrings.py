"""Every public function and class has a docstring that names each of its arguments."""

import inspect
import pkgutil
import re

import pytest
import yaml

from tests.helpers import ROOT

LISTING = yaml.safe_load((ROOT / "tests/public_names.yaml").read_text())
UNNAMED = ("self", "cls", "_")
CONSTRUCTORS = [
    pkgutil.resolve_name(path).__init__
    for path, members in LISTING["members"].items()
    if "__init__(" in members
]


def public_callables():
    """Return each exported function and class, and each listed method, once."""
    paths = [
        f"{path}:{name}" for path, names in LISTING["exports"].items() for name in names.split()
    ]
    for path, members in LISTING["members"].items():
        names = [name for name in re.findall(r"(\w+)\(", members) if name != "__init__"]
        paths += [f"{path}.{name}" if ":" in path else f"{path}:{name}" for name in names]
    found = {}
    for path in paths:
        each = pkgutil.resolve_name(path)
        # A descriptor may give a bound method or a partial, anew each time.
        found.setdefault(getattr(each, "__func__", getattr(each, "func", each)), path)
    return {path: each for each, path in found.items()}


def arguments_of(public):
    function = public.__init__ if inspect.isclass(public) else public
    # Users are handed the others, such as Results, or give options that have their own help.
    if inspect.isclass(public) and function not in CONSTRUCTORS:
        return []
    return [name for name in inspect.signature(function).parameters if name not in UNNAMED]


def docstring_of(public):
    """A class's arguments may be told in its `__init__`, which it may inherit."""
    if not inspect.isclass(public):
        return inspect.getdoc(public) or ""
    # A dataclass that has none is given its signature as one.
    own = "" if (public.__doc__ or "").startswith(f"{public.__name__}(") else public.__doc__
    owner = next(each for each in public.__mro__ if "__init__" in vars(each))
    inherited = "" if owner is public else owner.__doc__
    return f"{own} {inherited} {public.__init__.__doc__}" if own else ""


def faults_of(public):
    """An argument is named in backticks, or before a colon as in an `Args:` section."""
    if not (text := docstring_of(public)):
        return ["no docstring"]
    return [
        name
        for name in arguments_of(public)
        if not re.search(rf"`\**{name}\b|\b{name}(, \**\w+)*( \(.*\))?:", text)
    ]


def test_each_docstring_names_the_arguments():
    faults = {path: faults_of(each) for path, each in public_callables().items()}
    lines = [f"{path}: {', '.join(names)}" for path, names in faults.items() if names]
    assert not lines, "\n".join(lines)


def undocumented(x): ...


def half_documented(size, rate, *, seed):
    """Draw a sample of some size from `seed`.

    Args:
        rate: How often.
    """


@pytest.mark.parametrize(
    ("function", "faults"), [(undocumented, ["no docstring"]), (half_documented, ["size"])]
)
def test_what_a_docstring_lacks_is_noticed(function, faults):
    assert faults_of(function) == faults
