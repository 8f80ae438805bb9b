"""Bring a model of an earlier format version up to date. A field that a later version added has a default."""

from collections.abc import Callable
from typing import Any

# The command line of version 1 excluded columns for these reasons, and no parameter recorded that.
_VERSION1_USER_REASONS = ("excluded", "the true labels", "the known labels", "not in --columns")


def get_record_constructor(python_type: type, version: int) -> Callable[..., Any]:
    """Return what builds a record from its fields in format `version`: the class, or its `from_version1`."""
    return getattr(python_type, "from_version1", python_type) if version == 1 else python_type


def migrate_estimator(model: Any, version: int) -> None:
    """Update the attributes of a `model` of format `version`, and the parameters that select its columns."""
    if version == 2 and (alternatives := getattr(model, "alternatives_", None)) is not None:
        model.alternatives_ = alternatives.rename(columns={"stability": "agreement"})
    if version > 1:
        return
    model.numeric_only = True
    if (schema := getattr(model, "schema_", None)) and schema.names:
        reasons = {schema.get_name(index): reason for index, reason in schema.left_out.items()}
        model.exclude = {name: reason for name, reason in reasons.items() if reason in _VERSION1_USER_REASONS} or None
