"""The measures that a study computes for every run."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import silhouette_samples

from symdis.data.reading import to_table
from symdis.ensemble.agreement import compute_ari_with_truth
from symdis.study.design import Fitted, Measures, infer_shape

SILHOUETTE_SAMPLE_SIZE = 5000  # the cost is quadratic, so a larger table is scored on a fixed sample


def compute_run_ari(run: Fitted) -> float | None:
    """Return the adjusted Rand index with the true labels, or None without them."""
    return compute_ari_with_truth(run.data.y, run.labels)


def count_clusters(run: Fitted) -> int:
    """Return the number of clusters, excluding noise."""
    return len(np.unique(run.labels[run.labels >= 0]))


def compute_silhouette(run: Fitted) -> float | None:
    """Return the Euclidean silhouette of the unscaled numeric columns, averaged over the views. Noise scores 0."""
    if any(isinstance(value, str) and value.startswith("precomputed") for value in run.params.values()):
        return None  # the input is not a table of features
    if any(value for name, value in run.params.items() if name.rpartition("__")[2] == "key"):
        return None  # the labels are not in the order of the views' rows
    if any(infer_shape(view)[:-1] != run.labels.shape for view in run.data.views):
        return None
    sample_indices = np.sort(np.random.default_rng(0).permutation(len(run.labels))[:SILHOUETTE_SAMPLE_SIZE])
    clustered_indices = sample_indices[run.labels[sample_indices] >= 0]
    labels = run.labels[clustered_indices]
    views = [_extract_numeric_rows(view, clustered_indices) for view in run.data.views]
    if not 1 < len(np.unique(labels)) < len(labels) or any(view.shape[1] == 0 for view in views):
        return None
    return float(np.mean([silhouette_samples(view, labels).sum() for view in views])) / len(sample_indices)


def _extract_numeric_rows(view: Any, indices: np.ndarray) -> Any:
    """Return the numeric columns of the rows at `indices`, with mean imputation."""
    if sparse.issparse(view):
        return view.tocsr()[indices]
    if isinstance(view, np.ndarray) and view.dtype.kind in "iuf":
        values = view[indices]
        if np.isfinite(values).all():
            return values
    frame = pd.DataFrame(to_table(view)).iloc[indices].infer_objects().select_dtypes(["number", "bool"]).astype(float)
    return frame.fillna(frame.mean()).dropna(axis="columns").to_numpy()


STANDARD_MEASURES: Measures = {"ari": compute_run_ari, "silhouette": compute_silhouette, "n_clusters": count_clusters}
