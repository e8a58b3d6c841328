"""The page, in headless Chromium."""

import shutil
from types import SimpleNamespace

import pytest

from sequoia.reports.leaderboard import build_leaderboard
from sequoia.reports.page import as_html
from tests.reports.made_runs import (
    ODD_NAMES,
    made_run,
    seeds_of,
    simulated_run,
    store,
    store_failure,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
# As text, "-" and "10" would sort elsewhere than as numbers.
SECONDS = [9.0, 1200.0, 10.0, 80.0, 0.5, 100.0]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    folder = tmp_path_factory.mktemp("page")
    for place, name in enumerate(ODD_NAMES):
        scores = [0.5 - place / 10, 1 - place / 10]
        store(folder, *seeds_of(name, scores, wall_seconds=SECONDS[place]))
    store_failure(folder / "failed", made_run("broken"), ODD_NAMES[3])
    store(folder, simulated_run("many", 0, 0.5, tasks=12, setting={"name": f"z{ODD_NAMES[0]}"}))
    leaderboard = build_leaderboard(folder)
    path = folder / "leaderboard.html"
    path.write_text(as_html(leaderboard), encoding="utf-8")

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page, requests, complaints = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.goto(path.as_uri())
        yield SimpleNamespace(
            page=page,
            url=path.as_uri(),
            requests=requests,
            complaints=complaints,
            board=leaderboard.boards[0],
        )
        browser.close()


def names_in(page):
    return page.locator("#board0 .ranking tbody td:nth-child(2)").all_inner_texts()


def test_it_loads_nothing_and_raises_nothing(opened):
    assert [url for url in opened.requests if not url.startswith("data:")] == [opened.url]
    # A load that the page's policy blocked would be here.
    assert opened.complaints == []


def test_names_stay_text(opened):
    page = opened.page
    assert sorted(names_in(page)) == sorted([*ODD_NAMES, "broken"])
    assert page.locator("#board0 summary").all_inner_texts() == [*ODD_NAMES, "broken"]
    assert f"broken: seed 0 failed: {ODD_NAMES[3]}" in page.inner_text("#board0 .notes")
    assert page.inner_text("#board1 h2") == f"z{ODD_NAMES[0]} on toy-v1"
    assert page.locator("#board0 img").count() == 0


def test_columns_sort_by_value_with_absent_figures_last(opened):
    def sorted_by(heading):
        opened.page.locator("#board0").get_by_role("button", name=heading).click()
        return names_in(opened.page)

    quickest_first = [name for _, name in sorted(zip(SECONDS, ODD_NAMES, strict=True))]
    assert sorted_by("Time") == [*quickest_first[::-1], "broken"]
    assert sorted_by("Time") == [*quickest_first, "broken"]
    assert sorted_by("Backward") == [*ODD_NAMES, "broken"]
    assert sorted_by("Method")[-2:] == ["a_b|c&d", "broken"]
    assert sorted_by("Rank") == [*ODD_NAMES, "broken"]


def test_a_row_opens_to_its_matrix_curve_and_command(opened):
    row = opened.page.locator("#board0 details").nth(4)
    assert not row.locator(".command").is_visible()
    row.locator("summary").click()
    row.locator(".command").click()
    assert opened.page.evaluate("getSelection().toString()").strip() == opened.board.rows[4].command
    cells = row.locator(".matrix td").all_inner_texts()
    assert cells == ["0.00", "0.00", "1.00", "0.25", "0.35", "0.35"]
    assert row.locator("polyline").bounding_box()["width"] > 100
    picture = opened.page.locator("#board1 img.matrix")
    assert picture.evaluate("image => [image.naturalWidth, image.naturalHeight]") == [12, 13]


def test_a_curve_lies_where_its_axis_says(opened):
    chart = opened.page.locator("#board0 .chart").first
    heights = chart.locator(".grid").evaluate_all("lines => lines.map(line => line.getBBox().y)")
    labels = chart.locator("text[text-anchor=end]").all_text_contents()
    zero, one = heights[labels.index("0")], heights[labels.index("1")]
    drawn = chart.locator("polyline").first.evaluate("line => [...line.points].map(p => p.y)")
    assert [(y - zero) / (one - zero) for y in drawn] == pytest.approx([0, 0.625, 0.75], abs=1e-3)
    dots = chart.locator("circle.color0").evaluate_all("all => all.map(c => c.cy.baseVal.value)")
    assert dots == drawn


def test_it_fits_a_phone(opened):
    opened.page.set_viewport_size({"width": 380, "height": 700})
    assert opened.page.evaluate("document.documentElement.scrollWidth") == 380
    opened.page.set_viewport_size({"width": 1280, "height": 720})
