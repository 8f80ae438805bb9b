"""Save the state of a search after each generation, and resume from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from symdis.data.column_weights import resolve_column_weights
from symdis.data.schema import Schema
from symdis.evolution.inputs import SearchInput, Settings
from symdis.evolution.population import Candidate
from symdis.evolution.sample import FeatureSpec
from symdis.formula.parsing import parse
from symdis.persistence import checkpoints
from symdis.persistence.checkpoints import SearchDescription, StoredCheckpoint


class GenerationRecord(NamedTuple):
    """One row of `history_`, in the order of `checkpoints.HISTORY_FIELDS`."""

    generation: int
    best_fitness: float
    mean_fitness: float
    best_size: int
    mean_size: float
    n_clusters: int
    n_failed: int
    seconds: float


@dataclass
class SearchState:
    """All that a search needs to resume. Random draws follow from the seed and the generation's number."""

    population: list[Candidate] = field(default_factory=list)
    archive: list[Candidate] = field(default_factory=list)
    history: list[GenerationRecord] = field(default_factory=list)
    lacks_first_generation: bool = False  # as in a version 1 checkpoint of the default search


class Checkpoint:
    """The file at `path`, with the `seed` and the `state` that it holds if it exists.

    `build_legacy_input` returns `search_input` as format versions 1 and 2 encoded it; see `infer_legacy_schema`.
    """

    def __init__(
        self, path: Path, search_input: SearchInput, settings: Settings, build_legacy_input: Callable[[], SearchInput]
    ) -> None:
        if not path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's directory {str(path.parent)!r} does not exist.")
        description = _describe_search(search_input, settings)
        self._path, self._fingerprint = path, checkpoints.compute_fingerprint(description)
        self.seed, self.state = settings.seed, SearchState()
        if not path.exists():
            return
        stored = checkpoints.read_checkpoint(path)
        try:
            population, archive = (
                [_decode_candidate(*row) for row in rows] for rows in (stored.population, stored.archive)
            )
        except (ValueError, TypeError) as error:
            raise checkpoints.create_damage_error(path) from error
        if stored.version <= 2:
            description = _describe_search(build_legacy_input(), settings)
        if not checkpoints.matches_fingerprint(description, stored):
            raise ValueError(f"{str(path)!r} belongs to other data or settings. Delete it or choose another path.")
        history = [GenerationRecord._make(row) for row in stored.history]
        self.seed = stored.seed
        self.state = SearchState(population, archive, history, stored.version == 1 and settings.guided)

    def write(self, state: SearchState) -> None:
        population, archive = ([*map(_encode_candidate, rows)] for rows in (state.population, state.archive))
        stored = StoredCheckpoint(checkpoints.VERSION, self._fingerprint, self.seed, population, archive, state.history)
        checkpoints.write_checkpoint(self._path, stored)


def infer_legacy_schema(X: Any, column_parameters: dict[str, Any]) -> Schema:
    """Return the schema of format versions 1 and 2, which kept rare levels and had no missing codes or orders."""
    schema = Schema.infer(X, **column_parameters, min_level_count=1, detect_ordinal=False)
    columns = tuple(replace(column, rules=replace(column.rules, missing_codes=())) for column in schema)
    return replace(schema, columns=columns)


def _encode_candidate(candidate: Candidate) -> list[Any]:
    formula, clusterer, n_clusters, feature_spec = candidate
    return [formula.to_text(), clusterer, n_clusters, feature_spec]


def _decode_candidate(text: str, clusterer: str, n_clusters: int, feature_spec: Sequence[Any] = ()) -> Candidate:
    return Candidate(parse(text), str(clusterer), int(n_clusters), FeatureSpec(*feature_spec))


def _describe_search(search_input: SearchInput, settings: Settings) -> SearchDescription:
    """`generations` and `n_iter_no_change` may change when a search resumes, and the seed is stored separately."""
    fitness = settings.fitness
    column_weights = resolve_column_weights(settings.column_weights, search_input.schema)
    return SearchDescription(
        clusterers=[(name, clusterer.parameters) for name, clusterer in settings.clusterers.items()],
        n_neighbors=settings.clusterer_parameters.n_neighbors,
        min_cluster_size=settings.clusterer_parameters.min_cluster_size,
        n_starts=settings.clusterer_parameters.n_starts,
        min_share=settings.clusterer_parameters.min_fraction,
        cluster_range=(settings.min_clusters, settings.max_clusters),
        guided=settings.guided,
        metric_only=settings.metric_only,
        operators=[operator.name for operator in settings.operators],
        population_size=settings.population_size,
        tournament_size=settings.tournament_size,
        n_elites=settings.n_elites,
        crossover_probability=settings.crossover_probability,
        mutation_probability=settings.mutation_probability,
        max_depth=settings.max_depth,
        parsimony=settings.parsimony,
        sample_size=settings.sample_size,
        fitness_name=fitness if isinstance(fitness, str) else getattr(fitness, "__qualname__", ""),
        values=search_input.values,
        schema=search_input.schema,
        initial_formulas=[str(formula) for formula in search_input.initial_formulas],
        constraints=search_input.constraints,
        sample_weight=search_input.sample_weight,
        previous_labels=search_input.previous_labels,
        column_weights=column_weights if settings.column_weights else None,
    )
