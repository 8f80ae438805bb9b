import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import friedmanchisquare, kruskal, mannwhitneyu, wilcoxon

from symdis.study import StudyResult
from symdis.study.significance import apply_holm_correction

SCORES = {
    "wine": {"z": [0.9, 0.8, 0.7], "a": [0.1, 0.2, 0.3]},
    "iris": {"z": [0.5, 0.5, "failed"], "a": [0.6, 0.6, None]},
}


# Over ten sets, "best" beats "near" narrowly on seven, and both beat "poor" on all.
MEANS = np.random.default_rng(0).uniform(0.5, 0.6, (10, 1)) + np.outer(np.arange(2, 12) / 100, [0, 0, -3])
MEANS[:, 1] -= [1e-3, 2e-3, -3e-3, 4e-3, -5e-3, 6e-3, 7e-3, -8e-3, 9e-3, 1e-2]
SEED_SCORES = (MEANS[..., None] + np.linspace(-0.02, 0.02, 6)).tolist()
MULTI_DATASET_SCORES = {
    f"set {index}": dict(zip(["best", "near", "poor"], runs, strict=True)) for index, runs in enumerate(SEED_SCORES)
}


def build_record(score):
    if isinstance(score, float):
        return {"measures": {"ari": score}, "seconds": score}
    return {"error": score} if isinstance(score, str) else score


def build_result(scores):
    runs = [
        ({"dataset": dataset, "method": method, "seed": seed}, build_record(score))
        for dataset, methods in scores.items()
        for method, values in methods.items()
        for seed, score in enumerate(values)
    ]
    return StudyResult(*zip(*runs, strict=True), restore=None)


def test_summary_keeps_the_input_order_and_counts_failures():
    result = build_result(SCORES)
    summary = result.summary()
    assert summary.index.tolist() == [("wine", "z"), ("wine", "a"), ("iris", "z"), ("iris", "a")]
    assert summary.loc["wine", "z"].tolist() == pytest.approx([0.8, 0.1, 0.7, 0.9, 1, 3, 0])
    assert summary.loc["iris", "z"].tolist() == pytest.approx([0.5, 0, 0.5, 0.5, 2, 2, 1])
    assert result.summary("seconds")["rank"].tolist() == [2, 1, 1, 2]
    assert result.n_missing == 1
    with pytest.raises(ValueError, match="Did you mean 'silhouette'"):
        result.summary("silouette")


def test_without_labels_the_silhouette_is_summarized():
    result = build_result({"d": {"m": [{"measures": {"ari": None, "silhouette": 0.25}}]}})
    assert result.means().loc["d", "m"] == 0.25


def test_markdown():
    assert build_result(SCORES).to_markdown(digits=2).splitlines() == [
        "| ari | z | a |",
        "|:--|--:|--:|",
        "| wine | **0.80 ± 0.10** | 0.20 ± 0.10 |",
        "| iris | 0.50 ± 0.00 (2 of 3 runs) | **0.60 ± 0.00 (2 of 3 runs)** |",
        "| mean | **0.65** | 0.40 |",
    ]


def test_failing_on_a_hard_set_is_no_advantage():
    result = build_result({"easy": {"a": [1.0], "b": [1.0]}, "hard": {"a": ["failed"], "b": [0.2]}})
    assert result.ranks().to_dict() == {"b": 1.25, "a": 1.75}
    assert result.to_markdown(digits=1).splitlines()[2:] == [
        "| easy | **1.0** | **1.0** |",
        "| hard | failed | **0.2** |",
        "| mean | – | **0.6** |",
    ]


SPECIAL_NAMES = ["[50%_#&{x}", "=1+1", r"a|b <i> \input{x} $\y$ ^~", "*größe β 群"]


def build_special_name_result():
    run = {"formula": "d0", "columns": {"0": SPECIAL_NAMES[2]}, "history": {"best_fitness": [0, 1]}} | build_record(0.5)
    return build_result({name: {other: [run, run] for other in SPECIAL_NAMES} for name in SPECIAL_NAMES})


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_are_escaped():
    result = build_special_name_result()
    assert r"| a\|b \<i\> \\input{x} \$\\y\$ ^\~ |" in result.to_markdown()
    assert [row[1] for row in csv.reader(io.StringIO(result.to_csv()))][1:5] == [
        SPECIAL_NAMES[0],
        "'=1+1",
        *SPECIAL_NAMES[2:],
    ]
    for figure in (result.plot(), result.plot_convergence(), result.plot_feature_usage()):
        figure.savefig(io.BytesIO(), format="png", dpi=20)  # as mathematics, $\y$ would raise
        assert len(figure.axes) == 4
    result.plot_critical_difference().savefig(io.BytesIO(), format="png", dpi=20)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(tmp_path):
    table = build_special_name_result().to_latex()
    assert r"\textbf{0.500 $\pm$ 0.000}" in table
    table += build_result(MULTI_DATASET_SCORES).to_latex()
    source = rf"\documentclass{{article}}\usepackage{{lmodern}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "table.tex").write_text(source, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "table.tex"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout[-1000:]


def test_significance_follows_scipy():
    samples = np.random.default_rng(0).normal([[0], [0.1], [3]], 1, (3, 12))
    scores = {"apart": dict(zip("abc", samples.tolist(), strict=True)), "tied": {"a": [1.0, 1.0], "b": [1.0, 1.0]}}
    table = build_result(scores).significance()
    p_values = [mannwhitneyu(samples[i], samples[j]).pvalue for i, j in [(0, 1), (0, 2), (1, 2)]]
    assert table["p"].tolist() == pytest.approx([*p_values, 1])
    assert table["p_corrected"].min() == pytest.approx(3 * min(p_values))
    assert table["kruskal_p"].tolist() == pytest.approx([kruskal(*samples).pvalue] * 3 + [1])
    assert table["significant"].tolist() == [False, True, True, False]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 80).map(lambda numerator: numerator / 1001), min_size=1, max_size=8))
def test_holm_rejects_what_the_stepwise_rule_rejects(p_values):
    retained = sorted(p_values)
    while retained and retained[0] * len(retained) <= 0.05:
        retained.pop(0)
    assert sorted(np.array(p_values)[apply_holm_correction(np.array(p_values)) > 0.05]) == retained


def test_feature_usage_and_convergence_across_runs():
    runs = [
        {"formula": "d0 + d2", "columns": {"0": "a", "2": "c"}, "history": {"best_fitness": [0, 2, 6]}},
        {"formula": "d2", "columns": {"2": "c"}, "history": {"best_fitness": [2, 4]}},
        "failed",
    ]
    result = build_result({"d": {"m": runs, "peer": [0.5] * 3}})
    assert result.feature_usage()[["column", "formulas", "share"]].to_numpy().tolist() == [["c", 2, 1], ["a", 1, 0.5]]
    assert result.plot_convergence().axes[0].lines[0].get_ydata().tolist() == [1, 3, 5]


def test_empty_plot_raises():
    result = build_result(SCORES)
    for plot in (result.plot_convergence, result.plot_feature_usage, lambda: result.plot("silhouette")):
        with pytest.raises(ValueError, match="nothing to plot"):
            plot()


def test_the_comparison_across_sets_follows_scipy():
    table = build_result(MULTI_DATASET_SCORES).comparison()
    p_values = [wilcoxon(MEANS[:, i], MEANS[:, j]).pvalue for i, j in [(0, 1), (0, 2), (1, 2)]]
    assert table["p"].tolist() == pytest.approx(p_values)
    assert table["p_corrected"].tolist() == pytest.approx([p_values[0], 3 * p_values[1], 3 * p_values[2]])
    assert table["friedman_p"].tolist() == pytest.approx([friedmanchisquare(*MEANS.T).pvalue] * 3)
    assert table["significant"].tolist() == [False, True, True]


def test_comparison_handles_ties_failures_and_two_methods():
    tied = build_result(
        {name: {method: [index / 4] for method in "abc"} for index, name in enumerate("xyz")}
    ).comparison()
    assert (tied[["friedman_p", "p"]] == 1).all(axis=None)
    failing = build_result(
        {str(index): {"a": [0.1], "b": ["failed" if index else 0.9]} for index in range(8)}
    ).comparison()
    assert failing["significant"].tolist() == [True]
    assert build_result({"x": {"a": [0.1]}, "y": {"a": [0.2]}}).comparison().empty


def test_tables_mark_what_is_significantly_worse_than_the_best():
    result = build_result(MULTI_DATASET_SCORES)
    *rows, _, note = result.to_markdown().splitlines()[2:]
    assert [[cell.endswith("† ") for cell in row.split("|")[2:5]] for row in rows] == [[False, False, True]] * 11
    assert note.startswith("† Significantly worse")
    assert result.to_latex().count(r"\dag{}") == 12
    assert "†" not in result.to_markdown(alpha=None)
    assert result.to_markdown(lower_is_better=True).count("†") == 23


def test_critical_difference_plot_joins_nonsignificant_pairs():
    result = build_result(MULTI_DATASET_SCORES)
    bars = [line for line in result.plot_critical_difference().axes[0].lines if line.get_gid() == "bar"]
    assert [list(bar.get_xdata()) for bar in bars] == [pytest.approx([1.3, 1.7])]
