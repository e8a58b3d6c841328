"""Each format, read back by a parser that is not ours."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from sequoia.reports.figure import draw
from sequoia.reports.formats import as_csv, as_json, as_markdown
from sequoia.reports.latex import as_latex
from sequoia.reports.leaderboard import build_leaderboard
from tests.reports.made_runs import (
    ODD_NAMES,
    made_run,
    record,
    seeds_of,
    store,
    store_failure,
)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A board whose rows are ODD_NAMES, with means of 0.75, 0.625 and so on."""
    folder, benchmark = tmp_path_factory.mktemp("odd"), record(name=ODD_NAMES[0])
    for place, name in enumerate(ODD_NAMES):
        store(folder, *seeds_of(name, [0.5 - place / 8, 1 - place / 8], benchmark=benchmark))
        store_failure(folder / f"failed{place}", made_run(name, 2, benchmark=benchmark), name)
    return build_leaderboard(folder)


def test_the_terminal_table(odd):
    lines = [" ".join(line.split()) for line in odd.summary().splitlines()]
    assert "1-6 tie <b>x</b> 2/3 0.750 [0.500, 1.000] 0.750 [0.500, 1.000] 0.75" in lines
    for name in ODD_NAMES:
        assert sum(line.startswith(f"1-6 tie {name} 2/3 ") for line in lines) == 1


def test_json(odd):
    (board,) = json.loads(as_json(odd))["boards"]
    assert [row["method"] for row in board["rows"]] == ODD_NAMES
    first = board["rows"][0]
    assert first["mean"] == {"estimate": 0.75, "low": 0.5, "high": 1.0}
    assert (first["failed_seeds"], first["rank"]) == ({"2": ODD_NAMES[0]}, [1, 6])
    assert first["metrics"]["forward_transfer"] is None
    assert board["probability_of_improvement"][0][:2] == [0.5, 0.75]


def test_csv_holds_no_formula_and_keeps_negative_numbers(odd):
    rows = list(csv.DictReader(io.StringIO(as_csv(odd))))
    assert [row["method"] for row in rows] == [ODD_NAMES[0], "'=1+1", *ODD_NAMES[2:]]
    names = ("mean", "mean_low", "iqm_high", "backward_transfer", "forward_transfer")
    assert [rows[0][name] for name in names] == ["0.75", "0.5", "1.0", "-0.25", ""]


def test_markdown_renders_names_as_text(odd):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown(odd))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert f"incremental_rl on {ODD_NAMES[0]}" in texts
    for place, name in enumerate(ODD_NAMES):
        after = texts[texts.index(name) + 1 :]
        assert (after[0], after[1][:5]) == ("2/3", f"{0.75 - place / 8:.3f}")
        assert f"{name}: seed 2 failed: {name}" in texts
    (fence,) = [token for token in tokens if token.type == "fence"]
    assert fence.content.splitlines()[1::2] == [row.command for row in odd.boards[0].rows]


def test_latex_escapes_names(odd):
    latex = as_latex(odd)
    assert (
        r"& \textless{}b\textgreater{}x\textless{}/b\textgreater{} & 2/3 & \textbf{0.750} " in latex
    )
    assert r"1--6 tie & a\_b\textbar{}c\&d & 2/3" in latex
    assert r"& \textbf{$-$0.250} " in latex


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext on PATH",
)
@pytest.mark.slow
def test_latex_compiles_and_shows_the_names(odd, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{as_latex(odd)}\\end{{document}}")
    for command in (["pdflatex", "-halt-on-error", "paper.tex"], ["pdftotext", "paper.pdf"]):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    text = (tmp_path / "paper.txt").read_text()
    # The default font draws an underscore as a rule.
    assert all(name in text for name in ("<b>x</b>", "=1+1", "b|c&d", "5% #{y}", "--z"))


def test_the_picture_shows_means_intervals_and_names(odd):
    figure = draw(odd)
    figure.savefig(io.BytesIO())
    axes = figure.axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ODD_NAMES
    assert [list(line.get_xdata()) for line in axes.lines[1:3]] == [[0.5, 1], [0.75]]


@pytest.mark.parametrize("padding", [30, 300])
def test_rows_that_differ_in_the_middle_of_a_long_name_differ_in_the_picture(tmp_path, padding):
    runs = [made_run(f"{'a' * padding} {norm} {'z' * padding}") for norm in ("layer", "none")]
    figure = draw(build_leaderboard(store(tmp_path, *runs)))
    labels = [each.get_text() for each in figure.axes[0].get_yticklabels()]
    assert len(set(labels)) == 2
    assert any("layer" in each for each in labels) == (padding == 30)
    assert max(len(line) for each in labels for line in each.splitlines()) < 55


def test_control_characters_are_spelled_out(tmp_path):
    built = build_leaderboard(store(tmp_path, made_run("a\n```\x1b[2J\ud800")))
    for path in built.write(tmp_path)[:3]:
        assert b"\x1b" not in path.read_bytes()
        assert "x1b" in path.read_text()
    assert r"a\n```\x1b[2J\ud800" in built.summary()
    assert built.boards[0].rows[0].command is None


def test_newer_columns_of_the_csv_follow_the_command(odd):
    assert ",wall_seconds,command," in as_csv(odd).splitlines()[0]
