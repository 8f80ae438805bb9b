"""Read an input file, whole or in batches, and print the reader's notes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from symdis.cli.output import Printer
from symdis.data.summaries import detect_frame_codes
from symdis.io.tables import Table, TableReader, concatenate_batches, mask_table_codes


class TableSource:
    """A file or directory that contains a table. Each note on what was skipped or assumed is printed once.

    Missing-value codes stay numbers for the schema to interpret, unless `mask_missing_codes` is set.
    `reader_options` are passed to `TableReader`.
    """

    def __init__(
        self, path: Path, printer: Printer, *, mask_missing_codes: bool = False, **reader_options: Any
    ) -> None:
        self.path = path
        self.printer = printer
        self.notes: Sequence[str] = ()
        self._mask_missing_codes = mask_missing_codes
        self._reader = TableReader(path, **reader_options)

    def read_table(self) -> Table:
        table = self._reader.process_batches(concatenate_batches)
        if self._mask_missing_codes:
            table = mask_table_codes(table, detect_frame_codes(table.frame))
        self._print_new_notes(table)
        return table

    def iterate_batches(self) -> Iterator[Table]:
        """Yield the table in batches. On the first read, call this inside `run_pass`."""
        batches = self._reader.iterate_masked_batches() if self._mask_missing_codes else self._reader.iterate_batches()
        for batch in batches:
            yield batch
        self._print_new_notes(batch)

    def run_pass[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`, which consumes `iterate_batches`. It is retried if a late batch changes a format."""
        return self._reader.process_batches(lambda _: function())

    def _print_new_notes(self, table: Table) -> None:
        for note in table.notes:
            if note in self.notes:
                continue
            if note in table.skipped:
                self.printer.print_warning(f"{self.path.name}: {note}")
            else:
                self.printer.print_note(f"{self.path.name}: {note}")
        self.notes = table.notes
