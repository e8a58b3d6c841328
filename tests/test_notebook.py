"""The example notebook, on a real kernel."""

from pathlib import Path

import pytest

from sequoia.experiments import load_runs

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOK = Path(__file__).parents[1] / "examples" / "notebook.ipynb"


@pytest.mark.parametrize("steps", ["10_240", pytest.param("40_960", marks=pytest.mark.slow)])
def test_it_ends_in_a_table_and_a_figure_and_no_cell_is_flooded(steps, tmp_path):
    notebook = nbformat.reads(NOTEBOOK.read_text().replace("40_960", steps), 4)
    updates = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *others):
            if message["msg_type"] in ("display_data", "update_display_data"):
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *others)

    Client(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    cells = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    _, run, grid, (board,), (figure,), (frame,), (latex,) = cells

    assert any(line.startswith("[6/6] ") for line in updates)
    for *progress, _ in (run, grid):
        assert [each.get("data") for each in progress] in ([], [{"text/plain": ""}])
    assert run[-1].data["text/html"].count("<img") == 2
    assert "6 of 6 runs finished" in grid[-1].data["text/html"]
    runs = load_runs(tmp_path / "runs" / "notebook")
    mean = runs[runs.method == "ppo+Halfway"].final_performance.mean()
    assert all(text in board.data["text/html"] for text in (">Halfway<", f">{mean:.3f} [", "<img"))
    assert "image/png" in figure.data
    assert "ppo+Halfway" in frame.data["text/html"]
    assert r"\begin{tabular}" in latex.text
    assert (tmp_path / "runs" / "notebook" / "task_curves.pdf").read_bytes().startswith(b"%PDF")
