"""Generate the `predict` function of an exported Python module."""

import textwrap
from collections.abc import Mapping

import numpy as np

from symdis.export.python import format_assignments, split_module_source
from symdis.prediction import assignment
from symdis.prediction.classifier import PrototypeClassifier

BLOCK_CELLS = 1 << 20

_ARRAY_FIELDS = ("points", "labels", "scale", "offset", "rejection_radius", "feature_scales")
_TEMPLATE = """\
{imports}

{source}

{constants}
PREDICTOR = StandalonePredictor(
    NearestPointRule(
{rule_arguments}
    ),
    is_calibrated={is_calibrated},
    columns=INPUT_COLUMNS,
    level_counts=LEVEL_COUNTS,
    block_size={block_size},
    read_tables=read,
    compute_coordinates=coordinates,
    evaluate_between=between,
)
predict = PREDICTOR.predict
"""
_NAMES_TEMPLATE = '''\
CLUSTER_NAMES = {names!a}


def predict_names(X):
    """Return the name of each row's cluster, or None where `predict` gives -1."""
    return np.array([CLUSTER_NAMES.get(label) for label in predict(X).tolist()], dtype=object)
'''


def format_predictor(
    classifier: PrototypeClassifier, columns: np.ndarray, level_counts: np.ndarray, cluster_names: Mapping[int, str]
) -> str:
    """Return the source that defines `predict(X)` when appended to the output of `Dissimilarity.to_python`.

    `columns` and `level_counts` are the arguments of `assignment.find_unobserved_rows`. Unless `cluster_names` is
    empty, the source also defines `predict_names(X)`.
    """
    arrays = {name: array for name in _ARRAY_FIELDS if (array := getattr(classifier, name)) is not None}
    if "rejection_radius" in arrays:
        arrays["rejection_radius"] = np.broadcast_to(arrays["rejection_radius"], classifier.labels.shape)
    constants = {name.upper(): array for name, array in arrays.items()}
    rule_arguments = [f"{name}={name.upper()}," for name in arrays] + [f"exact={classifier.exact},"]
    imports, source = split_module_source(assignment)
    predictor_source = _TEMPLATE.format(
        imports="\n".join(imports),
        source=source,
        constants=format_assignments(**constants, INPUT_COLUMNS=columns, LEVEL_COUNTS=level_counts),
        rule_arguments=textwrap.indent("\n".join(rule_arguments), " " * 8),
        is_calibrated=classifier.is_calibrated,
        block_size=max(1, BLOCK_CELLS // max(*classifier.points.shape, len(columns))),
    )
    return predictor_source + (_NAMES_TEMPLATE.format(names=dict(cluster_names)) if cluster_names else "")
