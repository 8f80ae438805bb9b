"""k-means under any dissimilarity: assign rows to centres by the dissimilarity, and move each centre to its mean."""

from collections.abc import Callable

import numpy as np

from symdis.cluster.base import Centres, ClustererParameters, Partition
from symdis.neighbors.space import Space, validate_and_round_distances
from symdis.utils.compilation import jit

MAX_ITERATIONS = 30  # under an arbitrary formula, Lloyd's algorithm need not converge
N_LOCAL_TRIALS = 16  # k-means++ candidates per centre; far cheaper than restarts, as one call evaluates them all
INERTIA_DIGITS = 5  # significant digits, so that equivalent starts tie
# The offset adjustments per cluster in each round of `enforce_min_fraction`. The centres move between rounds.
BALANCING_STEPS = (1, 1, 20)


def run_kmeans(space: Space, parameters: ClustererParameters) -> Partition:
    """Run k-means from greedy k-means++ seeds, and enforce `parameters.min_fraction`."""
    return enforce_min_fraction(space, select_best_start(space, parameters), parameters)


def select_best_start(space: Space, parameters: ClustererParameters) -> Partition:
    """Return the lowest-inertia result of `parameters.n_starts` runs. It is cached, as the mixtures start from it."""
    key = parameters.n_clusters, parameters.n_starts, parameters.seed, id(parameters.known_labels)
    if key not in space.cache:
        rng = np.random.default_rng(parameters.seed)
        draws_by_start = rng.random((parameters.n_starts, parameters.n_clusters, N_LOCAL_TRIALS))
        runs = [
            _run_lloyd(space, _initialize_centres(space, parameters, draws), parameters) for draws in draws_by_start
        ]
        _, space.cache[key] = min(runs, key=lambda run: run[0])
    return space.cache[key]


def _initialize_centres(space: Space, parameters: ClustererParameters, draws: np.ndarray) -> np.ndarray:
    """Return the means of the known classes, or else one random row, followed by k-means++ seeds."""
    first_row = int(draws[0, 0] * space.n_rows)
    points = np.repeat(space.table[:, [first_row]], parameters.n_clusters, axis=1)
    n_initialized = 1
    if parameters.known_labels is not None:
        known_labels = apply_known_labels(np.full(space.n_rows, -1), parameters)
        n_initialized = max(1, known_labels.max() + 1)
        move_centres(points, space, known_labels)
    min_distances = space.compute_distances_to(points[:, :n_initialized]).min(axis=0).astype(np.float64)
    seed_rows = select_kmeans_plusplus_rows(
        lambda rows: space.compute_distances_to(space.table[:, rows]), min_distances, draws[n_initialized:]
    )
    points[:, n_initialized:] = space.table[:, seed_rows]
    return points


def select_kmeans_plusplus_rows(
    compute_distances: Callable[[np.ndarray], np.ndarray], min_distances: np.ndarray, draws: np.ndarray
) -> list[int]:
    """Return the row indices of further seeds, selected by greedy k-means++.

    Parameters
    ----------
    compute_distances : callable
        Maps row indices to their dissimilarities with all rows, of shape (n_trials, n_rows).
    min_distances : array of shape (n_rows,)
        Each row's dissimilarity to its nearest seed so far. Updated in place.
    draws : array of shape (n_seeds, n_trials)
        Uniform random numbers in [0, 1).
    """
    seed_rows = []
    for trial_draws in draws:
        candidates = _sample_candidates(min_distances, trial_draws)
        seed_rows.append(candidates[_accept_best_candidate(compute_distances(candidates), min_distances)])
    return seed_rows


def _run_lloyd(space: Space, points: np.ndarray, parameters: ClustererParameters) -> tuple[float, Partition]:
    """Return the inertia and the partition that Lloyd's algorithm reaches from `points`, which it overwrites."""
    distances = space.compute_distances_to(points)
    labels = assign_min_cost(distances)
    for _ in range(MAX_ITERATIONS):
        move_centres(points, space, apply_known_labels(labels, parameters))
        distances = space.compute_distances_to(points)
        previous_labels = labels
        labels = assign_min_cost(distances)
        if np.array_equal(previous_labels, labels):
            break
    min_distances = distances.min(axis=0).astype(np.float64)
    inertia = min_distances @ np.abs(min_distances)  # signed squares, as a formula may be negative
    return float(f"{inertia:.{INERTIA_DIGITS}g}"), Partition(labels, Centres(points))


def apply_known_labels(labels: np.ndarray, parameters: ClustererParameters) -> np.ndarray:
    """Return `labels` with each known class in place of the assigned cluster, so that it moves that class's centre."""
    known_labels = parameters.known_labels
    if known_labels is None:
        return labels
    return np.where((known_labels >= 0) & (known_labels < parameters.n_clusters), known_labels, labels)


def move_centres(points: np.ndarray, space: Space, labels: np.ndarray) -> None:
    """Set the centre of each non-empty cluster in `points`, of shape (n_columns, n_clusters), to its mean.

    A cyclic column takes the circular mean, and a categorical one the mode. Rows labeled -1 are ignored.
    """
    columns, rules = space.metric.columns, space.metric.rules
    n_clusters = points.shape[1]
    _update_means(space.table, columns, labels, points, np.zeros((n_clusters, len(columns) + 1)))
    nonlinear_columns = columns[rules.categorical[columns] | (rules.periods[columns] > 0)]
    if not len(nonlinear_columns):
        return
    rows = np.flatnonzero(labels >= 0)
    labels = labels[rows].astype(np.intp)
    is_occupied = np.bincount(labels, minlength=n_clusters) > 0
    for column in nonlinear_columns:
        values, period = space.table[column, rows], rules.periods[column]
        if period:
            angles = values * (2 * np.pi / period)
            sine_sums = np.bincount(labels, np.sin(angles), n_clusters)
            cosine_sums = np.bincount(labels, np.cos(angles), n_clusters)
            coordinates = np.arctan2(sine_sums, cosine_sums) * (period / (2 * np.pi)) % period
        else:
            n_levels = int(values.max(initial=0)) + 1
            level_counts = np.bincount(labels * n_levels + values.astype(np.intp), minlength=n_clusters * n_levels)
            coordinates = level_counts.reshape(n_clusters, n_levels).argmax(axis=1)
        points[column, is_occupied] = coordinates[is_occupied]


def compute_scaled_distances(space: Space, points: np.ndarray, feature_scales: np.ndarray | None) -> np.ndarray:
    """Return the dissimilarities of shape (n_clusters, n_rows), with each cluster's `feature_scales` applied."""
    if feature_scales is None:
        return space.compute_distances_to(points)
    distances = [
        space.metric.evaluate_between(points[:, [cluster]] * scales, space.table * scales)
        for cluster, scales in enumerate(feature_scales.astype(points.dtype)[:, :, None])
    ]
    return validate_and_round_distances(np.vstack(distances))


def compute_costs(distances: np.ndarray, centres: Centres) -> np.ndarray:
    """Return scale·distance² + offset, of shape (n_clusters, n_rows)."""
    if centres.scale is None or centres.offset is None:
        return np.square(distances, dtype=np.float64)
    return centres.scale[:, None] * np.square(distances, dtype=np.float64) + centres.offset[:, None]


def enforce_min_fraction(space: Space, partition: Partition, parameters: ClustererParameters) -> Partition:
    """Lower the offsets of undersized clusters until each has `parameters.min_fraction` of the rows.

    The centre of such a cluster moves with its new rows; otherwise it could stay on a few outliers.
    """
    labels, centres, _ = partition
    n_clusters = parameters.n_clusters
    min_size = int(np.ceil(parameters.min_fraction * space.n_rows))
    if centres is None or np.bincount(labels, minlength=n_clusters).min() >= min_size:
        return partition
    if centres.offset is None:
        scale, offset = np.ones(n_clusters), np.zeros(n_clusters)
        centres = Centres(centres.points.copy(), scale, offset, centres.feature_scales)
    else:
        offset = centres.offset
        centres = centres._replace(points=centres.points.copy())
    reductions = np.zeros(n_clusters)
    for n_steps in BALANCING_STEPS:
        move_centres(centres.points, space, np.where(reductions[labels] > 0, labels, -1))
        costs = compute_costs(compute_scaled_distances(space, centres.points, centres.feature_scales), centres)
        reductions = _reduce_costs(costs, min_size, n_steps * n_clusters)
        labels = assign_min_cost(costs)
    return Partition(labels, centres._replace(offset=offset - reductions))


def _reduce_costs(costs: np.ndarray, min_size: int, max_steps: int) -> np.ndarray:
    """Repeatedly lower the smallest cluster's `costs` in place until it has `min_size` rows. Return the reductions."""
    reductions = np.zeros(len(costs))
    for _ in range(max_steps):
        sizes = np.bincount(assign_min_cost(costs), minlength=len(costs))
        smallest = sizes.argmin()
        if sizes[smallest] >= min_size:
            break
        excess_costs = costs[smallest] - np.delete(costs, smallest, axis=0).min(axis=0)
        thresholds = np.unique(excess_costs)
        index = np.searchsorted(thresholds, np.partition(excess_costs, min_size - 1)[min_size - 1])
        reduction = thresholds[index : index + 2].mean()  # a midpoint, so that no row ties
        reductions[smallest] += reduction
        costs[smallest] -= reduction
    return reductions


def assign_min_cost(costs: np.ndarray) -> np.ndarray:
    """Return `costs.argmin(axis=0)` for `costs` of shape (n_clusters, n_rows)."""
    labels = np.zeros(costs.shape[1], np.int64)
    _update_min_costs(costs, costs[0].copy(), labels)
    return labels


@jit
def _update_min_costs(costs: np.ndarray, min_costs: np.ndarray, labels: np.ndarray) -> None:
    for cluster in range(1, len(costs)):
        for row in range(len(labels)):  # unconditional stores let the loop vectorize
            cost, min_cost, label = costs[cluster, row], min_costs[row], labels[row]
            labels[row] = cluster if cost < min_cost else label
            min_costs[row] = cost if cost < min_cost else min_cost


@jit
def _update_means(
    table: np.ndarray, columns: np.ndarray, labels: np.ndarray, points: np.ndarray, sums: np.ndarray
) -> None:
    """`sums` starts as zeros of shape (n_clusters, len(columns) + 1). Its last column counts the rows."""
    n_columns = len(columns)
    for row in range(len(labels)):
        label = labels[row]
        if label >= 0:
            sums[label, n_columns] += 1
            for index in range(n_columns):
                sums[label, index] += table[columns[index], row]
    for cluster in range(len(sums)):
        size = sums[cluster, n_columns]
        if size > 0:
            for index in range(n_columns):
                points[columns[index], cluster] = sums[cluster, index] / size


def _sample_candidates(min_distances: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Sample rows in proportion to their squared `min_distances`, shifted so that none is negative."""
    cumulative = np.empty(len(min_distances))
    total = _accumulate_shifted_squares(min_distances, cumulative)
    return cumulative[:-1].searchsorted(draws * total, side="right")


@jit
def _accumulate_shifted_squares(values: np.ndarray, cumulative: np.ndarray) -> float:
    origin = total = 0.0
    for row in range(len(values)):
        if values[row] < origin:
            origin = values[row]
    for row in range(len(values)):
        shifted = values[row] - origin
        total += shifted * shifted
        cumulative[row] = total
    return total


@jit
def _accept_best_candidate(distances: np.ndarray, min_distances: np.ndarray) -> int:
    """Return the index of the candidate that minimizes the inertia, and update `min_distances` with it."""
    best_candidate, min_inertia = 0, np.inf
    for candidate in range(len(distances)):
        inertia = 0.0
        for row in range(len(min_distances)):
            new, old = distances[candidate, row], min_distances[row]
            distance = new if new < old else old
            inertia += distance * abs(distance)
        if inertia < min_inertia:
            best_candidate, min_inertia = candidate, inertia
    for row in range(len(min_distances)):
        new, old = distances[best_candidate, row], min_distances[row]
        min_distances[row] = new if new < old else old
    return best_candidate
