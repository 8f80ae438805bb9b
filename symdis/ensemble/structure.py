"""The test for cluster structure.

A trained classifier reads the statistics of the best partitions, and how far the table departs from unimodal null
tables that have its margins and correlations. Its threshold is set on null tables of families that it was not trained
on; docs/evolution.md#the-test-for-structure states the false-positive rate.
"""

import numpy as np
from scipy.special import ndtri

from symdis.cluster.base import ClustererParameters
from symdis.cluster.kmeans import run_kmeans
from symdis.cluster.louvain import compute_modularity
from symdis.ensemble import network
from symdis.ensemble.consensus import ConsensusSelector
from symdis.ensemble.feature_selection import compute_valley_depths
from symdis.ensemble.likelihood import compute_gaussian_gains
from symdis.ensemble.representations import Representations
from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.separation import compute_valley_z_scores
from symdis.ensemble.transforms import encode_one_hot, is_discrete_or_inflated
from symdis.ensemble.validity import ValidityIndex
from symdis.neighbors.embeddings import compute_directions, compute_principal_components, standardize_columns
from symdis.neighbors.space import Space
from symdis.utils.partitions import relabel_by_first_row

N_NULL_TABLES = 2
MAX_COMPARED_ROWS = 600
MAX_COPULA_COLUMNS = 100  # the margins of more columns average out, so their null tables are Gaussian
COPULA_ITERATIONS = 4
MAX_UNIMODAL_VALLEY_DEPTH = 2.5  # a z-score
PROBE_CLUSTER_COUNTS = (2, 3, 6)
PROBE_AXES = 10
NEIGHBOR_RANKS = (2, 10)
RADIUS_OFFSET = 0.02  # of the table's spread; keeps the logarithm of a tie's distance finite
EPSILON = 1e-9


def score_cluster_structure(validity_index: ValidityIndex, consensus: ConsensusSelector) -> float:
    """Return the classifier's log odds of structure, minus its threshold. It is comparable between tables."""
    if consensus.cluster_counts.max() == 1:
        return -np.inf
    inputs = summarize_partitions(consensus) | compare_with_null_tables(validity_index.representations)
    return network.load_network("structure").predict(inputs | validity_index.table_statistics).item()


def summarize_partitions(consensus: ConsensusSelector) -> dict[str, float]:
    """Return the mean of each statistic under the consensus weights, and its extremes over all partitions."""
    summary = {"is_selecting_n_clusters": float(consensus.is_selecting_n_clusters)}
    for name, values in consensus.statistics.items():
        summary |= {
            f"mean.{name}": consensus.weights @ values,
            f"max.{name}": values.max(),
            f"min.{name}": values.min(),
        }
    return summary


def compare_with_null_tables(representations: Representations) -> dict[str, float]:
    """Return the table's statistics of concentration minus their mean over null tables, also scaled by √n_rows."""
    rng = np.random.default_rng(0)
    subset = representations.subset
    values = subset.values[:MAX_COMPARED_ROWS, subset.is_informative]
    is_varying = np.ptp(values, axis=0) > 0
    values, categorical = values[:, is_varying], subset.categorical[subset.is_informative][is_varying]
    n_rows, n_columns = values.shape
    if 0 < n_columns <= min(MAX_COPULA_COLUMNS, n_rows - 2):
        tables = [values, *(draw_null_table(values, categorical, rng) for _ in range(N_NULL_TABLES))]
        embeddings = [Representations(ScoringSubset.from_table(table, categorical)).standardized for table in tables]
    else:
        points = compute_principal_components(representations.standardized[:MAX_COMPARED_ROWS])
        embeddings = [points]
        embeddings += [_draw_white_noise(points.shape, rng) * points.std(axis=0) for _ in range(N_NULL_TABLES)]

    observed, *null_records = map(_measure_concentration, embeddings)
    comparison: dict[str, float] = {}
    for name, value in observed.items():
        excess = value - np.mean([record[name] for record in null_records])
        comparison |= {f"null.{name}": excess, f"null.scaled_{name}": np.arcsinh(excess * np.sqrt(n_rows))}
    return comparison


def draw_null_table(values: np.ndarray, categorical: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Permute each column of `values` by a Gaussian copula that reproduces the correlations of their normal scores.

    The levels of a category are first ordered along the table's leading principal component. A continuous column
    that is not unimodal becomes Gaussian.
    """
    values = _order_levels(values, categorical)
    sorted_values = np.sort(values, axis=0)
    is_continuous = ~categorical & ~is_discrete_or_inflated(values)
    is_multimodal = is_continuous & (compute_valley_depths(values) > MAX_UNIMODAL_VALLEY_DEPTH)
    sorted_values[:, is_multimodal] = ndtri((np.arange(len(values))[:, None] + 0.5) / len(values))
    scores = np.column_stack([_compute_normal_scores(column) for column in values.T])
    sorted_scores = np.sort(scores, axis=0)
    target = scores.T @ scores / len(scores)
    noise = _draw_white_noise(values.shape, rng)
    latent_correlations = target
    for _ in range(COPULA_ITERATIONS):  # ties weaken correlations, so the latent ones are raised by the shortfall
        eigenvalues, eigenvectors = np.linalg.eigh(latent_correlations)
        latent = noise @ (eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T)
        ranks = latent.argsort(axis=0).argsort(axis=0)
        drawn_scores = np.take_along_axis(sorted_scores, ranks, axis=0)
        latent_correlations = latent_correlations + target - drawn_scores.T @ drawn_scores / len(scores)
    return np.take_along_axis(sorted_values, ranks, axis=0)


def _order_levels(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Replace each level of a category by the rank of its mean on the leading principal component."""
    if not categorical.any():
        return values
    component = Representations(ScoringSubset.from_table(values, categorical)).standardized[:, 0]
    values = values.copy()
    for index in np.flatnonzero(categorical):
        indicators = encode_one_hot(values[:, index])
        values[:, index] = indicators @ (component @ indicators / indicators.sum(axis=0)).argsort().argsort()
    return values


def _compute_normal_scores(column: np.ndarray) -> np.ndarray:
    _, inverse, level_counts = np.unique(column, return_inverse=True, return_counts=True)
    scores = ndtri((np.cumsum(level_counts) - level_counts / 2) / len(column))[inverse]
    return (scores - scores.mean()) / (scores.std() + EPSILON)


def _draw_white_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise whose sample covariance is exactly the identity, as far as its rank allows."""
    noise = rng.standard_normal(shape)
    left_vectors, _, right_vectors = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    return left_vectors @ right_vectors * np.sqrt(len(noise))


def _measure_concentration(points: np.ndarray) -> dict[str, float]:
    """Return statistics of `points` that clusters change, but a rotation does not."""
    graph_points = compute_directions(points + np.float32(EPSILON))
    graph_space = Space.from_points(graph_points)
    statistics = {"modularity": compute_modularity(graph_space)}
    distances = graph_space.find_neighbors(max(NEIGHBOR_RANKS)).distances
    relative_distances = distances / (np.sqrt(graph_points.var(axis=0).sum()) + EPSILON)
    for rank in NEIGHBOR_RANKS:
        statistics[f"radius_{rank}"] = np.log(relative_distances[:, :rank][:, -1] + RADIUS_OFFSET).mean()

    points = points[:, :PROBE_AXES].astype(float)
    space, whitened = Space.from_points(points), standardize_columns(points).astype(float)
    for n_clusters in PROBE_CLUSTER_COUNTS:
        labels = relabel_by_first_row(run_kmeans(space, ClustererParameters(n_clusters, n_starts=1)).labels)
        sizes = np.bincount(labels)
        z_scores = compute_valley_z_scores(points, labels)
        np.fill_diagonal(z_scores, z_scores.max())
        statistics[f"gain_{n_clusters}"] = compute_gaussian_gains(whitened, labels, sizes)[1]
        statistics[f"valley_{n_clusters}"] = sizes @ z_scores.min(axis=1) / len(labels) ** 1.5
    return statistics
