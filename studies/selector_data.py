"""The training data of the selector: each table's candidate partitions, with their statistics and their true ARI."""

import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import generated_tables
import numpy as np
import pandas as pd
from real_tables import ROW_COUNT, read_labelled_table
from scipy.special import ndtri
from scipy.stats import rankdata

from symdis import EvolvedClustering, datasets
from symdis.data.schema import Schema
from symdis.ensemble import network
from symdis.ensemble.agreement import compute_ari_matrix
from symdis.ensemble.consensus import ConsensusSelector, list_initial_counts
from symdis.ensemble.feature_selection import compute_valley_depths
from symdis.ensemble.selection import ModelSelection
from symdis.ensemble.structure import MAX_COPULA_COLUMNS, compare_with_null_tables, draw_null_table
from symdis.evolution.inputs import build_search_input
from symdis.evolution.sample import GuidedSample

REAL_GROUPS = ("corpus", "real")
PUBLIC_GROUPS = ("paper", "real", "shapes", "noisy")
MAX_UNIMODAL_VALLEY_DEPTH = 1.5
MAX_NULL_CLUSTERS = 8
# These families get this many times the draws: they vary widely, or their chance gaps resemble those between shapes.
DRAW_FACTORS = {
    "few_rows": 4,
    "grids": 6,
    "independent_records": 3,
    "mixed_shapes": 3,
    "necks": 4,
    "one_factor_binary": 3,
    "partly_correlated_records": 3,
    "polygons": 3,
    "rare_group": 3,
    "single_curve": 6,
    "uniform_plane": 4,
    "funnel": 2,
}

# Tables that share rows or a study with one of another name
FAMILY_ALIASES = {
    "breast": "wisconsin_breast",
    "coil20_clip": "coil20",
    "statlog": "segment",
    "su_tissues": "su2001",
    "thyroid": "new_thyroid",
    "wdbc": "wisconsin_breast",
    "wine27": "wine",
}


class Task(NamedTuple):
    name: str
    group: str  # "corpus", "real", "public", "generated" or "null"
    family: str  # the unit of cross-validation
    load: partial  # returns (X, y)


class Candidates(NamedTuple):
    """The distinct partitions that one `ConsensusSelector` compares."""

    inputs: pd.DataFrame
    statistic_names: list[str]
    ari_matrix: np.ndarray
    true_aris: np.ndarray


class Record(NamedTuple):
    name: str
    group: str
    family: str
    given: Candidates  # with the true n_clusters, or a random one for a null table
    open: Candidates
    table_inputs: dict[str, float]  # of the test for structure


def list_tasks(directory, n_draws, n_null_draws):
    """Return the real tables in `directory`, the public sets, and `n_draws` tables of each generated family."""
    tasks = []
    for group in REAL_GROUPS:
        catalog = pd.read_csv(Path(directory, group, "catalog.csv"))
        for name, family in zip(catalog["name"], catalog.get("family", catalog["name"]), strict=True):
            load = partial(read_labelled_table, Path(directory, group, f"{name}.parquet"), ROW_COUNT)
            tasks.append(Task(f"{group}/{name}", group, family, load))
    # The null tables of real ones keep the test from learning to tell real tables from generated ones.
    tasks += [
        Task(f"null/{name}", "null", family, partial(draw_unimodal_table, load)) for name, _, family, load in tasks[::2]
    ]
    for name in datasets.names(*PUBLIC_GROUPS):
        tasks.append(Task(f"public/{name}", "public", name.partition("+")[0], partial(load_public_set, name)))
    tasks = [task._replace(family=FAMILY_ALIASES.get(task.family, task.family)) for task in tasks]
    for task in list_generated_tasks(n_draws * max(DRAW_FACTORS.values()), n_null_draws * max(DRAW_FACTORS.values())):
        draw_count = (n_null_draws if task.group == "null" else n_draws) * DRAW_FACTORS.get(task.family, 1)
        if int(task.name.rpartition("/")[2]) < draw_count:
            tasks.append(task)
    return tasks


def list_generated_tasks(n_draws, n_null_draws, first_draw=0):
    tasks = []
    for group, families, count in (
        ("generated", generated_tables.CLUSTERED_FAMILIES, n_draws),
        ("null", generated_tables.NULL_FAMILIES, n_null_draws),
    ):
        for index in range(first_draw, first_draw + count):
            for family in families:
                load = partial(generated_tables.draw_table, family, index)
                tasks.append(Task(f"{group}/{family}/{index}", group, family, load))
    return tasks


def load_public_set(name):
    X, y = datasets.load(name)
    return X, pd.factorize(y)[0]


def draw_unimodal_table(load):
    """Return a table without clusters that has the correlations of `load()`, and those margins that are unimodal."""
    X, _ = load()
    subset = draw_sample(X).scoring_subset
    values, categorical = subset.values.copy(), subset.categorical
    rng = np.random.default_rng(0)
    level_counts = np.array([len(np.unique(column)) for column in values.T])
    is_multimodal = ~categorical & (level_counts > 2) & (compute_valley_depths(values) > MAX_UNIMODAL_VALLEY_DEPTH)
    order = rng.permutation(len(values))  # breaks ties at random
    ranks = rankdata(values[order], "ordinal", axis=0)[np.argsort(order)]
    values[:, is_multimodal] = ndtri((ranks[:, is_multimodal] - 0.5) / len(values))
    if values.shape[1] <= min(MAX_COPULA_COLUMNS, len(values) - 2):
        values = draw_null_table(values, categorical, rng)
    else:  # a random rotation of the rows' normal scores keeps their covariance
        rotation = np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]
        latent = rotation @ ndtri((ranks - 0.5) / len(values))
        values = np.take_along_axis(np.sort(values, axis=0), latent.argsort(axis=0).argsort(axis=0), axis=0)
    table = pd.DataFrame(values).add_prefix("x")
    return table.astype(dict.fromkeys(table.columns[categorical], "category")), np.zeros(len(table), int)


def draw_sample(X):
    search_input = build_search_input(X, Schema.infer(X), max_clusters=None, initial_formulas=[])
    return GuidedSample(search_input, EvolvedClustering(random_state=0)._build_settings(), drop_outliers=True)


def collect_record(task):
    """Generate and measure the candidates of `task`. No trained parameter takes part."""
    X, y = task.load()
    sample = draw_sample(X)
    selection = ModelSelection(sample.scoring_subset)
    truth = np.asarray(y)[sample.row_indices[selection.row_indices]]
    rng = np.random.default_rng(zlib.crc32(task.name.encode()))
    max_clusters = sample.cluster_range[-1]
    n_classes = len(set(y)) if task.group != "null" else int(rng.integers(2, min(MAX_NULL_CLUSTERS, max_clusters) + 1))

    initial_counts = list_initial_counts(2, max_clusters)
    # These stand for the counts that refinement adds. Wrong ones are among them, so being off the grid tells nothing.
    extra_counts = selection.generator.propose_cluster_counts(2, max_clusters)
    if task.group != "null":
        extra_counts |= {n_classes, n_classes + int(rng.choice([-1, 1])), round(n_classes * rng.lognormal(0, 0.3))}
    extra_counts = sorted(extra_counts.intersection(sample.cluster_range) - set(initial_counts))

    untrained = SimpleNamespace(predict=lambda inputs: np.zeros_like(inputs["entropy"]))
    with patch.object(network, "load_network", lambda name: untrained):
        given = selection.compute_consensus(n_classes)
        reference, extra = (
            [
                partition
                for partition in selection.generator.generate_coarse_partitions(counts)
                if partition.labels.any()
            ]
            for counts in (initial_counts, extra_counts)
        )
        grid = ConsensusSelector(selection.validity_index, reference + extra, reference_count=len(reference))

    def describe_candidates(consensus):
        return Candidates(
            pd.DataFrame(consensus.selector_inputs, dtype=np.float32),
            list(consensus.statistics),
            consensus.ari_matrix.astype(np.float32),
            compute_ari_matrix(truth[None], consensus.partitions)[0],
        )

    validity_index = selection.validity_index
    table_inputs = validity_index.table_statistics | compare_with_null_tables(validity_index.representations)
    return Record(*task[:3], describe_candidates(given), describe_candidates(grid), table_inputs)
