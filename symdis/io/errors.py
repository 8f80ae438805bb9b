"""The errors that all file formats share."""

from collections.abc import Iterator
from contextlib import contextmanager

UNSUPPORTED_FORMAT_MESSAGE = (
    "This is no table that symdis reads: it takes CSV, TSV, Excel, Parquet, JSON Lines, ARFF, Stata, SPSS and .npy."
)


@contextmanager
def translate_errors(message: str, *error_types: type[Exception]) -> Iterator[None]:
    """Re-raise a library's `error_types` as ValueError, with `message` before the library's text."""
    try:
        yield
    except error_types as error:
        detail = str(error).strip() or "unexpected end of file"
        raise ValueError(f"{message} ({detail}).") from None
