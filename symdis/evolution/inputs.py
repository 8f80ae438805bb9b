"""The inputs of a search: the estimator's validated parameters, and the encoded table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import Clusterer
from symdis.data.sampling import validate_sample_weight
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.ensemble.constraints import Constraints, parse_constraints
from symdis.formula.nodes import Operator
from symdis.neighbors.binding import bind_formula
from symdis.prediction.predictor import PredictionMixin

type Fitness = str | Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Settings:
    """The parameters of `EvolvedClustering` that determine the result, with "auto" resolved."""

    clusterers: dict[str, Clusterer]
    clusterer_parameters: ClustererParameters  # n_clusters is 0 if the search selects it
    keeps_rows: bool  # whether the classifier may store rows, because the user chose a clusterer that needs them
    min_clusters: int
    max_clusters: int | None
    fitness: Fitness
    guided: bool
    metric_only: bool
    operators: tuple[type[Operator], ...]
    population_size: int
    generations: int
    n_iter_no_change: int | None  # the estimator's `patience`
    tournament_size: int
    n_elites: int
    crossover_probability: float
    mutation_probability: float
    max_depth: int
    parsimony: float | None
    sample_size: int
    seed: int
    column_weights: Any = None  # as the user gave them; see `resolve_column_weights`

    def fix_n_clusters(self, n_clusters: int) -> Settings:
        """Return the settings of the same estimator with `n_clusters` given."""
        parameters = replace(self.clusterer_parameters, n_clusters=n_clusters)
        return replace(self, min_clusters=n_clusters, max_clusters=n_clusters, clusterer_parameters=parameters)


@dataclass(frozen=True)
class SearchInput:
    """The encoded table, and the other arguments of `fit` in terms of its rows and columns."""

    values: Any  # (n_rows, n_columns), dense or sparse, as `schema` encodes them
    schema: Schema
    constraints: Constraints
    initial_formulas: Sequence[Dissimilarity]
    sample_weight: np.ndarray | None
    previous_labels: np.ndarray | None


def build_search_input(
    X: Any,
    schema: Schema,
    *,
    max_clusters: int | None,
    initial_formulas: Sequence[str | Dissimilarity],
    sample_weight: Any = None,
    previous_model: PredictionMixin | None = None,
    known_labels: Any = None,
    must_link: Any = None,
    cannot_link: Any = None,
) -> SearchInput:
    """Encode `X` with `schema`, and validate the other arguments of `EvolvedClustering.fit` against it.

    The formula of `previous_model` is appended to `initial_formulas`. The result's schema also has the levels that
    those formulas name.
    """
    bound_formulas = []
    for formula in initial_formulas:
        bound_formula, schema = bind_formula(formula, schema)
        bound_formulas.append(bound_formula)

    previous_labels = None
    if previous_model is not None:
        previous_labels = previous_model.predict(X)
        if previous_model.dissimilarity_ is not None:
            with suppress(ValueError):  # the formula may read a column that is now excluded
                bound_formula, schema = bind_formula(previous_model.dissimilarity_, schema)
                bound_formulas.append(bound_formula)

    values = schema.encode(X)
    n_rows = values.shape[0]
    return SearchInput(
        values=values,
        schema=schema,
        constraints=parse_constraints(n_rows, max_clusters, known_labels, must_link, cannot_link),
        initial_formulas=bound_formulas,
        sample_weight=validate_sample_weight(sample_weight, n_rows),
        previous_labels=previous_labels,
    )
