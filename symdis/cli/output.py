"""A command's output channels: result files, results on stdout, and notes and warnings on stderr."""

import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

lazy from symdis.io.labels import has_table_suffix
lazy from symdis.utils.files import recover_transaction, replace_files_atomically

RESULT_FILE_NAMES = (
    "labels.csv",
    "labels.parquet",
    "front.csv",
    "model.json",
    "formula.tex",
    "formula.py",
    "report.html",
)
JSON_VERSION = 1

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Destination:
    """The output files of one run. They are validated before any work starts, and again when they are written."""

    def __init__(
        self, directory: Path, overwrite: bool, file_names: Sequence[str] = RESULT_FILE_NAMES, *, inputs: Iterable[Path]
    ) -> None:
        """Raise ValueError if `directory` is not writable or contains any of `file_names`.

        With `overwrite`, existing files are accepted unless they are among `inputs`.
        """
        self.directory = directory
        self._overwrite = overwrite
        self._file_names = file_names
        self._validate_directory()
        recover_transaction(directory / file_names[0])
        self._validate_no_conflicts([path for path in inputs if path.exists()])

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield a staging directory whose files atomically replace the previous result if the block succeeds."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with replace_files_atomically(self.directory, self._file_names) as staging_directory:
            yield staging_directory
            existing_paths = self._list_existing_paths()
            if existing_paths and not self._overwrite:
                candidates = (self.directory / f"run-{number}" for number in itertools.count(2))
                fallback_directory = next(path for path in candidates if not os.path.lexists(path))
                staging_directory.rename(fallback_directory)
                raise ValueError(
                    f"{existing_paths[0]} was written while this ran, and is kept. "
                    f"This run's result is in {fallback_directory}."
                )

    def _validate_directory(self) -> None:
        directory = self.directory
        is_result_directory = self._file_names is RESULT_FILE_NAMES
        if is_result_directory and directory.suffix and not directory.exists() and has_table_suffix(directory):
            suggestion = directory.with_name(directory.name.partition(".")[0] or "out")
            raise ValueError(
                f"-o names a directory for several result files, but {directory} is named like a file. "
                f"Use a name such as -o {suggestion}."
            )
        ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        if not ancestor.is_dir():
            raise ValueError(f"{ancestor} is a file, not a directory. Choose another path with -o.")
        if not os.access(ancestor, os.W_OK | os.X_OK):
            raise ValueError(f"There is no permission to write in {ancestor}. Choose another path with -o.")

    def _validate_no_conflicts(self, input_paths: list[Path]) -> None:
        for input_path in input_paths:
            if input_path.is_dir() and self.directory.resolve().is_relative_to(input_path.resolve()):
                raise ValueError(
                    f"Results in {self.directory} would become part of the table in {input_path}. "
                    "Choose another path with -o."
                )
        for path in self._list_existing_paths():
            if not path.is_file():
                file_type = "a directory" if path.is_dir() else "a device or pipe"
                raise ValueError(f"{path} is {file_type}, not a file. Choose another path with -o.")
            if any(map(path.samefile, input_paths)):
                raise ValueError(f"{path} is an input of this command. Choose another path with -o.")
            if not self._overwrite:
                raise ValueError(f"{path} exists already. Choose another path with -o, or add --overwrite.")

    def _list_existing_paths(self) -> list[Path]:
        paths = (self.directory / name for name in self._file_names)
        return [path for path in paths if path.exists()]


@dataclass(frozen=True)
class Printer:
    """Prints according to `--quiet` and `--json`."""

    quiet: bool = False
    as_json: bool = False

    def print_note(self, text: str) -> None:
        """Print `text` to stderr, unless `quiet`."""
        if not self.quiet:
            _print_sanitized(text, to_stderr=True)

    def print_warning(self, text: str) -> None:
        """Print `text` to stderr, even if `quiet`."""
        _print_sanitized(text, to_stderr=True)

    def print_result(self, text: str, json_fields: Mapping[str, Any]) -> None:
        """Print to stdout: `json_fields` as one object if `as_json`, or else `text` unless `quiet`."""
        if self.as_json:
            typer.echo(json.dumps(_to_json_value({"version": JSON_VERSION, **json_fields}), indent=2))
        elif not self.quiet:
            _print_sanitized(text, to_stderr=False)


def _print_sanitized(text: str, *, to_stderr: bool) -> None:
    """Replace control characters and unencodable ones, which a column name may contain, with "?"."""
    encoding = getattr(sys.stderr if to_stderr else sys.stdout, "encoding", None) or "utf-8"
    typer.echo(_CONTROL_CHARACTERS.sub("?", text).encode(encoding, "replace").decode(encoding), err=to_stderr)


def _to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON types, with None for NaN and infinities."""
    if hasattr(value, "tolist"):  # NumPy arrays and scalars, without importing NumPy
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, os.PathLike) else value
