import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import symdis
from symdis import report
from symdis.report.diagnostics import ModelDiagnostics

SPECIAL_NAMES = [
    "<script>document.title='run'</script>",
    r"$\frac{a}{b$ cost $",
    "体重 الطول ύψος",
    '_a & "b" --> {{ 7 * 7 }}',
    "a long name " * 30,
]
SPECIAL_CELLS = ["<img src=x onerror=\"document.title='run'\">", "=1+$a$", "</td></table>"]


class ParsedPage(HTMLParser):
    """A page's text, its chart data, its tags with their attributes, and its tables by section."""

    def __init__(self, page):
        super().__init__()
        self.html, self.tags, self.tables = page, [], {}
        self._text, self._section, self._in_cell = [], None, False
        self.partitions = json.loads(re.search(r'id="partitions">(.*?)</script>', page)[1])
        self.markup = page.partition("<script>")[0]  # without the scripts, which end the page
        self.feed(self.markup)
        self.text = " ".join("".join(self._text).split())
        self.headline = page.split("<h1>")[1].split("</h1>")[0]
        self.sections = list(self.tables)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("section", "details") and "id" in dict(attributes):
            self._section = self.tables.setdefault(dict(attributes)["id"], [])
        elif tag == "table":
            self._section.append([])
        elif tag == "tr":
            self._section[-1].append([])
        elif tag in ("td", "th"):
            self._section[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._in_cell = False

    def handle_data(self, data):
        self._text.append(data)
        if self._in_cell:
            self._section[-1][-1][-1] += data


@pytest.fixture(scope="session")
def parse_report():
    """`parse_report(model, X, **options)` returns a `ParsedPage`. It skips the slow resampling unless `resample`."""

    def parse_page(model, X, *, resample=False, **options):
        with pytest.MonkeyPatch.context() as patch:
            if not resample:
                patch.setattr(ModelDiagnostics, "stability", None)
            return ParsedPage(report.html(model, X, **options))

    return parse_page


@pytest.fixture(scope="session")
def mixed_case():
    """A model and its table of three clusters, with text, an id, a constant, missing values and an all-missing row."""
    X, y = make_blobs([60, 40, 20], centers=[[0, 0, 0], [9, 0, 9], [0, 9, 9]], random_state=0)
    frame = pd.DataFrame(X, columns=["width", "depth", "mass"]).assign(
        kind=np.array(["ash", "birch", "cedar"])[y],
        owner=[f"person {index}" for index in range(120)],
        row_id=range(120),
        year=2020,
    )
    frame.loc[[3, 4], "mass"] = np.nan
    frame.loc[7, ["width", "depth", "mass"]] = np.nan
    return symdis.EvolvedClustering(3, generations=3, numeric_only=True, random_state=0).fit(frame), frame


@pytest.fixture(scope="session")
def many_view_case(mixed_case):
    tables = {"plan": mixed_case[1][["width", "depth", "kind"]], "load": mixed_case[1][["mass", "kind"]]}
    return symdis.ManyViewClustering(3, exclude=["kind"], random_state=0).fit(tables), tables


@pytest.fixture(scope="session")
def special_names_case():
    """A model and its table, whose names and cells contain HTML, LaTeX and template syntax."""
    X, y = make_blobs(60, len(SPECIAL_NAMES), centers=3, random_state=0)
    frame = pd.DataFrame(X, columns=SPECIAL_NAMES).assign(**{"<b>kind": np.array(SPECIAL_CELLS)[y]})
    frame["<i>id"] = [f"</script><!--<img src=x> @x $y {index}" for index in range(60)]
    model = symdis.DissimilarityClustering(clusterer="kmeans", n_clusters=3).fit(frame)
    return model.rename_clusters({0: SPECIAL_CELLS[0], 1: "$$a^2$$ <b>"}), frame


@pytest.fixture(scope="session")
def mixed_page(mixed_case, parse_report):
    options = {"title": "trees.csv", "truth": mixed_case[1]["kind"], "notes": ["Two title rows were skipped."]}
    return parse_report(*mixed_case, resample=True, describe=["owner"], **options)


@pytest.fixture(scope="session")
def many_view_page(many_view_case, parse_report):
    return parse_report(*many_view_case, resample=True, describe=["kind"])


@pytest.fixture(scope="session")
def special_names_page(special_names_case, parse_report):
    return parse_report(*special_names_case, title="<i>a\udcff.csv", describe=["<b>kind", "<i>id"], notes="<script>")


@pytest.fixture(scope="session")
def candidates_case(parse_report):
    """A model with several candidates, its table, and its page, for which no further formula may be evolved."""
    X, y = make_blobs(160, centers=[[0, 0], [0, 9], [40, 0], [40, 9]], random_state=0)
    frame = pd.DataFrame(X, columns=["width", "depth"]).assign(
        batch=np.array(["even", "odd"])[y % 2], owner=[f"person {index}" for index in range(160)]
    )
    model = symdis.EvolvedClustering(generations=0, exclude=["batch"], random_state=0).fit(frame)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("symdis.evolution.search.evolve_formulas")
        return model, frame, parse_report(model, frame, describe=["batch", "owner"])
