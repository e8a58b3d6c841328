"""The manual builds as a site with no warning, has every public name, and needs no other host."""

import os
import pkgutil
import re
import subprocess
import sys

import pytest
import yaml
from filelock import FileLock

from tests.helpers import ROOT

pytest.importorskip("mkdocstrings")

LISTING = yaml.safe_load((ROOT / "tests/public_names.yaml").read_text())
BUILD = """
import sys
from mkdocs.__main__ import cli
cli(["build", "--strict", "--site-dir", sys.argv[1]], standalone_mode=False)
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The built site, which pytest's workers share."""
    temporary = tmp_path_factory.getbasetemp()
    shared = temporary.parent if "PYTEST_XDIST_WORKER" in os.environ else temporary
    site, built = shared / "site", shared / "site.built"
    with FileLock(shared / "site.lock"):
        if not built.exists():
            command = [sys.executable, "-c", BUILD, site]
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert not re.search("warning", done.stderr, re.IGNORECASE), done.stderr
            built.touch()
    return site


def text_of(paths):
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def public_names():
    """Yield each name as its anchor in the API reference is spelt."""
    for module, listed in LISTING["exports"].items():
        for name in {*listed.split(), *pkgutil.resolve_name(module).__all__}:
            yield f"{module}.{name}"
    for path, listed in LISTING["members"].items():
        owner = path.replace(":RLSetting.", ":").replace(":", ".")
        for name in re.findall(r"(\w+)(?:\(.*?\))?", listed):
            yield f"{owner}.{name}"
    for owner, listed in LISTING["options"].items():
        for name in listed.split():
            yield f"{owner}.{name}"


def test_every_public_name_is_in_the_api_reference(site):
    anchors = set(re.findall(r' id="([\w.]+)"', text_of(site.glob("reference/api/*/index.html"))))
    missing = sorted(set(public_names()) - anchors)
    assert not missing, "\n".join(missing)


@pytest.mark.parametrize("command", LISTING["flags"])
def test_every_flag_is_in_the_api_reference(site, command):
    sections = text_of([site / "reference/api/commands/index.html"]).split("<h2 ")
    (section,) = [each for each in sections if each.startswith(f'id="{command.replace(" ", "-")}"')]
    assert set(LISTING["flags"][command].split()) <= set(re.findall(r"  --(\w+)", section))


def test_nothing_is_loaded_from_another_host(site):
    pages, styles = text_of(site.rglob("*.html")), text_of(site.rglob("*.css"))
    assert re.findall(r'<(?!a )\w+ [^>]*\b(?:src|href)="(?:https?:)?//[^"]*', pages) == []
    assert re.findall(r"""(?:url\(|@import )["']?(?:https?:)?//[^)]*""", styles) == []


def test_a_link_to_a_file_outside_the_manual_leads_to_its_text(site):
    page = site / "how-to/own-strategy"
    (link,) = re.findall(r'href="([^"]*task_masks[^"]*)"', text_of([page / "index.html"]))
    first_line = (ROOT / "examples/task_masks.py").read_text().splitlines()[0]
    assert first_line.strip('"')[:20] in text_of([page / link / "index.html"])
