"""The columns whose values a report may show: the searched ones, and those named in `describe`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.identifiers import detect_integer_identifier, normalize_title
from symdis.data.imputation import impute_missing_values
from symdis.data.reading import Column
from symdis.data.schema import Schema
from symdis.report.crosstabs import MAX_DISPLAYED_LEVELS, MAX_RANKED_COLUMNS, compute_max_level_count, factorize_levels
from symdis.utils.arrays import to_dense

type DescribedType = Literal["number", "category", "identifier"]

MIN_REPEATED_FRACTION = 0.25  # of a categorical column's rows, in levels of at least MIN_GROUP_SIZE rows
TYPE_INFERENCE_SAMPLE_SIZE = 20_000
MAX_HOT_DECK_COLUMNS = 150  # with more incomplete columns, one imputed cell hardly moves a row, so medians suffice
INDICATOR_PRECHECK_ROWS = 9


class MissingCounts(NamedTuple):
    n_incomplete_rows: int
    n_all_missing_rows: int
    by_column: pd.Series  # the nonzero counts, in descending order


@dataclass
class ReportColumns:
    """The searched and described columns of one or more tables. No other values are held, so none can be disclosed."""

    searched: list[Column] = field(default_factory=list)
    excluded: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    categories: dict[str, pd.Series] = field(default_factory=dict)  # searched categorical and indicator columns
    described: dict[str, pd.Series] = field(default_factory=dict)
    nuisances: list[str] = field(default_factory=list)  # the names of the columns in `adjust_for`
    encoded_tables: list[Any] = field(default_factory=list)  # the searched columns of each table, dense or sparse

    def add_table(self, schema: Schema, X: Any, describe: Sequence[Hashable] = (), table_name: str = "") -> None:
        """Add the table `X`. A nonempty `table_name` is appended to the names of its columns."""
        suffix = f" [{table_name}]" if table_name else ""
        values = schema.encode(X)[:, schema.used]
        self.encoded_tables.append(values)
        for value_index, column_index in enumerate(schema.used):
            name = schema.get_name(column_index) + suffix
            self.searched.append(replace(schema[column_index], name=name, one_hot_start=None))
            if column_index in schema.levels or len(schema.used) <= MAX_RANKED_COLUMNS:
                cells = to_dense(values[:, value_index : value_index + 1])[:, 0]
                self._add_if_categorical(name, schema[column_index], cells)
        for column_index, reason in schema.left_out.items():
            self.excluded.setdefault(reason, []).append(schema.get_name(column_index) + suffix)
        self.nuisances += [schema.get_name(nuisance.index) + suffix for nuisance in schema.adjustment.nuisances]

        frame = X.to_pandas() if hasattr(X, "to_pandas") else X  # Polars and Arrow tables
        if isinstance(frame, pd.DataFrame):
            for described_name in describe:
                if described_name in frame:
                    self.described.setdefault(str(described_name), frame[described_name].reset_index(drop=True))

    def _add_if_categorical(self, name: str, column: Column, cells: np.ndarray) -> None:
        # The first rows rule out most numeric columns without a full pass.
        if column.levels or (_is_indicator(cells[:INDICATOR_PRECHECK_ROWS]) and _is_indicator(cells)):
            codes = np.nan_to_num(cells, nan=-1).astype(int)
            self.categories[name] = pd.Series(pd.Categorical.from_codes(codes, column.levels or ("0", "1")))

    @cached_property
    def names(self) -> list[str]:
        return [str(column.name) for column in self.searched]

    @cached_property
    def searched_by_name(self) -> dict[str, Column]:
        return dict(zip(self.names, self.searched, strict=True))

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return np.array([column.kind == "category" for column in self.searched], dtype=bool)

    def select_described(self, described_type: DescribedType) -> dict[str, pd.Series]:
        """Return the described columns of one type: for the profiles, the cross-tables or the member lists."""
        return {name: column for name, column in self.described.items() if self._types[name] == described_type}

    @cached_property
    def identifiers(self) -> dict[str, np.ndarray]:
        """The text of each row in each described column of names or ids; "" where it is missing."""
        factorized = {name: factorize_levels(column) for name, column in self.select_described("identifier").items()}
        return {name: np.append(levels.astype(object), "")[codes] for name, (codes, levels) in factorized.items()}

    @cached_property
    def _types(self) -> dict[str, DescribedType]:
        return {name: _infer_described_type(column) for name, column in self.described.items()}

    def extract_values(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the searched columns of some rows, shape (len(row_indices), n_searched), with NaN where missing."""
        blocks = [to_dense(table[row_indices]) for table in self.encoded_tables]
        return np.hstack([np.empty((len(row_indices), 0)), *blocks])

    def take_rows(self, row_indices: np.ndarray) -> Self:
        """Return the same columns with only the rows at `row_indices`."""

        def take_cells(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
            return {name: column.iloc[row_indices].reset_index(drop=True) for name, column in columns.items()}

        subset = replace(
            self,
            categories=take_cells(self.categories),
            described=take_cells(self.described),
            encoded_tables=[table[row_indices] for table in self.encoded_tables],
        )
        subset._types = self._types  # in fewer rows, a category could pass for an identifier
        subset.identifiers = {name: texts[row_indices] for name, texts in self.identifiers.items()}
        return subset

    @cached_property
    def missing(self) -> MissingCounts:
        masks = [table != table for table in self.encoded_tables]  # unlike isnan, this keeps a sparse table sparse
        if not any(mask.sum() for mask in masks):
            return MissingCounts(0, 0, pd.Series())
        column_counts = pd.Series(np.concatenate([mask.sum(axis=0) for mask in masks]), self.names)
        row_counts = sum(mask.sum(axis=1) for mask in masks)
        return MissingCounts(
            n_incomplete_rows=int(np.count_nonzero(row_counts)),
            n_all_missing_rows=int(np.count_nonzero(row_counts == len(self.names))),
            by_column=column_counts[column_counts > 0].sort_values(ascending=False, kind="stable"),
        )


def impute_table(values: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return `values` with missing values imputed, as in a fit."""
    is_missing = np.isnan(values)
    if is_missing.any(axis=0).sum() <= MAX_HOT_DECK_COLUMNS:
        return impute_missing_values(values, is_categorical)
    medians = np.sort(values, axis=0)[(~is_missing).sum(axis=0) // 2, np.arange(values.shape[1])]
    return np.where(is_missing, np.nan_to_num(medians), values)


def _is_indicator(cells: np.ndarray) -> bool:
    return bool(np.isin(cells[~np.isnan(cells)], (0, 1)).all())


def _infer_described_type(column: pd.Series) -> DescribedType:
    """An "identifier" is listed value by value, so only ids and text that hardly repeats get that type."""
    sample = column.iloc[:: 1 + len(column) // TYPE_INFERENCE_SAMPLE_SIZE]
    codes, levels = factorize_levels(sample)
    level_counts = np.bincount(codes[codes >= 0])
    is_repeated = level_counts[level_counts >= MIN_GROUP_SIZE].sum() >= MIN_REPEATED_FRACTION * level_counts.sum()
    if not pd.api.types.is_numeric_dtype(sample):
        has_few_levels = len(levels) <= compute_max_level_count(int(level_counts.sum()))
        return "category" if is_repeated or has_few_levels else "identifier"
    if is_repeated and len(levels) <= MAX_DISPLAYED_LEVELS:
        return "category"
    values = sample.dropna().to_numpy(float)
    is_unique_integer = len(levels) == len(values) and not (values % 1).any()
    if is_unique_integer and detect_integer_identifier(values, normalize_title(str(sample.name))):
        return "identifier"
    return "number"
