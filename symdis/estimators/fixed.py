"""One clusterer under one fixed dissimilarity."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import Clusterer, resolve_clusterers
from symdis.data.imputation import impute_missing_values
from symdis.data.reading import is_frame, to_table
from symdis.data.sampling import compute_canonical_order, sample_rows
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.estimators.base import MIN_SAMPLE_SIZE, SingleTableClustering, requires_stored_rows, validate_row_count
from symdis.estimators.dask_input import accept_dask_input
from symdis.formula.evaluation import to_column_major
from symdis.neighbors.fixed_dissimilarity import add_missing_distances, resolve_dissimilarity
from symdis.neighbors.space import Space
from symdis.prediction.prototypes import fit_classifier
from symdis.utils.arrays import to_dense
from symdis.utils.seeds import resolve_seed
from symdis.utils.validation import validate_integer, validate_number

MAX_PRECOMPUTED_ROWS = 10_000  # for a scikit-learn clusterer, which needs the whole distance matrix
# The sample of a sparse table is made dense. The bounds on its rows take precedence over that on its cells.
MAX_SPARSE_SAMPLE_CELLS = 1 << 25
MIN_SPARSE_SAMPLE_ROWS = 100
MIN_SPARSE_ROWS_PER_CLUSTER = 10


class DissimilarityClustering(SingleTableClustering):
    """Cluster under a fixed dissimilarity. The columns are not scaled.

    Parameters
    ----------
    dissimilarity : {"euclidean", "manhattan", "chebyshev", "cosine"}, str or Dissimilarity
        Any other string is a formula, such as "d0 + 2*d[log(x1)]". Centres are means of the formula's features.
    clusterer : str or scikit-learn clusterer, optional
        "kmeans", "adaptive_kmeans", "mixture", "spectral", "robust_linkage", "agglomerative", "hdbscan", "graph",
        or an estimator whose `metric` or `affinity` can be "precomputed".
        None means "kmeans" if `n_clusters` is set, and otherwise "hdbscan".
    n_clusters : int, optional
        Required by the first six clusterers, and ignored by "hdbscan" and "graph".
    min_share : float
        The minimum fraction of the rows in a cluster. "kmeans", "adaptive_kmeans" and "mixture" enforce it.
    n_starts : int
        The number of k-means initializations, also for "adaptive_kmeans", "mixture" and "spectral".
    n_neighbors : int
        The number of neighbours that "graph" connects, and that "robust_linkage" uses for its core distances.
    min_cluster_size : int
        For "hdbscan", which also uses it as `min_samples`.
    columns : sequence, optional
        Use only these columns, even one that looks like an identifier. Here and below, a column is specified by its
        name or, in a table without integer names, by its index.
    exclude : sequence or dict, optional
        Exclude these columns. A dict maps each to the reason.
    categorical : sequence, optional
        Additional columns whose difference is a 0/1 mismatch. A data frame's categorical and boolean columns, and its
        string columns with few distinct values, are categorical by default.
    cyclic : dict, optional
        The period of each cyclic column, as in `{"hour": 24}`. Its difference is the shorter arc.
    numeric_only : bool
        Use no categorical columns except those in `categorical`. Booleans then count as 1 and 0.
    na_values : sequence or dict, optional
        Numbers or strings that mean a missing value: one list for all columns, or a list for each, as in
        `{"q1": [-1]}`. They add to the missing codes that are detected.
    ordinal : dict, optional
        The levels of each ordinal column in ascending order, as in `{"size": ["S", "M", "L"]}`. They are read as 1, 2,
        3, and an unseen level is missing. A data frame's ordered categoricals, numbered labels and common English
        answer scales are ordinal by default, unless they are in `categorical`.
    adjust_for : sequence, optional
        Categorical or numeric nuisance columns, such as a batch. They are not clustered on, and their effects on the
        numeric columns are removed, from new rows too. An unseen level or a missing value gets the average effect.
    sample_size : int
        A larger table is clustered on this many rows, and the others are labelled as by `predict`. A sparse
        table's sample is made dense, and is limited to 2²⁵ cells.
    n_jobs : int, optional
        The number of threads for labelling; -1 uses every core.
    random_state : int, RandomState or None
        Seeds the sample and k-means. The default is the seed that `EvolvedClustering` gives its clusterers.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        -1 is noise.
    n_clusters_ : int
    dissimilarity_ : Dissimilarity or None
        None for "cosine", which is not a formula of differences.

    Examples
    --------
    >>> rows = [[0, 0], [0, 1], [9, 9], [9, 8]]
    >>> DissimilarityClustering("manhattan", clusterer="agglomerative", n_clusters=2).fit(rows).n_clusters_
    2
    """

    def __init__(
        self,
        dissimilarity: str | Dissimilarity = "euclidean",
        *,
        clusterer: Any = None,
        n_clusters: int | None = None,
        min_share: float = 0.0,
        n_starts: int = 4,
        n_neighbors: int = 3,
        min_cluster_size: int = 5,
        columns: Sequence[Any] | None = None,
        exclude: Sequence[Any] | Mapping[Any, str] | None = None,
        categorical: Sequence[Any] | None = None,
        cyclic: Mapping[Any, float] | None = None,
        numeric_only: bool = False,
        na_values: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        adjust_for: Sequence[Any] | None = None,
        sample_size: int = 20_000,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.dissimilarity = dissimilarity
        self.clusterer = clusterer
        self.n_clusters = n_clusters
        self.min_share = min_share
        self.n_starts = n_starts
        self.n_neighbors = n_neighbors
        self.min_cluster_size = min_cluster_size
        self.columns = columns
        self.exclude = exclude
        self.categorical = categorical
        self.cyclic = cyclic
        self.numeric_only = numeric_only
        self.na_values = na_values
        self.ordinal = ordinal
        self.adjust_for = adjust_for
        self.sample_size = sample_size
        self.n_jobs = n_jobs
        self.random_state = random_state

    @accept_dask_input
    def fit(self, X: Any, y: Any = None, *, previous: Any = None) -> Self:
        """Cluster a sample of `X`, and label every row.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask data frame of shape (n_rows, n_features)
        y : ignored
        previous : fitted estimator, optional
            Its clusters keep their numbers, and `changes_` reports how each changed.
        """
        values = self._fit_labels(X, previous)
        self._fit_summaries(values)
        return self

    def resolve_clusterer(self) -> tuple[str, Clusterer]:
        """Return the name and the implementation of `clusterer`, or of its default."""
        clusterer = self.clusterer
        if clusterer is None:
            clusterer = "hdbscan" if self.n_clusters is None else "kmeans"
        return next(iter(resolve_clusterers(clusterer).items()))

    def _fit_labels(self, X: Any, previous: Any = None) -> Any:
        """Run the pipeline up to `labels_`, without the profiles and the drift baseline. Return the encoded table."""
        clusterer, parameters = self._validate_parameters()

        # Schema and preprocessing
        X = to_table(X) if is_frame(X) else X
        dissimilarity, schema = resolve_dissimilarity(self.dissimilarity, X, self.get_column_parameters())
        values = schema.encode(X)
        if self.n_clusters is not None:
            validate_row_count(values, self.n_clusters)
        if dissimilarity is None and np.isnan(values.data if sparse.issparse(values) else values).any():
            raise ValueError("dissimilarity='cosine' does not support missing values, but X contains some.")
        sample = self._draw_sample(values, schema, clusterer, parameters)
        # `previous` may be this estimator, so it is copied before any fitted attribute changes.
        previous_fit = None if previous is None else (copy(previous), previous.predict(X))

        # The metric
        self.schema_ = schema
        self.dissimilarity_ = dissimilarity
        coordinates = self._compute_coordinates(sample)
        if dissimilarity is not None:
            self.dissimilarity_ = add_missing_distances(dissimilarity, coordinates)
        space = Space(self._build_metric(), to_column_major(coordinates))

        # Clustering and the predictor
        partition = clusterer.run(space, parameters)
        is_exact = requires_stored_rows(self.clusterer)
        classifier = fit_classifier(space, partition, exact=is_exact, min_fraction=self.min_share)
        self._fit_classifier(schema, classifier, values, previous_fit)
        return values

    def _validate_parameters(self) -> tuple[Clusterer, ClustererParameters]:
        name, clusterer = self.resolve_clusterer()
        if clusterer.needs_n_clusters and self.n_clusters is None:
            raise ValueError(f"clusterer={name!r} needs n_clusters. EvolvedClustering can select it.")
        validate_integer("n_clusters", self.n_clusters, 1, allow_none=True)
        n_clusters = 0 if self.n_clusters is None else self.n_clusters
        validate_number("min_share", self.min_share, 0, 1 / max(n_clusters, 2))
        validate_integer("n_starts", self.n_starts, 1)
        validate_integer("n_neighbors", self.n_neighbors, 1)
        validate_integer("min_cluster_size", self.min_cluster_size, 2)
        validate_integer("sample_size", self.sample_size, max(MIN_SAMPLE_SIZE, n_clusters))
        return clusterer, ClustererParameters(
            n_clusters=n_clusters,
            n_neighbors=self.n_neighbors,
            min_cluster_size=self.min_cluster_size,
            seed=resolve_seed(self.random_state),
            n_starts=self.n_starts,
            min_fraction=self.min_share,
        )

    def _draw_sample(
        self, values: Any, schema: Schema, clusterer: Clusterer, parameters: ClustererParameters
    ) -> np.ndarray:
        """Return the rows of `values` to cluster: dense, imputed, and in canonical order."""
        sample_size = self.sample_size
        if clusterer.parameters:  # only a scikit-learn clusterer has any
            sample_size = min(sample_size, MAX_PRECOMPUTED_ROWS)
        if sparse.issparse(values):
            min_rows = max(MIN_SPARSE_SAMPLE_ROWS, MIN_SPARSE_ROWS_PER_CLUSTER * parameters.n_clusters)
            sample_size = min(sample_size, max(MAX_SPARSE_SAMPLE_CELLS // len(schema), min_rows))
        sample = values[sample_rows(values, sample_size, np.random.default_rng(parameters.seed), schema=schema)]
        sample = to_dense(sample[compute_canonical_order(sample)])
        return impute_missing_values(sample, schema.categorical, schema.periods)
