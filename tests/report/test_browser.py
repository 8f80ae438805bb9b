"""Use the pages in headless Chromium, at the widths of a desktop's window and of a phone."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.datasets import make_blobs

from symdis import Dissimilarity, DissimilarityClustering

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP_WIDTH, PHONE_WIDTH = 1200, 360
TIMEOUT_MS = 30_000

# Returns the viewport coordinates of a point of the first glyph in a chart.
LOCATE_POINT = """(chart, [x, y]) => {
  chart.scrollIntoView({block: "center"});
  const view = [...Bokeh.index].find(view => chart.contains(view.el)), box = view.el.getBoundingClientRect();
  return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)];
}"""
LIST_TICK_LABELS = """chart => {
  const axis = [...Bokeh.index].find(view => chart.contains(view.el)).model.yaxes[0];
  return [...axis.major_label_overrides.values()].map(label => [label.type, label.text]);
}"""
LIST_OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll(".formula, .explorer, .chart")]
  .filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.className || node.tagName)"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """`open_report(html, width)` returns a browser page. Any request or console error fails the test."""
    page = browser.new_page(has_touch=True)
    page.set_default_timeout(TIMEOUT_MS)
    url, problems = (tmp_path / "report.html").as_uri(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))

    def open_page(html, width):
        (tmp_path / "report.html").write_text(html, "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        wait_for_charts(page)
        return page

    yield open_page
    page.close()
    assert not problems


def wait_for_charts(page):
    expect(page.locator(".chart[aria-busy=true], .chart:visible:not([aria-busy])")).to_have_count(0)


def read_partition(page, index=0):
    return page.evaluate("JSON.parse(document.getElementById('partitions').textContent)")[index]


def locate_isolated_marker(page, label, candidate_index=0):
    """Return the index and the viewport coordinates of the marker of `label` that is farthest from any other."""
    data = read_partition(page, candidate_index)["maps"][0]
    points = np.column_stack([data["x"], data["y"]])
    neighbor_distances = np.sort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1]
    index = int(np.where(np.equal(data["label"], label), neighbor_distances, -1).argmax())
    return index, page.locator("[data-map] .chart:visible").evaluate(LOCATE_POINT, points[index].tolist())


def expand_details(page):
    for summary in page.locator("#details summary").all():
        summary.dispatch_event("click")
    wait_for_charts(page)


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_controls_select_clusters_and_columns(open_report, mixed_case, mixed_page, width):
    model, frame = mixed_case
    page = open_report(mixed_page.html, width)
    profile = page.locator("[data-profile]:visible")
    expect(profile).to_contain_text("Cluster 0")
    page.locator("#clusters button:visible", has_text="Cluster 2").click()
    expect(profile).to_contain_text(f"Cluster 2 {(model.labels_ == 2).sum()} rows")
    expect(profile).to_be_in_viewport()

    index, position = locate_isolated_marker(page, label=1)
    if width == PHONE_WIDTH:
        page.touchscreen.tap(*position)
    else:
        page.mouse.click(*position)
    expect(profile).to_contain_text("Cluster 1")
    names = read_partition(page)["maps"][0]["names"][index]
    expect(page.locator("output:visible")).to_have_text(f"Cluster 1: {len(names)} similar rows, {', '.join(names)}")
    assert set(names) <= set(frame["owner"][model.labels_ == 1])

    link = profile.locator("a").last
    column_name = link.inner_text()
    link.click()
    expect(page.locator("[data-ranges] select:visible")).to_have_value(column_name)
    page.locator("[data-map] select:visible").select_option(index=1)
    expect(page.locator("#proofs table")).to_be_hidden()
    expand_details(page)
    expect(page.locator("#proofs table")).to_be_visible()
    expect(page.locator(".chart:visible > .bk-Figure")).to_have_count(4)
    assert page.evaluate(LIST_OVERFLOWING) == []


def test_candidate_switch_replaces_clusters_and_map(open_report, candidates_case):
    model, frame, parsed_page = candidates_case
    labels = model.get_candidate_labels()[1]
    page = open_report(parsed_page.html, PHONE_WIDTH)
    page.get_by_role("button", name="Candidate 1").click()
    wait_for_charts(page)
    expect(page.locator("#clusters button:visible")).to_have_count(labels.nunique())
    expect(page.locator(".banner:visible")).to_contain_text("candidate 1")
    expect(page.locator("#formula")).to_be_hidden()
    index, position = locate_isolated_marker(page, label=1, candidate_index=1)
    page.mouse.move(*position)
    names = read_partition(page, 1)["maps"][0]["names"][index]
    expect(page.locator(".tooltip:visible > div")).to_have_text(["Cluster 1", f"{len(names)} similar rows", *names])
    assert set(names) <= set(frame["owner"][labels.index[labels == 1]])
    assert page.evaluate(LIST_OVERFLOWING) == []
    page.get_by_role("button", name="Back").click()
    expect(page.locator("#clusters button:visible")).to_have_count(model.n_clusters_)
    expect(page.locator("#formula")).to_be_visible()


def test_many_view_page_draws_every_chart(open_report, many_view_page):
    page = open_report(many_view_page.html, PHONE_WIDTH)
    expand_details(page)
    expect(page.locator(".chart:visible > .bk-Figure")).to_have_count(4)
    assert page.evaluate(LIST_OVERFLOWING) == []


def test_markup_in_names_stays_text(open_report, special_names_case, special_names_page):
    model, frame = special_names_case
    # Without the Content-Security-Policy, an unescaped name would execute and change the title.
    html = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', "", special_names_page.html)
    page = open_report(html, PHONE_WIDTH)
    index, position = locate_isolated_marker(page, label=0)
    page.mouse.move(*position)
    names = read_partition(page)["maps"][0]["names"][index]
    assert set(names) <= set(frame["<i>id"])
    title = f"0 · {model.cluster_names_[0]}"
    expect(page.locator(".tooltip > div")).to_have_text([title, f"{len(names)} similar rows", *names])

    chart = page.locator("[data-ranges] .chart")
    assert chart.evaluate(LIST_TICK_LABELS)[1] == ["PlainText", f"1 · {model.cluster_names_[1]}"]
    page.mouse.move(*chart.evaluate(LOCATE_POINT, [read_partition(page)["columns"][0]["quantiles"][0][2], 0]))
    expect(chart.page.locator(".tooltip:visible", has_text="Median")).to_contain_text(title)
    assert "clusters" in page.title() and page.locator("img").count() == 0
    assert page.evaluate(LIST_OVERFLOWING) == []


def test_long_formula_and_sixty_clusters_fit_both_widths(open_report, parse_report):
    X = make_blobs(360, 8, centers=60, random_state=0)[0]
    text = " + ".join(f"1.{index}3*d{index} + 0.{index}17*max(d{index}, d{7 - index})" for index in range(8))
    model = DissimilarityClustering(Dissimilarity.parse(text), clusterer="kmeans", n_clusters=60).fit(X)
    page = open_report(parse_report(model, X).html, DESKTOP_WIDTH)
    line_counts = []
    for width in DESKTOP_WIDTH, PHONE_WIDTH:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(f"() => !({LIST_OVERFLOWING})().length")
        line_counts.append(page.locator(".formula mtr:visible").count())
    assert 1 < line_counts[0] < line_counts[1]
