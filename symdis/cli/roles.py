"""Resolve the options that name columns against a table's column names."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symdis.data.reading import normalize_name
from symdis.utils.messages import suggest_close_match

# Exclusion reasons, which a model stores.
DESCRIBED_REASON = "only described"
TRUTH_REASON = "the true labels"

_CYCLIC_USAGE = "--cyclic takes a column and its period, such as hour=24"
_COLUMN_WEIGHT_USAGE = "--column-weight takes a column and a positive weight, such as spend=2"


@dataclass(frozen=True)
class ColumnRoles:
    """The unparsed values of the options that assign roles to columns."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    cyclic: Sequence[str] | None = None
    describe: Sequence[str] | None = None
    truth: str | None = None
    known: str | None = None
    weight: str | None = None
    na_values: Sequence[str] | None = None
    ordinal: Sequence[str] | None = None
    adjust_for: Sequence[str] | None = None
    column_weights: Sequence[str] | None = None

    def build_parameters(self, column_names: list[str]) -> dict[str, Any]:
        """Return the estimator's column parameters for a table with `column_names`."""
        selected = resolve_column_list(self.columns, column_names)
        categorical = resolve_column_list(self.categorical, column_names)
        periods = _parse_column_numbers(self.cyclic, column_names, _CYCLIC_USAGE)
        weights = _parse_column_numbers(self.column_weights, column_names, _COLUMN_WEIGHT_USAGE)
        ordinal_levels = self._parse_ordinal_levels(column_names)
        exclusion_reasons = self._collect_exclusion_reasons(column_names)
        required = list(dict.fromkeys([*selected, *categorical, *periods, *ordinal_levels]))
        nuisance_names = resolve_column_list(self.adjust_for, column_names)
        if self.truth is not None and normalize_name(self.truth) in nuisance_names:
            raise ValueError(f"Column {self.truth!r} cannot be both --truth, which is never used, and --adjust-for.")
        for name in required:
            if name in exclusion_reasons and name not in nuisance_names:
                raise ValueError(f"Column {name!r} cannot be both used and {exclusion_reasons[name]}.")
        return {
            "columns": required if selected else None,
            "exclude": exclusion_reasons or None,
            "categorical": categorical or None,
            "cyclic": periods or None,
            "ordinal": ordinal_levels or None,
            "na_values": self._parse_na_values(column_names),
            # The many-view estimator has neither of these parameters.
            **({"adjust_for": nuisance_names} if nuisance_names else {}),
            **({"column_weights": weights} if weights else {}),
        }

    def _collect_exclusion_reasons(self, column_names: list[str]) -> dict[str, str]:
        reasons = dict.fromkeys(resolve_column_list(self.exclude, column_names), "excluded")
        reasons |= dict.fromkeys(resolve_column_list(self.describe, column_names), DESCRIBED_REASON)
        if self.truth is not None and self.truth == self.known:
            raise ValueError(f"Column {self.truth!r} cannot be both --truth, which is never used, and --known.")
        names_by_reason = {TRUTH_REASON: self.truth, "the known labels": self.known, "the weights": self.weight}
        for reason, name in names_by_reason.items():
            if name is not None:
                reasons[resolve_column_name(name, column_names)] = reason
        return reasons

    def _parse_na_values(self, column_names: list[str]) -> list[str] | dict[str | None, list[str]] | None:
        """Each option is VALUE,... for all columns (the key None), or COLUMN=VALUE,... for one."""
        values_by_column: dict[str | None, list[str]] = {}
        for option in self.na_values or ():
            name, _, value_list = option.rpartition("=")
            if name.strip("<>= "):  # "<=0" is a value
                column_name = resolve_column_name(name, column_names)
            else:
                column_name = None
                value_list = option
            values_by_column.setdefault(column_name, []).extend(filter(None, map(str.strip, value_list.split(","))))
        if list(values_by_column) == [None]:
            return values_by_column[None]
        return values_by_column or None

    def _parse_ordinal_levels(self, column_names: list[str]) -> dict[str, list[str]]:
        """Each option is COLUMN=LEVEL,..., where a level that contains a comma is in double quotes."""
        levels_by_column = {}
        for option in self.ordinal or ():
            candidates = list_assigned_names([option])
            if not candidates:
                raise ValueError(f"--ordinal takes a column and its levels, such as size=S,M,L; got {option!r}.")
            name = next((name for name in candidates if normalize_name(name) in column_names), candidates[0])
            level_list = option[len(name) + 1 :].splitlines()
            levels = [level for row in csv.reader(level_list, skipinitialspace=True) for level in row]
            levels_by_column[resolve_column_name(name, column_names)] = levels
        return levels_by_column


def _parse_column_numbers(options: Sequence[str] | None, column_names: list[str], usage: str) -> dict[str, float]:
    """Parse repeated, comma-separated COLUMN=NUMBER `options`. `usage` starts the message for any other text."""
    numbers = {}
    for option in options or ():
        is_single_column = option.rpartition("=")[0] in column_names  # the name may contain a comma
        for item in [option] if is_single_column else option.split(","):
            name, _, number = item.rpartition("=")
            if not name or not re.fullmatch(r"\s*\d*\.?\d+\s*", number):
                raise ValueError(f"{usage}; got {item!r}.")
            numbers[resolve_column_name(name.strip(), column_names)] = float(number)
    return numbers


def resolve_column_name(name: str, column_names: list[str]) -> str:
    """Return the normalized `name`, or raise ValueError if it is not among the normalized `column_names`."""
    normalized_name = normalize_name(name)
    if normalized_name not in column_names:
        raise ValueError(f"There is no column named {name!r}.{suggest_close_match(name, column_names)}")
    return normalized_name


def resolve_column_list(options: Sequence[str] | None, column_names: list[str]) -> list[str]:
    """Return the names in repeated, comma-separated `options`. An option that equals a column name is not split."""
    names = []
    for option in options or ():
        items = [option] if normalize_name(option) in column_names else option.split(",")
        names += [resolve_column_name(item.strip(), column_names) for item in items if item.strip()]
    return names


def list_assigned_names(options: Sequence[str] | None) -> list[str]:
    """Return every name that `options` of the form NAME=VALUE may hold, since either side may contain "="."""
    return [option[: match.start()] for option in options or () for match in re.finditer("=", option)]


def list_candidate_names(options: Sequence[str] | None) -> list[str]:
    """Return every name that `resolve_column_list` might find in `options`, before the header has been read."""
    return [item.strip() for option in options or () for item in (option, *option.split(","))]
