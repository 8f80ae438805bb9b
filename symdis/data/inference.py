"""Infer whether each column of a training table is numeric, categorical or excluded, and how its cells are read."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from symdis.data.content import detect_content_type
from symdis.data.exclusion import (
    PREVIOUS_LABELS_REASON,
    find_categorical_exclusion_reason,
    find_confidence_columns,
    find_numeric_exclusion_reasons,
)
from symdis.data.identifiers import describe_repeated_identifier, normalize_title
from symdis.data.levels import add_levels, count_levels, factorize_levels
from symdis.data.metadata import ColumnMetadata, get_metadata
from symdis.data.missing import screen_missing_codes
from symdis.data.one_hot import detect_one_hot_groups
from symdis.data.ordinal import complete_declared_column, has_anchor_labels, infer_ordinal_column
from symdis.data.reading import (
    BLANK_LEVEL,
    MISSING_STRINGS,
    OTHER_LEVEL,
    Column,
    ReadingRules,
    factorize_strings,
    find_numeric_dtypes,
    get_column_names,
    is_frame,
    normalize_string,
    raise_column_errors,
    read_numeric_block,
)
from symdis.data.roles import resolve_column_roles
from symdis.data.rule_inference import (
    ColumnSource,
    MissingDeclaration,
    find_table_separators,
    parse_na_values,
    read_numbers,
)
from symdis.data.tables import SPARSE_CATEGORY_MESSAGE, get_column_cells
from symdis.utils.arrays import BLOCK_CELL_COUNT
from symdis.utils.validation import to_list

MAX_LISTED_COLUMNS = 12  # in an error message


def infer_columns(
    table: Any,
    *,
    columns: Any,
    exclude: Any,
    categorical: Any,
    cyclic: Any,
    ordinal: Any,
    detect_ordinal: bool,
    numeric_only: bool,
    na_values: Any,
    min_level_count: int,
) -> tuple[Column, ...]:
    """Return the columns of a validated `table`, with unsorted levels and no missing-value distances.

    The keyword parameters are those of `Schema.infer`.
    """
    names = get_column_names(table) or (None,) * table.shape[1]
    _validate_unique_names(names)
    specified = resolve_column_roles(table, names, columns, exclude, categorical, cyclic, ordinal)
    declarations = parse_na_values(na_values, None if names[0] is None else list(table.columns), len(names))
    metadata_by_name = get_metadata(table)
    metadata = [metadata_by_name.get(name or "", {}) for name in names]

    if is_frame(table):
        is_selected = bool(to_list(columns))
        inferred = _infer_frame_columns(
            table,
            names,
            declarations,
            metadata,
            specified,
            is_selected,
            numeric_only,
            detect_ordinal and not numeric_only,
        )
    else:
        inferred = _infer_array_columns(table, declarations, specified)

    for index, column in specified.items():
        if column.rules.is_ordinal:
            cells = pd.Series(get_column_cells(table, index))
            source = ColumnSource(cells, column.name, declarations[index], metadata[index], frozenset())
            inferred[index] = complete_declared_column(column, source, column.name or index)

    if not numeric_only:
        for group in detect_one_hot_groups(table, inferred, specified):
            for index in group:
                inferred[index] = replace(inferred[index], kind="number", one_hot_start=group[0])
    for index, column in enumerate(inferred):
        if column.kind == "category":
            level_counts = count_levels(get_column_cells(table, index), column.rules.missing_strings, metadata[index])
            column = add_levels(column, index, level_counts, min_level_count)
            if column.levels == (OTHER_LEVEL,) and index not in specified:
                column = Column(column.name, "left out", reason="only rare levels")
        inferred[index] = replace(column, source_name=metadata[index].get("source_name", column.name))
    validate_usable_columns(inferred)
    return tuple(inferred)


def normalize_strings(cells: pd.Series, missing: Collection[str] = MISSING_STRINGS) -> pd.Series:
    """Return `cells` after `normalize_string`, with NaN for those whose lower-case form is in `missing`."""
    codes, strings = factorize_strings(cells, missing)
    return pd.Series(np.array([*strings, np.nan], dtype=object)[codes], index=cells.index, dtype=object)


def _validate_unique_names(names: Sequence[str | None]) -> None:
    name, occurrence_count = Counter(names).most_common(1)[0]
    if name is not None and occurrence_count > 1:
        raise ValueError(f"{occurrence_count} columns are named {name!r}. Column names must be unique.")


def validate_usable_columns(columns: Sequence[Column]) -> None:
    """Raise ValueError unless one of `columns` is used and can vary."""
    if any(column.kind in ("number", "cyclic") or len(column.levels) > 1 for column in columns):
        return
    reasons = "; ".join(
        f"{column.name or index!r}: {column.reason or 'constant'}"
        for index, column in enumerate(columns[:MAX_LISTED_COLUMNS])
    )
    raise ValueError(f"No column is usable and varies, so there is nothing to cluster by ({reasons}).")


def _infer_array_columns(
    table: Any, declarations: Sequence[MissingDeclaration], specified: Mapping[int, Column]
) -> list[Column]:
    columns = [
        _apply_declaration(specified.get(index, Column()), declaration)
        for index, declaration in enumerate(declarations)
    ]
    if sparse.issparse(table):
        if any(0 in column.rules.missing_codes for column in columns):
            raise ValueError("na_values cannot contain 0 for a sparse matrix. Pass a dense array.")
        if any(column.kind == "category" or column.rules.is_ordinal for column in specified.values()):
            raise ValueError(SPARSE_CATEGORY_MESSAGE)
    return columns


def _apply_declaration(column: Column, declaration: MissingDeclaration) -> Column:
    """Return `column` with the declared missing values as its only reading rules."""
    if column.kind == "left out" or not declaration.strings:
        return column
    return replace(column, rules=declaration.create_rules(is_category=column.kind == "category"))


def _infer_frame_columns(
    frame: pd.DataFrame,
    names: Sequence[str | None],
    declarations: Sequence[MissingDeclaration],
    metadata: Sequence[ColumnMetadata],
    specified: Mapping[int, Column],
    is_selected: bool,
    numeric_only: bool,
    detect_ordinal: bool,
) -> list[Column]:
    """Infer all columns, and report all unreadable ones in one error.

    `is_selected` means that the user listed the columns to use. They are then excluded only if constant or empty.
    """
    titles = [None if is_selected else normalize_title(name) for name in names]
    candidate_indices = [
        index
        for index, is_numeric in enumerate(find_numeric_dtypes(frame, "iuf"))
        if is_numeric
        and index not in specified
        and not declarations[index].strings
        and not any(value for key, value in metadata[index].items() if key != "source_name")
    ]
    verbatim_indices = _find_verbatim_columns(frame, candidate_indices, titles)
    separators = find_table_separators(frame)
    has_anchored_column = cache(partial(has_anchor_labels, frame))
    columns = []
    errors = []
    for index, name in enumerate(names):
        if index in verbatim_indices:
            columns.append(Column(name))
            continue
        source = ColumnSource(get_column_cells(frame, index), name, declarations[index], metadata[index], separators)
        try:
            if index in specified:
                columns.append(_add_reading_rules(specified[index], source))
            elif detect_ordinal and (column := _detect_ordinal_column(source, titles[index], has_anchored_column)):
                columns.append(column)
            else:
                columns.append(_infer_frame_column(source, titles[index], numeric_only))
        except ValueError as error:
            errors.append(error)
    raise_column_errors(errors)
    if not is_selected:
        for index in find_confidence_columns(frame, columns):
            if index not in specified:
                columns[index] = Column(columns[index].name, "left out", reason=PREVIOUS_LABELS_REASON)
    return columns


def _find_verbatim_columns(
    frame: pd.DataFrame, candidate_indices: Sequence[int], titles: Sequence[str | None]
) -> set[int]:
    """Return the `candidate_indices` whose numeric columns have no infinity, missing code or exclusion reason.

    They are tested in blocks, because a wide data frame is slow to split into series.
    """
    verbatim_indices = set()
    for indices in batched(candidate_indices, 1 + BLOCK_CELL_COUNT // len(frame), strict=False):
        block = read_numeric_block(frame, list(indices)).T
        is_finite = ~np.isinf(block).any(axis=1)
        block, finite_indices = block[is_finite], np.compress(is_finite, indices).tolist()
        reasons = find_numeric_exclusion_reasons(block, [titles[index] for index in finite_indices])
        for index, reason, may_have_codes in zip(finite_indices, reasons, screen_missing_codes(block), strict=True):
            if reason is None and not may_have_codes:
                verbatim_indices.add(index)
    return verbatim_indices


def _add_reading_rules(column: Column, source: ColumnSource) -> Column:
    if column.kind != "cyclic":
        return _apply_declaration(column, source.declaration)
    numbers = read_numbers(source)
    return replace(column, rules=numbers.rules, notes=numbers.notes)


def _detect_ordinal_column(
    source: ColumnSource, title: str | None, has_anchored_column: Callable[[], bool]
) -> Column | None:
    def is_excluded() -> bool:
        if detect_content_type(source, title or "") in ("dates", "nested values"):
            return True
        reason = find_categorical_exclusion_reason(source, title, "categories")
        return reason not in (None, "too many categories", "text")  # a few ordered sentences are no free text

    return infer_ordinal_column(source, is_excluded, has_anchored_column)


def _infer_frame_column(source: ColumnSource, title: str | None, numeric_only: bool) -> Column:
    is_selected = title is None
    if not is_selected and (reason := source.metadata.get("exclusion_reason")):
        return Column(source.name, "left out", reason=reason)
    content_type = detect_content_type(source, title or "")
    if content_type == "true or false":
        content_type = "numbers" if numeric_only else "categories"

    cannot_be_categorical = numeric_only or content_type in ("dates", "nested values")
    if content_type == "numbers" or (is_selected and cannot_be_categorical):
        column = _infer_numeric_column(source, title, numeric_only)
    elif cannot_be_categorical:
        column = Column(source.name, "left out", reason=content_type)
    elif reason := find_categorical_exclusion_reason(source, title, content_type):
        column = Column(source.name, "left out", reason=reason)
    else:
        column = _apply_declaration(Column(source.name, "category"), source.declaration)

    if column.reason == "an id" and (note := describe_repeated_identifier(source.name, source.cells)):
        return replace(column, notes=(note,))
    return column


def _infer_numeric_column(source: ColumnSource, title: str | None, numeric_only: bool) -> Column:
    numbers = read_numbers(source)
    [reason] = find_numeric_exclusion_reasons(numbers.values[None], [title])
    if reason is None:
        return Column(source.name, rules=numbers.rules, notes=numbers.notes)
    may_be_indicator = reason == "constant" and not numeric_only and np.nanmax(numbers.values) == 1
    if may_be_indicator:
        code_strings = map(normalize_string, numbers.rules.missing_codes)
        missing_strings = tuple(dict.fromkeys([*source.declaration.strings, *code_strings]))
        _, levels = factorize_levels(source.cells, missing_strings)
        if BLANK_LEVEL in levels:
            return Column(
                source.name, "category", rules=ReadingRules(missing_strings=missing_strings), notes=numbers.notes
            )
    return Column(source.name, "left out", reason=reason)
