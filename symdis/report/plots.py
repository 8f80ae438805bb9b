"""The public plot functions. Each takes a fitted `model` and, where needed, the input `X` of its `fit`."""

from typing import Any

from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.estimators.evolved import EvolvedClustering
from symdis.report import charts
from symdis.report.diagnostics import Estimator
from symdis.report.factory import create_diagnostics
from symdis.report.single_table import SingleTableDiagnostics
lazy from symdis.estimators.manyview import ManyViewClustering  # imports pymoo


def plot_map(model: Estimator, X: Any) -> Figure:
    """Plot 2-D embeddings of the rows of `X`, under the model's dissimilarity and under Euclidean distance.

    Unlike the map in the report, it draws individual rows, whose values can be recovered from their positions.
    """
    diagnostics = create_diagnostics(model, X)
    return charts.draw_embeddings(diagnostics.row_embeddings, diagnostics.displayed_labels)


def plot_influence(model: Estimator, X: Any) -> Figure:
    """Plot each column's influence on the formula or, for `ManyViewClustering`, each view's weight."""
    diagnostics = create_diagnostics(model, X)
    if diagnostics.influence.empty:
        raise ValueError("This model's dissimilarity is not a formula of columns, so there is no influence to plot.")
    return charts.draw_influence(diagnostics.influence, diagnostics.influence_unit)


def plot_profiles(model: Estimator, X: Any) -> Figure:
    """Plot each cluster's quantiles in the numeric columns of `X` with the most between-cluster variance."""
    diagnostics = create_diagnostics(model, X)
    if not diagnostics.quantile_profiles.names:
        raise ValueError(f"No profiles to plot: they need a numeric column and a cluster of {MIN_GROUP_SIZE} rows.")
    return charts.draw_profiles(diagnostics.quantile_profiles, diagnostics.profiled_labels)


def plot_stability(model: Estimator, X: Any) -> Figure:
    """Plot each cluster's Jaccard index with its best match when subsamples of `X` are clustered again."""
    diagnostics = create_diagnostics(model, X)
    if diagnostics.stability is None:
        raise ValueError(
            "No stability to plot: the model has fewer than two clusters, stopped early, or cannot be refitted."
        )
    return charts.draw_stability(diagnostics.stability, diagnostics.displayed_clusters)


def plot_alternatives(model: Estimator, X: Any) -> Figure:
    """Plot how the partitions in `alternatives_` split or merge the model's clusters."""
    diagnostics = create_diagnostics(model, X)
    if not isinstance(diagnostics, SingleTableDiagnostics) or diagnostics.alternatives is None:
        raise ValueError("The model has no alternatives_ with another number of clusters to plot.")
    alternative_labels = diagnostics.get_alternative_labels()
    return charts.draw_alternatives(alternative_labels, diagnostics.sample_labels, diagnostics.n_clusters)


def plot_sizes(model: EvolvedClustering) -> Figure:
    """Plot the fitness of the best formula of each size."""
    _validate_estimator(model, EvolvedClustering)
    return charts.draw_fitness_by_size(model.formulas_)


def plot_convergence(model: EvolvedClustering | ManyViewClustering) -> Figure:
    """Plot the fitness, or each view's objective, by generation."""
    _validate_estimator(model, EvolvedClustering, ManyViewClustering)
    if isinstance(model, EvolvedClustering):
        return charts.draw_convergence(model.history_)
    return charts.draw_view_convergence(model.history_)


def plot_front(model: ManyViewClustering) -> Figure:
    """Plot the Pareto front of the views' objectives, and mark the chosen solution."""
    _validate_estimator(model, ManyViewClustering)
    return charts.draw_front(model.front_.objectives, model.front_.chosen, model.view_names_)


def _validate_estimator(model: object, *estimator_types: type) -> None:
    check_is_fitted(model)
    if not isinstance(model, estimator_types):
        expected = " or ".join(estimator_type.__name__ for estimator_type in estimator_types)
        raise ValueError(f"This plot is for {expected}; got {type(model).__name__}.")
