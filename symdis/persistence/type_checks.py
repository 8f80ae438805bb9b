"""Check loaded values against the annotations of the class that they are loaded into."""

import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any


@cache
def get_annotations(definition: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(definition)


def validate_type(name: str, value: Any, annotation: Any) -> None:
    """Raise ValueError unless `value`, the stored field `name`, has the type `annotation`."""
    if not _matches_type(value, annotation):
        raise ValueError(f"{name} has the wrong type")


def _matches_type(value: Any, annotation: Any) -> bool:
    if annotation is Any or type(value) is annotation:
        return True
    if isinstance(annotation, typing.TypeAliasType):
        return _matches_type(value, annotation.__value__)
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Union:
        return any(_matches_type(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if not issubclass(type(value), (int, float) if origin is float else origin):
        return False
    if origin in (dict, Mapping) and arguments:
        key_type, item_type = arguments
        return all(_matches_type(key, key_type) and _matches_type(item, item_type) for key, item in value.items())
    if origin in (list, tuple, frozenset) and arguments:
        has_fixed_length = origin is tuple and arguments[-1] is not ...
        item_types = arguments if has_fixed_length else arguments[:1] * len(value)
        return len(item_types) == len(value) and all(map(_matches_type, value, item_types, strict=True))
    return True
