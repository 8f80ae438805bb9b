"""Select the diagnostics class for an estimator that a user passes in."""

from collections.abc import Hashable, Sequence
from typing import Any

from sklearn.utils.validation import check_is_fitted

from symdis.estimators.evolved import EvolvedClustering
from symdis.estimators.fixed import DissimilarityClustering
from symdis.report.diagnostics import Estimator, ModelDiagnostics
from symdis.report.many_view import ManyViewDiagnostics
from symdis.report.single_table import SingleTableDiagnostics
lazy from symdis.estimators.manyview import ManyViewClustering  # imports pymoo


def create_diagnostics(
    model: Estimator, X: Any, describe: Sequence[Hashable] = (), *, validate_row_order: bool = True
) -> ModelDiagnostics:
    """Return the diagnostics of the fitted `model` on its training input `X`.

    `describe` names further columns to show. A caller that has just fitted `model` on `X` can skip the predictions
    that `validate_row_order` needs.
    """
    check_is_fitted(model)
    diagnostics: ModelDiagnostics
    if isinstance(model, EvolvedClustering | DissimilarityClustering):
        diagnostics = SingleTableDiagnostics(model, X, describe)
    elif isinstance(model, ManyViewClustering):
        diagnostics = ManyViewDiagnostics(model, X, describe)
    else:
        raise ValueError(f"A report needs one of symdis's estimators; got {type(model).__name__}.")
    if validate_row_order:
        diagnostics.validate_row_order()
    return diagnostics
