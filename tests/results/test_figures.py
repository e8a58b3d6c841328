"""The figures' margins are set by hand, so matplotlib's own measure checks them."""

import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from sequoia.results.notebook import png_of
from sequoia.results.plots import learning_curves
from sequoia.results.records import TrainingCurve
from tests.results.by_hand import SCORES, benchmark, episodes, many, worked


def wide_numbers():
    results = worked(
        test_returns=episodes([[-12_345 * each for each in row] for row in SCORES]),
        training_curves=[TrainingCurve([100 * j + 50], [-0.000_12 * j], [1]) for j in range(3)],
    )
    results.config["method"]["name"] = "ppo" + "+a_long_name" * 12
    return results


@pytest.mark.parametrize(
    "results",
    [worked(benchmark=benchmark(), dormant_shares=[0, 0.5, 1]), wide_numbers(), many(12)],
)
def test_all_text_is_in_sight_and_no_two_parts_overlap(results):
    for name, figure in results.make_plots().items():
        boxes = [each.get_tightbbox() for each in (*figure.axes, *figure.legends, *figure.texts)]
        for box in boxes:
            assert figure.bbox.contains(*box.min), name
            assert figure.bbox.contains(*box.max), name
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), name
        for axis in (each for axes in figure.axes for each in (axes.xaxis, axes.yaxis)):
            numbers = [text.get_window_extent() for text in axis.get_ticklabels()]
            label = axis.label.get_window_extent()
            assert not (axis.label.get_text() and label.count_overlaps(numbers)), name


def test_the_quick_png_is_the_picture_that_matplotlib_saves():
    figure, saved = learning_curves(worked()), io.BytesIO()
    figure.savefig(saved, format="png")
    quick = Image.open(io.BytesIO(png_of(figure)))
    np.testing.assert_array_equal(quick, Image.open(saved).convert("RGB"))
