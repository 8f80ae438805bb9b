"""The checkpoint file of a search: its stored names, its versions, and the fingerprint that ties it to its input."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symdis.data.schema import Schema
from symdis.utils.files import write_text

FORMAT, VERSION = "symdis checkpoint", 3

HISTORY_FIELDS = (
    "generation",
    "best_fitness",
    "mean_fitness",
    "best_size",
    "mean_size",
    "n_clusters",
    "n_failed",
    "seconds",
)
# Version 1 had other defaults, so a search with today's defaults matches these too.
_VERSION1_POPULATION_SIZE, _VERSION1_SAMPLE_SIZE, _VERSION1_PARSIMONY = 64, 1_000, 0.5
_CLUSTERERS_SINCE_VERSION2 = ("mixture", "spectral")


class StoredCheckpoint(NamedTuple):
    """A candidate is its formula text, clusterer, n_clusters and, from version 2, feature specification."""

    version: int
    fingerprint: str
    seed: int
    population: Sequence[Sequence[Any]]
    archive: Sequence[Sequence[Any]]
    history: Sequence[Sequence[float]]  # a row of `HISTORY_FIELDS` for each generation


class SearchDescription(NamedTuple):
    """The settings and data that a resumed search must share with the stored one."""

    clusterers: list[tuple[str, str]]  # each name, with the repr of a scikit-learn clusterer or ""
    n_neighbors: int
    min_cluster_size: int
    n_starts: int
    min_share: float
    cluster_range: tuple[int, int | None]
    guided: bool
    metric_only: bool
    operators: list[str]
    population_size: int
    tournament_size: int
    n_elites: int
    crossover_probability: float
    mutation_probability: float
    max_depth: int
    parsimony: float | None
    sample_size: int
    fitness_name: str
    values: Any  # (n_rows, n_columns), dense or sparse, as `schema` encodes them
    schema: Schema
    initial_formulas: list[str]
    constraints: Sequence[np.ndarray]  # the known labels, must-link pairs and cannot-link pairs
    sample_weight: np.ndarray | None
    previous_labels: np.ndarray | None
    column_weights: np.ndarray | None = None


def write_checkpoint(path: Path, checkpoint: StoredCheckpoint) -> None:
    document = {
        "format": FORMAT,
        "version": checkpoint.version,
        "fingerprint": checkpoint.fingerprint,
        "seed": checkpoint.seed,
        "population": checkpoint.population,
        "archive": checkpoint.archive,
        "history": [dict(zip(HISTORY_FIELDS, row, strict=True)) for row in checkpoint.history],
    }
    write_text(path, json.dumps(document))


def read_checkpoint(path: Path) -> StoredCheckpoint:
    """Read a checkpoint of any version up to `VERSION`. Raise ValueError for any other file."""
    try:
        document = json.loads(path.read_bytes())
        format_name, version = document["format"], document["version"]
        if format_name == FORMAT and version in range(1, VERSION + 1):
            history = [[row[name] for name in HISTORY_FIELDS] for row in document["history"]]
            fingerprint, seed = document["fingerprint"], int(document["seed"])
            return StoredCheckpoint(version, fingerprint, seed, document["population"], document["archive"], history)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise create_damage_error(path) from error
    raise ValueError(
        f"{str(path)!r} is a {format_name} of version {version}, not a {FORMAT} of version {VERSION} or before."
    )


def create_damage_error(path: Path) -> ValueError:
    return ValueError(f"{str(path)!r} is damaged or not a symdis checkpoint. Choose another path.")


def compute_fingerprint(search: SearchDescription) -> str:
    """Return the fingerprint of `search` in format version 2 and later."""
    return _compute_digest(search, _format_settings(search, version=VERSION))


def matches_fingerprint(search: SearchDescription, checkpoint: StoredCheckpoint) -> bool:
    """Return whether `checkpoint` was written by `search`, whose values must be encoded as that version did."""
    if checkpoint.version == 1:
        return checkpoint.fingerprint in _generate_version1_fingerprints(search)
    return checkpoint.fingerprint == compute_fingerprint(search)


def _format_settings(search: SearchDescription, version: int) -> str:
    """Return the text that is hashed. Its names and their order are part of the format."""
    min_clusters, max_clusters = search.cluster_range
    clusterer_text = (
        f"n_clusters={min_clusters if min_clusters == max_clusters else 0!r}, n_neighbors={search.n_neighbors!r}, "
        f"min_cluster_size={search.min_cluster_size!r}, seed=0, known=None"
    )
    if version == 1:
        parsimony = search.parsimony
        if parsimony is None:
            parsimony = _VERSION1_PARSIMONY if search.fitness_name == "evidence" else 0.0
        cluster_range, size_penalty = "", f"'node_cost': {parsimony / min(len(search.values), search.sample_size)!r}"
    else:
        clusterer_text += f", n_starts={search.n_starts!r}, min_share={search.min_share!r}"
        cluster_range, size_penalty = f"'counts': {search.cluster_range!r}, ", f"'parsimony': {search.parsimony!r}"
    return (
        f"{{'clusterers': {search.clusterers!r}, 'request': Request({clusterer_text}), {cluster_range}"
        f"'guided': {search.guided!r}, 'metric_only': {search.metric_only!r}, 'operators': {search.operators!r}, "
        f"'population_size': {search.population_size!r}, 'tournament_size': {search.tournament_size!r}, "
        f"'n_elites': {search.n_elites!r}, 'crossover_probability': {search.crossover_probability!r}, "
        f"'mutation_probability': {search.mutation_probability!r}, 'max_depth': {search.max_depth!r}, "
        f"{size_penalty}, 'sample_size': {search.sample_size!r}, 'fitness': {search.fitness_name!r}}}"
    )


def _compute_digest(search: SearchDescription, settings_text: str) -> str:
    values, periods = search.values, search.schema.periods
    digest = hashlib.sha256(f"[{settings_text}, {values.shape}, {search.initial_formulas}]".encode())
    arrays = [values.data, values.indices, values.indptr] if sparse.issparse(values) else [values]
    arrays += [search.schema.categorical, *search.constraints, periods[periods > 0]]
    optional_arrays = search.sample_weight, search.previous_labels, search.column_weights
    arrays += [array for array in optional_arrays if array is not None]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _generate_version1_fingerprints(search: SearchDescription) -> Iterator[str]:
    """Version 1 took dense tables only, and numbered the levels of a category in alphabetical order."""
    if sparse.issparse(search.values):
        return
    values = search.values.copy()
    for index, levels in search.schema.levels.items():
        is_present = ~np.isnan(values[:, index])
        values[is_present, index] = np.argsort(np.argsort(levels))[values[is_present, index].astype(int)]
    clusterers = [entry for entry in search.clusterers if entry[0] not in _CLUSTERERS_SINCE_VERSION2]
    sizes = product({search.population_size, _VERSION1_POPULATION_SIZE}, {search.sample_size, _VERSION1_SAMPLE_SIZE})
    for population_size, sample_size in sizes:
        variant = search._replace(
            values=values, clusterers=clusterers, population_size=population_size, sample_size=sample_size
        )
        yield _compute_digest(variant, _format_settings(variant, version=1))
