"""The rules of `data.reading` in SQL: one row's cells as doubles and level codes, with NULL for a missing value.

The query is written without knowing the columns' types, so it branches on each cell's type, and every branch must
compile for every type. A cell that `predict` rejects makes the query fail.
"""

import re
import string
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress, zip_longest
from unicodedata import normalize

import numpy as np
from sqlglot import exp

from symdis.data.reading import (
    APOSTROPHES,
    BLANK_LEVEL,
    BOOLEAN_VALUES,
    DECIMAL_PATTERN,
    DURATION_PATTERN,
    IGNORED_SYMBOLS,
    LIMIT_SYMBOLS,
    MINUS_SYMBOLS,
    MISSING_STRINGS,
    MISSING_SYMBOLS,
    NON_ANSWERS,
    NUMBERING_SYMBOLS,
    NUMERIC_MISSING_STRINGS,
    OTHER_LEVEL,
    Column,
    ReadingRules,
    build_level_lookups,
    fold_case,
    match_missing_codes,
    read_values,
)
from symdis.data.schema import Schema
from symdis.export.sql_arithmetic import MAX_MAGNITUDE, MIN_MAGNITUDE, format_number

MAX_POSTGRES_NAME_BYTES = 63

_WHITESPACE = [code for code in range(0x3001) if chr(code).isspace()]  # what str.strip removes
_DECIMAL_LEVEL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)  # 012 is a code, not the number 12
_TIMESTAMP_LEVEL = re.compile(r"\d{4}-\d\d-\d\d([ T].+)?")
_NON_FINITE_SPELLINGS = [f"{sign}{name}" for name in ("nan", "inf", "infinity") for sign in ("", "-", "+")]
_MAX_DOUBLE = format_number(np.finfo(float).max)
_DURATION_UNITS = (86400, 3600, 60, 1)  # in seconds, for each group of DURATION_PATTERN
_MAX_EXACT_INTEGER = 2**53


def build_identifier(name: str) -> exp.Identifier:
    if not name:
        raise ValueError("SQL cannot name a table or column that has an empty name.")
    return exp.to_identifier(_reject_nul(name), quoted=True)


def list_source_names(schema: Schema) -> list[str]:
    """Return each column's name as the training table's header has it."""
    return [column.source_name if column.source_name else schema.get_name(index) for index, column in enumerate(schema)]


def _reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}.")
    return text


def _format_case(branches: Iterable[tuple[str, object]], default: object = "NULL", operand: str = "") -> str:
    clauses = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    if not clauses:
        return str(default)
    prefix = f"CASE {operand}" if operand else "CASE"
    return f"{prefix} {clauses} ELSE {default} END"


class CellReader(ABC):
    """Writes the subquery that reads a row of the table `t`. Subclasses supply a dialect's primitives."""

    dialect: str
    number_types: tuple[str, ...]
    timestamp_types: tuple[str, ...]
    find_function = "STRPOS"
    subquery_suffix = " LIMIT 1"  # keeps the planner from repeating an expression for each use

    def build_subquery(self, schema: Schema, indices: Sequence[int]) -> str:
        """Return a subquery with `x<index>` for each of the schema's columns in `indices`."""
        if not indices:
            return "(SELECT NULL AS unused) AS cells0"
        names = list_source_names(schema)
        self._validate_distinct_names(names, indices)
        pipelines = []
        for index in indices:
            column, alias = schema.source_columns[index], f"x{index}"
            cell = f"t.{build_identifier(names[index]).sql(self.dialect)}"
            if column.kind == "category":
                expressions = [self._format_text(cell), self._format_code(cell, alias, column)]
            elif column.rules.is_ordinal:
                expressions = self._list_ordinal_stages(cell, alias, names[index], column)
            else:
                expressions = self._list_number_stages(cell, alias, names[index], column)
            pipelines.append([f"{expression} AS {alias}" for expression in expressions])
        subquery = ""
        for depth, stage in enumerate(zip_longest(*pipelines)):
            selection = ",\n  ".join(
                f"x{index}" if item is None else item for item, index in zip(stage, indices, strict=True)
            )
            source = f"\nFROM {subquery}" if subquery else ""
            subquery = f"(SELECT\n  {selection}{source}{self.subquery_suffix}) AS cells{depth}"
        return subquery

    def _validate_distinct_names(self, names: list[str], indices: Sequence[int]) -> None:
        """Raise ValueError if the database could resolve the name of a column in `indices` to another column."""
        names_by_key = defaultdict(list)
        for name in names:
            names_by_key[self._fold_name(name)].append(name)
        for index in indices:
            collisions = names_by_key[self._fold_name(names[index])]
            if len(collisions) > 1:
                raise ValueError(
                    f"dialect={self.dialect!r} cannot distinguish the columns {collisions[0]!r} and {collisions[1]!r}. "
                    "Rename one of them and fit again."
                )

    def _list_number_stages(self, cell: str, alias: str, name: str, column: Column) -> list[str]:
        """Return expressions that take a cell from text to a validated number. Each reads the previous as `alias`."""
        rules = column.rules
        typed_branches = self._list_typed_numbers(cell)
        text = _format_case([(condition, "NULL") for condition, _ in typed_branches], self._format_text(cell))

        number = f"CAST({alias} AS DOUBLE PRECISION)"
        if "%" in rules.unit:
            number += f" / CASE WHEN {self.find_function}(CAST({cell} AS TEXT), '%') > 0 THEN 100 ELSE 1 END"
        branches = [*typed_branches, (f"{alias} IS NULL", "NULL"), (self._format_is_number(alias), number)]
        rewrites = list(self._generate_format_rewrites(alias, rules))
        if rules.is_duration:
            is_duration, parts = self._split_duration(alias)
            seconds = (
                f"{unit} * CAST({part} AS DOUBLE PRECISION)" for unit, part in zip(_DURATION_UNITS, parts, strict=True)
            )
            branches.append((is_duration, " + ".join(seconds)))
            rewrites = [_format_case([(is_duration, alias)], rewrite) for rewrite in rewrites]
        return [
            text,
            self._replace_keywords(alias, rules),
            *rewrites,
            _format_case(branches, self._format_error(name, "is not a number", cell)),
            self._validate_number(alias, name, column),
        ]

    def _list_ordinal_stages(self, cell: str, alias: str, name: str, column: Column) -> list[str]:
        """Return the expressions of `parse_ordinal_string`. Each reads the previous as `alias`."""
        rules = column.rules
        stages = [self._format_text(cell)]
        if rules.missing_strings:
            stages.append(_format_case([(self._format_membership(alias, rules.missing_strings), "NULL")], alias))
        if not rules.is_numbered:
            return [*stages, f"CAST({self._format_level_value(alias, rules)} AS DOUBLE PRECISION)"]
        number = f"CAST({alias} AS DOUBLE PRECISION)"
        return [*stages, self._format_label_number(alias), number, self._validate_number(alias, name, column)]

    def _format_level_value(self, text: str, rules: ReadingRules) -> str:
        """Return the value of the level `text`, or NULL."""

        def list_branches(values: dict[str, float], fold: Callable[[str], str] = str) -> list[tuple[str, str]]:
            spellings = {fold(normalize(form, key)): value for key, value in values.items() for form in ("NFC", "NFD")}
            return [(self._quote_string(key), format_number(value)) for key, value in spellings.items()]

        by_text, by_folded_text, by_number = build_level_lookups(rules)
        value = "NULL"
        if by_number:
            branches = [(format_number(number), format_number(rank)) for number, rank in by_number.items()]
            number_value = _format_case(branches, operand=f"CAST({text} AS DOUBLE PRECISION)")
            value = _format_case([(self._format_is_number(text), number_value)])
        value = _format_case(list_branches(by_folded_text, fold_case), value, operand=self._format_lower_case(text))
        return _format_case(list_branches(by_text), value, operand=text)

    def _format_label_number(self, text: str) -> str:
        """Return the text of the number in a label such as "(1) never" or "never (1)", or NULL. SQLite has no regex."""
        digits, symbols = f"'{string.digits}'", self._quote_string(NUMBERING_SYMBOLS)
        phrase = self._format_replacements(self._format_lower_case(text), dict.fromkeys(APOSTROPHES, ""))
        is_non_answer = self._format_membership(f"RTRIM(LTRIM({phrase}, {symbols}), {symbols})", NON_ANSWERS)

        signed = f"LTRIM({text}, '([')"
        unsigned = f"SUBSTR({signed}, CASE WHEN {signed} LIKE '-%' THEN 2 ELSE 1 END)"
        suffix = f"LTRIM({unsigned}, {digits})"
        has_fraction = f"SUBSTR({suffix}, 1, 1) IN ('.', ',') AND SUBSTR({suffix}, 2, 1) BETWEEN '0' AND '9'"
        leading_number = f"SUBSTR({signed}, 1, LENGTH({signed}) - LENGTH({suffix}))"

        unclosed = f"SUBSTR({text}, 1, ABS(LENGTH({text}) - 1))"
        prefix = f"RTRIM({unclosed}, {digits})"
        has_trailing_digits = f"{text} LIKE '%)' AND {prefix} <> {unclosed}"
        branches = [
            (self._format_is_number(text), text),
            (is_non_answer, "NULL"),
            (f"{suffix} <> {unsigned} AND NOT ({has_fraction})", leading_number),
            (f"{has_trailing_digits} AND {prefix} LIKE '%('", f"SUBSTR({unclosed}, LENGTH({prefix}) + 1)"),
            (f"{has_trailing_digits} AND {prefix} LIKE '%(-'", f"SUBSTR({unclosed}, LENGTH({prefix}))"),
        ]
        return _format_case(branches)

    def _format_lower_case(self, text: str) -> str:
        """Return `fold_case` of `text`, which has a binary collation."""
        return f"LOWER({text})"

    def _replace_keywords(self, text: str, rules: ReadingRules) -> str:
        """Return `text`, with NULL for a missing value, a digit for a boolean, and 0.05 for <0.05."""
        values = np.array([float(spelling) for spelling in _NON_FINITE_SPELLINGS])
        is_missing = np.isnan(values) | match_missing_codes(values, rules.missing_codes)
        keywords = dict.fromkeys([*NUMERIC_MISSING_STRINGS, *compress(_NON_FINITE_SPELLINGS, is_missing)])
        spellings = [keyword for keyword in keywords if keyword.strip(MISSING_SYMBOLS)]
        conditions = [
            f"LTRIM({text}, {self._quote_string(MISSING_SYMBOLS)}) = ''",
            self._format_membership(f"LOWER({text})", spellings),
        ]
        if rules.missing_strings:
            conditions.append(self._format_membership(text, rules.missing_strings))
        booleans = ((f"LOWER({text}) = '{spelling}'", f"'{value}'") for spelling, value in BOOLEAN_VALUES.items())
        without_limit = f"LTRIM({text}, {self._quote_string(LIMIT_SYMBOLS)})"
        return _format_case([(" OR ".join(conditions), "NULL"), *booleans], without_limit)

    def _generate_format_rewrites(self, text: str, rules: ReadingRules) -> Iterator[str]:
        """Yield the successive expressions that turn a formatted number into a decimal literal."""
        if not rules.decimal_separator:
            return
        removed = filter(None, [rules.unit.strip(), *IGNORED_SYMBOLS])
        yield self._format_replacements(text, dict.fromkeys(removed, "") | dict.fromkeys(MINUS_SYMBOLS, "-"))
        negatives = [
            (f"{text} LIKE '(%)'", f"'-' || SUBSTR({text}, 2, LENGTH({text}) - 2)"),
            (f"{text} LIKE '%-'", f"'-' || SUBSTR({text}, 1, LENGTH({text}) - 1)"),
        ]
        yield _format_case(negatives, text)
        groupings = []
        for separator, other in ".,", ",.":
            is_grouped = self._format_is_grouped(text, separator, other)
            if separator == rules.decimal_separator:  # it groups digits only if it is not the sole separator
                digits = self._format_replacements(text, {".": "", ",": ""})
                is_grouped = f"LENGTH({text}) - LENGTH({digits}) > 1 AND {is_grouped}"
            groupings.append((is_grouped, f"REPLACE({text}, '{separator}', '')"))
        yield f"REPLACE({_format_case(groupings, text)}, ',', '.')"

    def _format_is_grouped(self, text: str, group_separator: str, decimal_separator: str) -> str:
        """Return the condition that the integer part of `text` has valid digit groups. SQLite has no regex."""
        end = f"{self.find_function}({text} || '{decimal_separator}', '{decimal_separator}')"
        integer = f"LTRIM(SUBSTR({text}, 1, {end} - 1), '+-')"
        groups = {f"{group_separator}000": "3", f"{group_separator}00": "2"}
        shape = self._format_replacements(integer, dict.fromkeys("123456789", "0") | groups)  # 12,34,567 is 0023
        return f"{integer} NOT LIKE '0%' AND {shape} LIKE '%3' AND RTRIM({shape}, '23') IN ('0', '00', '000')"

    def _validate_number(self, number: str, name: str, column: Column) -> str:
        """Return `number`, or NULL for NaN and missing codes. Any other value that is out of range is an error."""
        codes = np.array(column.rules.missing_codes)
        with np.errstate(over="ignore"):
            candidates = np.union1d(codes, codes.astype(np.float32))
        branches = [
            (f"{number} = {self._format_literal(code)}", "NULL")
            for code in candidates[match_missing_codes(candidates, column.rules.missing_codes)]
        ]
        limit, problem = _MAX_DOUBLE, "is infinite"
        if column.period:  # PostgreSQL has no exact remainder of doubles
            limit, problem = str(_MAX_EXACT_INTEGER), "is too large for a cyclic column"
        branches.append((f"ABS({number}) <= {limit}", self._bound_number(number)))
        branches.append((self._format_is_nan_or_null(number), "NULL"))
        return _format_case(branches, self._format_error(name, problem, number))

    def _format_code(self, cell: str, text: str, column: Column) -> str:
        """Return the code of the cell's level, or the first code past all levels.

        Text matches a level by its spelling. A typed cell also matches by value, since each database spells 1.5 or a
        date in its own way.
        """
        missing_code = str(column.levels.index(BLANK_LEVEL)) if BLANK_LEVEL in column.levels else "NULL"
        unseen_code = column.levels.index(OTHER_LEVEL) if OTHER_LEVEL in column.levels else len(column.levels)
        codes = _map_spellings_to_codes(column) | dict.fromkeys(column.rules.missing_strings, missing_code)
        is_number = self._format_has_type(cell, self.number_types)
        number = self._format_double(cell)
        by_number = ((format_number(value), code) for value, code in _map_numbers_to_codes(codes).items())
        by_timestamp = (
            (self._format_timestamp_equality(text, timestamp), code) for timestamp, code in _generate_timestamps(codes)
        )
        by_value = [
            (f"{is_number} AND {text} = '-nan'", missing_code),
            (is_number, _format_case(by_number, unseen_code, operand=number)),
            (self._format_has_type(cell, self.timestamp_types), _format_case(by_timestamp, unseen_code)),
        ]
        by_spelling = ((self._quote_string(spelling), code) for spelling, code in codes.items())
        code = _format_case(by_spelling, _format_case(by_value, unseen_code), operand=text)
        is_missing = f"{text} IS NULL OR {self._format_membership(f'LOWER({text})', MISSING_STRINGS)}"
        return _format_case([(is_missing, missing_code)], code)

    def _list_typed_numbers(self, cell: str) -> list[tuple[str, str]]:
        """Return the types that hold a number, each as a condition with the number."""
        return [(self._format_has_type(cell, self.number_types), self._format_double(cell))]

    def _quote_string(self, text: str) -> str:
        return exp.Literal.string(_reject_nul(text)).sql(self.dialect)

    def _format_membership(self, expression: str, values: Collection[str]) -> str:
        return f"{expression} IN ({', '.join(map(self._quote_string, values))})"

    def _format_replacements(self, text: str, replacements: dict[str, str]) -> str:
        for old, new in replacements.items():
            text = f"REPLACE({text}, {self._quote_string(old)}, {self._quote_string(new)})"
        return text

    def _format_has_type(self, cell: str, types: Collection[str]) -> str:
        return self._format_membership(self._format_type(cell), types)

    def _format_error(self, name: str, problem: str, value: str) -> str:
        return self._format_raise(
            f"{self._quote_string(f'A value in column {name!r} {problem}: ')} || CAST({value} AS TEXT)"
        )

    def _fold_name(self, name: str) -> str:
        """Return the key by which the database compares quoted column names."""
        return fold_case(name)

    def _format_double(self, cell: str) -> str:
        return f"CAST({cell} AS DOUBLE PRECISION)"

    def _format_literal(self, value: float) -> str:
        return format_number(value) if np.isfinite(value) else f"CAST('{value}' AS DOUBLE PRECISION)"

    def _format_is_nan_or_null(self, number: str) -> str:
        return f"{number} IS NULL OR {number} = {self._format_literal(np.nan)}"

    def _bound_number(self, number: str) -> str:
        return number

    def _format_timestamp_equality(self, text: str, timestamp: datetime) -> str:
        sql_type = "TIMESTAMPTZ" if timestamp.tzinfo else "TIMESTAMP"
        return f"CAST({text} AS {sql_type}) = {sql_type} '{timestamp}'"

    @abstractmethod
    def _format_type(self, cell: str) -> str:
        """Return the name of the cell's type."""

    @abstractmethod
    def _format_text(self, cell: str) -> str:
        """Return the cell as trimmed text with a binary collation."""

    @abstractmethod
    def _format_is_number(self, text: str) -> str:
        """Return the condition that all of `text` is a decimal number."""

    @abstractmethod
    def _split_duration(self, text: str) -> tuple[str, list[str]]:
        """Return the condition that `text` is a duration, and the text of its days, hours, minutes and seconds."""

    @abstractmethod
    def _format_raise(self, message: str) -> str:
        """Return an expression that aborts the query with the text of the expression `message`."""


class _DuckDBReader(CellReader):
    """`typeof` is folded when the query is planned, so a numeric column is never converted to text."""

    dialect = "duckdb"
    _integer_types = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
    number_types = ("DOUBLE", "FLOAT", "DECIMAL", *_integer_types, *(f"U{name}" for name in _integer_types))
    timestamp_types = ("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE")
    subquery_suffix = ""

    def _list_typed_numbers(self, cell: str) -> list[tuple[str, str]]:
        return [
            (self._format_has_type(cell, [*self.number_types, "BOOLEAN"]), self._format_double(cell)),
            (self._format_has_type(cell, ["INTERVAL"]), f"EPOCH(TRY_CAST({cell} AS INTERVAL))"),
        ]

    def _format_type(self, cell: str) -> str:
        return f"SPLIT_PART(TYPEOF({cell}), '(', 1)"

    def _format_text(self, cell: str) -> str:
        spaces = r"[\t-\r\x1c-\x1f\x85\pZ]+"  # _WHITESPACE; a literal cannot escape control characters
        return f"""REGEXP_REPLACE(CAST({cell} AS TEXT) COLLATE "binary", '^{spaces}|{spaces}$', '', 'g')"""

    def _format_lower_case(self, text: str) -> str:
        return f"TRANSLATE({text}, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"  # LOWER folds all letters

    def _format_membership(self, expression: str, values: Collection[str]) -> str:
        return (
            f"LIST_CONTAINS([{', '.join(map(self._quote_string, values))}], {expression})"  # a long IN becomes a join
        )

    def _format_is_number(self, text: str) -> str:
        return f"REGEXP_FULL_MATCH({text}, '{DECIMAL_PATTERN}')"

    def _split_duration(self, text: str) -> tuple[str, list[str]]:
        pattern = self._quote_string(f"^{DURATION_PATTERN}$")
        parts = [f"COALESCE(NULLIF(REGEXP_EXTRACT({text}, {pattern}, {group}), ''), '0')" for group in range(1, 5)]
        return f"{text} <> '' AND REGEXP_MATCHES({text}, {pattern})", parts

    def _format_raise(self, message: str) -> str:
        return f"ERROR({message})"


class _PostgresReader(CellReader):
    dialect = "postgres"
    number_types = ("double precision", "real", "numeric", "smallint", "integer", "bigint")
    timestamp_types = ("date", "timestamp without time zone", "timestamp with time zone")

    def _list_typed_numbers(self, cell: str) -> list[tuple[str, str]]:
        seconds = f"CAST(EXTRACT(EPOCH FROM CAST(CAST({cell} AS TEXT) AS INTERVAL)) AS DOUBLE PRECISION)"
        return [*super()._list_typed_numbers(cell), (self._format_has_type(cell, ["interval"]), seconds)]

    def _fold_name(self, name: str) -> str:
        return name.encode()[:MAX_POSTGRES_NAME_BYTES].decode(errors="ignore")

    def _format_type(self, cell: str) -> str:
        return f"CAST(PG_TYPEOF(COALESCE({cell}, NULL)) AS TEXT)"  # COALESCE gives a domain's base type

    def _format_double(self, cell: str) -> str:
        text = f"CAST({cell} AS TEXT)"  # a direct cast does not compile for every type
        return _format_case(
            [(self._format_has_type(cell, ["real"]), f"CAST({text} AS REAL)")], super()._format_double(text)
        )

    def _bound_number(self, number: str) -> str:
        branches = [
            (f"ABS({number}) < {MIN_MAGNITUDE}", "0"),
            (f"ABS({number}) > {MAX_MAGNITUDE}", f"SIGN({number}) * {MAX_MAGNITUDE}"),
        ]
        return _format_case(branches, number)

    def _format_text(self, cell: str) -> str:
        escapes = "".join(f"\\u{code:04x}" for code in _WHITESPACE)
        return f"""BTRIM(CAST({cell} AS TEXT) COLLATE "C", E'{escapes}')"""

    def _format_is_number(self, text: str) -> str:
        return f"{text} ~ '^{DECIMAL_PATTERN}$'"

    def _split_duration(self, text: str) -> tuple[str, list[str]]:
        pattern = self._quote_string(f"^{DURATION_PATTERN}$")
        parts = [f"COALESCE((REGEXP_MATCH({text}, {pattern}))[{group}], '0')" for group in range(1, 5)]
        return f"{text} <> '' AND {text} ~ {pattern}", parts

    def _format_raise(self, message: str) -> str:
        return f"CAST({message} AS DOUBLE PRECISION)"


class _SQLiteReader(CellReader):
    dialect = "sqlite"
    number_types = ("real", "integer")
    timestamp_types = ("text",)  # SQLite stores dates as ISO 8601 text
    find_function = "INSTR"

    def _format_type(self, cell: str) -> str:
        return f"TYPEOF({cell})"

    def _format_literal(self, value: float) -> str:
        return format_number(value).replace("infe0", "9e999")

    def _format_is_nan_or_null(self, number: str) -> str:
        return f"{number} IS NULL"  # SQLite stores NaN as NULL

    def _format_timestamp_equality(self, text: str, timestamp: datetime) -> str:
        return f"{text} GLOB '????-*' AND JULIANDAY({text}) = JULIANDAY('{timestamp}')"

    def _format_text(self, cell: str) -> str:
        return f"TRIM(CAST({cell} AS TEXT), CHAR({', '.join(map(str, _WHITESPACE))})) COLLATE BINARY"

    def _format_is_number(self, text: str) -> str:
        return f"CAST({text} AS NUMERIC) = {text}"  # CAST accepts any prefix; the comparison converts only a number

    def _split_duration(self, text: str) -> tuple[str, list[str]]:
        """CAST reads a number from the start of a text, so each part may run to the end of `text`."""
        digits, unsigned = f"'{string.digits}'", f"LTRIM({text}, '-')"
        has_days = f"({unsigned} GLOB '[0-9]*' AND LTRIM({unsigned}, {digits}) GLOB ' day*')"
        after_days = f"LTRIM(SUBSTR({text}, INSTR({text}, ' day') + 4), 's, ')"
        clock = f"LTRIM(CASE WHEN {has_days} THEN {after_days} ELSE {text} END, '+')"
        after_hours, pattern = f"LTRIM({clock}, {digits})", ":[0-9][0-9]:[0-9][0-9]"
        is_clock = (
            f"{clock} GLOB '[0-9]*' "
            f"AND ({after_hours} GLOB '{pattern}' OR RTRIM({after_hours}, {digits}) GLOB '{pattern}.')"
        )
        days = f"CASE WHEN {has_days} THEN {text} ELSE '0' END"
        parts = [days, clock, f"SUBSTR({after_hours}, 2)", f"SUBSTR({after_hours}, 5)"]
        return f"({has_days} AND {after_days} = '') OR ({is_clock})", parts

    def _format_raise(self, message: str) -> str:
        return f"JSON_EXTRACT('0', {message})"  # RAISE is limited to triggers, but a bad JSON path is quoted too


CELL_READERS = {reader.dialect: reader for reader in (_DuckDBReader(), _PostgresReader(), _SQLiteReader())}


def _map_spellings_to_codes(column: Column) -> dict[str, str]:
    """Return the code of each text that `read_values` takes for a level of `column`, other than OTHER_LEVEL."""
    boolean_spellings = []
    for spelling, number in BOOLEAN_VALUES.items():
        boolean_spellings += [spelling, spelling.title(), spelling.upper(), str(number)]
    spellings = [*column.levels, *(normalize("NFD", level) for level in column.levels), *boolean_spellings]
    (codes,) = read_values([column], [0], np.array(spellings, dtype=object)[:, None])
    return {
        text: str(int(code))
        for text, code in zip(spellings, codes[:, 0], strict=True)
        if code < len(column.levels) and column.levels[int(code)] != OTHER_LEVEL
    }


def _map_numbers_to_codes(codes: dict[str, str]) -> dict[float, str]:
    """Return the code of each level that is a number, by its value in double and in single precision."""
    numbers = {
        float(level): code
        for level, code in reversed(codes.items())
        if _DECIMAL_LEVEL.fullmatch(level) and abs(float(level)) < _MAX_EXACT_INTEGER
    }
    aliases = {}
    for value, code in numbers.items():
        if not value.is_integer():
            single = np.float32(value)
            aliases[float(single)] = code
            if float(single) == value:
                aliases[float(str(single))] = code
    return aliases | numbers


def _generate_timestamps(codes: dict[str, str]) -> Iterator[tuple[datetime, str]]:
    for level, code in codes.items():
        if _TIMESTAMP_LEVEL.fullmatch(level):
            with suppress(ValueError):
                yield datetime.fromisoformat(level), code
