"""Seeded families of tables, with and without clusters, for training and cross-validation by family.

A clustered family maps a Generator to `(X, y)`, and a null family maps it to `X`. A separation is the distance between
the two nearest clusters in within-cluster standard deviations. For discrete columns it is the separation of two
Gaussians with the same Bhattacharyya distance, which is separation ** 2 / 8.
"""

import zlib
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from scipy.special import ndtr, softmax

from symdis import datasets

MAX_ROW_COUNT = 2000
TOUCHING_SEPARATION = 3.0  # two equal Gaussians at this separation have a Bayes ARI of 0.75
CURVE_PARAMETERS = np.linspace(0, 1, 150)
MAX_ITEM_COUNT = 80
# Where the defaults of `generate_library_table` would leave the labels ambiguous.
LIBRARY_OPTIONS = {
    "ellipsoids": {"min_size": 70, "max_columns": 20},
    "curves": {"min_size": 90, "min_separation": 5},
    "heavy_tails": {"min_separation": 5},
    "unequal_sizes": {"min_size": 50},
    "discrete_columns": {"min_columns": 4, "min_separation": 5},
    "noise_columns": {"min_columns": 5},
    "shares": {"min_columns": 3},
    "tilted": {"min_size": 60, "min_separation": 4.5, "max_columns": 8},
    "bad_cells": {"min_columns": 5, "min_separation": 6},
    "own_columns": {"min_columns": 12, "min_separation": 6, "min_size": 30},
}


def draw_table(family, index):
    """Return table `index` of `family` as a DataFrame with shuffled rows, and its integer labels."""
    rng = np.random.default_rng([zlib.crc32(family.encode()), index])
    if family in NULL_FAMILIES:
        X = NULL_FAMILIES[family](rng)
        y = np.zeros(len(X), dtype=int)
    else:
        X, y = CLUSTERED_FAMILIES[family](rng)
    order = rng.permutation(len(y))
    X = pd.DataFrame(X).iloc[order, rng.permutation(X.shape[1])].reset_index(drop=True)
    return X.set_axis([f"x{column}" for column in range(X.shape[1])], axis=1), y[order]


# Shared sampling functions


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_count(rng, low, high):
    """Return a log-uniform integer from `low` to `high` inclusive."""
    return int(draw_log_uniform(rng, low, high + 1))


def draw_separation(rng, low):
    return draw_log_uniform(rng, low, 11)


def draw_labels(rng, cluster_count, min_size=15, row_count=None):
    """Return ascending labels with at least `min_size` rows each, and a size ratio of at most 6."""
    min_row_count = max(60, min_size * cluster_count)
    row_count = row_count or draw_count(rng, min_row_count, max(800, min_row_count))
    weights = draw_log_uniform(rng, 1, draw_log_uniform(rng, 1, 6), cluster_count)
    sizes = min_size + rng.multinomial(row_count - min_size * cluster_count, weights / weights.sum())
    return np.repeat(np.arange(cluster_count), sizes)


def draw_directions(rng, row_count, column_count):
    directions = rng.standard_normal((row_count, column_count))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def draw_centers(rng, cluster_count, column_count, separation):
    """Return centres whose nearest neighbours are 1 to 1.3 times `separation` away, so that they form no groups."""
    centers = np.zeros((1, column_count))
    while len(centers) < cluster_count:
        offsets = draw_directions(rng, 12, column_count) * rng.uniform(1, 1.3, (12, 1)) * separation
        candidates = rng.choice(centers, len(offsets)) + offsets
        candidates = candidates[cdist(candidates, centers).min(axis=1) >= separation]
        centers = np.vstack([centers, candidates[np.argsort(np.linalg.norm(candidates, axis=1))[:1]]])
    return centers


def draw_blobs(rng, y, column_count, separation):
    """Return one slightly anisotropic Gaussian per label in `y`."""
    centers = draw_centers(rng, y.max() + 1, column_count, separation)
    return rng.normal(centers[y], rng.uniform(0.75, 1.15, centers.shape)[y])


def rotate_columns(rng, X):
    return X @ np.linalg.qr(rng.standard_normal((X.shape[1], X.shape[1]))).Q


def randomize_units(rng, X):
    """Scale all columns by one factor, or each by its own, and shift them in half of the draws."""
    scales = draw_log_uniform(rng, 0.01, 1000, rng.choice([1, X.shape[1]]))
    return (X + rng.integers(2) * rng.uniform(0, 10, X.shape[1]) * np.nanstd(X, axis=0)) * scales


def randomize_axes(rng, X):
    """Rotate `X` in 70% of the draws, then randomize its units."""
    return randomize_units(rng, rotate_columns(rng, X) if rng.random() < 0.7 else X)


def draw_factor_scores(rng, row_count, column_count, factor_count, max_communality=0.8):
    """Return standard normal columns that share `factor_count` Gaussian factors."""
    loadings = draw_directions(rng, column_count, factor_count)
    loadings = np.abs(loadings) if rng.random() < 0.5 else loadings
    communalities = rng.uniform(0.6, 1, column_count) * rng.uniform(0.3, max_communality)
    common = rng.standard_normal((row_count, factor_count)) @ loadings.T
    return rng.normal(common * np.sqrt(communalities), np.sqrt(1 - communalities))


def add_outlier_rows(rng, X):
    """Return a copy of `X` in which 1 to 5 rows, at most 3% beyond the first, are displaced independently."""
    rows = rng.choice(len(X), rng.integers(1, min(5, 1 + len(X) // 33) + 1), replace=False)
    distances = draw_log_uniform(rng, 4, 20, (len(rows), 1)) * np.sqrt(X.shape[1])
    X = X.copy()
    X[rows] += draw_directions(rng, len(rows), X.shape[1]) * distances * X.std(axis=0)
    return X


def add_missing_cells(rng, X):
    """Return a copy of `X` with 1% to 12% of the cells missing, and no empty row."""
    is_missing = rng.random(X.shape) < draw_log_uniform(rng, 0.01, 0.12)
    return np.where(is_missing & ~is_missing.all(axis=1, keepdims=True), np.nan, X)


def encode_categoricals(codes):
    levels = np.array(list("abcdefghijkl"))
    return pd.DataFrame({index: pd.Categorical(levels[column]) for index, column in enumerate(codes.T)})


def encode_binary_items(rng, codes):
    return encode_categoricals(codes) if rng.random() < 0.4 else codes


def join_columns(numeric, codes):
    return pd.concat([pd.DataFrame(numeric), encode_categoricals(codes)], axis=1, ignore_index=True)


def draw_item_codes(rng, y, profiles, separation, min_item_count=5):
    """Sample the fewest leading items of `profiles` (class, item, level) that reach `separation`, or all of them."""
    distances = [-np.log(np.sqrt(a * b).sum(axis=1)).cumsum() for a, b in combinations(profiles, 2)]
    item_count = max(min_item_count, np.searchsorted(np.min(distances, axis=0), separation**2 / 8) + 1)
    thresholds = profiles[:, :item_count, :-1].cumsum(axis=2)[y]
    return (rng.random((*thresholds.shape[:2], 1)) > thresholds).sum(axis=2)


def draw_nominal_profiles(rng, class_count, max_level_count):
    """Return level probabilities of shape (class, item, level), with one preferred level per class and item."""
    level_counts = rng.integers(2, max_level_count + 1, (MAX_ITEM_COUNT, 1))
    levels = np.arange(max_level_count)
    is_preferred = levels == rng.integers(level_counts, size=(class_count, MAX_ITEM_COUNT, 1))
    logits = rng.uniform(1.6, 3) * is_preferred + rng.normal(0, 0.3, is_preferred.shape)
    return softmax(np.where(levels < level_counts, logits, -np.inf), axis=2)


def draw_counts(rng, proportions, median_depth, dispersion=0):
    """Return Poisson counts with lognormal row depths; negative binomial if `dispersion` is positive."""
    means = proportions * median_depth * rng.lognormal(0, rng.uniform(0.1, 0.6), (len(proportions), 1))
    return rng.poisson(rng.gamma(1 / dispersion, means * dispersion) if dispersion else means)


# Shapes: each function returns points in their generating space, and labels


def compute_arc(radius, angles):
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles)])


def sample_curves(rng, curves, spacing_power=1):
    """Sample polylines so densely that gaps along one are smaller than the distance between two.

    With `spacing_power` above 1, the spacing grows along each curve.
    """
    gap = min(cdist(a, b).min() for a, b in combinations(curves, 2))
    arc_lengths = [np.r_[0, np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()] for curve in curves]
    is_regular = rng.random() < 0.5
    rows_per_gap = draw_log_uniform(rng, 1, 1.8) * (3.5 if is_regular else 9) * spacing_power
    sizes = np.maximum(30, [rows_per_gap * lengths[-1] / gap for lengths in arc_lengths])
    sizes *= rng.uniform(1, 1.5, len(sizes)) * max(1, draw_count(rng, 60, 600) / sizes.sum())
    sizes = (sizes * min(1, MAX_ROW_COUNT / sizes.sum())).astype(int)
    parts = []
    for curve, lengths, size in zip(curves, arc_lengths, sizes, strict=True):
        positions = (np.linspace(0, 1, size) if is_regular else rng.random(size)) ** spacing_power * lengths[-1]
        parts.append(np.column_stack([np.interp(positions, lengths, coordinate) for coordinate in curve.T]))
    return rng.normal(np.vstack(parts), gap / draw_log_uniform(rng, 6, 30)), np.repeat(np.arange(len(sizes)), sizes)


def sample_spirals(rng):
    """Two to four interleaved thin spirals, with even or uneven spacing along the arm."""
    arm_count = rng.integers(2, 5)
    turns = CURVE_PARAMETERS * rng.uniform(1.8, 3.6) / arm_count**0.9
    radii = arm_count * (rng.uniform(0.25, 0.5) + turns)
    arms = [compute_arc(radii, 2 * np.pi * (turns + arm / arm_count)) for arm in range(arm_count)]
    return sample_curves(rng, arms, rng.choice([1, rng.uniform(1.2, 1.8)]))


def sample_arcs(rng):
    """Two to four interleaved moons or nested thin arcs."""
    indices = range(draw_count(rng, 2, 4))
    if rng.random() < 0.5:
        moon, depth = compute_arc(1, np.pi * CURVE_PARAMETERS), rng.uniform(0.1, 0.5)
        return sample_curves(rng, [moon * [1, (-1) ** i] + [1.35 * i, depth * (i % 2)] for i in indices])
    angles, step = CURVE_PARAMETERS * rng.uniform(0.5, 1.5) * np.pi, rng.uniform(0.4, 1)
    return sample_curves(rng, [compute_arc(1 + step * i, angles + rng.normal(0, 0.2)) for i in indices])


def sample_rings(rng):
    """Concentric rings or spherical shells, the innermost sometimes a blob."""
    column_count = rng.choice([2, 2, 3])
    radii = rng.choice([0, rng.uniform(0.5, 1)]) + np.arange(draw_count(rng, 2, 4) if column_count == 2 else 2)
    sizes = (30 + (55 * radii if column_count == 2 else 100 * radii**2)) * draw_log_uniform(rng, 1, 2, len(radii))
    y = np.repeat(np.arange(len(radii)), sizes.astype(int))
    points = draw_directions(rng, len(y), column_count) * radii[y, None]
    return rng.normal(points, draw_log_uniform(rng, 0.03, 0.16)), y


def sample_interlocked_rings(rng):
    """A chain of two to four interlocked rings in three dimensions."""
    ring = np.c_[compute_arc(1, 2 * np.pi * CURVE_PARAMETERS), 0 * CURVE_PARAMETERS]
    ring_count = draw_count(rng, 2, 4)
    step = np.array([rng.uniform(0.9 if ring_count == 2 else 1.3, 1.4), 0, 0])
    return sample_curves(rng, [ring[:, [0, 1 + i % 2, 2 - i % 2]] + step * i for i in range(ring_count)])


def sample_parallel_curves(rng):
    """Two to six parallel lines or waves."""
    x = CURVE_PARAMETERS * draw_log_uniform(rng, 3, 10)
    wave = rng.integers(2) * rng.uniform(0.3, 0.9) * np.sin(x * rng.uniform(0.8, 1.6) + rng.uniform(0, 2 * np.pi))
    offsets = rng.uniform(1, 1.25, draw_count(rng, 2, 6)).cumsum()
    return sample_curves(rng, [np.c_[x + rng.normal(0, 0.1), wave + offset] for offset in offsets])


def sample_mixed_shapes(rng):
    """Blobs, bars and rings of different densities, some touching or joined by thin bridges."""
    separation, density = draw_log_uniform(rng, 5.5, 10), draw_log_uniform(rng, 1, 1.7)
    bridge_probability = rng.choice([0, 0.6]) if separation > 7 else 0
    parts, skeletons, stds = [], [], []
    for kind in rng.choice(["blob", "blob", "bar", "ring"], draw_count(rng, 3, 7)):
        if kind == "blob":
            skeleton, std, size = np.zeros((1, 2)), rng.uniform(0.8, 2), 30
        elif kind == "bar":
            skeleton = np.outer(np.linspace(-1, 1, 40), draw_directions(rng, 1, 2)) * rng.uniform(5, 12)
            std, size = rng.uniform(0.5, 0.9), 55
        else:
            skeleton = compute_arc(rng.uniform(5, 9), np.linspace(0, 2 * np.pi, 80, endpoint=False))
            std, size = rng.uniform(0.4, 0.7), 100
        min_distances = [separation * (std + other_std) / 2 for other_std in stds]
        step = draw_directions(rng, 1, 2) / 2
        while any(cdist(skeleton, other).min() < limit for other, limit in zip(skeletons, min_distances, strict=True)):
            skeleton = skeleton + step
        points = rng.normal(rng.choice(skeleton, int(size * density * draw_log_uniform(rng, 1, 2))), std)
        if skeletons and rng.random() < bridge_probability:
            distances = [cdist(skeleton, other) for other in skeletons]
            neighbor = np.argmin([matrix.min() for matrix in distances])
            start, end = np.unravel_index(distances[neighbor].argmin(), distances[neighbor].shape)
            bridge = rng.normal(np.linspace(skeleton[start], skeletons[neighbor][end], 10), 0.15)
            points, parts[neighbor] = np.vstack([points, bridge[:5]]), np.vstack([parts[neighbor], bridge[5:]])
        parts.append(points)
        skeletons.append(skeleton)
        stds.append(std)
    return np.vstack(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def sample_polygons(rng):
    """Two to five uniform triangles, squares or pentagons that touch, or nearly touch, at their vertices."""
    y = draw_labels(rng, draw_count(rng, 2, 5), min_size=70)
    center, angle, spacing, parts = np.zeros(2), 0, rng.uniform(1, 1.15), []
    for size in np.bincount(y):
        vertex_count, radius = rng.integers(3, 6), rng.uniform(0.8, 1.2) * np.sqrt(size)
        center = center + compute_arc(radius * spacing, angle)[0]
        angles = angle + np.pi + 2 * np.pi * np.arange(vertex_count) / vertex_count
        vertices, sectors = compute_arc(radius, angles), rng.integers(vertex_count, size=size)
        weights = rng.dirichlet(np.ones(3), size)
        parts.append(center + weights[:, :1] * vertices[sectors] + weights[:, 1:2] * vertices[sectors - 1])
        angle = angles[np.cos(angles).argmax()]  # the rightmost vertex, so that the chain cannot intersect itself
        center = center + compute_arc(radius * spacing, angle)[0]
    return np.vstack(parts), y


def sample_planar_blobs(rng):
    y = draw_labels(rng, draw_count(rng, 3, 15), min_size=25)
    return draw_blobs(rng, y, 2, draw_separation(rng, 5)), y


SHAPE_SAMPLERS = {
    "spirals": sample_spirals,
    "arcs": sample_arcs,
    "rings": sample_rings,
    "interlocked_rings": sample_interlocked_rings,
    "parallel_curves": sample_parallel_curves,
    "mixed_shapes": sample_mixed_shapes,
    "polygons": sample_polygons,
}


# Clustered families


def generate_library_table(rng, family, min_size=15, min_columns=2, max_columns=40, min_separation=4):
    cluster_count = draw_count(rng, 2, min(10, 500 // min_size))
    row_count = draw_count(rng, max(60, min_size * cluster_count), 800)
    column_count, separation = draw_count(rng, min_columns, max_columns), draw_separation(rng, min_separation)
    X, y = datasets.generate(family, row_count, column_count, cluster_count, separation=separation, random_state=rng)
    # A shift would destroy the proportions and ratios that define these two families.
    return X * draw_log_uniform(rng, 0.01, 1000) if family in ("shares", "ratios") else randomize_units(rng, X), y


def generate_shape_table(rng, sampler):
    X, y = sampler(rng)
    return randomize_axes(rng, X), y


def generate_shapes_with_noise(rng):
    """A shape family or 2-D blobs, with 3 to 30 noise columns."""
    X, y = (sample_planar_blobs if rng.random() < 0.3 else rng.choice(list(SHAPE_SAMPLERS.values())))(rng)
    X = rotate_columns(rng, X - X.mean(axis=0))
    return randomize_units(rng, datasets.add_noise_columns(X, draw_count(rng, 3, 30), rng)), y


def generate_touching_blobs(rng):
    """Four to thirty touching Gaussians in two dimensions."""
    y = draw_labels(rng, draw_count(rng, 4, 30), min_size=rng.integers(30, 50))
    return randomize_axes(rng, draw_blobs(rng, y, 2, rng.uniform(TOUCHING_SEPARATION + 0.2, 4.5))), y


def generate_many_blobs(rng):
    """Thirty to 130 separated blobs of 8 to 20 rows, on a grid or at random."""
    cluster_count, column_count = draw_count(rng, 30, 130), draw_count(rng, 2, 10)
    separation = draw_log_uniform(rng, 7, 20)
    if rng.random() < 0.4:
        grid_shape = [int(np.ceil(cluster_count ** (1 / column_count)))] * column_count
        centers = separation * np.column_stack(np.unravel_index(np.arange(cluster_count), grid_shape))
    else:
        centers = draw_centers(rng, cluster_count, column_count, separation)
    max_size = rng.integers(8, min(20, MAX_ROW_COUNT // cluster_count) + 1)
    y = np.repeat(np.arange(cluster_count), rng.integers(rng.integers(8, max_size + 1), max_size + 1, cluster_count))
    return randomize_axes(rng, rng.normal(centers[y])), y


def generate_few_rows(rng):
    """Two to seven well-separated clusters in 16 to 50 rows."""
    row_count = draw_count(rng, 16, 50)
    y = draw_labels(rng, draw_count(rng, 2, min(7, row_count // 5)), min_size=5, row_count=row_count)
    return randomize_axes(rng, draw_blobs(rng, y, draw_count(rng, 1, 8), draw_log_uniform(rng, 7, 20))), y


def generate_grids(rng):
    """Separated blobs of 5 to 20 rows at the nodes of a grid along the axes, so that the columns are independent."""
    side_count = rng.choice([1, 2, 2, 2, 3])
    sides = [draw_count(rng, 2, (12, 11, 4)[side_count - 1])] * side_count
    sides[-1] += rng.integers(2)
    nodes = np.indices(sides).reshape(side_count, -1).T
    y = np.repeat(np.arange(len(nodes)), min(draw_count(rng, 5, 20), MAX_ROW_COUNT // len(nodes)))
    return randomize_units(rng, rng.normal(nodes[y] * draw_log_uniform(rng, 8, 30))), y


def add_uninformative_columns(rng, X):
    """Append independent one-hot, binary or zero-inflated columns, whose ties look like gaps."""
    row_count = len(X)
    one_hot = [np.eye(size)[rng.integers(size, size=row_count)] for size in rng.integers(2, 6, draw_count(rng, 1, 3))]
    shape = row_count, draw_count(rng, 1, 4)
    is_present = rng.random(shape) < rng.uniform(0.2, 0.85, shape[1])
    amounts = is_present * rng.gamma(draw_log_uniform(rng, 1, 60, shape[1]), 1, shape)
    return np.hstack([X, *[one_hot, [is_present], [amounts], [amounts]][rng.integers(4)]])


def generate_blobs_with_ties(rng):
    """Separated blobs beside independent discrete or zero-inflated columns."""
    y = draw_labels(rng, draw_count(rng, 2, 6), min_size=40)
    return add_uninformative_columns(rng, draw_blobs(rng, y, draw_count(rng, 2, 8), draw_separation(rng, 6))), y


def generate_gaussian_with_ties(rng):
    """Gaussian noise beside independent discrete or zero-inflated columns."""
    return add_uninformative_columns(rng, rng.standard_normal(draw_shape(rng, 1, 10)))


def generate_necks(rng):
    """Two to seven uniform ellipses of equal density, each of which touches an earlier one or lies apart from all."""
    cluster_count = draw_count(rng, 2, 7)
    radii = draw_log_uniform(rng, 1, 2, cluster_count)
    centers = np.zeros((1, 2))
    while (index := len(centers)) < cluster_count:
        parent, angle = rng.integers(index), rng.uniform(0, 2 * np.pi)
        factor = rng.uniform(0.93, 1.03) if index == 1 or rng.random() < 0.5 else rng.uniform(1.2, 1.8)
        center = centers[parent] + factor * (radii[parent] + radii[index]) * np.array([np.cos(angle), np.sin(angle)])
        if (np.linalg.norm(centers - center, axis=1) > 0.92 * (radii[:index] + radii[index])).all():
            centers = np.vstack([centers, center])
    y = np.repeat(np.arange(cluster_count), np.round(draw_count(rng, 35, 80) * radii**2).astype(int))
    directions = rng.standard_normal((len(y), 2))
    lengths = radii[y] * np.sqrt(rng.random(len(y))) / np.linalg.norm(directions, axis=1)
    return randomize_axes(rng, (centers[y] + directions * lengths[:, None]) * [1, rng.uniform(0.6, 1)]), y


def generate_independent_records(rng):
    """A few independent columns as a form gives them: yes or no, codes with a dominant one, and rounded numbers."""
    row_count = draw_count(rng, 40, 500)

    def draw_column():
        if rng.random() < 0.5:
            return np.round(rng.normal(0, draw_log_uniform(rng, 1, 30), row_count))
        return rng.choice(level_count := rng.choice([2, 2, 3, 5, 7]), row_count, p=rng.dirichlet(np.ones(level_count)))

    return np.column_stack([rng.standard_normal(row_count), *(draw_column() for _ in range(draw_count(rng, 2, 9)))])


def generate_partly_correlated_records(rng):
    """A few correlated measurements beside independent columns of a form, so that screening passes only some."""
    records = generate_independent_records(rng)[:, 1 : 1 + draw_count(rng, 1, 6)]
    factor = rng.standard_normal((len(records), 1)) * rng.uniform(0.4, 1.5)
    return np.hstack([records, factor + rng.standard_normal((len(records), draw_count(rng, 2, 4)))])


def generate_uniform_plane(rng):
    """A uniform rectangle, ellipse or triangle, which differs from touching shapes only in having no neck."""
    row_count = draw_count(rng, 60, 900)
    X = rng.uniform(-1, 1, (3 * row_count, 2))
    shape = rng.choice(["rectangle", "rectangle", "ellipse", "triangle"])
    is_inside = {"rectangle": X[:, 0] < 1, "ellipse": np.square(X).sum(axis=1) < 1, "triangle": X[:, 0] < X[:, 1]}
    X = X[is_inside[shape]][:row_count]
    return X if rng.random() < 0.5 else randomize_axes(rng, X * [1, rng.uniform(0.3, 1)])


def generate_rare_group(rng):
    """A group of 0.7% to 4% of the rows, 8 to 40 standard deviations from one to three main clusters."""
    fraction, distance = draw_log_uniform(rng, 0.007, 0.04), draw_log_uniform(rng, 8, 40)
    row_count, column_count = draw_count(rng, int(6 / fraction) + 1, max(800, 9 / fraction)), draw_count(rng, 1, 12)
    rare_size, main_count = round(fraction * row_count), rng.choice([1, 2, 3], p=[0.7, 0.2, 0.1])
    y = draw_labels(rng, main_count, min_size=40, row_count=row_count - rare_size)
    # The main clusters are far enough apart that merging them is a worse grouping.
    X = draw_blobs(rng, y, column_count, max(6, distance * rng.uniform(0.5, 1)))
    shifted_count = draw_count(rng, 1, min(3, column_count))
    direction = np.r_[rng.choice([-1, 1], shifted_count), np.zeros(column_count - shifted_count)] / shifted_count**0.5
    centers = np.array([X[y == label].mean(axis=0) for label in range(main_count)])
    center = centers[(centers @ direction).argmax()] + distance * direction
    rare_rows = rng.normal(center, rng.uniform(0.5, 1.3), (rare_size, column_count))
    return randomize_units(rng, np.vstack([X, rare_rows])), np.r_[y, np.full(rare_size, main_count)]


def generate_constant_block(rng):
    """Ordinary clusters beside one whose rows are identical, or share a floor value in some columns."""
    y, column_count = draw_labels(rng, draw_count(rng, 2, 6)), draw_count(rng, 2, 12)
    separation = draw_separation(rng, 4)
    X = draw_blobs(rng, np.maximum(y - 1, 0), column_count, separation)
    floor_count = column_count if rng.random() < 0.5 else rng.integers(1, column_count)
    X[:, :floor_count] -= X[:, :floor_count].min(axis=0) - separation / 2 / np.sqrt(floor_count)
    X[y == 0, :floor_count] = 0
    X[:, :floor_count] += rng.choice([0, 0, 1])
    return X * draw_log_uniform(rng, 0.1, 1000, rng.choice([1, column_count])), y


def generate_uncorrelated_signal(rng):
    """Clusters in mutually uncorrelated columns, beside blocks of strongly correlated unimodal columns."""
    signal_count = rng.integers(2, 5)
    y = draw_labels(rng, rng.integers(signal_count + 1, 9), min_size=20)
    signal = draw_blobs(rng, y, signal_count, draw_separation(rng, 5))
    blocks = [rotate_columns(rng, np.linalg.svd(signal - signal.mean(axis=0), full_matrices=False).U) * len(y) ** 0.5]
    for _ in range(draw_count(rng, 1, 4)):
        factor = rng.standard_normal((len(y), 1))
        blocks.append(rng.normal(factor, rng.uniform(0.1, 0.5), (len(y), draw_count(rng, 3, 10))))
    return randomize_units(rng, np.hstack(blocks)), y


def generate_latent_classes(rng):
    """Latent classes of binary or nominal items."""
    y, max_level_count = draw_labels(rng, draw_count(rng, 2, 6), min_size=25), rng.choice([2, rng.integers(3, 7)])
    profiles = draw_nominal_profiles(rng, y.max() + 1, max_level_count)
    codes = draw_item_codes(rng, y, profiles, draw_log_uniform(rng, TOUCHING_SEPARATION, 7))
    return encode_binary_items(rng, codes) if max_level_count == 2 else encode_categoricals(codes), y


def generate_rating_classes(rng):
    """Ratings on 5 or 7 points, with a mean profile per class."""
    y, level_count = draw_labels(rng, draw_count(rng, 2, 6), min_size=20), rng.choice([5, 7])
    means = rng.uniform(1.3, level_count - 0.3, (y.max() + 1, MAX_ITEM_COUNT, 1))
    edges = np.r_[-np.inf, np.arange(1, level_count) + 0.5, np.inf]
    profiles = np.diff(ndtr((edges - means) / (level_count * rng.uniform(0.12, 0.24))), axis=2)
    return 1 + draw_item_codes(rng, y, profiles, draw_log_uniform(rng, TOUCHING_SEPARATION, 8)), y


def generate_mixed_classes(rng):
    """Classes whose separation is divided between numeric and categorical columns."""
    y, numeric_share = draw_labels(rng, draw_count(rng, 2, 6), min_size=20), rng.uniform(0.4, 0.9)
    separation = draw_log_uniform(rng, TOUCHING_SEPARATION, 8)
    numeric = draw_blobs(rng, y, draw_count(rng, 2, 10), separation * np.sqrt(numeric_share))
    profiles = draw_nominal_profiles(rng, y.max() + 1, rng.integers(3, 7))
    codes = draw_item_codes(rng, y, profiles, separation * np.sqrt(1 - numeric_share), min_item_count=2)
    return join_columns(randomize_axes(rng, numeric), codes), y


def generate_sparse_counts(rng):
    """Wide sparse counts of topics or cell types, with varying row depth."""
    cluster_count, column_count = draw_count(rng, 2, 8), draw_count(rng, 80, 500)
    y = draw_labels(rng, cluster_count, min_size=25, row_count=draw_count(rng, max(80, 25 * cluster_count), 500))
    is_marker = rng.permutation(column_count) % rng.integers(cluster_count, 20) == np.arange(cluster_count)[:, None]
    proportions = softmax(rng.normal(0, rng.uniform(0.5, 1.3), column_count) + rng.uniform(1.5, 3) * is_marker, axis=1)
    distance_per_count = pdist(np.sqrt(proportions), "sqeuclidean").min() / 2
    depth = draw_separation(rng, 5.5) ** 2 / 8 / distance_per_count
    return draw_counts(rng, proportions[y], depth, rng.choice([0, 0.2])), y


def generate_wide_markers(rng):
    """Wide Gaussian rows with a few marker columns per cluster, and nuisance factors."""
    cluster_count, column_count = draw_count(rng, 2, 5), draw_count(rng, 60, 500)
    y = draw_labels(rng, cluster_count, row_count=draw_count(rng, max(50, 15 * cluster_count), 300))
    X = draw_factor_scores(rng, len(y), column_count, draw_count(rng, 1, 6), max_communality=0.5)
    marker_labels = np.repeat(np.arange(cluster_count), draw_count(rng, 3, 10))
    X[:, : len(marker_labels)] += (y[:, None] == marker_labels) * rng.uniform(2.5, 5)
    return randomize_units(rng, X), y


def generate_incomplete_blobs(rng):
    """Blobs with scattered missing cells and a few outlier rows, which keep their original labels."""
    y = draw_labels(rng, draw_count(rng, 2, 7), min_size=20)
    X = draw_blobs(rng, y, draw_count(rng, 3, 20), draw_separation(rng, 4.5))
    return randomize_units(rng, add_missing_cells(rng, add_outlier_rows(rng, X))), y


# Null families


def draw_shape(rng, min_columns=1, max_columns=500):
    """Return a row count and a column count. Two draws in three have at most 20 columns, if `min_columns` allows."""
    if min_columns < 20 and rng.random() < 2 / 3:
        max_columns = min(max_columns, 20)
    column_count = draw_count(rng, min_columns, max_columns)
    return draw_count(rng, 20, min(1200, 150_000 // column_count)), column_count


def draw_correlated_normals(rng, min_columns=2, max_columns=500):
    return draw_factor_scores(rng, *draw_shape(rng, min_columns, max_columns), draw_count(rng, 1, 6), 0.95)


def transform_margins(rng, scores):
    """Map each standard normal column of `scores` to a random unimodal or flat distribution."""
    transforms = [
        lambda z: np.exp(z * rng.uniform(0.3, 1.2)),
        lambda z: (-np.log(ndtr(-z))) ** rng.uniform(0.4, 1.2),  # Weibull
        lambda z: ndtr(-z) ** -rng.uniform(0.15, 0.5),  # Pareto
        lambda z: ndtr(z) ** rng.uniform(0.2, 1),  # beta
        lambda z: np.sinh(z * rng.uniform(0.1, 1)),
    ]
    return np.column_stack([transforms[rng.integers(len(transforms))](column) for column in scores.T])


def draw_binary_items(rng, factor_count):
    scores = draw_factor_scores(rng, *draw_shape(rng, 5, 60), factor_count)
    return encode_binary_items(rng, (scores > rng.normal(0, rng.uniform(0.2, 0.9), scores.shape[1])).astype(int))


def generate_independent_gaussian(rng):
    """Independent Gaussian columns."""
    return randomize_units(rng, rng.standard_normal(draw_shape(rng)))


def generate_correlated_gaussian(rng):
    """A Gaussian with latent factors or a power-law spectrum."""
    if rng.random() < 0.5:
        return randomize_units(rng, draw_correlated_normals(rng))
    X = rng.standard_normal(draw_shape(rng, 2, 150))
    return randomize_units(rng, rotate_columns(rng, X / np.arange(1, X.shape[1] + 1) ** rng.uniform(0.3, 2)))


def generate_uniform_box(rng):
    """A uniform box with unequal sides."""
    X = rng.random(draw_shape(rng, 1, 150))
    return randomize_axes(rng, X * draw_log_uniform(rng, 1, draw_log_uniform(rng, 1, 8), X.shape[1]))


def generate_uniform_convex(rng):
    """A uniform ball or simplex."""
    row_count, column_count = draw_shape(rng, 2, 100)
    if rng.random() < 0.5:
        return randomize_axes(rng, rng.dirichlet(np.ones(column_count + 1), row_count)[:, 1:])
    radii = rng.random((row_count, 1)) ** (1 / column_count)
    return randomize_units(rng, draw_directions(rng, row_count, column_count) * radii)


def generate_multivariate_t(rng):
    """A multivariate t with 2 to 10 degrees of freedom, spherical or correlated."""
    X = draw_correlated_normals(rng) if rng.random() < 0.6 else rng.standard_normal(draw_shape(rng))
    return randomize_units(rng, X / np.sqrt(rng.chisquare(draw_log_uniform(rng, 2, 10), (len(X), 1))))


def generate_correlated_lognormal(rng):
    """Correlated lognormal columns."""
    scores = draw_correlated_normals(rng)
    return np.exp(scores * rng.uniform(0.3, 1.5) + rng.uniform(0, 6, scores.shape[1]))


def generate_skewed_margins(rng):
    """Independent columns with mixed skewed margins."""
    return randomize_units(rng, transform_margins(rng, rng.standard_normal(draw_shape(rng, 1, 200))))


def generate_rounded_copula(rng):
    """A Gaussian copula with mixed margins, rounded to 1 to 50 steps per standard deviation."""
    X = stats.zscore(transform_margins(rng, draw_correlated_normals(rng, 2, 100)))
    return np.round((X - X.min(axis=0)) * draw_log_uniform(rng, 1, 50, X.shape[1]))


def generate_one_factor_binary(rng):
    """Binary items from one Gaussian factor."""
    return draw_binary_items(rng, 1)


def generate_multifactor_binary(rng):
    """Binary items from two to six Gaussian factors."""
    return draw_binary_items(rng, draw_count(rng, 2, 6))


def generate_factor_ratings(rng):
    """Ratings on 5 or 7 points from one to five Gaussian factors."""
    scores, level_count = draw_factor_scores(rng, *draw_shape(rng, 3, 60), draw_count(rng, 1, 5)), rng.choice([5, 7])
    means = (level_count + 1) / 2 + level_count * rng.uniform(-0.12, 0.2, scores.shape[1])
    return np.clip(np.round(means + scores * level_count * rng.uniform(0.14, 0.25)), 1, level_count).astype(int)


def generate_independent_nominal(rng):
    """Independent nominal columns of 2 to 8 levels."""
    row_count, column_count = draw_shape(rng, 3, 40)
    probabilities = [rng.dirichlet(np.full(draw_count(rng, 2, 8), 3)) for _ in range(column_count)]
    return encode_categoricals(np.column_stack([rng.choice(len(p), row_count, p=p) for p in probabilities]))


def generate_mixed_latent_gaussian(rng):
    """Numeric and nominal columns from one latent Gaussian."""
    scores = draw_factor_scores(rng, *draw_shape(rng, 3, 40), draw_count(rng, 1, 5))
    numeric, latent = np.hsplit(scores, [rng.integers(1, scores.shape[1])])
    edges = [rng.dirichlet(np.full(draw_count(rng, 2, 6), 3)).cumsum()[:-1] for _ in latent.T]
    codes = [rng.permutation(len(e) + 1)[np.digitize(ndtr(z), e)] for z, e in zip(latent.T, edges, strict=True)]
    numeric = transform_margins(rng, numeric) if rng.random() < 0.5 else numeric
    return join_columns(randomize_units(rng, numeric), np.column_stack(codes))


def generate_dense_counts(rng):
    """Poisson or negative binomial counts with varying row depth."""
    row_count, column_count = draw_shape(rng, 1, 100)
    proportions = np.tile(softmax(rng.standard_normal(column_count)), (row_count, 1))
    dispersion = rng.integers(2) * rng.uniform(0.1, 1)
    return draw_counts(rng, proportions, column_count * draw_log_uniform(rng, 2, 100), dispersion)


def generate_one_topic_counts(rng):
    """Wide sparse counts of one topic."""
    row_count, column_count = draw_shape(rng, 80)
    proportions = np.tile(softmax(rng.normal(0, rng.uniform(0.5, 1.8), column_count)), (row_count, 1))
    return draw_counts(rng, proportions, column_count * draw_log_uniform(rng, 0.1, 1.5), rng.choice([0, 0.2]))


def generate_zero_inflated(rng):
    """Independent zero-inflated amounts whose positive part has its mode at or near zero."""
    shape = draw_shape(rng, 3, 100)
    amounts = rng.gamma(rng.uniform(0.6, 1.3, shape[1]), draw_log_uniform(rng, 1, 1000, shape[1]), shape)
    return amounts * (rng.random(shape) < rng.uniform(0.2, 0.9, shape[1]))


def generate_dirichlet(rng):
    """Dirichlet compositions with concentrations of at least 1."""
    row_count, column_count = draw_shape(rng, 3, 200)
    concentrations = draw_log_uniform(rng, 1, draw_log_uniform(rng, 1, 30), column_count)
    return rng.dirichlet(concentrations, row_count) * rng.choice([1, 100])


def generate_single_curve(rng):
    """One noisy arc, banana or wave, with uniform or Gaussian density along it."""
    row_count, column_count = draw_shape(rng, 2, 10)
    t = rng.uniform(-1, 1, row_count) if rng.random() < 0.5 else rng.normal(0, 0.45, row_count)
    bend = rng.uniform(0.6, 2.2)
    curve = rng.choice([compute_arc(1, bend * t), np.c_[t, bend * t**2], np.c_[t, np.sin(2 * bend * t) / 2]])
    X = np.pad(curve, [(0, 0), (0, column_count - 2)])
    return randomize_axes(rng, rng.normal(X, draw_log_uniform(rng, 0.03, 0.25)))


def generate_spectra(rng):
    """Smooth random curves as rows: a mean spectrum and Gaussian peak amplitudes, with a lognormal gain."""
    row_count, column_count = draw_shape(rng, 20)
    peak_count = draw_count(rng, 3, 20)
    offsets = np.linspace(0, 1, column_count) - rng.random((peak_count, 1))
    peaks = np.exp(-((offsets / draw_log_uniform(rng, 0.03, 0.3, (peak_count, 1))) ** 2))
    X = rng.normal(rng.uniform(2, 8, peak_count), 1, (row_count, peak_count)) @ peaks
    return rng.normal(X * rng.lognormal(0, rng.uniform(0, 0.3), (row_count, 1)), draw_log_uniform(rng, 0.01, 0.3))


def generate_wide_factors(rng):
    """A factor model with 20 to 100 rows and 100 to 500 columns."""
    shape = draw_count(rng, 20, 100), draw_count(rng, 100, 500)
    return randomize_units(rng, draw_factor_scores(rng, *shape, draw_count(rng, 1, 10)))


def generate_contaminated_gaussian(rng):
    """A Gaussian with some of: outlier rows, a rescaled copy of a column, missing cells and duplicated rows."""
    X = draw_correlated_normals(rng, 2, 60) if rng.random() < 0.5 else rng.standard_normal(draw_shape(rng, 1, 60))
    defects = [
        lambda X: add_outlier_rows(rng, X),
        lambda X: np.c_[X, 1.8 * X[:, 0] + 32],
        lambda X: add_missing_cells(rng, X),
        lambda X: X[np.arange(len(X)) % int(len(X) * rng.uniform(0.5, 0.95))],
    ]
    for index in np.sort(rng.choice(len(defects), draw_count(rng, 1, len(defects)), replace=False)):
        X = defects[index](X)
    return randomize_units(rng, X)


def generate_funnel(rng):
    """Columns whose standard deviation grows with the first column."""
    X = rng.standard_normal(draw_shape(rng, 2, 30))
    X[:, 1:] *= np.exp(X[:, :1] * rng.uniform(0.3, 1))
    X[:, 1:] += X[:, :1] * rng.uniform(0, 2)
    return randomize_axes(rng, X)


def bind_family(function, docstring, **arguments):
    family = partial(function, **arguments)
    family.__doc__ = docstring
    return family


def index_by_name(*functions):
    return {function.__name__.removeprefix("generate_"): function for function in functions}


CLUSTERED_FAMILIES = {
    **{
        name: bind_family(
            generate_library_table,
            f"The {name!r} family of symdis.datasets.generate.",
            family=name,
            **LIBRARY_OPTIONS.get(name, {}),
        )
        for name in datasets.FAMILIES
    },
    **{
        name: bind_family(generate_shape_table, sampler.__doc__, sampler=sampler)
        for name, sampler in SHAPE_SAMPLERS.items()
    },
    **index_by_name(
        generate_shapes_with_noise,
        generate_touching_blobs,
        generate_many_blobs,
        generate_few_rows,
        generate_rare_group,
        generate_constant_block,
        generate_uncorrelated_signal,
        generate_latent_classes,
        generate_rating_classes,
        generate_mixed_classes,
        generate_sparse_counts,
        generate_wide_markers,
        generate_incomplete_blobs,
        generate_grids,
        generate_necks,
        generate_blobs_with_ties,
    ),
}
NULL_FAMILIES = index_by_name(
    generate_independent_gaussian,
    generate_correlated_gaussian,
    generate_uniform_box,
    generate_uniform_convex,
    generate_multivariate_t,
    generate_correlated_lognormal,
    generate_skewed_margins,
    generate_rounded_copula,
    generate_one_factor_binary,
    generate_multifactor_binary,
    generate_factor_ratings,
    generate_independent_nominal,
    generate_mixed_latent_gaussian,
    generate_dense_counts,
    generate_one_topic_counts,
    generate_zero_inflated,
    generate_dirichlet,
    generate_single_curve,
    generate_spectra,
    generate_wide_factors,
    generate_contaminated_gaussian,
    generate_funnel,
    generate_uniform_plane,
    generate_partly_correlated_records,
    generate_independent_records,
    generate_gaussian_with_ties,
)
