"""Seeded generators of labelled data.

A cluster is noise of about unit standard deviation around a skeleton: a point, a segment or an arc. Clusters are
packed as closely as the separation between their skeletons allows, so elongated ones interleave. The constants and the
order of the random draws define the data for a seed.
"""

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from symdis.utils.validation import validate_choice, validate_integer

# Cluster shapes and packing
SKELETON_POINT_COUNT = 60
BLOB_STD_RANGE = (0.7, 1.2)
STUDENT_T_DEGREES_OF_FREEDOM = 3
MINOR_AXIS_STD_RANGE = (0.4, 1)
MAJOR_AXIS_FACTOR_RANGE = (6, 10)
MAJOR_AXIS_REFERENCE_COLUMNS = 10  # with more columns the major axis grows, so that it still dominates the variance
SEGMENT_HALF_LENGTH = 3  # in standard deviations of the major axis
ARC_RADIUS_RANGE = (10, 20)
ARC_ANGLE_RANGE = (1, 1.5)  # in multiples of pi
ARC_NOISE_STD = 0.6
PACKING_RADIUS_GROWTH = 1.02

# Individual families
UNEQUAL_SIZE_RATIO = 15
DISCRETE_LEVEL_RANGE = (2, 6)  # the upper bound is exclusive
DISCRETE_QUANTILE_RANGE = (0.02, 0.98)
COLUMNS_PER_INFORMATIVE_COLUMN = 3
COMPOSITION_LOG_SCALE = 0.25
COMPOSITION_TOTAL_RATIO = 100
SLAB_STD_RANGE = (6, 12)
OUTLIER_CELL_FRACTION = 0.12
OUTLIER_STD_FACTOR = 15
COLUMNS_PER_SUBSPACE_COLUMN = 6
SUBSPACE_EXTENT = 5  # in units of the separation


class _Cluster(NamedTuple):
    points: np.ndarray  # shape (n_rows, n_columns)
    skeleton: np.ndarray  # shape (n_skeleton_points, n_columns)


def _sample_blob(rng: np.random.Generator, n_rows: int, n_columns: int) -> _Cluster:
    std = rng.uniform(*BLOB_STD_RANGE)
    return _Cluster(rng.normal(0, std, (n_rows, n_columns)), np.zeros((1, n_columns)))


def _sample_student_t(rng: np.random.Generator, n_rows: int, n_columns: int) -> _Cluster:
    points, skeleton = _sample_blob(rng, n_rows, n_columns)
    chi_squared = rng.chisquare(STUDENT_T_DEGREES_OF_FREEDOM, (n_rows, 1))
    return _Cluster(points / np.sqrt(chi_squared / STUDENT_T_DEGREES_OF_FREEDOM), skeleton)


def _sample_ellipsoid(rng: np.random.Generator, n_rows: int, n_columns: int) -> _Cluster:
    axes = _sample_orthonormal_rows(rng, n_columns, n_columns) * rng.uniform(*MINOR_AXIS_STD_RANGE, (n_columns, 1))
    axes[0] *= rng.uniform(*MAJOR_AXIS_FACTOR_RANGE) * max(1, n_columns / MAJOR_AXIS_REFERENCE_COLUMNS) ** 0.5
    skeleton = np.outer(np.linspace(-SEGMENT_HALF_LENGTH, SEGMENT_HALF_LENGTH, SKELETON_POINT_COUNT), axes[0])
    return _Cluster(rng.standard_normal((n_rows, n_columns)) @ axes, skeleton)


def _sample_arc(rng: np.random.Generator, n_rows: int, n_columns: int) -> _Cluster:
    plane = _sample_orthonormal_rows(rng, 2, n_columns) * rng.uniform(*ARC_RADIUS_RANGE)
    arc_angle = rng.uniform(*ARC_ANGLE_RANGE) * np.pi
    angles = arc_angle * np.r_[rng.random(n_rows), np.linspace(0, 1, SKELETON_POINT_COUNT)]
    points = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane
    return _Cluster(points[:n_rows] + rng.normal(0, ARC_NOISE_STD, (n_rows, n_columns)), points[n_rows:])


def _sample_orthonormal_rows(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((n_columns, n_rows)))
    return (q * np.sign(np.diag(r))).T


def _pack_clusters(clusters: list[_Cluster], separation: float, rng: np.random.Generator) -> np.ndarray:
    """Stack the clusters, each shifted by a random offset that grows until its skeleton is `separation` from others."""
    first, *others = clusters
    packed_points = [first.points]
    packed_skeletons = first.skeleton
    for points, skeleton in others:
        offset = np.zeros(skeleton.shape[1])
        radius = separation / 2
        while cdist(skeleton + offset, packed_skeletons).min() < separation:
            offset = _sample_orthonormal_rows(rng, 1, len(offset))[0] * radius
            radius *= PACKING_RADIUS_GROWTH
        packed_points.append(points + offset)
        packed_skeletons = np.vstack([packed_skeletons, skeleton + offset])
    return np.vstack(packed_points)


def _generate_blobs(rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float) -> np.ndarray:
    """Return spherical clusters for the ascending `labels`."""
    sizes = np.bincount(labels).tolist()
    return _pack_clusters([_sample_blob(rng, size, n_columns) for size in sizes], separation, rng)


def _generate_compositions(
    rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float
) -> np.ndarray:
    # The blobs lie in the zero-sum subspace, so that normalizing the rows preserves their separation.
    zero_sum_basis = np.linalg.svd(np.ones((1, n_columns))).Vh[1:]
    log_amounts = _generate_blobs(rng, labels, n_columns - 1, separation) @ zero_sum_basis
    amounts = np.exp(log_amounts * COMPOSITION_LOG_SCALE)
    totals = COMPOSITION_TOTAL_RATIO ** rng.random((len(labels), 1))
    return amounts / amounts.sum(axis=1, keepdims=True) * totals


def _generate_lognormal(rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float) -> np.ndarray:
    return np.exp(_generate_blobs(rng, labels, n_columns, separation))


def _generate_slabs(rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float) -> np.ndarray:
    X = rng.standard_normal((len(labels), n_columns)) * np.r_[1, rng.uniform(*SLAB_STD_RANGE, n_columns - 1)]
    X[:, 0] += separation * labels
    return X @ _sample_orthonormal_rows(rng, n_columns, n_columns)


def _generate_contaminated(
    rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float
) -> np.ndarray:
    X = _generate_blobs(rng, labels, n_columns, separation)
    is_outlier = rng.random(X.shape) < OUTLIER_CELL_FRACTION
    return np.where(is_outlier, rng.normal(0, OUTLIER_STD_FACTOR * X.std(), X.shape), X)


def _generate_subspaces(rng: np.random.Generator, labels: np.ndarray, n_columns: int, separation: float) -> np.ndarray:
    X = rng.uniform(0, SUBSPACE_EXTENT * separation, (len(labels), n_columns))
    n_dimensions = max(1, n_columns // COLUMNS_PER_SUBSPACE_COLUMN)
    for cluster, size in enumerate(np.bincount(labels)):
        columns = rng.permutation(n_columns)[:n_dimensions]
        center = rng.uniform(separation / 2, (SUBSPACE_EXTENT - 0.5) * separation, n_dimensions)
        X[np.ix_(labels == cluster, columns)] = rng.normal(center, 1, (size, n_dimensions))
    return X


_CLUSTER_SAMPLERS: dict[str, Callable[[np.random.Generator, int, int], _Cluster]] = {
    "blobs": _sample_blob,
    "ellipsoids": _sample_ellipsoid,
    "curves": _sample_arc,
    "heavy_tails": _sample_student_t,
    "unequal_sizes": _sample_blob,
    "discrete_columns": _sample_blob,
    "noise_columns": _sample_blob,
}
# Families that no weighting of the raw columns separates.
_TABLE_GENERATORS = {
    "shares": _generate_compositions,
    "ratios": _generate_lognormal,
    "tilted": _generate_slabs,
    "bad_cells": _generate_contaminated,
    "own_columns": _generate_subspaces,
}
FAMILIES = (*_CLUSTER_SAMPLERS, *_TABLE_GENERATORS)


def generate(
    family: str,
    n_rows: int = 600,
    n_columns: int = 6,
    n_clusters: int = 4,
    *,
    separation: float = 6.0,
    random_state: int | np.random.Generator | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate clusters of a given family, in shuffled rows.

    Parameters
    ----------
    family : str
        One of `FAMILIES`:

        - "blobs": spherical Gaussians with slightly different variances.
        - "ellipsoids": elongated Gaussians, each with its own orientation.
        - "curves": arcs of a half to three quarters of a circle, each in its own plane.
        - "heavy_tails": Student's t with three degrees of freedom.
        - "unequal_sizes": blobs, the largest with 15 times the rows of the smallest.
        - "discrete_columns": blobs, with every second column rounded to two to five levels.
        - "noise_columns": blobs in the first third of the columns (at least two), and noise in the rest.
        - "shares": amounts whose proportions differ between clusters, while the rows' totals vary a hundredfold.
        - "ratios": blobs, exponentiated.
        - "tilted": parallel flat clusters, separated only along their minor axis, and randomly rotated.
        - "bad_cells": blobs, with 12% of all cells replaced by outliers.
        - "own_columns": each cluster is compact in its own sixth of the columns, and uniform in the rest.
    n_rows, n_columns, n_clusters : int
    separation : float, default=6
        The minimum distance between the skeletons of two clusters, whose standard deviation is about 1.
    random_state : int or Generator, optional

    Returns
    -------
    X : ndarray of shape (n_rows, n_columns)
    y : ndarray of shape (n_rows,)

    Examples
    --------
    >>> from symdis import datasets
    >>> X, y = datasets.generate("ellipsoids", 300, 20, n_clusters=3, random_state=0)
    >>> X.shape, sorted(set(y.tolist()))
    ((300, 20), [0, 1, 2])
    """
    validate_choice("family", family, FAMILIES)
    validate_integer("n_clusters", n_clusters, 1)
    validate_integer("n_rows", n_rows, n_clusters)
    validate_integer("n_columns", n_columns, 2)
    if not (isinstance(separation, Real) and 0 < float(separation) < np.inf):
        raise ValueError(f"separation must be a positive number; got {separation!r}.")

    rng = np.random.default_rng(random_state)
    size_ratio = UNEQUAL_SIZE_RATIO if family == "unequal_sizes" else 1
    sizes = _allocate_rows(n_rows, np.geomspace(size_ratio, 1, n_clusters))
    labels = np.repeat(np.arange(n_clusters), sizes)
    n_informative = max(2, n_columns // COLUMNS_PER_INFORMATIVE_COLUMN) if family == "noise_columns" else n_columns
    if family in _TABLE_GENERATORS:
        X = _TABLE_GENERATORS[family](rng, labels, n_columns, separation)
    else:
        X = _pack_clusters([_CLUSTER_SAMPLERS[family](rng, size, n_informative) for size in sizes], separation, rng)
    if family == "discrete_columns":
        _discretize_odd_columns(X, rng)
    X = add_noise_columns(X, n_columns - n_informative, rng)
    order = rng.permutation(n_rows)
    return X[order], labels[order]


def add_noise_columns(
    X: np.ndarray, n_columns: int, random_state: int | np.random.Generator | None = None
) -> np.ndarray:
    """Append uninformative columns: half of them normal, the rest uniform.

    Their standard deviation is the mean of those of `X`'s columns, so their scale does not identify them.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_real_columns)
    n_columns : int
    random_state : int or Generator, optional

    Examples
    --------
    >>> from symdis import datasets
    >>> datasets.add_noise_columns([[0, 1], [2, 5], [3, 3]], 4, random_state=0).shape
    (3, 6)
    """
    validate_integer("n_columns", n_columns, 0)
    rng = np.random.default_rng(random_state)
    normal = rng.standard_normal((len(X), n_columns // 2))
    uniform = rng.uniform(-np.sqrt(3), np.sqrt(3), (len(X), n_columns - n_columns // 2))
    return np.hstack([X, np.hstack([normal, uniform]) * np.nanstd(X, axis=0).mean()])


def _allocate_rows(n_rows: int, weights: np.ndarray) -> np.ndarray:
    """Return cluster sizes of at least 1 that sum to `n_rows`, in proportion to `weights`."""
    boundaries = np.round(np.cumsum(weights) / weights.sum() * (n_rows - len(weights))).astype(int)
    return np.diff(boundaries, prepend=0) + 1


def _discretize_odd_columns(X: np.ndarray, rng: np.random.Generator) -> None:
    """Replace every second column, in place, by the indices of equal-width bins."""
    for column in X.T[1::2]:
        lower, upper = np.quantile(column, DISCRETE_QUANTILE_RANGE)
        edges = np.linspace(lower, upper, rng.integers(*DISCRETE_LEVEL_RANGE) + 1)
        column[:] = np.digitize(column, edges[1:-1])
