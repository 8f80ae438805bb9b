"""Validate and normalize the arguments of public functions."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from symdis.utils.messages import suggest_close_match


def validate_integer(
    parameter_name: str, value: object, minimum: int, maximum: float = math.inf, *, allow_none: bool = False
) -> None:
    """Raise ValueError unless `value` is an integer in [`minimum`, `maximum`]. A bool is not accepted."""
    _validate_range(parameter_name, value, Integral, minimum, maximum, allow_none)


def validate_number(
    parameter_name: str, value: object, minimum: float, maximum: float = math.inf, *, allow_none: bool = False
) -> None:
    """Raise ValueError unless `value` is a real number in [`minimum`, `maximum`]. A bool is not accepted."""
    _validate_range(parameter_name, value, Real, minimum, maximum, allow_none)


def _validate_range(
    parameter_name: str, value: Any, expected_type: type, minimum: float, maximum: float, allow_none: bool
) -> None:
    if value is None and allow_none:
        return
    has_expected_type = isinstance(value, expected_type) and not isinstance(value, bool)
    if has_expected_type and minimum <= value <= maximum:
        return
    expected = "an integer" if expected_type is Integral else "a number"
    expected += f" of at least {minimum}" if maximum == math.inf else f" from {minimum} to {maximum}"
    if allow_none:
        expected += " or None"
    raise ValueError(f"{parameter_name} must be {expected}; got {value!r}.")


def validate_choice(parameter_name: str, value: object, choices: Collection[str]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        expected = ", ".join(map(repr, choices))
        suggestion = suggest_close_match(value, choices)
        raise ValueError(f"{parameter_name} must be one of {expected}; got {value!r}.{suggestion}")


def to_list(argument: Any) -> list[Any]:
    """Return an `argument` that may be None, one item or an iterable as a list. A string is one item."""
    if argument is None:
        return []
    if isinstance(argument, Iterable) and not isinstance(argument, str):
        return list(argument)
    return [argument]
