"""The tutorials and how-to pages work when they are followed from top to bottom.

Each page is followed in a folder of its own. A block with `title="NAME"` is saved under that name,
the other Python blocks run in one namespace, and each line of a bash block is a command. LaTeX runs
only where it is installed.
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from sequoia.cli.main import main
from sequoia.experiments import load_results
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from tests.experiments.grid import toys
from tests.helpers import ROOT

DOCS = ROOT / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
#: The tests run where all this has been done.
INSTALLING = ("pip install ", "python3 -m venv ", "source ")
NOT_FOLLOWED = {
    "how-to/cluster": "It needs several machines.",
    "how-to/from-sequoia": "It has no commands.",
}
#: These train many runs.
SLOW = ("how-to/bench", "how-to/own-benchmark", "how-to/sweep")


def pages():
    for path in sorted([*DOCS.glob("tutorials/*.md"), *DOCS.glob("how-to/*.md")]):
        page = f"{path.parent.name}/{path.stem}"
        if page not in NOT_FOLLOWED:
            yield pytest.param(page, marks=[pytest.mark.slow] if page in SLOW else [])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Stand in a folder like a clone's root, and afterwards forget the modules saved in it."""
    for name in ("benchmarks", "methods", "settings"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.syspath_prepend(tmp_path)
    for registry in (METHODS, STRATEGIES):
        monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    toys.train_inline(monkeypatch, tmp_path)
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def run_commands(block):
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["pdflatex"]:
            if shutil.which("pdflatex"):
                subprocess.run(words, check=True, stdin=subprocess.DEVNULL)
        elif words and not line.startswith(INSTALLING):
            assert words[0] == "sequoia", f"This test cannot run: {line}"
            assert main(words[1:]) == 0, line


def follow(text, folder):
    """Do what a page says, and return the names that its Python has defined."""
    names = {"__name__": "__main__"}
    blocks = BLOCK.findall(text)
    assert blocks, "There is nothing to follow."
    for language, title, block in blocks:
        if title:
            (folder / title).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, names)
        elif language == "bash":
            run_commands(block)
    return names


def follow_page(page, folder):
    return follow((DOCS / f"{page}.md").read_text(encoding="utf-8"), folder)


@pytest.mark.filterwarnings("ignore:.*eagerly")
@pytest.mark.parametrize("page", list(pages()))
def test_a_page_can_be_followed_on_a_short_budget(page, folder, short_runs):
    if page == "how-to/own-benchmark":
        # Its certificate needs normalised scores, which another episode limit voids.
        del short_runs["max_episode_steps"]
    follow_page(page, folder)


@pytest.mark.parametrize(
    ("command", "complaint"), [("sequoia info nothing", "nothing"), ("ls", "cannot run")]
)
def test_a_command_that_fails_or_is_not_run_is_noticed(command, complaint, folder):
    with pytest.raises(AssertionError, match=complaint):
        follow(f"```bash\nsequoia --version\n{command}\n```\n", folder)


def the_only_run(folder):
    (path,) = folder.glob("runs/**/results.json")
    return load_results(path.parent)


@pytest.mark.slow
def test_the_first_run_forgets_and_the_second_does_not(folder):
    in_python = follow_page("tutorials/first-run", folder)["results"]
    plain, cloned = (load_results(f"runs/first/{name}") for name in ("ppo", "clone"))
    assert plain.metrics["final_performance"] < 0.5
    assert cloned.metrics["final_performance"] > 0.75
    assert in_python.objective_matrix == cloned.objective_matrix


@pytest.mark.slow
def test_the_tutorials_method_learns(folder):
    follow_page("tutorials/your-method", folder)
    assert the_only_run(folder).objective > 150


@pytest.mark.slow
def test_the_tutorials_environment_is_learned(folder, capsys):
    follow_page("tutorials/your-environment", folder)
    assert -4 < the_only_run(folder).objective_matrix[0][0] < -2
    _, joint = re.findall(r"final_performance +(\S+)", capsys.readouterr().out)
    assert -4 < float(joint) < -2
