"""Read one sheet of an Excel or OpenDocument workbook."""

import datetime
import io
import zipfile
from typing import Any

import pandas as pd
lazy import python_calamine as calamine

from symdis.io.errors import translate_errors
from symdis.io.grid import Grid, build_text_table
from symdis.io.notes import Notes
from symdis.io.numbers import looks_numeric
from symdis.utils.validation import validate_choice

MAX_UNPACKED_BYTES = 1 << 31
MAIN_SHEET_RATIO = 2  # the main sheet has more than this many times the numbers of any other

type SheetRows = list[list[Any]]


def read_workbook(data: bytes, sheet: str | None, notes: Notes) -> Grid:
    """Return the cells of `sheet`, or if that is None, of the visible sheet with by far the most numbers."""
    message = "It is no workbook, or a damaged or password-protected one"
    with translate_errors(message, calamine.CalamineError, zipfile.BadZipFile):
        _validate_unpacked_size(data)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        worksheets = [entry for entry in workbook.sheets_metadata if entry.typ == calamine.SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [entry.name for entry in worksheets if entry.visible == calamine.SheetVisibleEnum.Visible]
        else:
            validate_choice("--sheet", sheet, [entry.name for entry in worksheets])
            names = [sheet]
        sheets = {name: rows for name in names if (rows := _read_sheet(workbook, name))}
    if not sheets:
        raise ValueError("The workbook is empty." if sheet is None else f"Sheet {sheet!r} is empty.")
    if len(sheets) == 1:
        (rows,) = sheets.values()
    else:
        name = _select_main_sheet(sheets)
        notes.add_assumption(f"Read sheet {name!r}. For another, give --sheet.")
        rows = sheets[name]
    columns = zip(*rows, strict=True)
    typed_columns = frozenset(index for index, column in enumerate(columns) if float in map(type, column))
    cells = build_text_table([list(map(_format_cell, row)) for row in rows], len(rows[0]))
    return Grid(cells, typed_columns=typed_columns)


def _validate_unpacked_size(data: bytes) -> None:
    if data.startswith(b"PK"):
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"It unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Save it as CSV or Parquet.")


def _read_sheet(workbook: Any, name: str) -> SheetRows:
    """Return the rows of sheet `name`. A vertically merged cell is repeated in each of its rows."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # OpenDocument
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged_ranges = []
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _select_main_sheet(sheets: dict[str, SheetRows]) -> str:
    number_counts = {
        name: sum(looks_numeric(_format_cell(cell)) for row in rows for cell in row) for name, rows in sheets.items()
    }
    threshold = max(number_counts.values()) / MAIN_SHEET_RATIO
    candidates = [name for name, number_count in number_counts.items() if number_count >= threshold]
    if len(candidates) > 1:
        raise ValueError(f"Several sheets hold a table: {', '.join(map(repr, candidates))}. Choose with --sheet.")
    return candidates[0]
