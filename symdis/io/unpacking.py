"""Open a file that may be compressed, or be the only table in a zip archive."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from types import ModuleType

from symdis.io.errors import translate_errors
from symdis.utils.messages import format_truncated_list

CODECS: dict[str, ModuleType] = {".gz": gzip, ".gzip": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd, ".zstd": zstd}
CODEC_SIGNATURES = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma, rb"\x28\xb5\x2f\xfd": zstd}
ZIP_SIGNATURE = b"PK\x03\x04"
TEXT_SUFFIXES = (".csv", ".tsv")
WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "mimetype"})  # a zipped workbook contains one of them


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix before any compression suffix: ".csv" for "table.CSV.gz"."""
    if path.suffix.lower() in CODECS:
        path = path.with_suffix("")
    return path.suffix.lower()


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[io.BufferedReader, str]]:
    """Yield the unpacked content of `path`, and its format suffix."""
    with ExitStack() as stack:
        file = stack.enter_context(open_decompressed(path))
        suffix = get_format_suffix(path)
        if file.peek().startswith(ZIP_SIGNATURE) and is_regular_file(file) and zipfile.is_zipfile(path):
            stack.enter_context(translate_errors("It cannot be unpacked", zipfile.BadZipFile, zlib.error, RuntimeError))
            archive = stack.enter_context(zipfile.ZipFile(path))
            if WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                member = _select_table_member(archive.namelist())
                file = io.BufferedReader(archive.open(str(member)))  # type: ignore[arg-type]
                suffix = member.suffix.lower()
        yield file, suffix


@contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedReader]:
    """Select the codec by signature: "x.parquet.gzip" is usually an uncompressed file with compressed pages."""
    with path.open("rb") as file:
        codec = next((codec for signature, codec in CODEC_SIGNATURES.items() if re.match(signature, file.peek())), None)
        if codec is None:
            yield file
            return
        errors = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
        with translate_errors("It cannot be unpacked", *errors), io.BufferedReader(codec.open(file)) as content:
            yield content


def is_regular_file(file: io.BufferedReader) -> bool:
    """Return whether `file` is neither a pipe nor a decompressed stream, so that a library can open its path."""
    return isinstance(file.raw, io.FileIO) and file.seekable()


def _select_table_member(names: list[str]) -> PurePosixPath:
    """Return the only CSV or TSV file among `names`, or else the only file. Ignore directories and dotfiles."""
    members = [PurePosixPath(name) for name in names if not re.search(r"/$|^__MACOSX/|(^|/)\.[^/]+$", name)]
    if not members:
        raise ValueError("The archive holds no file.")
    if text_members := [member for member in members if member.suffix.lower() in TEXT_SUFFIXES]:
        members = text_members
    if len(members) > 1:
        raise ValueError(f"The archive holds {format_truncated_list(members, 5)}. Unpack the file to read.")
    return members[0]
