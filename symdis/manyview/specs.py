"""The view types, and the translation of the `views` parameter into one specification per view."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symdis.dissimilarity import Dissimilarity
from symdis.manyview.metrics import METRIC_NAMES
from symdis.manyview.tables import MAX_VIEW_COUNT, Table, is_mostly_zeros
from symdis.neighbors.binding import bind_formula
from symdis.utils.validation import validate_choice

type ViewArgument = str | Dissimilarity
type ViewsParameter = ViewArgument | Sequence[ViewArgument]

COVARIANCE_TYPES = {"mixture": "full", "diagonal_mixture": "diag"}
VIEW_TYPES = (
    *(prefix + metric for prefix in ("", "med_", "diffusion_") for metric in (*METRIC_NAMES, "whitened")),
    *COVARIANCE_TYPES,
)
DERIVED_VIEW_TYPES = ("med_whitened", "diffusion_whitened", "mixture", "diagonal_mixture")

_DEFAULT_VIEW_TYPES = ("euclidean", "angle", *DERIVED_VIEW_TYPES)
_DEFAULT_TERM_VIEW_TYPES = ("terms", "diffusion_terms")
_MAX_FORMULA_NAME_LENGTH = 40


class ViewSpec(NamedTuple):
    """A requested view."""

    name: str  # as in `view_names_`
    table_index: int
    view_type: str  # one of VIEW_TYPES, "formula" or "precomputed"
    formula: Dissimilarity | None = None

    @property
    def metric_name(self) -> str:
        """The metric that the view is derived from: one of METRIC_NAMES, "formula" or "precomputed"."""
        name = self.view_type.removeprefix("med_").removeprefix("diffusion_")
        return "euclidean" if name in ("whitened", *COVARIANCE_TYPES) else name


def is_precomputed(views: ViewsParameter) -> bool:
    return isinstance(views, str) and views == "precomputed"


def group_views_by_table(views: ViewsParameter, n_tables: int) -> list[list[ViewArgument]]:
    """Return the entries of `views` for each table: all of them for a single table, and otherwise one each."""
    if isinstance(views, str | Dissimilarity):
        views = [views]
    if not isinstance(views, Sequence) or not 1 <= len(views) <= MAX_VIEW_COUNT:
        raise ValueError(
            f"views must be 'auto', 'precomputed' or a list of 1 to {MAX_VIEW_COUNT} views; got {views!r}."
        )
    if n_tables == 1:
        return [list(views)]
    if len(views) == 1:
        return [[views[0]] for _ in range(n_tables)]
    if len(views) != n_tables:
        raise ValueError(f"With {n_tables} tables, views must hold one view for all or one for each; got {len(views)}.")
    return [[view] for view in views]


def resolve_view_specs(
    views: ViewsParameter, table_names: Sequence[str], tables: Sequence[Table], precomputed: bool
) -> list[ViewSpec]:
    """Return the specifications for the `views` parameter, with "auto" resolved for `tables`."""
    if precomputed:
        return [ViewSpec(name or "matrix", index, "precomputed") for index, name in enumerate(table_names)]
    views_by_table = group_views_by_table(views, len(tables))
    if len(tables) == 1:
        table, table_views = tables[0], views_by_table[0]
        if table_views == ["auto"]:
            table_views = [*_list_default_views(table)]
        return _deduplicate_names([_create_spec(view, 0, table) for view in table_views])

    specs = []
    for index, ((view,), table) in enumerate(zip(views_by_table, tables, strict=True)):
        if view == "auto":
            view = "terms" if _has_term_counts(table) else "euclidean"
        specs.append(_create_spec(view, index, table)._replace(name=table_names[index]))
    return specs


def _list_default_views(table: Table) -> Sequence[str]:
    if _has_term_counts(table):
        return _DEFAULT_TERM_VIEW_TYPES
    n_varying_columns = np.count_nonzero(np.fmin.reduce(table.values) < np.fmax.reduce(table.values))
    if n_varying_columns > 1:
        return _DEFAULT_VIEW_TYPES
    return [view for view in _DEFAULT_VIEW_TYPES if view != "angle"]  # constant in one dimension


def _has_term_counts(table: Table) -> bool:
    if table.schema and table.schema.levels:
        return False
    return is_mostly_zeros(table.values[table.is_present])


def _create_spec(view: ViewArgument, table_index: int, table: Table) -> ViewSpec:
    if not isinstance(view, Dissimilarity):
        validate_choice("A view that is no Dissimilarity", view, VIEW_TYPES)
        return ViewSpec(view, table_index, view)
    if table.schema is None:
        raise ValueError(f"The view {view} needs a dense table.")
    text = str(view)
    name = text if len(text) <= _MAX_FORMULA_NAME_LENGTH else "formula"
    bound_formula, _ = bind_formula(view, table.schema)
    return ViewSpec(name, table_index, "formula", bound_formula)


def _deduplicate_names(specs: list[ViewSpec]) -> list[ViewSpec]:
    name_counts = Counter(spec.name for spec in specs)
    return [
        spec._replace(name=f"{spec.name} ({index})") if name_counts[spec.name] > 1 else spec
        for index, spec in enumerate(specs)
    ]
