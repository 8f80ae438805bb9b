"""Refit the best individuals as the model will run: in double precision, in the table's units, with a classifier."""

from typing import NamedTuple

import numpy as np

from symdis.algebra.canonicalization import canonicalize_formula
from symdis.cluster.base import Partition
from symdis.dissimilarity import Dissimilarity
from symdis.evolution.inputs import Settings
from symdis.evolution.population import Individual, Scorer, count_weighted_nodes, select_pareto_front, sort_by_fitness
from symdis.evolution.sample import Sample
from symdis.formula.evaluation import to_column_major
from symdis.formula.norms import build_euclidean_norm
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space
from symdis.prediction.classifier import PrototypeClassifier
from symdis.prediction.prototypes import fit_classifier
from symdis.utils.partitions import relabel_by_first_row

MAX_LISTED_SIZE = 2_000  # in nodes, of a formula in `formulas_` that was not refitted
MIN_FITNESS_GAIN = 1e-6  # over the best refitted candidate, for another to be refitted
RANKING_MARGIN = 1e-9  # ranks a candidate that was not refitted below the best that was
SAMPLING_MARGIN_TOLERANCE = 1 / 4  # the part of the sample's margin on min_share that a refitted partition may use


class RefittedCandidate(NamedTuple):
    """A candidate in the table's units. One that is only listed has the search's score and no `classifier`."""

    dissimilarity: Dissimilarity
    clusterer: str
    size: int  # as in `Individual`
    score: float
    fitness: float
    n_clusters: int
    classifier: PrototypeClassifier | None = None


class Refitter:
    """Refits the individuals that `scorer` scored on `sample`."""

    def __init__(self, sample: Sample, settings: Settings, scorer: Scorer) -> None:
        self._sample = sample
        self._scorer = scorer
        self._keeps_rows = settings.keeps_rows
        self._keeps_exact_centres = not settings.guided  # the published results are those of the exact centres
        sampling_margin = sample.clusterer_parameters.min_fraction - settings.clusterer_parameters.min_fraction
        self._fraction_tolerance = sampling_margin * SAMPLING_MARGIN_TOLERANCE

    def refit_shortlist(self, shortlist: list[Individual]) -> list[RefittedCandidate]:
        """Refit each individual that could beat the best so far, and add the Pareto front of the rest.

        Both lists are fittest first.
        """
        candidates, listed = [], []
        best_fitness = -np.inf
        for individual in shortlist:
            if individual.fitness > best_fitness + MIN_FITNESS_GAIN:
                if candidate := self.refit_individual(individual):
                    candidates.append(candidate)
                    best_fitness = max(best_fitness, candidate.fitness)
            elif individual.size <= MAX_LISTED_SIZE:
                listed.append(individual._replace(fitness=min(individual.fitness, best_fitness - RANKING_MARGIN)))
        front: list[RefittedCandidate | Individual] = select_pareto_front([*candidates, *listed])
        candidates += [self._convert_individual(member) for member in front if isinstance(member, Individual)]
        return sort_by_fitness(candidates)

    def refit_individual(self, individual: Individual) -> RefittedCandidate | None:
        """Score the labels that `predict` would give the sample, with its missing values. Return None on failure."""
        candidate = self._convert_individual(individual)
        space = _build_space(self._sample, candidate.dissimilarity)
        try:
            partition = self._scorer.run_clusterer(space, individual.candidate)
        except ValueError, ArithmeticError:
            return None
        classifier = self._fit_classifier(space, partition)
        coordinates = candidate.dissimilarity.coordinates(self._sample.observed_values)
        labels = relabel_by_first_row(classifier.predict_labels(space.metric, coordinates))
        if self._scorer.is_degenerate(labels, individual.candidate, self._fraction_tolerance):
            return None
        score = float(self._scorer.criterion(labels))
        if not np.isfinite(score):
            return None
        penalty = individual.score - individual.fitness
        return candidate._replace(
            score=score, fitness=score - penalty, n_clusters=int(labels.max()) + 1, classifier=classifier
        )

    def _convert_individual(self, individual: Individual) -> RefittedCandidate:
        formula, clusterer, _, feature_spec = individual.candidate
        matrix = self._scorer.get_matrix(feature_spec)
        dissimilarity = self._sample.build_dissimilarity(canonicalize_formula(formula), matrix)
        n_clusters = individual.labels.max() + 1
        return RefittedCandidate(
            dissimilarity, clusterer, individual.size, individual.score, individual.fitness, n_clusters
        )

    def _fit_classifier(self, space: Space, partition: Partition) -> PrototypeClassifier:
        # Each row counts once, so that repeated draws of one row do not pass for an anonymous group.
        _, first_draws, draw_counts = np.unique(self._sample.row_indices, return_index=True, return_counts=True)
        sample_order = np.argsort(first_draws)
        unique_indices = first_draws[sample_order]
        min_fraction = self._sample.clusterer_parameters.min_fraction
        if len(unique_indices) < space.n_rows:
            space = Space(space.metric, space.table[:, unique_indices].copy())
            min_fraction = 0.0  # the bound applies to draws, not to unique rows
        is_exact = self._keeps_rows or (self._keeps_exact_centres and partition.centres is not None)
        partition = partition._replace(labels=partition.labels[unique_indices])
        return fit_classifier(
            space, partition, exact=is_exact, weights=draw_counts[sample_order], min_fraction=min_fraction
        )


def fit_single_cluster(sample: Sample, settings: Settings) -> RefittedCandidate:
    """Return the candidate with all rows in one cluster, under the Euclidean distance on the scaled columns."""
    terminals = np.flatnonzero(sample.raw_matrix.scale_factors).tolist()
    formula = build_euclidean_norm(dict.fromkeys(terminals, 1.0))
    dissimilarity = sample.build_dissimilarity(formula, sample.raw_matrix)
    space = _build_space(sample, dissimilarity)
    classifier = fit_classifier(space, Partition(np.zeros(space.n_rows, np.int64)), exact=False)
    return RefittedCandidate(
        dissimilarity,
        clusterer=next(iter(settings.clusterers)),
        size=count_weighted_nodes(formula),
        score=0.0,
        fitness=0.0,
        n_clusters=1,
        classifier=classifier,
    )


def _build_space(sample: Sample, dissimilarity: Dissimilarity) -> Space:
    metric = FormulaMetric(dissimilarity.coordinate_formula, dissimilarity.rules)
    return Space(metric, to_column_major(dissimilarity.coordinates(sample.imputed_values)))
