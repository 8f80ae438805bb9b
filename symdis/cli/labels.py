"""Label a table in batches, write the labels, and count them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from symdis.cli.inputs import FitInput
from symdis.cli.models import has_column_names, list_numeric_columns
from symdis.cli.roles import resolve_column_name
from symdis.cli.source import TableSource
from symdis.data.inference import normalize_strings
from symdis.ensemble.agreement import compute_ari_from_contingency
from symdis.estimators.evolved import EvolvedClustering
from symdis.io.labels import writing_labels
from symdis.io.tables import Table
from symdis.prediction.cluster_names import map_labels_to_names
lazy from symdis.report.diagnostics import Estimator

CONFIDENCE_DECIMALS = 4


class LabeledBatch(NamedTuple):
    """A batch of rows with their labels."""

    table: Table
    assignments: pd.DataFrame  # `cluster`; optionally `reason` and `confidence`
    true_labels: pd.Series | None


class LabelCounts:
    """Accumulates the label statistics of a table, batch by batch."""

    def __init__(self) -> None:
        self.by_label = pd.Series(dtype=int)
        self.by_reason: Counter[str] = Counter()
        self._contingency: Counter[tuple[str, int]] = Counter()  # by true label and predicted label

    def add_batch(self, batch: LabeledBatch) -> None:
        labels = batch.assignments["cluster"]
        self.by_label = self.by_label.add(labels.value_counts(), fill_value=0).astype(int)
        if "reason" in batch.assignments:
            self.by_reason.update(batch.assignments["reason"].value_counts().to_dict())
        if batch.true_labels is not None:
            self._contingency.update(labels.groupby([batch.true_labels.to_numpy(), labels.to_numpy()]).size().to_dict())

    def compute_ari(self) -> float | None:
        """Return the adjusted Rand index over the rows that have a true label, or None if there are none."""
        if not self._contingency:
            return None
        return compute_ari_from_contingency(pd.Series(self._contingency).unstack(fill_value=0).to_numpy())


def label_training_rows(model: EvolvedClustering, fit_input: FitInput, confidence: bool = False) -> LabeledBatch:
    """Return the labels of the rows that `model` was fitted on. They are `labels_`, so few need a prediction."""
    assert fit_input.rows is not None
    if confidence:
        return LabeledBatch(fit_input.rows, model.assign(fit_input.X, confidence=True), fit_input.true_labels)
    assignments = pd.DataFrame({"cluster": model.labels_})
    unassigned_indices = np.flatnonzero(model.labels_ < 0)
    if len(unassigned_indices):
        reasons = model.assign(fit_input.X.iloc[unassigned_indices])["reason"]
        assignments["reason"] = reasons.set_axis(unassigned_indices)
    return LabeledBatch(fit_input.rows, assignments, fit_input.true_labels)


def label_batches(
    model: Estimator, source: TableSource, truth_column: str | None, confidence: bool
) -> Iterator[LabeledBatch]:
    """Yield each batch of `source` with the predictions of `model`."""
    for table in source.iterate_batches():
        frame = table.frame
        true_labels = None
        if truth_column is not None:
            name = resolve_column_name(truth_column, list(frame.columns))
            true_labels = normalize_strings(frame[name])
            if not has_column_names(model):
                frame = frame.drop(columns=name)
        yield LabeledBatch(table, model.assign(frame, confidence), true_labels)


def write_labels(model: Estimator, batches: Iterable[LabeledBatch], path: Path) -> tuple[LabelCounts, str]:
    """Write `batches` to `path`. Return their counts and the name of the label column."""
    counts = LabelCounts()
    names = model.get_cluster_names()
    with writing_labels(path, numbers=list_numeric_columns(model)) as writer:
        for batch in batches:
            confidences = None
            if "confidence" in batch.assignments:
                confidences = batch.assignments["confidence"].round(CONFIDENCE_DECIMALS).to_numpy()
            labels = batch.assignments["cluster"].to_numpy(np.int64)
            writer.write(batch.table, labels, confidences, map_labels_to_names(labels, names) if names else None)
            counts.add_batch(batch)
    return counts, writer.label_column
