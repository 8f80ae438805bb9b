import io

import matplotlib
import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons

from symdis import DissimilarityClustering, EvolvedClustering, ManyViewClustering, report


def get_line_points(axes, label):
    return next(line for line in axes.lines if line.get_label() == label).get_xydata()


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:Matplotlib currently")
@pytest.mark.parametrize("plot", [report.plot_influence, report.plot_profiles])
def test_names_are_not_parsed_as_mathtext(plot, special_names_case):
    figure = plot(*special_names_case)
    figure.savefig(io.BytesIO(), format="png", dpi=30)  # the name's fraction would not parse
    texts = [
        text
        for axes in figure.axes
        for text in (axes.get_title("left"), *(tick.get_text() for tick in axes.get_yticklabels()))
    ]
    assert special_names_case[1].columns[1] in texts


def test_plots_ignore_and_keep_the_callers_rc_params(mixed_case):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert report.plot_sizes(mixed_case[0]).axes[0].get_facecolor() == (1, 1, 1, 1)
        assert matplotlib.rcParams["text.usetex"]


def test_both_embeddings_have_every_row(mixed_case):
    assert [sum(len(line.get_xdata()) for line in axes.lines) for axes in report.plot_map(*mixed_case).axes] == [
        120,
        120,
    ]


def test_bars_are_the_view_weights(many_view_case):
    widths = [bar.get_width() for bar in report.plot_influence(*many_view_case).axes[0].patches]
    assert widths == pytest.approx(sorted(many_view_case[0].view_weights_, reverse=True))


def test_separated_clusters_are_drawn_as_stable(mixed_case):
    assert (report.plot_stability(*mixed_case).axes[0].collections[-1].get_offsets()[:, 1] > 0.9).all()


def test_search_plots_show_the_fitted_attributes(mixed_case, many_view_case):
    model = mixed_case[0]
    chosen = model.formulas_.loc[model.formulas_["chosen"], ["size", "fitness"]]
    np.testing.assert_allclose(get_line_points(report.plot_sizes(model).axes[0], "chosen"), chosen)
    np.testing.assert_allclose(
        get_line_points(report.plot_convergence(model).axes[0], "best")[:, 1], model.history_["best_fitness"]
    )
    lines = report.plot_convergence(many_view_case[0]).axes[0].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], many_view_case[0].history_.T)


@pytest.mark.parametrize("n_views", [1, 2, 3])
def test_front_marks_the_chosen_solution(n_views):
    views = ["euclidean", "med_euclidean", "manhattan"][:n_views]
    model = ManyViewClustering(2, views=views, random_state=0).fit(make_moons(100, noise=0.05, random_state=0)[0])
    points = get_line_points(report.plot_front(model).axes[0], "chosen")
    np.testing.assert_allclose(
        points[0] if n_views == 2 else points[:, 0], model.front_.objectives[model.front_.chosen]
    )


def test_inapplicable_plot_raises(mixed_case, many_view_case):
    with pytest.raises(ValueError, match="This plot is for ManyViewClustering; got EvolvedClustering"):
        report.plot_front(mixed_case[0])
    with pytest.raises(ValueError, match="This plot is for EvolvedClustering; got ManyViewClustering"):
        report.plot_sizes(many_view_case[0])
    with pytest.raises(ValueError, match="fewer than two clusters"):
        report.plot_stability(
            DissimilarityClustering(clusterer="kmeans", n_clusters=1).fit(mixed_case[1]), mixed_case[1]
        )


def test_alternative_bars_match_the_contingency_tables():
    X = make_blobs(120, centers=[[0, 0], [0, 9], [40, 0], [40, 9]], random_state=0)[0]
    model = EvolvedClustering((2, 4), generations=1, random_state=0).fit(X)
    bars = report.plot_alternatives(model, X).axes[0].collections
    assert len(bars) == len(model.alternatives_) > 1
    for n_clusters, bar in zip(sorted(model.alternatives_.index), bars, strict=True):
        widths = np.sort([np.ptp(path.vertices[:, 0]) for path in bar.get_paths()])
        sizes = np.sort(
            np.unique([model.alternative(n_clusters).predict(X), model.labels_], axis=1, return_counts=True)[1]
        )
        np.testing.assert_allclose(widths / widths.sum(), sizes / sizes.sum())
