"""The names under which model files store classes and attributes. They are independent of the Python names.

A stored name never changes. To rename or move a class or an attribute, change only the Python side of its entry.
An estimator's parameters are public, and are stored under their own names.
"""

from collections.abc import Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any


class StoredType:
    """A class at the import path `location`, and the stored names of its attributes.

    `unchanged` lists, between spaces, the attributes whose stored name is their Python name. Each keyword of `renamed`
    is a stored name, and its value the Python name.
    """

    def __init__(self, location: str, unchanged: str = "", **renamed: str) -> None:
        self.location = location
        self.python_names = {name: name for name in unchanged.split()} | renamed
        self.stored_names = {python_name: stored_name for stored_name, python_name in self.python_names.items()}

    @cached_property
    def python_type(self) -> Any:
        """Imported on first use: most of these classes lie in higher layers, and a file needs only some."""
        return resolve_name(self.location)

    def rename_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return `fields`, whose keys are stored names, under their Python names."""
        return {self.python_names.get(name, name): value for name, value in fields.items()}


_PREDICTOR_ATTRIBUTES = (
    "labels_ n_clusters_ n_features_in_ schema_ dissimilarity_ profiles_ baseline_ changes_ cluster_names_"
)

ESTIMATORS = {
    "DissimilarityClustering": StoredType(
        "symdis.estimators.fixed.DissimilarityClustering", _PREDICTOR_ATTRIBUTES, labeller_="classifier_"
    ),
    "EvolvedClustering": StoredType(
        "symdis.estimators.evolved.EvolvedClustering",
        f"{_PREDICTOR_ATTRIBUTES} clusterer_ fitness_ formulas_ history_ stop_reason_ "
        "alternatives_ alternative_models_ candidates_ answers_ count_capped_ has_structure_",
        labeller_="classifier_",
    ),
    "ManyViewClustering": StoredType(
        "symdis.estimators.manyview.ManyViewClustering",
        f"{_PREDICTOR_ATTRIBUTES} inputs_ seed_ front_ view_names_ view_weights_ join_ table_baselines_",
        labeller_="classifier_",
        rulers_="legacy_metrics_",
        ruler_weights_="legacy_metric_weights_",
        readout_="legacy_ridge_classifier_",
    ),
}

RECORDS = {
    "Unsaved": StoredType("symdis.persistence.codec.Unsaved", "description"),
    # The schema
    "Schema": StoredType("symdis.data.schema.Schema", "columns adjustment"),
    "Column": StoredType(
        "symdis.data.reading.Column",
        "name kind levels period reason rules source_name notes",
        typical="missing_distance",
        one_hot="one_hot_start",
    ),
    "ReadingRules": StoredType(
        "symdis.data.reading.ReadingRules",
        "missing_codes missing_strings decimal_separator unit is_duration ordinal_levels ordinal_aliases is_numbered",
    ),
    "Adjustment": StoredType("symdis.data.adjustment.Adjustment", "nuisances effects"),
    "Nuisance": StoredType("symdis.data.adjustment.Nuisance", "index column knots"),
    "Effect": StoredType("symdis.data.adjustment.Effect", "index origin shifts scales has_floor"),
    # The formula
    "Dissimilarity": StoredType(
        "symdis.dissimilarity.Dissimilarity",
        "formula n_features feature_names categorical gaps cyclic levels derived reading_rules adjustment",
    ),
    "Value": StoredType("symdis.formula.features.Value", "column"),
    "Level": StoredType("symdis.formula.features.Level", "column code"),
    "Log": StoredType("symdis.formula.features.Log", "feature shift floor"),
    "Sqrt": StoredType("symdis.formula.features.Sqrt", "feature"),
    "Clip": StoredType("symdis.formula.features.Clip", "feature low high"),
    "Group": StoredType("symdis.formula.features.Group", "features spreads", fills="fill_values"),
    "Share": StoredType("symdis.formula.features.Share", "group", at="index"),
    "Centred": StoredType("symdis.formula.features.Centred", "group", at="index"),
    "Unit": StoredType("symdis.formula.features.Unit", "group", at="index"),
    "Axis": StoredType("symdis.formula.features.Axis", "group weights offset"),
    # The predictor
    "Labeller": StoredType(
        "symdis.prediction.classifier.PrototypeClassifier",
        "points labels scale offset exact sizes radius",
        reach="rejection_radius",
        stretch="feature_scales",
        sharpness="tail_exponent",
    ),
    "Profiles": StoredType(
        "symdis.prediction.profiles.ClusterProfiles",
        "clusters sizes centres descriptions rules precision recall markers",
        shares="fractions",
    ),
    "Markers": StoredType("symdis.prediction.markers.MarkerStatistics", "columns conditions effect_sizes means"),
    "Baseline": StoredType("symdis.prediction.drift.DriftBaseline", "columns n_rows cuts counts levels"),
    # Many-view clustering
    "Inputs": StoredType(
        "symdis.manyview.inputs.InputSpec", "names schemas precomputed key finds_absent_rows", widths="column_counts"
    ),
    "Front": StoredType(
        "symdis.manyview.front.Front",
        "view_names objectives weights scores chosen partitions",
        guides="nearest_sample_indices",
        guide_of="weighting_indices",
    ),
    "TableJoin": StoredType("symdis.manyview.joining.TableJoin", "table_names parts"),
    "JoinedPart": StoredType("symdis.manyview.joining.JoinedPart", "schema column_indices group_indices"),
    # Many-view models of format versions 1 and 2
    "Ruler": StoredType(
        "symdis.manyview.metrics.FittedMetric",
        "formula",
        table="table_index",
        metric="name",
        axes="encoding",
        anchors="reference_points",
        rarity="idf_weights",
    ),
    "Axes": StoredType("symdis.manyview.metrics.ColumnEncoding", "columns levels bounds offsets scales periods phases"),
    "SparseRows": StoredType("symdis.manyview.metrics.SparseRows", "data indices indptr", width="n_columns"),
    "Readout": StoredType("symdis.manyview.legacy.LegacyRidgeClassifier", "labels coefficients intercepts"),
}

_NAME_BY_LOCATION = {stored_type.location: name for name, stored_type in (ESTIMATORS | RECORDS).items()}


def find_stored_name(python_type: type, table: Mapping[str, StoredType]) -> str | None:
    """Return the key of `python_type` in `table`, which is `ESTIMATORS` or `RECORDS`, or None if it has none."""
    name = _NAME_BY_LOCATION.get(f"{python_type.__module__}.{python_type.__qualname__}")
    return name if name in table else None
