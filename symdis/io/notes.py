"""Collect the notes of a reader: what it assumed, and which rows and files it skipped."""

from collections.abc import Collection
from itertools import islice

from symdis.utils.messages import format_truncated_list

MAX_LISTED_ITEMS = 10


class Notes:
    """Messages about one pass over a table. They never quote a cell, which may be confidential."""

    def __init__(self) -> None:
        self.prefix = ""  # the name of the current file, if a directory is read
        self.assumptions: dict[str, None] = {}  # an ordered set
        self._row_notes: dict[str, tuple[list[int], int]] = {}  # message -> first row numbers, row count
        self._file_warnings: dict[str, None] = {}  # an ordered set

    def add_assumption(self, message: str) -> None:
        self.assumptions[message] = None

    def add_warning(self, message: str) -> None:
        """Record a note about whole files that is shown even with `--quiet`."""
        self._file_warnings[message] = None

    def add_rows(self, message: str, row_numbers: Collection[int]) -> None:
        """Record that `message` applies to the ascending `row_numbers`, in addition to those of previous calls."""
        if not len(row_numbers):
            return
        key = self.prefix + message
        listed_rows, row_count = self._row_notes.get(key, ([], 0))
        listed_rows = sorted([*listed_rows, *islice(row_numbers, MAX_LISTED_ITEMS)])[:MAX_LISTED_ITEMS]
        self._row_notes[key] = listed_rows, row_count + len(row_numbers)

    def add_skipped_files(self, names: Collection[str]) -> None:
        listed_names = format_truncated_list(names, MAX_LISTED_ITEMS)
        self.add_warning(f"Skipped files that are not parts of the table: {listed_names}.")

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notes that are shown even with `--quiet`."""
        row_notes = [_format_row_note(message, *rows) for message, rows in self._row_notes.items()]
        return (*self._file_warnings, *row_notes)


def _format_row_note(message: str, listed_rows: list[int], row_count: int) -> str:
    noun = "row" if row_count == 1 else "rows"
    note = f"{message}: {noun} {', '.join(map(str, listed_rows))}"
    if row_count > len(listed_rows):
        note += f" and {row_count - len(listed_rows):,} more"
    return note + "."
