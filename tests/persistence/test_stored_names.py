"""The table of stored names covers every field, so that a renamed or added attribute cannot be lost unnoticed."""

import dataclasses
import typing

import pytest

from symdis.persistence.stored_names import ESTIMATORS, RECORDS, find_stored_name


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_has_a_stored_name_for_exactly_its_fields(name):
    python_type = RECORDS[name].python_type
    if dataclasses.is_dataclass(python_type):
        fields = {field.name for field in dataclasses.fields(python_type) if field.init}
    else:
        fields = set(python_type._fields)
    assert set(RECORDS[name].stored_names) == fields
    assert find_stored_name(python_type, RECORDS) == name


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_has_a_stored_name_for_exactly_its_fitted_attributes(name):
    python_type = ESTIMATORS[name].python_type
    annotated = typing.get_type_hints(python_type)
    fitted = {attribute for attribute in annotated if attribute.endswith("_") and not attribute.startswith("_")}
    assert set(ESTIMATORS[name].stored_names) == fitted
    assert find_stored_name(python_type, ESTIMATORS) == name
