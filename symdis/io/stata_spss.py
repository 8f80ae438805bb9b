"""Read Stata and SPSS files, and apply their value labels so that distinct codes stay distinct."""

import io
import re
import struct
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from symdis.io.encodings import detect_encoding
from symdis.io.errors import translate_errors
from symdis.io.notes import Notes

type ValueLabels = dict[str, dict[Any, str]]  # variable -> code -> label


def read_stata(data: bytes, encoding: str | None, notes: Notes) -> pa.Table:
    """Return the table in `data`. `encoding` applies only to formats before 118, which store none."""
    with (
        translate_errors("It is no Stata file, or a damaged one", ValueError, LookupError, struct.error),
        pd.read_stata(io.BytesIO(data), convert_categoricals=False, iterator=True) as reader,
    ):
        frame, label_sets = reader.read(), reader.value_labels()
        # pandas refuses repeated labels, and has no public way to get a variable's label set.
        labels = {name: label_sets.get(key, {}) for name, key in zip(frame, reader._lbllist, strict=True)}
    if not re.match(rb"<stata_dta><header><release>1(1[89]|[2-9])", data):
        _redecode_latin1(frame, labels, encoding, notes)
    return _build_labelled_table(frame, labels, ordered_names=())  # Stata does not record which labels have an order


def read_spss(path: Path, encoding: str | None) -> pa.Table:
    """Return the table at `path`. `encoding` overrides the stored one."""
    try:
        import pyreadstat  # an optional dependency
    except ImportError:
        raise ValueError("Reading SPSS files requires an extra: pip install 'symdis[spss]'") from None
    message = "It is a damaged or packed SPSS file, or needs another --encoding"
    with translate_errors(message, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        frame, metadata = pyreadstat.read_sav(str(path), encoding=encoding)
    ordered_names = [name for name, measure in metadata.variable_measure.items() if measure == "ordinal"]
    return _build_labelled_table(frame, metadata.variable_value_labels, ordered_names=ordered_names)


def _redecode_latin1(frame: pd.DataFrame, labels: ValueLabels, encoding: str | None, notes: Notes) -> None:
    """Before format 118, Stata stores no encoding and pandas assumes Latin-1. Correct the text in place."""
    text_columns = frame.select_dtypes(["object", "string"]).columns
    texts = [text for name in text_columns for text in frame[name].dropna().unique()]
    texts += [text for mapping in labels.values() for text in mapping.values()]
    content = "\n".join(texts).encode("latin-1")
    if content.isascii():
        return
    if not encoding:
        encoding = detect_encoding(content, notes)
    with translate_errors(f"Give its --encoding: it cannot be read as {encoding}", LookupError, UnicodeError):
        decoded = {text: text.encode("latin-1").decode(encoding) for text in texts}
    for name in text_columns:
        frame[name] = frame[name].map(decoded)
    for name, mapping in labels.items():
        labels[name] = {code: decoded[text] for code, text in mapping.items()}


def _build_labelled_table(frame: pd.DataFrame, labels: ValueLabels, *, ordered_names: Collection[str]) -> pa.Table:
    for name, mapping in labels.items():
        frame[name] = _apply_value_labels(frame[name], mapping, ordered=name in ordered_names)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _apply_value_labels(codes: pd.Series, labels: Mapping[Any, str], *, ordered: bool) -> pd.Series:
    """Return `codes` as a categorical of their labels, ordered by code if `ordered`.

    Numeric codes are returned unchanged unless all have a label: an age with one label, "90 and over", is a number.
    A blank label counts as none. A label that several codes share gets the code appended: "Other (8)".
    """
    names = {code: label for code, label in labels.items() if label.strip()}
    present_codes = sorted(codes.dropna().unique())
    if not names or (codes.dtype.kind != "O" and not names.keys() >= set(present_codes)):
        return codes
    names = {code: str(code) for code in present_codes} | names
    # Over all labels, so that a code's name does not depend on which other codes this file contains.
    while duplicates := _find_duplicate_codes(names):
        names |= {code: f"{names[code].strip()} ({str(code).removesuffix('.0')})" for code in duplicates}
    # An order includes the unused labels, so that it reveals no rare value and new files can have them.
    levels = [names[code] for code in (sorted(names) if ordered else present_codes)]
    return codes.map(names).astype(pd.CategoricalDtype(levels if ordered else sorted(levels), ordered=ordered))


def _find_duplicate_codes(names: Mapping[Any, str]) -> list[Any]:
    """Return the codes whose names are equal, ignoring case and whitespace, unless the codes themselves are so too."""
    keys = {code: _normalize_text(name) for code, name in names.items()}
    counts = Counter(key for key, _ in {(key, _normalize_text(str(code))) for code, key in keys.items()})
    exact_counts = Counter(names.values())
    return [code for code, key in keys.items() if counts[key] > 1 or exact_counts[names[code]] > 1]


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())
