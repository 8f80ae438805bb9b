"""Adapt the shared predictor to an input of several tables, which it reads as one joined table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symdis.dissimilarity import Dissimilarity
from symdis.manyview.inputs import InputSpec
from symdis.manyview.joining import TableJoin
from symdis.manyview.surrogate import JoinedSurrogate
from symdis.manyview.tables import Table, validate_indices
from symdis.prediction.drift import DriftBaseline
from symdis.prediction.predictor import PredictionMixin
from symdis.utils.arrays import to_dense


class JoinedPredictionMixin(PredictionMixin):
    """`PredictionMixin` for input of the form that `ManyViewClustering.fit` takes."""

    inputs_: InputSpec
    # None in a model of format version 1 or 2.
    join_: TableJoin | None = None
    table_baselines_: tuple[DriftBaseline, ...] | None = None
    dissimilarity_: Dissimilarity | None = None

    def detect_column_drift(self, X: Any) -> pd.DataFrame:
        """Return the columns of `X` that have drifted, table by table. See `DissimilarityClustering.drift`."""
        join = self._require_fitted(self.join_)
        baselines = self._require_fitted(self.table_baselines_)
        frames = []
        for index, (name, raw_table) in enumerate(self.inputs_.align_tables(X).items()):
            part = join.parts[index]
            if part.is_dense_table:
                values = to_dense(raw_table)
            else:
                values = part.extract_values(self.inputs_.encode_table(index, raw_table))
            frame = baselines[index].detect_drift(part.schema, values)
            if len(join.parts) > 1:
                frame["column"] = [join.qualify_name(column, index) for column in frame["column"]]
                frame["note"] = [f"In {name!r}, {note}" for note in frame["note"]]
            frames.append(frame)
        non_empty_frames = [frame for frame in frames if len(frame)]
        return pd.concat(non_empty_frames or frames[:1], ignore_index=True)

    def to_sql(self, table: str | Sequence[str], dialect: str = "duckdb", column: str | None = None) -> str:
        """Return a SELECT that labels rows, for a model of one dense table. See `DissimilarityClustering.to_sql`."""
        self._validate_exportable("to_sql")
        return super().to_sql(table, dialect, column)

    def to_python(self) -> str:
        """Return the source of a NumPy-only module that defines `predict(X)`, for a model of one dense table."""
        self._validate_exportable("to_python")
        return super().to_python()

    def validate_loaded(self) -> None:
        """Raise ValueError unless the loaded predictor is consistent with the tables."""
        join = self._require_fitted(self.join_)
        baselines = self.table_baselines_ or ()
        for part, n_columns, baseline in zip(join.parts, self.inputs_.column_counts, baselines, strict=True):
            part.validate_column_count(n_columns)
            validate_indices("drift baseline's columns", baseline.columns, ndim=1, stop=len(part.schema))
        if self.schema_ != join.schema or self.dissimilarity_ is None:
            raise ValueError("the predictor belongs to other tables")
        super().validate_loaded()

    def _calibrate_surrogate(self, surrogate: JoinedSurrogate) -> np.ndarray:
        """Make `surrogate` the predictor, calibrate it on the training rows, and return `labels_`."""
        self.join_ = surrogate.join
        self.dissimilarity_ = surrogate.dissimilarity
        self._fit_classifier(surrogate.join.schema, surrogate.classifier, surrogate.joined_values)
        return self.labels_

    def _fit_table_summaries(self, surrogate: JoinedSurrogate, tables: Sequence[Table]) -> None:
        """Compute the cluster profiles, and the drift baseline of each of `tables`."""
        self._fit_summaries(surrogate.joined_values)
        self.table_baselines_ = tuple(
            DriftBaseline.from_values(part.schema, part.extract_values(table))
            for part, table in zip(surrogate.join.parts, tables, strict=True)
        )

    def _validate_exportable(self, method_name: str) -> None:
        parts = self._require_fitted(self.join_).parts
        if len(parts) > 1 or not parts[0].is_dense_table:
            raise ValueError(f"{method_name} needs a model of one dense table. Use save and predict for this one.")

    def _encode_input(self, X: Any, calibrated: bool = False) -> Any:
        if calibrated:
            self._require_fitted(self.profiles_)
        return self._require_fitted(self.join_).join_values(self.inputs_.encode_tables(X))

    def _create_row_encoder(self, X: Any) -> tuple[int, Callable[[np.ndarray], Any]]:
        values = self._encode_input(X, calibrated=True)  # matching the tables by key needs all their rows
        return values.shape[0], values.__getitem__

    def _compute_coordinates(self, values: Any) -> np.ndarray:
        assert self.join_ is not None and self.dissimilarity_ is not None
        return self.join_.compute_coordinates(self.dissimilarity_, values)

    def _describe_disclosure(self) -> str:
        if row_count := self.classifier_.n_disclosed_rows:
            return f"The model holds {row_count:,} rows, since guided=False keeps the search's partition exactly."
        return ""
