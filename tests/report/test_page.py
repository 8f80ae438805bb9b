import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

import symdis
from symdis import Dissimilarity, DissimilarityClustering, EvolvedClustering, ManyViewClustering, report
from symdis.estimators.evolved import CountCappedWarning, NoStructureWarning
from symdis.report.assessment import assess_result
from symdis.report.single_table import SingleTableDiagnostics
from symdis.report.stability import STABLE_THRESHOLD

GAUSSIAN = np.random.default_rng(0).normal(size=(200, 4))
BLOBS = make_blobs(90, 4, centers=3, random_state=0)[0]


@pytest.fixture
def page(mixed_page):
    return mixed_page


def test_single_table_page_has_every_section(page):
    assert page.headline == "3 stable clusters"
    assert [section for section in page.sections if section != "candidates"] == [
        *("clusters", "map", "profiles", "crosstabs", "formula", "columns"),
        *("details", "stability", "baseline", "clusterer", "proofs", "search", "terms"),
    ]
    assert "math" in dict(page.tags)
    assert "trees.csv" in page.text and "Two title rows were skipped." in page.text


def test_page_lists_columns_and_missing_values(page):
    for expected_text in (
        "3 in all: width, depth and mass.",
        "kind and owner (text)",
        "row_id (an id)",
        "year (constant)",
        "5 values are missing, in 3 rows and 3 columns, most in mass (3). No row was dropped.",
        "1 row cannot be assigned, since every searched column is missing.",
    ):
        assert expected_text in page.text


def test_table_values_match_pandas(mixed_case, page):
    model, frame = mixed_case
    assert [int(row[1]) for row in page.tables["clusters"][0][1:]] == [
        *np.bincount(model.labels_[model.labels_ >= 0]),
        1,
    ]
    counts = {
        name: [int(cell.split()[-1].replace("·", "0")) for cell in cells]
        for name, *cells in page.tables["crosstabs"][0][1:]
    }
    merged_labels = np.where(model.labels_ < 0, np.bincount(model.labels_ + 1).argmax() - 1, model.labels_)
    assert counts == pd.crosstab(frame["kind"], merged_labels).T.to_dict("list")
    for name, *cells in page.tables["profiles"][0][1:]:
        medians = frame[name].groupby(model.labels_).median().loc[0:].tolist()
        assert [float(cell.replace("−", "-")) for cell in cells[:-1]] == pytest.approx(medians, abs=0.3)
    for cluster in model.describe().itertuples():
        assert cluster.description in page.text
        assert f"{cluster.rule} It finds {cluster.recall:.0%} of this cluster, and {cluster.precision:.0%}" in page.text
        markers = model.rank_features().query(f"cluster == {cluster.Index}")
        assert [row[0] for row in page.tables["map"][cluster.Index][1:]] == markers["column"].tolist()
    assert f"{adjusted_rand_score(frame['kind'], model.labels_):.2f}agreement with the true labels" in page.text


def test_excluded_columns_appear_only_if_described(mixed_case, parse_report):
    model, frame = mixed_case
    assert "person" not in parse_report(model, frame).markup
    page = parse_report(model, frame.assign(age=np.arange(120) // 2), describe=["owner", "age", "kind"])
    member_lists = re.findall(r"<bdi>owner</bdi>:</b> (.*?)</p>", page.markup)
    for cluster in model.clusters_:
        assert re.split(", | and ", member_lists[cluster]) == frame["owner"][model.labels_ == cluster].tolist()
    header, *rows = page.tables["clusters"][0]
    means = [float(row[header.index("Average age")]) for row in rows[:3]]
    assert means == pytest.approx([np.mean(np.flatnonzero(model.labels_ == label) // 2) for label in range(3)], abs=2)
    assert "age" in [row[0].split()[0] for row in page.tables["profiles"][0]]
    assert {row[0] for row in page.tables["crosstabs"][0][1:]} == {"ash", "birch", "cedar"}
    with pytest.raises(ValueError, match="no column named 'onwer' to describe"):
        report.html(model, frame, describe="onwer")


def test_page_has_no_external_resource_or_broken_link(page):
    targets = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert not {"link", "img", "image", "iframe", "object"} & set(dict(page.tags))
    for _, attributes in page.tags:
        assert {value for name, value in attributes.items() if name.endswith(("href", "src"))} <= targets


def test_many_view_page_has_every_section(many_view_page):
    page = many_view_page
    assert page.sections == [
        *("clusters", "map", "profiles", "crosstabs", "views", "columns"),
        *("details", "stability", "baseline", "front", "search", "terms"),
    ]
    assert "width [plan], depth [plan] and mass [load]" in page.text
    assert len(page.tables["crosstabs"]) == 1  # both tables hold the same text column


@pytest.mark.parametrize("case", ["mixed_case", "many_view_case"])
def test_loaded_model_gives_the_same_page(case, request, tmp_path):
    model, X = request.getfixturevalue(case)
    model.save(tmp_path / "model.json")
    report.write(symdis.load(tmp_path / "model.json"), X, tmp_path / "report.html")
    is_equal = (tmp_path / "report.html").read_text("utf-8") == report.html(model, X)  # a diff would take minutes
    assert is_equal


def test_page_imports_no_plotting_package():
    code = (
        "import sys, symdis; from symdis import report; X = [[x % 2 + x / 99] for x in range(20)]; "
        "report.html(symdis.DissimilarityClustering(clusterer='kmeans', n_clusters=1).fit(X), X); "
        "assert not {'matplotlib', 'bokeh'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def test_special_characters_are_escaped(special_names_case, special_names_page):
    (model, frame), page = special_names_case, special_names_page
    assert [attributes["type"] for tag, attributes in page.tags if tag in ("script", "img")] == ["application/json"]
    for text in (
        *frame.columns[:4],
        "<b>kind",
        *frame["<b>kind"].unique(),
        "<i>a .csv",
        *model.cluster_names_.values(),
    ):
        assert text in page.text
    assert page.html.count("</script") == page.html.count("<script") and "<!--" not in page.html


def test_equal_medians_have_no_color_whatever_the_means(parse_report):
    frame = pd.DataFrame(
        {"position": np.repeat([0, 99], 40) + np.arange(80) / 99, "tail": [*range(90, 105)] + [7] * 65}
    )
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=2, columns=["position"]).fit(frame)
    markup = parse_report(model, frame, describe="tail").markup
    assert "<bdi>tail</bdi></a></th><td>7</td><td>7</td><td>7</td>" in markup
    assert "<bdi>position</bdi></a></th><td style=" in markup


def test_ordinal_levels_and_adjustment_are_named(parse_report):
    frame = pd.DataFrame(BLOBS[:60], columns=list("abcd")).assign(site=["east", "west"] * 30)
    frame["size"] = np.where(frame["a"] > frame["a"].median(), "large", "small")
    options = {"clusterer": "kmeans", "n_clusters": 2, "ordinal": {"size": ["small", "medium", "large"]}}
    page = parse_report(DissimilarityClustering(adjust_for=["site"], **options).fit(frame), frame)
    assert {row[0]: set(row[1:3]) for row in page.tables["profiles"][0]}["size"] == {"small", "large"}
    assert "The effect of site was removed" in page.text


@pytest.mark.filterwarnings("ignore:No cluster structure")
@pytest.mark.parametrize(
    "model", [EvolvedClustering(generations=2, random_state=0), ManyViewClustering(random_state=0)]
)
def test_no_structure_is_the_headline_and_cluster_sections_are_omitted(model, parse_report):
    page = parse_report(model.fit(GAUSSIAN), GAUSSIAN)
    assert page.headline == "No cluster structure found"
    visible_sections = {
        attributes["id"] for tag, attributes in page.tags if tag == "section" and "hidden" not in attributes
    }
    assert visible_sections <= {"candidates", "columns", "map", "details"}


@pytest.mark.parametrize(
    "model", [EvolvedClustering(3, generations=2, random_state=0), ManyViewClustering(3, random_state=0)]
)
def test_clusters_of_a_unimodal_table_fail_the_structure_test(model, parse_report):
    assert parse_report(model.fit(GAUSSIAN), GAUSSIAN).headline == "3 clusters, but little evidence that they are real"


def test_heavy_tail_fails_the_structure_test(parse_report):
    X = np.exp(1.5 * GAUSSIAN)
    assert "little evidence" in parse_report(ManyViewClustering(3, random_state=0).fit(X), X).headline


def test_ambiguous_clusters_are_not_reported_as_stable(parse_report):
    X = make_blobs(300, centers=[[0, 0], [30, 0], [15, 26]], random_state=0)[0]  # any two may be merged
    page = parse_report(DissimilarityClustering(clusterer="kmeans", n_clusters=2).fit(X), X, resample=True)
    assert page.headline in ("2 clusters, partly stable", "2 clusters, but not stable ones")


def test_unstable_model_selection_is_not_reported_as_stable(mixed_case, parse_report, monkeypatch):
    model, frame = mixed_case
    monkeypatch.setattr(SingleTableDiagnostics, "recluster_subsample", lambda _, rows: np.zeros(len(rows), int))
    assert parse_report(model, frame, resample=True).headline == "3 clusters, but not stable ones"


def test_stability_does_not_reuse_the_formula():
    model = EvolvedClustering(2, generations=0, random_state=0)
    with pytest.warns(NoStructureWarning):
        model.fit(GAUSSIAN)
    diagnostics = SingleTableDiagnostics(model, GAUSSIAN)
    assert diagnostics.stability.mean_ari < STABLE_THRESHOLD


def test_top_of_a_range_is_a_warning():
    with pytest.warns(CountCappedWarning):
        model = EvolvedClustering((2, 3), generations=0, random_state=0).fit(BLOBS)
    assessment = assess_result(SingleTableDiagnostics(model, BLOBS), resample=False)
    assert assessment.headline.text == "3 clusters"
    assert assessment.warnings == ["3 is the most clusters that were allowed; more might fit better."]


def test_n_clusters_at_the_upper_bound_is_the_headline(mixed_case, parse_report, monkeypatch):
    monkeypatch.setattr(mixed_case[0], "count_capped_", True)
    assert parse_report(*mixed_case).headline == "3 clusters, the most that the search tries"


def test_per_cluster_radius_is_noted_beside_the_formula(parse_report):
    X = make_blobs(200, centers=[[0, 0], [12, 0]], cluster_std=[0.5, 2], random_state=0)[0]
    names = ("kmeans", "adaptive_kmeans", "mixture")
    pages = [parse_report(DissimilarityClustering(clusterer=name, n_clusters=2).fit(X), X) for name in names]
    assert ["Each cluster has its own" in page.text for page in pages] == [False, True, True]


def test_small_outlier_cluster_is_reported_as_such(parse_report):
    X = np.vstack([GAUSSIAN, GAUSSIAN[:8] + 30])
    page = parse_report(DissimilarityClustering(clusterer="agglomerative", n_clusters=2).fit(X), X)
    assert page.headline == "One main cluster, and 1 small one"


def test_timeout_is_reported_and_skips_stability(parse_report):
    page = parse_report(EvolvedClustering(3, max_time=0).fit(BLOBS), BLOBS, resample=True)
    assert "The search ran out of time." in page.text and "stability" not in page.sections


def test_noise_has_a_table_row(parse_report):
    X = np.vstack([BLOBS, np.random.default_rng(0).uniform(-60, 60, (4, 4))])
    model = DissimilarityClustering(clusterer="hdbscan").fit(X)
    assert parse_report(model, X).tables["clusters"][0][-1][:2] == ["No cluster", str((model.labels_ < 0).sum())]


def test_excluded_columns_do_not_refute_metric_properties(mixed_case, parse_report):
    model = DissimilarityClustering("manhattan", clusterer="kmeans", n_clusters=3).fit(mixed_case[1])
    assert [row[1] for row in parse_report(model, mixed_case[1]).tables["proofs"][0][1:]] == ["proved"] * 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "X", "headline"),
    [
        (EvolvedClustering(1), BLOBS, "One cluster, as asked"),
        (EvolvedClustering(2, generations=0), [[0.0], [1.0]], "2 clusters, of too few rows to judge"),
        (DissimilarityClustering(min_cluster_size=80), BLOBS, "No cluster structure found"),
        (DissimilarityClustering("cosine", clusterer="kmeans", n_clusters=3), BLOBS, "3 "),
        (DissimilarityClustering(Dissimilarity.parse("d0 - 3", 4), clusterer="kmeans", n_clusters=2), BLOBS, "2 "),
        (DissimilarityClustering(clusterer="kmeans", n_clusters=3), BLOBS * 1e-120, "3 stable"),
        (DissimilarityClustering(clusterer="kmeans", n_clusters=2, categorical=[0]), [["a"], ["b"]] * 20, "2 "),
        (EvolvedClustering(3, generations=0, random_state=0), sparse.csr_array(BLOBS.clip(0)), "3 "),
        (EvolvedClustering(3, generations=0, random_state=0), BLOBS.tolist(), "3 "),
        (ManyViewClustering(3, views="precomputed", random_state=0), pairwise_distances(BLOBS), "3 stable"),
        (ManyViewClustering(3, random_state=0), [BLOBS, sparse.random(90, 200, 0.05, random_state=0)], "3 "),
    ],
)
def test_edge_case_inputs_render_without_nan(model, X, headline, parse_report):
    with warnings.catch_warnings(action="ignore", category=NoStructureWarning):
        model.fit(X)
    page = parse_report(model, X, resample=True)
    assert page.headline.startswith(headline)
    assert not re.search(r"\b(nan|None)\b", page.text)


@pytest.mark.parametrize(("n_rows", "n_columns", "n_clusters"), [(100_000, 2, 70), (60, 2_000, 3)])
def test_large_table_gives_a_small_page(n_rows, n_columns, n_clusters, parse_report):
    X = make_blobs(n_rows, n_columns, centers=n_clusters, center_box=(-99, 99), random_state=0)[0]
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=n_clusters, sample_size=1_000).fit(X)
    assert len((page := parse_report(model, X)).markup.encode()) < 500_000 and len(page.html.encode()) < 2_000_000


@pytest.mark.parametrize("case", ["mixed_case", "many_view_case"])
def test_other_table_is_rejected_without_writing(case, request, tmp_path):
    model, X = request.getfixturevalue(case)
    (path := tmp_path / "report.html").write_text("previous")
    for rows, message in ((slice(50), "had 120 rows; this one has 50"), (slice(None, None, -1), "rows in that order")):
        other_input = {name: table.iloc[rows] for name, table in X.items()} if isinstance(X, dict) else X.iloc[rows]
        with pytest.raises(ValueError, match=message):
            report.write(model, other_input, path)
    assert path.read_text() == "previous"


def test_invalid_truth_and_unfitted_model_raise(mixed_case):
    with pytest.raises(ValueError, match=r"one label for each of the 120 rows; got shape \(2,\)"):
        report.html(*mixed_case, truth=[0, 1])
    with pytest.raises(NotFittedError):
        report.html(EvolvedClustering(), BLOBS)


def test_fixed_formula_may_use_a_constant_column(parse_report):
    frame = pd.DataFrame(BLOBS, columns=list("abcd")).assign(b=1.0)
    model = DissimilarityClustering(Dissimilarity.parse("d0 + d1 + d2 + d3"), clusterer="kmeans", n_clusters=3)
    assert "A metric." in parse_report(model.fit(frame), frame).text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        EvolvedClustering(3, fitness=lambda X, labels: silhouette_score(X, labels), generations=0, random_state=0),
        DissimilarityClustering(clusterer=AgglomerativeClustering(3, metric="precomputed", linkage="average")),
    ],
)
def test_loaded_model_without_its_callable_reports_no_stability(model, parse_report, tmp_path):
    model.fit(BLOBS).save(tmp_path / "model.json")
    assert parse_report(symdis.load(tmp_path / "model.json"), BLOBS, resample=True).headline == "3 clusters"
