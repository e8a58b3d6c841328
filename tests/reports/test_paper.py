"""What goes into a paper: chosen and renamed rows, LaTeX, the summary and the figures."""

import io
import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import build_leaderboard
from sequoia.reports.comparisons import compare, files_of
from sequoia.reports.latex import as_latex
from sequoia.results.statistics import mean_band, mean_interval, stratified_mean_interval
from tests.reports.made_runs import (
    ODD_NAMES,
    made_run,
    record,
    run_of,
    seeds_of,
    simulated_run,
    store,
)

NOISE = np.array([-0.02, -0.01, 0, 0.01, 0.02])
NAMES = [r"$\frac{", "=1+1", "<b>", "_hidden", "λ = 10%"]


def sized(size):
    return {"costs": {"state_bytes": size}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`late` learns the first task only after it has left it, so it forgets least."""
    runs = [*seeds_of("best", 0.9 + NOISE, **sized(2_000_000))]
    runs += [*seeds_of("tied", 0.89 + NOISE, **sized(50_000)), *seeds_of("worst", 0.2 + NOISE)]
    runs += [run_of("late", s, [[0, 0], [0, 0], [x, x]]) for s, x in enumerate(0.5 + NOISE)]
    return store(tmp_path_factory.mktemp("paper"), *runs)


def rows_of(latex):
    body = latex.partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    return [line.partition(r" \\")[0].split(" & ") for line in body.splitlines()]


def test_chosen_columns_have_intervals_and_the_best_and_its_ties_in_bold(folder):
    (board,) = build_leaderboard(folder, rename={"best": "Ours"}).boards
    latex = board.to_latex(columns=["final_performance", "forgetting", "state_bytes"])
    assert r"Method & Final performance & Forgetting & State \\" in latex
    rows = rows_of(latex)
    assert [[cell.partition(" {")[0] for cell in row] for row in rows] == [
        ["Ours", r"\textbf{0.900}", "0.050", "2 MB"],
        ["tied", r"\textbf{0.890}", "0.055", "50 kB"],
        ["late", "0.500", r"\textbf{$-$0.250}", "--"],
        ["worst", "0.200", "0.400", "--"],
    ]
    for row, cells in zip(board.rows, rows, strict=True):
        figure = row.metrics["forgetting"]
        assert f"[{figure.low:.3f}, {figure.high:.3f}]" in cells[2].replace("$-$", "-")
    assert "means over 5 seeds" in latex
    assert "IQM" not in latex
    assert r"\label{tab:incremental-rl:toy-v1}" in latex


def test_a_row_that_lacks_seeds_cannot_hide_it(tmp_path):
    store(tmp_path, *seeds_of("a", [0.1, 0.2, 0.3]), *seeds_of("b", [0.8, 0.9]))
    rows = rows_of(as_latex(build_leaderboard(tmp_path), ["forgetting"]))
    assert [row[:2] for row in rows] == [["b", "2/3"], ["a", "3/3"]]


def test_rows_are_chosen_and_renamed_by_label_or_by_method(tmp_path):
    for strength in (1, 2, 3):
        store(tmp_path, *seeds_of("m", [strength / 4], options={"s": strength}))
    store(tmp_path, *seeds_of("ppo", [0.1]))

    def labels(**choice):
        return [row.label for row in build_leaderboard(tmp_path, **choice).boards[0].rows]

    renames = ["m=Mine", "m (m.s=3)=Mine, s=3"]
    assert labels(rename=renames) == ["Mine, s=3", "Mine (m.s=2)", "Mine (m.s=1)", "ppo"]
    assert labels(rows=["ppo", "m (m.s=2)"]) == ["m (m.s=2)", "ppo"]
    assert len(labels(rows="m")) == 3
    for choice, message in [
        ({"rows": ["pop"]}, "Unknown row 'pop'"),
        ({"rename": ["ppo"]}, "OLD=NEW"),
        ({"rename": ["ppo="]}, "must be text"),
        ({"rename": ["ppo=a", "ppo=b"]}, "two names"),
        ({"rename": {"ppo": "m (m.s=1)"}}, "Two rows"),
    ]:
        with pytest.raises(UsageError, match=message):
            labels(**choice)


def test_an_unknown_column_is_refused_and_nothing_is_written(folder, tmp_path, capsys):
    command = ["leaderboard", str(folder), "--output", str(tmp_path / "out")]
    assert main([*command, "--columns", "forgeting"]) == 2
    assert "Did you mean 'forgetting'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_summary_weighs_benchmarks_alike_and_ranks_only_whole_rows(tmp_path):
    other = {"benchmark": record(name="other-v1")}
    store(tmp_path, *seeds_of("a", 0.8 + NOISE), *seeds_of("a", [0.3, 0.4, 0.5], **other))
    store(tmp_path, *seeds_of("b", 0.1 + NOISE), *seeds_of("b", [0.1, 0.11, 0.12], **other))
    store(tmp_path, *seeds_of("lucky", 0.95 + NOISE))
    modified = {"benchmark": record(modified=["cycles"]), "setting": {"cycles": 1}}
    store(tmp_path, *seeds_of("a", [0.0], **modified))
    for name in ("cycles", "score"):
        twin = {"benchmark": record(name="twice-v1", modified=[name])}
        store(tmp_path, *seeds_of("a", [0.0], **twin))
    built = build_leaderboard(tmp_path)
    assert "one board with normalised scores: twice-v1." in built.summary()
    (overall,) = built.overalls
    assert [(row.label, row.rank) for row in overall.rows] == [
        ("a", (1, 1)),
        ("b", (2, 2)),
        ("lucky", None),
    ]
    mean = overall.rows[0].mean
    assert mean.estimate == pytest.approx(0.6)
    assert 0.54 <= mean.low < 0.56 < 0.64 < mean.high <= 0.66
    assert "incremental_rl over 2 benchmarks" in built.summary()
    assert r"Method & other-v1 & toy-v1 & Mean \\" in as_latex(built)


def test_a_stratified_interval_covers_the_true_mean_about_95_times_in_100():
    generator = np.random.default_rng(0)
    found = [
        stratified_mean_interval([generator.normal(0, 1, 8), generator.normal(10, 3, 8)])
        for _ in range(150)
    ]
    assert 0.9 <= np.mean([each.low <= 5 <= each.high for each in found]) < 1


def test_a_band_is_the_interval_of_each_point():
    table = np.random.default_rng(1).normal(size=(7, 3))
    each = [list(vars(mean_interval(column.tolist())).values()) for column in table.T]
    assert np.transpose(mean_band(table)) == pytest.approx(np.array(each))


def test_the_figures_show_the_boards_figures(folder):
    (board,) = build_leaderboard(folder).boards
    figures = board.make_plots()
    assert {each.get_figwidth() for each in figures.values()} == {3.25}
    (axes,) = figures["curves"].axes
    *lines, boundary = axes.lines
    assert (list(lines[0].get_xdata()), boundary.get_xdata()[0]) == ([0, 1000, 2000], 1000)
    assert lines[0].get_ydata() == pytest.approx([0, 0.625, 0.9])
    ends = {y for x, y in axes.collections[0].get_paths()[0].vertices if x == 2000}
    assert sorted(ends) == pytest.approx([board.rows[0].mean.low, board.rows[0].mean.high])
    assert len({line.get_marker() for line in lines}) == len(lines) == 4

    first, second = (panel.lines[0].get_ydata() for panel in figures["task_curves"].axes)
    assert [*first, *second] == pytest.approx([0, 1, 0.9, 0, 0.25, 0.9])
    shares = figures["profile"].axes[0].lines[2]
    assert np.interp([0.4, 0.505, 0.6], *shares.get_data()) == pytest.approx([1, 0.4, 0], abs=0.1)
    dots = [line.get_xydata()[0] for line in figures["memory"].axes[0].lines]
    assert np.ravel(dots) == pytest.approx([2e6, 0.9, 5e4, 0.89])
    assert "worst (no size to show)" in [x.get_text() for x in figures["memory"].legends[0].texts]


def test_a_hundred_tasks_and_long_names_stay_within_the_figure(tmp_path):
    name = "ppo+a_strategy_with_a_long_name " * 3
    store(tmp_path, *(simulated_run(x, 0, 0.5, 100) for x in (name.strip(), "ppo")))
    figures = build_leaderboard(tmp_path).boards[0].make_plots()
    assert figures["task_curves"].axes[0].collections[0].get_array().shape == (100, 100)
    for figure in figures.values():
        box = figure.get_tightbbox()
        assert min(box.x0, box.y0, 3.25 - box.x1, figure.get_figheight() - box.y1) > -0.02
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    for benchmark in (record(name=NAMES[0]), record(name=ODD_NAMES[2])):
        for place, name in enumerate(NAMES):
            store(folder, *seeds_of(name, [1 - place / 8, 0.5], benchmark=benchmark, **sized(99)))
    return build_leaderboard(folder)


def test_names_stay_text_in_figures_and_in_a_notebook(odd):
    figure = compare(odd.boards[0], "curves", titled=True)
    figure.savefig(io.BytesIO(), format="pdf")
    assert [text.get_text() for text in figure.legends[0].texts] == NAMES
    html = odd._repr_html_()
    assert ("<b>" in html, "&lt;b&gt;" in html, "mathjax_ignore" in html) == (False, True, True)


def test_a_row_keeps_its_style_from_board_to_board(tmp_path):
    other = {"benchmark": record(name="other-v1")}
    store(tmp_path, *seeds_of("a", [0.9]), *seeds_of("b", [0.1]))
    store(tmp_path, *seeds_of("a", [0.1], **other), *seeds_of("b", [0.9], **other))
    first, second = ({r.label: r.style for r in x.rows} for x in build_leaderboard(tmp_path).boards)
    assert first == second == {"b": 0, "a": 1}


def test_the_pdf_has_a_page_for_each_board_and_no_bitmap_font(odd):
    pdf = files_of(odd.boards, "profile")["profile.pdf"]
    assert (len(re.findall(rb"/Type /Page\b", pdf)), b"/Type3" in pdf) == (2, False)
    assert b"CreationDate" not in pdf


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and pdftotext on PATH")
@pytest.mark.slow
@pytest.mark.parametrize("columns", [[], ["final_performance", "forgetting"]])
def test_latex_compiles_within_the_margins_and_shows_the_names(odd, columns, tmp_path):
    odd.write(tmp_path, columns=columns)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{leaderboard}\includegraphics[page=2]{curves}\end{document}"
    )
    for command in (["pdflatex", "-halt-on-error", "paper.tex"], ["pdftotext", "paper.pdf"]):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    text = (tmp_path / "paper.txt").read_text()
    assert all(text.count(name) >= 4 for name in (r"$\frac{", "=1+1", "<b>", "λ = 10%"))
    assert "Overfull" not in (tmp_path / "paper.log").read_text()


def test_no_boundary_is_drawn_that_only_some_seeds_had(tmp_path):
    for seed, (order, start) in enumerate([([0, 1], 1000), ([1, 0], 1500)]):
        shuffled = {"setting": {"task_order": "shuffled"}, "task_order": order}
        store(tmp_path, made_run("a", seed, seed / 2, task_starts=[0, start], **shuffled))
    (board,) = build_leaderboard(tmp_path).boards
    assert board.rows[0].seeds == [0, 1]
    (curve,) = compare(board, "curves").axes[0].lines
    assert list(curve.get_xdata()) == [0, 2000]
    assert not any(panel.patches for panel in compare(board, "task_curves").axes)


def test_a_figure_saved_from_python_has_plain_numbers_and_no_bitmap_font(folder):
    with matplotlib.rc_context({"axes.formatter.use_mathtext": True}):
        figure = compare(build_leaderboard(folder).boards[0], "curves")
        figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()
    assert not any("$" in text.get_text() for text in figure.findobj(Text))


def test_the_caption_says_why_a_row_with_another_batch_size_is_bold(tmp_path):
    store(tmp_path, *seeds_of("a", [0.9]), *seeds_of("b", [0.1], setting={"batch_size": 8}))
    (board,) = build_leaderboard(tmp_path).boards
    told = "In Online performance, each batch size has its own best: it is 4 for a; 8 for b."
    assert told in board.to_latex(columns=["mean", "online_performance"])
    assert "its own best" not in board.to_latex(columns=["mean", "forgetting"])


def test_every_greek_letter_and_the_usual_signs_need_no_more_than_pdflatex(tmp_path):
    greek = "".join(chr(at) for at in [*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)] if at != 0x3A2)
    store(tmp_path, *seeds_of(f"{greek} ϵ ≥ \N{MINUS SIGN}∞", [0.5]))
    latex = as_latex(build_leaderboard(tmp_path))
    assert latex.partition("\\end{table*}")[0].isascii()
    assert r"$\epsilon$ $\geq$ $-$$\infty$" in latex


def test_a_long_name_takes_several_lines_and_does_not_shrink_the_table(tmp_path):
    store(tmp_path, *seeds_of(f"{'a' * 30} {'b' * 30}_", [0.5]))
    latex = as_latex(build_leaderboard(tmp_path), ["mean"])
    assert rf"{'a' * 30}\\\ {'b' * 30}\_\end{{tabular}} & \textbf{{0.500}}" in latex
