"""Build the input of a fit from one table, or from a sample of a large one."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symdis.cli.roles import ColumnRoles, resolve_column_list, resolve_column_name
from symdis.cli.source import TableSource
from symdis.data.inference import normalize_strings
from symdis.data.metadata import update_metadata
from symdis.data.preparation import sample_batches
from symdis.data.reading import parse_numbers
from symdis.data.rule_inference import parse_na_values
from symdis.data.summaries import TableSummary, detect_frame_codes, mask_frame_codes
from symdis.io.tables import Table

SAMPLE_CELLS = 2_000_000
MIN_SAMPLE_ROWS = 3_000
MAX_KNOWN_LABEL_ROWS = 3_000  # added to the sample


class FitInput(NamedTuple):
    X: Any  # one data frame, or a dict of data frames or matrices by name
    parameters: dict[str, Any]  # the estimator's column parameters
    rows: Table | None  # the cells that labels.csv repeats; None if `X` is a sample
    title: str
    notes: Sequence[str]
    described_columns: Sequence[str]
    true_labels: pd.Series | None


def create_fit_input(table: Table, title: str, roles: ColumnRoles) -> FitInput:
    """Return the input for a fit on all rows of `table`."""
    return _create_frame_input(table.frame, table, title, table.notes, roles)


def sample_fit_input(source: TableSource, roles: ColumnRoles, seed: int) -> FitInput:
    """Return the input for a fit on a sample of `source`, with reading rules inferred from all of its rows."""
    sample, row_count = source.run_pass(lambda: _sample_rows(source, roles, seed))
    note = f"The search and the report saw a sample of {len(sample):,} of the {row_count:,} rows."
    source.printer.print_note(note)
    return _create_frame_input(sample, None, f"a sample of {source.path.name}", [*source.notes, note], roles)


def _sample_rows(source: TableSource, roles: ColumnRoles, seed: int) -> tuple[pd.DataFrame, int]:
    """Return the sample, including rows that have a known label, and the table's row count."""
    batches = source.iterate_batches()
    first_batch = next(batches)
    column_names = list(first_batch.frame.columns)
    parameters = roles.build_parameters(column_names)
    summary = TableSummary()
    frame_attrs: dict[Any, Any] = {}
    known_label_frames: list[pd.DataFrame] = []

    def summarize_batch(batch: Table) -> pd.DataFrame:
        frame = batch.frame
        summary.add_batch(frame, batch.mixed_numbers)
        frame_attrs.update(frame.attrs)
        remaining_count = MAX_KNOWN_LABEL_ROWS - sum(map(len, known_label_frames))
        if roles.known is not None and remaining_count > 0:
            codes = _encode_known_labels(normalize_strings(frame[resolve_column_name(roles.known, column_names)]))
            known_label_frames.append(frame[codes >= 0].iloc[:remaining_count])
        return frame

    sample_size = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(column_names))
    ignored_columns = [*(parameters["exclude"] or ()), *(parameters["categorical"] or ())]
    frames = map(summarize_batch, chain([first_batch], batches))
    sample, row_count = sample_batches(frames, sample_size, seed, ignored_columns)
    if known_label_frames:
        unsampled_frames = [frame.drop(sample.index, errors="ignore") for frame in known_label_frames]
        sample = pd.concat([sample, *unsampled_frames]).sort_index()
    declarations = parse_na_values(parameters["na_values"], column_names, len(column_names))
    sample.attrs = frame_attrs
    update_metadata(sample, summary.create_metadata(dict(zip(column_names, declarations, strict=True))))
    return sample, row_count


def _create_frame_input(
    frame: pd.DataFrame, rows: Table | None, title: str, notes: Sequence[str], roles: ColumnRoles
) -> FitInput:
    column_names = list(frame.columns)
    parameters = roles.build_parameters(column_names)
    described_columns = resolve_column_list(roles.describe, column_names)
    # No schema reads these columns, so their missing-value codes are masked here.
    unsearched_names = list(described_columns)
    if roles.known is not None:
        unsearched_names.append(resolve_column_name(roles.known, column_names))
    frame = mask_frame_codes(frame, detect_frame_codes(frame[list(dict.fromkeys(unsearched_names))]))
    return FitInput(frame, parameters, rows, title, notes, described_columns, extract_labels([frame], roles.truth))


def collect_column_names(frames: Iterable[pd.DataFrame]) -> list[str]:
    return list(dict.fromkeys(name for frame in frames for name in frame.columns))


def extract_labels(frames: Collection[pd.DataFrame], column_name: str | None) -> pd.Series | None:
    """Return the normalized strings of `column_name` in the first of `frames` that has it."""
    if column_name is None:
        return None
    name = resolve_column_name(column_name, collect_column_names(frames))
    labels = normalize_strings(next(frame[name] for frame in frames if name in frame)).rename(name)
    if labels.isna().all():
        raise ValueError(f"Column {name!r} holds no labels.")
    return labels


def extract_known_labels(frame: pd.DataFrame, column_name: str | None) -> np.ndarray | None:
    """Return the column as integer codes, with -1 where the label is unknown."""
    labels = extract_labels([frame], column_name)
    return None if labels is None else _encode_known_labels(labels)


def extract_sample_weight(frame: pd.DataFrame, column_name: str | None) -> np.ndarray | None:
    if column_name is None:
        return None
    weights = parse_numbers(frame[resolve_column_name(column_name, list(frame.columns))])
    is_invalid = np.isnan(weights) | (weights < 0)
    if is_invalid.any():
        row = frame.index[is_invalid.argmax()]
        raise ValueError(f"Row {row}, column {column_name!r}: a weight is missing or negative.")
    return weights


def _encode_known_labels(labels: pd.Series) -> np.ndarray:
    return pd.factorize(labels.where(labels != "-1"))[0]
