"""Standard tree GP, as published: ramped half-and-half, tournaments, elitism, subtree crossover and mutation."""

from collections.abc import Sequence
from random import Random

from symdis.algebra.canonicalization import canonicalize_formula
from symdis.algebra.rules import is_pseudometric
from symdis.evolution.inputs import Settings
from symdis.evolution.population import Candidate, Individual, sort_by_fitness
from symdis.evolution.sample import RAW_COLUMNS, FeatureMatrix, FeatureSpec, Sample
from symdis.formula.nodes import Constant, Difference, Formula, NodePath, Operator, replace_subtree

MAX_OFFSPRING_SIZE = 1_500  # in nodes: a weighted Euclidean distance over 300 columns
MAX_ATTEMPTS = 20  # to draw a formula that meets the constraints
MIN_INITIAL_DEPTH = 2
MAX_INITIAL_DEPTH = 6
MAX_MUTATION_DEPTH = 2
FULL_TREE_PROBABILITY = 0.5
# If n_clusters is not fixed, the first generation tries a geometric grid of values.
N_CLUSTERS_GRID_RATIO = 1.25
N_CLUSTERS_GRID_SIZE = 13


class StandardVariation:
    """Generates and varies unrestricted trees over the raw columns."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self.settings = settings
        self.cluster_range = sample.cluster_range
        self._min_constant = 0.0 if settings.metric_only else -1.0

    def get_matrix(self, feature_spec: FeatureSpec) -> FeatureMatrix:
        if feature_spec.initial_formula_index is None:
            return self.sample.raw_matrix
        return self.sample.build_initial_formula_matrix(feature_spec.initial_formula_index)

    def compute_penalty(self, candidate: Candidate, size: int) -> float:
        """Return the complexity penalty, which is subtracted from the score."""
        if self.settings.parsimony is None:
            return 0.0
        return self.settings.parsimony * size / len(self.sample.row_indices)

    def create_first_generation(self, rng: Random) -> list[Candidate]:
        candidates = self._expand_initial_formulas()
        for _ in range(self.settings.population_size - len(candidates)):
            candidates.append(rng.choice(self._expand_formula(self._generate_initial_tree(rng))))
        return candidates

    def create_next_generation(self, population: list[Individual], rng: Random) -> list[Candidate]:
        elites = self._select_elites(population)
        max_attempts = MAX_ATTEMPTS if self.settings.metric_only else 1
        n_offspring = self.settings.population_size - len(elites)
        return elites + [self._create_offspring(population, rng, max_attempts) for _ in range(n_offspring)]

    def _generate_initial_tree(self, rng: Random) -> Formula:
        n_terminals = len(self.sample.column_indices)
        generator = TreeGenerator(self.settings.operators, range(n_terminals), self._min_constant)
        max_depth = min(MAX_INITIAL_DEPTH, self.settings.max_depth)
        for _ in range(MAX_ATTEMPTS):
            tree = generator.generate_half_and_half(rng, min(MIN_INITIAL_DEPTH, max_depth), max_depth)
            if self._is_feasible(tree):
                return tree
        return Difference(rng.randrange(n_terminals))

    def _expand_initial_formulas(self) -> list[Candidate]:
        n_formulas = len(self.sample.search_input.initial_formulas)
        scaled_formulas = dict.fromkeys(self.sample.scale_initial_formula(index) for index in range(n_formulas))
        return [
            candidate
            for formula, feature_spec in scaled_formulas
            for candidate in self._expand_formula(formula, feature_spec)
        ]

    def _expand_formula(self, formula: Formula, feature_spec: FeatureSpec = RAW_COLUMNS) -> list[Candidate]:
        """Return a candidate for each clusterer and, if that needs it, each n_clusters of a grid."""
        min_clusters, max_clusters = self.cluster_range[0], self.cluster_range[-1]
        grid = (round(min_clusters * N_CLUSTERS_GRID_RATIO**step) for step in range(N_CLUSTERS_GRID_SIZE))
        n_clusters_grid = sorted({min(n_clusters, max_clusters) for n_clusters in grid})
        return [
            Candidate(formula, name, n_clusters, feature_spec)
            for name, clusterer in self.settings.clusterers.items()
            for n_clusters in (n_clusters_grid if clusterer.needs_n_clusters else [0])
        ]

    def _select_elites(self, population: list[Individual]) -> list[Candidate]:
        """Return distinct elites. Each clusterer's best comes first, so that one that improves slowly survives."""
        ranked = [individual.candidate for individual in sort_by_fitness(population)]
        best_by_clusterer = {candidate.clusterer: candidate for candidate in reversed(ranked)}
        return list(dict.fromkeys([*best_by_clusterer.values(), *ranked]))[: self.settings.n_elites]

    def _select_by_tournament(self, population: list[Individual], rng: Random) -> Individual:
        competitors = rng.choices(population, k=self.settings.tournament_size)
        return max(competitors, key=lambda individual: individual.fitness)

    def _create_offspring(self, population: list[Individual], rng: Random, max_attempts: int) -> Candidate:
        """Select a parent and vary it. Return the parent if no attempt gives a new, feasible candidate."""
        settings = self.settings
        parent = self._select_by_tournament(population, rng)
        operator_draw = rng.random()
        for _ in range(max_attempts):
            if operator_draw < settings.crossover_probability:
                donor = self._select_by_tournament(population, rng)
                offspring = self._cross_candidates(parent.candidate, donor.candidate, rng)
            elif operator_draw < settings.crossover_probability + settings.mutation_probability:
                offspring = self._mutate_candidate(parent.candidate, rng)
            else:
                offspring = self._reproduce_individual(parent, rng)
            if offspring != parent.candidate and self._is_feasible(offspring.formula):
                return offspring
        return parent.candidate

    def _cross_candidates(self, parent: Candidate, donor: Candidate, rng: Random) -> Candidate:
        """Return `parent` with a subtree of `donor`, or unchanged if its features lack a terminal of `donor`."""
        if max(donor.formula.columns, default=0) >= self.get_matrix(parent.feature_spec).n_terminals:
            return parent
        return parent._replace(formula=cross_subtrees(parent.formula, donor.formula, rng))

    def _mutate_candidate(self, parent: Candidate, rng: Random) -> Candidate:
        """Replace a random subtree with a random tree."""
        terminals = range(self.get_matrix(parent.feature_spec).n_terminals)
        generator = TreeGenerator(self.settings.operators, terminals, self._min_constant)
        path, _ = select_random_subtree(parent.formula, rng)
        subtree = generator.generate_half_and_half(rng, 0, MAX_MUTATION_DEPTH)
        return parent._replace(formula=replace_subtree(parent.formula, path, subtree))

    def _reproduce_individual(self, parent: Individual, rng: Random) -> Candidate:
        return parent.candidate

    def _is_feasible(self, formula: Formula) -> bool:
        if formula.depth > self.settings.max_depth or formula.size > MAX_OFFSPRING_SIZE:
            return False
        return not self.settings.metric_only or is_pseudometric(canonicalize_formula(formula))


class TreeGenerator:
    """Generates random trees of `operators`, the differences of `terminals`, and constants in [`min_constant`, 1]."""

    def __init__(
        self, operators: Sequence[type[Operator]], terminals: Sequence[int], min_constant: float = -1.0
    ) -> None:
        self._operators = operators
        self._terminals = terminals
        self._min_constant = min_constant

    def generate_half_and_half(self, rng: Random, min_depth: int, max_depth: int) -> Formula:
        """Generate a tree by ramped half-and-half: draw a depth, and then use the full or the grow method."""
        depth = rng.randint(min_depth, max_depth)
        is_full = rng.random() < FULL_TREE_PROBABILITY
        return self._generate_tree(rng, depth if is_full else min_depth, depth)

    def _generate_tree(self, rng: Random, min_depth: int, max_depth: int) -> Formula:
        n_leaf_types = len(self._terminals) + 1  # a constant is as likely as each difference
        is_leaf = min_depth <= 0 and rng.randrange(n_leaf_types + len(self._operators)) < n_leaf_types
        if max_depth > 0 and not is_leaf:
            operator = rng.choice(self._operators)
            return operator(*(self._generate_tree(rng, min_depth - 1, max_depth - 1) for _ in range(operator.arity)))
        if rng.randrange(n_leaf_types) == 0:
            return Constant(rng.uniform(self._min_constant, 1))
        return Difference(rng.choice(self._terminals))


def select_random_subtree(tree: Formula, rng: Random) -> tuple[NodePath, Formula]:
    """Return the path to a uniformly drawn node of `tree`, and that node."""
    path: list[int] = []
    while tree.args:
        node_index = rng.randrange(1 + sum(argument.size for argument in tree.args))
        if node_index == 0:
            break
        for argument_index, argument in enumerate(tree.args):
            node_index -= argument.size
            if node_index <= 0:
                path.append(argument_index)
                tree = argument
                break
    return tuple(path), tree


def cross_subtrees(recipient: Formula, donor: Formula, rng: Random) -> Formula:
    """Replace a random subtree of `recipient` with a random subtree of `donor`."""
    path, _ = select_random_subtree(recipient, rng)
    _, subtree = select_random_subtree(donor, rng)
    return replace_subtree(recipient, path, subtree)
