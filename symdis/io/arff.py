"""Parse dense ARFF files. SciPy's reader takes the quoting style from the first row and drops surplus cells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)")
_COMMA_SEPARATED = re.compile(rf"""\s*({_QUOTED}|(?![\s'"])[^,]*?)\s*(,|(?<![^\s'"])%.*|$)""")
_SPACE_SEPARATED = re.compile(rf"""\s*({_QUOTED}|[^\s'",][^\s,]*)(\s+(?![\s%])|\s*%.*|$)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}


class _Attribute(NamedTuple):
    name: str
    declaration: str  # such as "real" or "{a, b}"
    line_number: int


def parse_arff(text: str) -> pa.Table:
    """Return the table in `text`. Nominal attributes become categoricals, and an unquoted ? is missing."""
    numbered = enumerate(map(str.strip, re.split(r"\r\n|\r|\n", text)), 1)
    lines = ((line_number, line) for line_number, line in numbered if line and not line.startswith("%"))
    attributes = _parse_header(lines)
    rows = {line_number: _parse_row(line, line_number, len(attributes)) for line_number, line in lines}
    cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=range(len(attributes)), dtype=object)
    columns = [_convert_column(cells[index], attribute) for index, attribute in enumerate(attributes)]
    return pa.Table.from_arrays(columns, [attribute.name for attribute in attributes])


def _parse_header(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume `lines` up to and including @data."""
    attributes = []
    for line_number, line in lines:
        if match := _ATTRIBUTE.fullmatch(line):
            attributes.append(_Attribute(_unquote(match[1]), match[2], line_number))
        elif attributes and re.fullmatch(r"(?i)@data\s*(%.*)?", line):
            return attributes
        elif line.lower().startswith(("@attribute", "@data")):
            raise ValueError(f"Line {line_number} is not a valid ARFF declaration.")
    raise ValueError("It is a damaged ARFF file: it has no @data line.")


def _parse_row(line: str, line_number: int, column_count: int) -> list[str | None]:
    if line.startswith("{"):
        raise ValueError(f"Line {line_number} is in sparse ARFF format, which is not supported. Save it as dense.")
    tokens = _tokenize(line, _COMMA_SEPARATED)
    if len(tokens) <= 1 < column_count:
        tokens = _tokenize(line, _SPACE_SEPARATED)
    if not tokens:
        raise ValueError(f"Line {line_number} has an unclosed quote, or text after a closing quote.")
    if len(tokens) < column_count or any(tokens[column_count:]):
        raise ValueError(
            f"Line {line_number} has {len(tokens)} cell(s), but the header declares {column_count} attributes."
        )
    return [None if token in ("?", "") else _unquote(token) for token in tokens[:column_count]]


def _tokenize(text: str, pattern: re.Pattern[str]) -> list[str]:
    """Return the tokens of `text` with their quotes, or an empty list if it is malformed."""
    if pattern is _COMMA_SEPARATED and not re.search("['\"%]", text):
        return [token.strip() for token in text.split(",")]
    tokens, position = [], 0
    while match := pattern.match(text, position):
        tokens.append(match[1])
        position = match.end()
        if position == len(text) and match[2] != ",":
            return tokens
    return []


def _unquote(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _convert_column(cells: pd.Series, attribute: _Attribute) -> pa.Array:
    """`cells` holds strings or None, indexed by line number."""
    if nominal := re.fullmatch(r"\{(.*)\}\s*(%.*)?", attribute.declaration):
        levels = list(dict.fromkeys(map(_unquote, _tokenize(nominal[1], _COMMA_SEPARATED))))
        values = cells.where(cells.isin(levels)).astype(pd.CategoricalDtype(levels))
    elif re.match(r"(?i)(numeric|real|integer)\b", attribute.declaration):
        cells = cells.mask(cells.str.lower() == "nan")
        values = cells.map(_parse_float, na_action="ignore").astype(float)
    elif re.match(r"(?i)string\b", attribute.declaration):
        return pa.array(cells, pa.string(), from_pandas=True)
    elif date := re.fullmatch(r"(?i)date\b\s*(.*)", attribute.declaration):
        date_format = re.sub("|".join(_JAVA_DATE_FIELDS), lambda field: _JAVA_DATE_FIELDS[field[0]], _unquote(date[1]))
        values = pd.to_datetime(cells, format=date_format or "ISO8601", errors="coerce")
    else:
        raise ValueError(f"Line {attribute.line_number} gives attribute {attribute.name!r} an unsupported type.")
    if len(invalid := cells.index[cells.notna() & values.isna()]):
        raise ValueError(
            f"Line {invalid[0]}, attribute {attribute.name!r}: the value does not match the declaration "
            f"on line {attribute.line_number}."
        )
    return pa.array(values, from_pandas=True)


def _parse_float(token: str) -> float:
    """Unlike `pd.to_numeric`, this is correctly rounded."""
    try:
        return float(token)
    except ValueError:
        return np.nan
