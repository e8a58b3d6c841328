"""The manual says what the code does."""

import dataclasses
import doctest
import re
import shlex

import pytest

from sequoia.cli.main import main
from sequoia.config import schedules
from sequoia.config.options import option_names
from sequoia.envs.native import NATIVE_ENVS
from sequoia.methods import loss
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import Benchmark
from sequoia.settings.plan import plan_run
from tests.helpers import ROOT
from tests.thinning import slow_except

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_first_example(page):
    names = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", text_of(page), re.DOTALL)[1], names)
    return names


def test_the_readmes_example_runs(short_runs):
    assert run_first_example("README.md")["results"].train_log[-1]["penalty"] > 0


@pytest.mark.slow
def test_the_readmes_example_keeps_its_first_task():
    (learned, untrained), (kept, second) = run_first_example("README.md")[
        "results"
    ].objective_matrix
    assert min(learned, kept) > 400
    assert second > untrained


@pytest.mark.parametrize("is_whole", slow_except([False, True], False))
@pytest.mark.parametrize(
    ("page", "holds"),
    [
        ("reference/settings", lambda names: len(names["setting"].schedule.tasks) == 3),
        ("reference/strategies", lambda names: names["results"].train_log[-1]["penalty"] > 0),
        ("reference/method-interface", lambda names: names["results"].env_steps["train"] == 2000),
        ("reference/appo", lambda names: names["action"] in (0, 1)),
        ("reference/off-policy", lambda names: names["results"].train_log[-1]["updates"] == 200),
        ("reference/results", lambda names: names["figure"].axes),
        ("how-to/tensor-environments", lambda names: names["setting"].nb_tasks == 2),
        ("reference/capture", lambda names: names["total"] == 10),
        (
            "reference/runs",
            lambda names: names["results"].env_steps["train"] in (200_000, 2 * 2048),
        ),
        ("reference/wrappers", lambda names: names["observations"].task_labels.tolist() == [1] * 4),
    ],
)
def test_each_pages_first_example_runs(page, holds, is_whole, request, tmp_path, monkeypatch):
    if not is_whole:
        request.getfixturevalue("short_runs")
    monkeypatch.chdir(tmp_path)
    assert holds(run_first_example(f"docs/{page}.md"))


def run_commands():
    for page in PAGES:
        # The suites' extras come only with the slow tests.
        marks = [pytest.mark.slow] if page.stem == "suites" else []
        text = text_of(page).replace("\\\n", "")
        # Such commands need the files that their page saves, so test_walkthroughs.py runs them.
        if page.parent.name in ("tutorials", "how-to") and ' title="' in text:
            continue
        commands = re.findall(r"^sequoia (--.*)", text, re.MULTILINE)
        for number, command in enumerate(commands):
            yield pytest.param(command, id=f"{page.stem}-{number}", marks=marks)


class Planned(Exception):
    pass


@pytest.mark.parametrize("command", list(run_commands()))
def test_each_run_command_is_accepted(command, monkeypatch):
    def stop_before_training(setting, method, *_, **__):
        raise Planned(plan_run(setting, method))

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("sequoia.cli.run.run_in_folder", stop_before_training)
    with pytest.raises(Planned):
        main(shlex.split(command, comments=True))


@pytest.mark.parametrize("module", [loss, schedules])
def test_docstring_examples_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted > outcome.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [each.lower().replace(" ", "-") for each in headings]


def test_every_key_of_a_benchmark_and_task_attribute_is_documented():
    attributes = [name for each in NATIVE_ENVS.values() for name in each.attributes]
    for pages, names in (
        (["benchmarks"], option_names(Benchmark)),
        (["environments", "minatar"], attributes),
    ):
        text = "".join(text_of(f"docs/reference/{page}.md") for page in pages)
        assert [name for name in names if not re.search(rf"[`.]{name}`", text)] == []


def test_every_built_in_search_is_documented():
    classes = {name: each.find(name) for each in (METHODS, STRATEGIES) for name in each.names()}
    searched = {
        f"{name}.{field.name}"
        for name, component in classes.items()
        if component.__module__.startswith("sequoia.")
        for field in dataclasses.fields(component.HParams)
        # One row covers every learning rate.
        if field.metadata.get("search") and field.name not in ("lr", "learning_rate")
    }
    table = text_of("docs/how-to/sweep.md").partition("## Built-in searches")[2]
    assert set(re.findall(r"`(\w+\.\w+)`", table)) == searched
