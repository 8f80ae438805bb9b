"""Informed variation: start from templates fitted to the consensus partition, and vary their features and weights."""

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from symdis.algebra.canonicalization import canonicalize_formula
from symdis.algebra.rules import is_premetric
from symdis.evolution.features import FeatureLibrary
from symdis.evolution.inputs import Settings
from symdis.evolution.population import Candidate, Individual, sort_by_fitness
from symdis.evolution.published import MAX_ATTEMPTS, StandardVariation, select_random_subtree
from symdis.evolution.sample import NODES_PER_INPUT, RAW_COLUMNS, FeatureMatrix, FeatureSpec, Sample
from symdis.evolution.templates import (
    COLUMN_COUNT_GRID,
    WEIGHT_DIGITS,
    FittedTemplate,
    FormulaTemplates,
    build_rounded_norm,
    compute_terminal_ratios,
    is_truncated_sum,
)
from symdis.formula.nodes import Constant, Difference, Formula, replace_subtree, round_to_digits
from symdis.formula.norms import (
    build_chebyshev_norm,
    build_euclidean_norm,
    build_manhattan_norm,
    match_norm,
    reweight_terminals,
)
from symdis.formula.operators import Add, Divide, Maximum, Minimum, Multiply, Root, Square
from symdis.neighbors.embeddings import MAX_AXES

# The first generation
MIN_COLUMN_RANGE = 1e-6
MAX_NEIGHBOR_NORM_COLUMNS = 4
INFORMATIVE_NORM_PROBABILITY = 0.7  # that a random norm uses only informative columns
RANDOM_WEIGHT_SIGMA = 0.3  # this and the other sigmas are of lognormal distributions

# Column reduction
MAX_REDUCTION_SCORE_GAP = 0.1  # between the fittest individual and one that is reduced
MAX_CLUSTERS_PER_COLUMN = 8  # n columns are assumed to separate at most 8**n clusters
MAX_ELIMINATIONS = 4  # the terms of a norm that are tried for removal in one generation
MAX_DENSE_REDUCTIONS = 6  # above this, every second column count is skipped

# Variation. An entry that is repeated in a tuple is drawn more often.
MOVES = ("transform", "template", "column_count", "refit_weights", "perturb_weights", "perturb_weights", "clusterer")
WEIGHT_MOVES = ("scale", "scale", "drop", "drop", "add", "equalize", "norm")
PERTURBATION_SIGMAS = (0.1, 0.3, 0.7)
INDEPENDENT_PERTURBATION_PROBABILITY = 0.5
MAX_DROPPED_FRACTION = 1 / 4
FISHER_RATIO_POWERS = (0.0, 0.25, 0.5)
REFIT_NORMS = (build_euclidean_norm, build_euclidean_norm, build_manhattan_norm)
NORMS = (build_euclidean_norm, build_manhattan_norm, build_chebyshev_norm)
MAX_COLUMN_REDUCTION_FACTOR = 3
N_COLUMN_COUNT_CHOICES = 6
AXIS_TEMPLATE_PROBABILITY = 0.7
N_CLUSTERS_MOVE_PROBABILITY = 0.7
MAX_N_CLUSTERS_STEP_FRACTION = 1 / 4
SUBTREE_MUTATION_PROBABILITY = 0.25
MUTATION_CONSTANT_SIGMA = 0.7
MUTATION_CONSTANT_DECIMALS = 2

# The complexity penalty of the default search
PENALTY_PER_DOUBLING = 0.01  # the agreement with the ensemble that a formula of twice the size must gain
PENALTY_POINTS_PER_DOUBLING = 3
TRANSFORM_PENALTY_POINTS = 1
AXIS_PENALTY_POINTS = 1
NORMALIZATION_PENALTY_POINTS = 2
FREE_FORM_PENALTY_POINTS = 3  # there are so many free-form trees that one fits by chance
# In doublings, for what a clusterer stores beyond the formula: radii and sizes, feature scales, or many prototypes.
CLUSTERER_PENALTIES = {"adaptive_kmeans": 0.3, "mixture": 0.5, "spectral": 1.5, "robust_linkage": 1.5}
OMITTED_COLUMN_PENALTY = 0.2  # for each column with a weight above 1 that the formula does not read
UNASSIGNED_ROW_PENALTY = 2  # times the fraction of rows that miss all columns of the formula


class InformedVariation(StandardVariation):
    """Variation for any criterion, with the partition `library.target_labels` as the starting point."""

    def __init__(self, sample: Sample, settings: Settings, library: FeatureLibrary, n_clusters: int) -> None:
        super().__init__(sample, settings)
        self._min_constant = 0.0
        self._library = library
        self._n_clusters = n_clusters
        self._templates = FormulaTemplates(library, n_clusters, sample.scoring_subset.rows)

    def get_matrix(self, feature_spec: FeatureSpec) -> FeatureMatrix:
        return self._library.get_matrix(feature_spec)

    def create_first_generation(self, rng: Random) -> list[Candidate]:
        candidates = self._create_template_candidates()
        for _ in range(self.settings.population_size):
            candidates.append(rng.choice(self._expand_formula(self._generate_random_norm(rng))))
        return list(dict.fromkeys(candidates))

    def create_next_generation(self, population: list[Individual], rng: Random) -> list[Candidate]:
        ranked = sort_by_fitness(population)
        candidates = [*self._select_elites(population), *self._reduce_columns(ranked)]
        # Many formulas give the same partition. Only the fittest of them is a parent, which preserves diversity.
        best_by_partition = {
            (individual.candidate.clusterer, individual.labels.tobytes()): individual for individual in reversed(ranked)
        }
        parents = sort_by_fitness(best_by_partition.values())[: self.settings.population_size]
        for _ in range(self.settings.population_size - self.settings.n_elites):
            candidates.append(self._create_offspring(parents, rng, MAX_ATTEMPTS))
        return list(dict.fromkeys(candidates))

    def _create_template_candidates(self) -> list[Candidate]:
        """Return the initial formulas, and templates over all informative columns.

        Clusterers that read all pairs of rows are slow, so they get only the raw columns and the first transform.
        """
        terminals, transforms = self._library.informative_terminals, self._library.transforms
        is_narrow = len(terminals) <= MAX_AXES

        primary_templates = []
        if is_narrow:
            ranges = np.ptp(self.get_matrix(RAW_COLUMNS).points[:, terminals], axis=0).clip(MIN_COLUMN_RANGE)
            standardized_norm = build_euclidean_norm(dict.fromkeys(terminals, 1.0))
            range_scaled_norm = build_rounded_norm(build_euclidean_norm, dict(zip(terminals, 1 / ranges, strict=True)))
            primary_templates += [FittedTemplate(norm, RAW_COLUMNS) for norm in (standardized_norm, range_scaled_norm)]
        dependent_terminals = self._library.dependent_terminals
        if 0 < len(dependent_terminals) <= MAX_AXES:
            dependent_norm = build_euclidean_norm(dict.fromkeys(dependent_terminals, 1.0))
            primary_templates.append(FittedTemplate(dependent_norm, RAW_COLUMNS))
        if 1 < len(dependent_terminals) <= MAX_NEIGHBOR_NORM_COLUMNS:
            primary_templates.append(self._templates.fit_neighbor_norm(dependent_terminals))
        primary_templates += self._templates.fit_full_templates(transforms[0])

        secondary_templates = []
        for transform in transforms[1:]:
            secondary_templates += self._templates.fit_full_templates(transform)
        if is_narrow and Minimum in self.settings.operators:
            secondary_templates.append(self._templates.fit_truncated_sum(transforms[-1], len(terminals)))
        n_columns = len(self.sample.column_indices)
        if len(terminals) < n_columns <= MAX_AXES:  # the informative columns may have too few distinct rows
            all_column_norm = build_euclidean_norm(dict.fromkeys(range(n_columns), 1.0))
            secondary_templates.append(FittedTemplate(all_column_norm, RAW_COLUMNS))

        candidates = self._expand_initial_formulas()
        for template in primary_templates:
            candidates += self._expand_formula(*template)
        for template in secondary_templates:
            candidates += self._expand_for_fast_clusterers(template)
        return candidates

    def _expand_for_fast_clusterers(self, template: FittedTemplate) -> list[Candidate]:
        """Return the candidates whose clusterers do not read all pairs of rows, or all if there are none."""
        candidates, clusterers = self._expand_formula(*template), self.settings.clusterers
        fast_candidates = [candidate for candidate in candidates if not clusterers[candidate.clusterer].reads_all_pairs]
        return fast_candidates if fast_candidates else candidates

    def _generate_random_norm(self, rng: Random) -> Formula:
        terminals = self._library.informative_terminals
        if rng.random() >= INFORMATIVE_NORM_PROBABILITY:
            terminals = list(range(len(self.sample.column_indices)))
        n_terms = round(math.exp(rng.uniform(0, math.log(min(len(terminals), MAX_AXES)))))
        weights = {terminal: rng.lognormvariate(0, RANDOM_WEIGHT_SIGMA) for terminal in rng.sample(terminals, n_terms)}
        return build_rounded_norm(build_euclidean_norm, weights)

    def _reduce_columns(self, ranked: list[Individual]) -> Iterator[Candidate]:
        """Yield the templates of the best individual with axes and the best without, over fewer columns."""
        best_by_axis_use = {
            bool(individual.candidate.feature_spec.n_axis_inputs): individual
            for individual in reversed(ranked)
            if individual.is_valid
        }
        min_columns = math.log(self._n_clusters, MAX_CLUSTERS_PER_COLUMN)
        for individual in best_by_axis_use.values():
            parent = individual.candidate
            has_template = parent.feature_spec.transform in self._library.transforms
            if not has_template or individual.score < ranked[0].score - MAX_REDUCTION_SCORE_GAP:
                continue
            n_parent_columns = _count_columns(parent)
            column_counts = [
                n_columns for n_columns in COLUMN_COUNT_GRID if min_columns <= n_columns < n_parent_columns
            ]
            if len(column_counts) > MAX_DENSE_REDUCTIONS:
                column_counts = column_counts[::-2]
            for n_columns in column_counts:
                template = self._templates.refit_template(parent.formula, parent.feature_spec, n_columns)
                yield _apply_template(parent, template)

    def _reproduce_individual(self, parent: Individual, rng: Random) -> Candidate:
        """Apply one of `MOVES`, instead of copying the parent."""
        candidate = parent.candidate
        formula, feature_spec = candidate.formula, candidate.feature_spec
        n_columns = _count_columns(candidate)
        move = rng.choice(MOVES)
        if move == "clusterer":
            return self._change_clusterer(candidate, rng)
        if move == "perturb_weights" or feature_spec.transform not in self._library.transforms:
            return candidate._replace(formula=self._perturb_weights(formula, feature_spec, rng))
        if move == "refit_weights" and parent.is_valid:
            return candidate._replace(formula=self._refit_weights(feature_spec, parent.labels, rng))
        if move == "transform":
            feature_spec = feature_spec._replace(transform=rng.choice(self._library.transforms))
            template = self._templates.refit_template(formula, feature_spec, n_columns)
        elif move == "column_count":
            template = self._templates.refit_template(formula, feature_spec, _draw_column_count(n_columns, rng))
        else:
            template = self._draw_template(feature_spec, n_columns, rng)
        return _apply_template(candidate, template)

    def _draw_template(self, feature_spec: FeatureSpec, n_columns: int, rng: Random) -> FittedTemplate:
        if self._library.supports_axes and rng.random() < AXIS_TEMPLATE_PROBABILITY:
            normalize = feature_spec.n_axis_inputs > 0 and not feature_spec.is_normalized
            return self._templates.fit_axis_norm(feature_spec.transform, n_columns, normalize=normalize)
        fit_functions = [self._templates.fit_weighted_norm]
        if Minimum in self.settings.operators:
            fit_functions.append(self._templates.fit_truncated_sum)
        return rng.choice(fit_functions)(feature_spec.transform, n_columns)

    def _change_clusterer(self, candidate: Candidate, rng: Random) -> Candidate:
        """Draw another clusterer or, if `cluster_range` allows it, a nearby n_clusters."""
        clusterer = rng.choice(list(self.settings.clusterers))
        n_clusters = candidate.n_clusters
        if n_clusters and len(self.cluster_range) > 1 and rng.random() < N_CLUSTERS_MOVE_PROBABILITY:
            long_step = rng.randint(1, max(2, int(n_clusters * MAX_N_CLUSTERS_STEP_FRACTION)))
            step = rng.choice([1, 1, long_step])
            n_clusters += rng.choice([-step, step])
            return candidate._replace(n_clusters=min(max(n_clusters, self.cluster_range[0]), self.cluster_range[-1]))
        return candidate._replace(clusterer=clusterer)

    def _refit_weights(self, feature_spec: FeatureSpec, labels: np.ndarray, rng: Random) -> Formula:
        """Return a norm over the terminals with the highest Fisher ratios for `labels`, weighted by those ratios."""
        terminals = self._list_refit_terminals(feature_spec)
        ratios = compute_terminal_ratios(self.get_matrix(feature_spec), terminals, labels)
        n_terms = rng.randint(1, min(len(ratios), MAX_AXES))
        power = rng.choice(FISHER_RATIO_POWERS)
        build_norm = rng.choice(REFIT_NORMS)
        top_indices = np.argsort(-ratios, kind="stable")[:n_terms]
        return build_rounded_norm(build_norm, {terminals[index]: ratios[index] ** power for index in top_indices})

    def _perturb_weights(self, formula: Formula, feature_spec: FeatureSpec, rng: Random) -> Formula:
        """Apply one of `WEIGHT_MOVES` to a norm, or rescale the terminals of any other formula."""
        sigma = rng.choice(PERTURBATION_SIGMAS)
        terminals = sorted(formula.columns)
        norm_match = match_norm(formula)
        if norm_match is None:
            factors = {terminal: round_to_digits(rng.lognormvariate(0, sigma), WEIGHT_DIGITS) for terminal in terminals}
            if rng.random() >= INDEPENDENT_PERTURBATION_PROBABILITY:
                factors = dict.fromkeys(terminals, 1 + sigma)
            return reweight_terminals(formula, factors)

        build_norm, weights = norm_match
        move = rng.choice(WEIGHT_MOVES)
        if move == "drop" and len(weights) > 1:
            by_noisy_weight = sorted(weights, key=lambda terminal: weights[terminal] * rng.expovariate(1))
            n_dropped = rng.randint(1, max(1, int(len(weights) * MAX_DROPPED_FRACTION)))
            for terminal in by_noisy_weight[:n_dropped]:
                del weights[terminal]
        elif move == "add":
            weight = rng.choice(list(weights.values()))
            weights[rng.choice(self._list_informative_terminals(feature_spec))] = weight
        elif move == "equalize":
            weights = dict.fromkeys(weights, 1.0)
        elif move == "norm":
            build_norm = rng.choice(NORMS)
        else:
            for terminal in rng.sample(terminals, rng.randint(1, len(terminals))):
                weights[terminal] *= rng.lognormvariate(0, sigma)
        return build_rounded_norm(build_norm, weights)

    def _mutate_candidate(self, parent: Candidate, rng: Random) -> Candidate:
        """Wrap a random subtree in a truncation, a power or an interaction; or sometimes apply subtree mutation."""
        path, subtree = select_random_subtree(parent.formula, rng)
        first, second = map(Difference, rng.choices(self._list_informative_terminals(parent.feature_spec), k=2))
        constant = Constant(round(rng.lognormvariate(0, MUTATION_CONSTANT_SIGMA), MUTATION_CONSTANT_DECIMALS))
        replacements = [
            Minimum(subtree, constant),
            Divide(subtree, Add(constant, subtree)),
            Root(subtree),
            Square(subtree),
            Maximum(subtree, first),
            Minimum(subtree, first),
            Multiply(subtree, first),
            Add(subtree, Multiply(first, second)),
        ]
        replacements = [replacement for replacement in replacements if type(replacement) in self.settings.operators]
        if not replacements or rng.random() < SUBTREE_MUTATION_PROBABILITY:
            return super()._mutate_candidate(parent, rng)
        return parent._replace(formula=replace_subtree(parent.formula, path, rng.choice(replacements)))

    def _is_feasible(self, formula: Formula) -> bool:
        return super()._is_feasible(formula) and is_premetric(canonicalize_formula(formula))

    def _list_informative_terminals(self, feature_spec: FeatureSpec) -> list[int]:
        if self._library.has_column_terminals(feature_spec):
            return self._library.informative_terminals
        return list(range(self.get_matrix(feature_spec).n_terminals))

    def _list_refit_terminals(self, feature_spec: FeatureSpec) -> list[int]:
        """Return all terminals, because the criterion may favor a column that screening removed."""
        return list(range(self.get_matrix(feature_spec).n_terminals))


class ConsensusVariation(InformedVariation):
    """The variation of the default search, which looks for the shortest formula that reproduces the target partition.

    n_clusters is fixed, the first generation has no random norms, and the penalty is logarithmic in the size.
    """

    def __init__(self, sample: Sample, settings: Settings, library: FeatureLibrary, n_clusters: int) -> None:
        super().__init__(sample, settings, library, n_clusters)
        self.cluster_range = range(n_clusters, n_clusters + 1)

    def create_first_generation(self, rng: Random) -> list[Candidate]:
        return list(dict.fromkeys(self._create_template_candidates()))

    def _reduce_columns(self, ranked: list[Individual]) -> Iterator[Candidate]:
        """Also yield the fittest individual, if it is a norm, without each of its lightest terms in turn."""
        yield from super()._reduce_columns(ranked)
        parent = ranked[0].candidate
        if len(parent.formula.columns) > 1 and (norm_match := match_norm(parent.formula)):
            build_norm, weights = norm_match
            for dropped in sorted(weights, key=weights.__getitem__)[:MAX_ELIMINATIONS]:
                kept = {terminal: weight for terminal, weight in weights.items() if terminal != dropped}
                yield parent._replace(formula=build_rounded_norm(build_norm, kept))

    def compute_penalty(self, candidate: Candidate, size: int) -> float:
        formula, feature_spec = candidate.formula, candidate.feature_spec
        penalty = OMITTED_COLUMN_PENALTY * self._library.count_omitted_terminals(feature_spec, formula.columns)
        if self.settings.parsimony is not None:
            return penalty + super().compute_penalty(candidate, size)
        if feature_spec.transform == "shares":  # each log-ratio reads all columns
            size += NODES_PER_INPUT * len(self._library.informative_terminals)
        n_doublings = (
            math.log2(size)
            + _count_penalty_points(formula, feature_spec) / PENALTY_POINTS_PER_DOUBLING
            + CLUSTERER_PENALTIES.get(candidate.clusterer, 0)
        )
        penalty += PENALTY_PER_DOUBLING * n_doublings
        if self._library.has_column_terminals(feature_spec):
            is_unassigned = self.sample.missing_mask[:, list(formula.columns)].all(axis=1)
            penalty += UNASSIGNED_ROW_PENALTY * float(is_unassigned.mean())
        return penalty

    def _list_refit_terminals(self, feature_spec: FeatureSpec) -> list[int]:
        return self._list_informative_terminals(feature_spec)


def _count_penalty_points(formula: Formula, feature_spec: FeatureSpec) -> int:
    points = 0
    if feature_spec.transform != "plain":
        points += TRANSFORM_PENALTY_POINTS
    if feature_spec.n_axis_inputs:
        points += AXIS_PENALTY_POINTS
    if feature_spec.is_normalized:
        points += NORMALIZATION_PENALTY_POINTS
    if match_norm(formula) is None and not is_truncated_sum(formula):
        points += FREE_FORM_PENALTY_POINTS
    return points


def _count_columns(candidate: Candidate) -> int:
    if candidate.feature_spec.n_axis_inputs:
        return candidate.feature_spec.n_axis_inputs
    return len(candidate.formula.columns)


def _draw_column_count(n_parent_columns: int, rng: Random) -> int:
    min_columns = min(n_parent_columns / MAX_COLUMN_REDUCTION_FACTOR, COLUMN_COUNT_GRID[-1])
    column_counts = [n_columns for n_columns in COLUMN_COUNT_GRID if n_columns >= min_columns]
    return rng.choice(column_counts[:N_COLUMN_COUNT_CHOICES])


def _apply_template(candidate: Candidate, template: FittedTemplate) -> Candidate:
    return candidate._replace(formula=template.formula, feature_spec=template.feature_spec)
