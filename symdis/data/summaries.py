"""Summarize a table's columns batch by batch, so that a fit on a sample gets the rules of the whole table."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from symdis.data.identifiers import COUNTER_REASON, detect_integer_identifier, normalize_title
from symdis.data.metadata import ColumnMetadata, update_metadata
from symdis.data.missing import TailSummary, detect_missing_codes, select_missing_codes
from symdis.data.reading import factorize_strings, match_missing_codes
from symdis.data.rule_inference import MissingDeclaration

MAX_COUNTED_LEVELS = 10_000  # further levels are counted only in the sample
MIN_COUNTER_ROW_FRACTION = 0.9


class TableSummary:
    """Per-column summaries whose size does not grow with the row count."""

    def __init__(self) -> None:
        self._row_count = 0
        self._tails: dict[str, TailSummary] = {}
        self._level_counts: dict[str, Counter[str]] = {}
        self._counter_row_counts: Counter[str] = Counter()  # rows of the batches in which a column is a counter

    def add_numbers(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add one batch of each numeric column to the summaries from which missing codes are selected."""
        for name, values in columns.items():
            tails = TailSummary.from_values(values)
            self._tails[name] = self._tails[name].merge(tails) if name in self._tails else tails

    def add_batch(self, frame: pd.DataFrame, mixed_numbers: Mapping[str, np.ndarray]) -> None:
        """Add consecutive rows. `mixed_numbers` holds the numbers in those columns of `frame` that are text."""
        numeric_columns = get_numeric_columns(frame)
        self._row_count += len(frame)
        self.add_numbers({**numeric_columns, **mixed_numbers})
        for name, values in numeric_columns.items():
            # A sample loses the order of the rows, which is all that shows a counter.
            if _is_counter(values, name):
                self._counter_row_counts[name] += len(frame)
        for name, cells in frame.select_dtypes(["object", "str", "category"]).items():
            level_counts = self._level_counts.setdefault(str(name), Counter())
            if len(level_counts) <= MAX_COUNTED_LEVELS:
                codes, levels = factorize_strings(cells)
                row_counts = np.bincount(codes + 1)[1:]
                level_counts.update(dict(zip(levels, row_counts.tolist(), strict=True)))

    def select_codes(self) -> dict[str, tuple[float, ...]]:
        """Return the missing codes of the columns that have any."""
        return {name: codes for name, tails in self._tails.items() if (codes := select_missing_codes(tails))}

    def create_metadata(self, declarations: Mapping[str, MissingDeclaration]) -> dict[str, ColumnMetadata]:
        """Return the metadata for a sample of the table, given what `na_values` declares for each column."""
        metadata: dict[str, ColumnMetadata] = {name: {} for name in declarations}
        for name, tails in self._tails.items():
            metadata[name]["missing_codes"] = list(select_missing_codes(tails, declarations[name].codes))
        for name, level_counts in self._level_counts.items():
            if len(level_counts) <= MAX_COUNTED_LEVELS:
                metadata[name]["level_counts"] = dict(level_counts)
        for name, row_count in self._counter_row_counts.items():
            if row_count >= MIN_COUNTER_ROW_FRACTION * self._row_count:
                metadata[name]["exclusion_reason"] = COUNTER_REASON
        return metadata


def _is_counter(values: np.ndarray, name: str) -> bool:
    values = values[np.isfinite(values)]
    if (np.diff(values) == 1).sum() <= len(values) / 2 or (values % 1).any():
        return False
    return detect_integer_identifier(values.astype(float), normalize_title(name)) == COUNTER_REASON


def get_numeric_columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the integer and floating-point columns of `frame`, by name."""
    return {str(name): cells.to_numpy() for name, cells in frame.items() if cells.dtype.kind in "iuf"}


def detect_frame_codes(frame: pd.DataFrame) -> dict[str, tuple[float, ...]]:
    """Return the missing codes of those numeric columns of `frame` that have any."""
    columns = get_numeric_columns(frame)
    return {name: codes for name, values in columns.items() if (codes := detect_missing_codes(values.astype(float)))}


def mask_frame_codes(frame: pd.DataFrame, codes: Mapping[str, Sequence[float]]) -> pd.DataFrame:
    """Return `frame` with NaN for the `codes` of each column. Its metadata keeps the codes, for a fit to store."""
    if not codes:
        return frame
    masked = frame.copy(deep=False)
    for name, column_codes in codes.items():
        values = frame[name].to_numpy()
        masked[name] = np.where(match_missing_codes(values, column_codes), np.nan, values)
    update_metadata(masked, {name: {"missing_codes": list(codes[name])} for name in codes})
    return masked
