"""Writes the API reference's pages from tests/public_names.yaml.

Griffe reads the source and does not run it, so no torch is loaded. It finds a lazy export through
its import under `TYPE_CHECKING`. Only the commands' help is run, which needs no torch either.
"""

import contextlib
import io
import re
from collections import defaultdict
from pathlib import Path

import griffe
import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from sequoia.cli.main import dispatch

ROOT = Path(__file__).parents[2]
FOLDER = "reference/api"
#: The page that explains a class's options, by its nearest base. Any other has its own page.
OPTION_PAGES = {
    "ActorCriticHead": "base-method",
    "BaseMethod": "base-method",
    "Benchmark": "benchmarks",
    "CLEAR": "appo",
    "Classifier": "supervised",
    "LwF": "supervised",
    "PolicyHead": "base-method",
    "RLSetting": "settings",
    "ReplayingExamples": "supervised",
    "SB3Method": "sb3",
    "SLSetting": "supervised",
    "Strategy": "strategies",
}


class Reference:
    """The listed names. One that several modules export is described under just one of them."""

    def __init__(self) -> None:
        self.listing = yaml.safe_load((ROOT / "tests/public_names.yaml").read_text())
        self.package = griffe.load("sequoia", search_paths=[ROOT], allow_inspection=False)
        self.members: dict[str, list[str]] = defaultdict(list)
        for path, listed in self.listing["members"].items():
            self.members[self.find(path).path] += re.findall(r"(\w+)(?:\(.*?\))?", listed)
        exported = [
            f"{module}:{name}"
            for module, names in self.listing["exports"].items()
            for name in names.split()
        ]
        self.homes: dict[str, str] = {}
        for path in sorted(exported, key=lambda path: path not in self.listing["members"]):
            self.homes.setdefault(self.find(path).path, path)

    def find(self, path: str) -> griffe.Object:
        """Return the definition of `module:name`, through imports and `Name = other.Name`."""
        found = self.package.modules_collection[path.replace(":", ".")]
        found = found.final_target if found.is_alias else found
        if found.is_attribute and found.parent.is_class:
            return self.find(found.value.canonical_path)
        return found

    def pages(self) -> dict[str, tuple[str, str]]:
        """Return each page's title and text, by its file's name."""
        pages = {name: (name, self.module_page(name)) for name in self.listing["exports"]}
        return pages | {
            "other-classes": ("Other classes", self.other_classes_page()),
            "commands": ("Commands", self.commands_page()),
        }

    def module_page(self, module: str) -> str:
        names = self.listing["exports"][module].split()
        attributes = [name for name in self.members[module] if name not in names]
        described, elsewhere = [directive(f"{module}.{name}") for name in attributes], []
        for name in sorted(names, key=str.lower):
            home = self.homes[self.find(f"{module}:{name}").path]
            if home == f"{module}:{name}":
                described.append(self.entry(home))
            else:
                link = f"{home.partition(':')[0]}.md#{home.replace(':', '.')}"
                elsewhere.append(f'[`{name}`]({link}){{ id="{module}.{name}" }}')
        parts = [f"# `{module}`", self.find(module).docstring.value]
        if elsewhere:
            parts.append(f"Exported here, and described elsewhere: {', '.join(elsewhere)}.")
        return "\n\n".join(parts + described)

    def other_classes_page(self) -> str:
        paths = [
            path
            for path in self.listing["members"]
            if ":" in path and self.find(path).path not in self.homes
        ]
        intro = "Sequoia hands you these. Do not import them, since their paths may change."
        paths.sort(key=lambda path: path.partition(":")[2])
        return "\n\n".join(["# Other classes", intro, *map(self.entry, paths)])

    def commands_page(self) -> str:
        parts = ["# Commands", "Each command's `--help`."]
        for command in self.listing["flags"]:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                dispatch([*command.split()[1:], "--help"])
            parts += [f"## `{command}`", f"```text\n{output.getvalue()}```"]
        return "\n\n".join(parts)

    def entry(self, path: str) -> str:
        found, path = self.find(path), path.replace(":", ".")
        if not found.is_class:
            return directive(path)
        members = self.members[found.path]
        text = directive(path, members=members, inherited_members=members)
        return f"{text}\n{self.options_of(found)}"

    def options_of(self, found: griffe.Class) -> str:
        name = registered_name(found)
        if not (options := self.listing["options"].get(name, "").split()):
            return ""
        bases = [each.name for each in (found, *found.mro())]
        page = next((OPTION_PAGES[base] for base in bases if base in OPTION_PAGES), name)
        listed = ", ".join(f'`{option}`{{ id="{name}.{option}" }}' for option in options)
        heading = f'### Options {{ id="{name}-options" }}'
        return f"{heading}\n\n{listed}. [The manual](../{page}.md) explains them."


def registered_name(found: griffe.Class) -> str:
    """Return a class's name on the command line, or else its own."""
    naming = [f"{each.value}" for each in found.decorators]
    if "name" in found.members and found["name"].is_attribute:
        naming.append(f"name={found['name'].value}")
    named = re.search(r"\bname='(\w+)'", " ".join(naming))
    return named[1] if named else found.name


def directive(path: str, **options: list[str]) -> str:
    lines = "".join(f"      {key}: [{', '.join(names)}]\n" for key, names in options.items())
    return f"::: {path}\n" + (f"    options:\n{lines}" if lines else "")


def on_files(files: Files, config: MkDocsConfig) -> None:
    (section,) = [entry["API"] for entry in config.nav if "API" in entry]
    for name, (title, text) in Reference().pages().items():
        files.append(File.generated(config, f"{FOLDER}/{name}.md", content=text))
        section.append({title: f"{FOLDER}/{name}.md"})
