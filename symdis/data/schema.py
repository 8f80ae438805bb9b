"""The schema: a description of each training column, which encodes any later input as the same float64 array."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from symdis.data.adjustment import NO_ADJUSTMENT, Adjustment
from symdis.data.disclosure import MIN_GROUP_SIZE, compute_ranges
from symdis.data.imputation import compute_missing_distances
from symdis.data.levels import sort_levels
from symdis.data.reading import BLANK_LEVEL, Column, find_source_indices, is_frame, match_missing_codes
from symdis.data.tables import SPARSE_CATEGORY_MESSAGE, select_strided_rows, validate_table
from symdis.data.tables import find_column_index as find_column_index
from symdis.utils.arrays import to_dense
from symdis.utils.validation import to_list

# Inference loads pandas and Arrow, which evaluating a formula does not need.
lazy from symdis.data.inference import infer_columns
lazy from symdis.data.nuisance import infer_adjusted_columns

STATISTICS_SAMPLE_SIZE = 20_000  # rows for the missing-value distances, and for breaking ties between levels


@dataclass(frozen=True, repr=False)
class Schema:
    """Every input column, in order. Indices and arrays cover all columns, including the excluded ones.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"name": list("abcd"), "mass": [1.5, None, 2.0, 3.0], "sex": list("mfff")})
    >>> schema = Schema.infer(frame, min_level_count=1)
    >>> schema.used, schema.left_out, schema[2].levels
    ((1, 2), {0: 'names'}, ('f', 'm'))
    >>> schema.encode(frame[:2]).tolist()
    [[0.0, 1.5, 1.0], [0.0, nan, 0.0]]
    """

    columns: tuple[Column, ...]
    adjustment: Adjustment = NO_ADJUSTMENT  # the effects that `encode` removes

    def __post_init__(self) -> None:
        if len({column.name is None for column in self.columns}) != 1:
            raise ValueError("A schema needs at least one column, and a name for all or for none.")
        self.adjustment.validate_indices(len(self.columns))

    @classmethod
    def infer(
        cls,
        X: Any,
        categorical: Any = None,
        *,
        columns: Any = None,
        exclude: Any = None,
        cyclic: Mapping[Any, float] | None = None,
        numeric_only: bool = False,
        na_values: Any = None,
        ordinal: Mapping[Any, Any] | None = None,
        detect_ordinal: bool = True,
        adjust_for: Any = None,
        min_level_count: int = MIN_GROUP_SIZE,
    ) -> Self:
        """Infer the schema of training data `X`. The column parameters are those of `DissimilarityClustering`.

        An array keeps every column. A data frame's dates, constants, identifiers, names and free text are excluded.
        Levels with fewer than `min_level_count` rows are merged into the level "(other)". Without
        `detect_ordinal`, only the columns in `ordinal` are ordinal.
        """
        allow_text = any(map(to_list, (columns, exclude, categorical, na_values, ordinal, adjust_for)))
        table = validate_table(X, min_rows=2, allow_text=allow_text)
        parameters: dict[str, Any] = dict(  # noqa: C408
            columns=columns,
            exclude=exclude,
            categorical=categorical,
            cyclic=cyclic,
            ordinal=ordinal,
            detect_ordinal=detect_ordinal,
            numeric_only=numeric_only,
            na_values=na_values,
            min_level_count=min_level_count,
        )
        if to_list(adjust_for):
            return cls(*infer_adjusted_columns(table, adjust_for, **parameters))._add_statistics(table)
        return cls(infer_columns(table, **parameters))._add_statistics(table)

    def _add_statistics(self, table: Any) -> Self:
        """Return this schema with the missing-value distances of `table`, and with levels sorted by frequency."""
        sample_values = self.encode(select_strided_rows(table, STATISTICS_SAMPLE_SIZE))
        missing_distances = compute_missing_distances(sample_values, self)
        # A data frame's constant columns are already excluded. An array may vary only outside the top-coded sample.
        may_be_constant = not is_frame(table) and not missing_distances.any()
        if may_be_constant and not (compute_ranges(self.encode(table)) > 0).any():
            raise ValueError("Every column is constant or empty, so there is nothing to cluster by.")
        columns = sort_levels(self.columns, table, sample_values)
        for index in self.used:
            columns[index] = replace(columns[index], missing_distance=float(missing_distances[index]))
        return replace(self, columns=tuple(columns))

    @classmethod
    def from_version1(
        cls,
        names: tuple[str, ...] | None,
        n_features: int,
        used: tuple[int, ...],
        left_out: dict[int, str],
        levels: dict[int, tuple[str, ...]],
    ) -> Self:
        """Create a schema from the stored fields of model format version 1."""
        if len(used) + len(left_out) != n_features or sorted([*used, *left_out]) != list(range(n_features)):
            raise ValueError("A schema must give each column one name and one role.")
        columns = []
        for index, name in zip(range(n_features), names or [None] * n_features, strict=True):
            if index in left_out:
                columns.append(Column(name, "left out", reason=left_out[index]))
            elif index in levels:
                columns.append(Column(name, "category", levels[index]))
            else:
                columns.append(Column(name))
        return cls(tuple(columns))

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: int) -> Column:
        return self.columns[index]

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __repr__(self) -> str:
        return f"Schema({len(self.used):,} columns used, {len(self.left_out):,} left out)"

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The column names, or None if the training table had none."""
        return None if self[0].name is None else tuple(str(column.name) for column in self)

    def get_name(self, index: int) -> str:
        """Return the name of column `index`, or `x<index>` if it has none."""
        return self.names[index] if self.names else f"x{index}"

    @cached_property
    def used(self) -> tuple[int, ...]:
        """The indices of the columns that are not excluded."""
        return tuple(index for index, column in enumerate(self) if column.kind != "left out")

    @cached_property
    def left_out(self) -> dict[int, str]:
        """The exclusion reasons, by column index."""
        return {index: column.reason for index, column in enumerate(self) if column.kind == "left out"}

    @cached_property
    def source_columns(self) -> tuple[Column, ...]:
        """The columns as they are read from a table: `columns`, but with the types of the nuisance columns."""
        return tuple(self.adjustment.restore_nuisance_columns(self.columns))

    @cached_property
    def levels(self) -> dict[int, tuple[str, ...]]:
        """The levels of the categorical columns, by column index."""
        return {index: column.levels for index, column in enumerate(self) if column.kind == "category"}

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages on the inferred orders, missing codes, detection limits, merged levels and repeated identifiers."""
        return tuple(note for column in self for note in column.notes)

    @cached_property
    def missing_codes(self) -> dict[int, tuple[float, ...]]:
        """The numbers that are read as missing values, by column index."""
        return {index: column.rules.missing_codes for index, column in enumerate(self) if column.rules.missing_codes}

    @cached_property
    def ordinal_indices(self) -> tuple[int, ...]:
        """The indices of the ordinal columns, which are numeric columns that are read from ordered levels."""
        return tuple(index for index, column in enumerate(self) if column.rules.is_ordinal)

    @cached_property
    def one_hot_groups(self) -> tuple[tuple[int, ...], ...]:
        """The column indices of each one-hot encoded variable."""
        groups: dict[int, list[int]] = {}
        for index, column in enumerate(self):
            if column.one_hot_start is not None:
                groups.setdefault(column.one_hot_start, []).append(index)
        return tuple(map(tuple, groups.values()))

    @cached_property
    def categorical(self) -> np.ndarray:
        """A mask of the categorical columns."""
        return np.array([column.kind == "category" for column in self], dtype=bool)

    @cached_property
    def periods(self) -> np.ndarray:
        """Each column's period; 0 if it is not cyclic."""
        return np.array([column.period or 0 for column in self], dtype=np.float64)

    @cached_property
    def missing_distances(self) -> np.ndarray:
        """Each column's distance where a value is missing; NaN if it has none."""
        return np.array([column.missing_distance for column in self], dtype=np.float64)

    def find_empty_rows(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of the encoded `values` in which every used column is missing or "(blank)"."""
        blank_codes = [column.levels.index(BLANK_LEVEL) if BLANK_LEVEL in column.levels else np.nan for column in self]
        is_empty = np.isnan(values) | (values == blank_codes)
        return is_empty[:, self.used].all(axis=1)

    def encode(self, X: Any, only: Collection[int] | None = None) -> Any:
        """Return `X` as float64 of shape (n_rows, n_features), with NaN for missing values and codes for categories.

        A column that is excluded, or whose index is not in `only`, is 0. A data frame is matched by name, and may lack
        such columns. Sparse input gives a CSR array. The result may share memory with `X`. The effects in
        `adjustment` are removed, for which `X` needs the nuisance columns.
        """
        column_indices = self.used if only is None else sorted(set(only).intersection(self.used))
        has_levels = bool(self.levels or self.ordinal_indices)
        table = validate_table(X, min_rows=1, allow_text=bool(has_levels or self.left_out or self.adjustment))
        is_dense = isinstance(table, np.ndarray)
        if is_frame(table) or table.dtype == object or (has_levels and is_dense) or self.adjustment:
            return self.adjustment.read_values(self.columns, column_indices, to_dense(table))[0]
        find_source_indices(table, self.columns, column_indices)  # validates the column count
        if len(column_indices) == len(self) and not (has_levels or self.missing_codes or self.periods.any()):
            return table
        return self._encode_numeric_table(table, column_indices)

    def _encode_numeric_table(self, table: Any, column_indices: Sequence[int]) -> Any:
        """Encode a copy of a float64 array or CSR array, without splitting it into columns."""
        is_selected = np.zeros(len(self), dtype=bool)
        is_selected[list(column_indices)] = True
        if self.categorical[is_selected].any() or is_selected[list(self.ordinal_indices)].any():
            raise ValueError(SPARSE_CATEGORY_MESSAGE)
        values = table.copy()
        is_dense = isinstance(values, np.ndarray)
        cells = values if is_dense else values.data
        cell_columns = slice(None) if is_dense else values.indices
        np.copyto(cells, 0, where=~is_selected[cell_columns])
        for index, codes in self.missing_codes.items():
            if not is_selected[index]:
                continue
            if is_dense:
                values[match_missing_codes(values[:, index], codes), index] = np.nan
            else:
                cells[(cell_columns == index) & match_missing_codes(cells, codes)] = np.nan
        if self.periods.any():
            cell_periods = self.periods[cell_columns]
            np.mod(cells, cell_periods, out=cells, where=cell_periods > 0)
        return values
