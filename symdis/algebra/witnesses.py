"""Search for a witness: rows that violate a metric property, both in floating-point and in exact arithmetic."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.linalg import null_space
lazy from scipy.sparse import csr_array

from symdis.algebra.bounds import compute_exact_value, is_positive_weighted_sum
from symdis.algebra.canonicalization import ZERO, canonicalize_formula
from symdis.algebra.rules import compute_degree, find_separating_terminals
from symdis.algebra.simplification import compute_batch_size, evaluate_at_differences
from symdis.formula.evaluation import DifferenceRules, Program
from symdis.formula.features import (
    Axis,
    Centred,
    Clip,
    Coordinates,
    Feature,
    Group,
    Level,
    Log,
    Value,
    collect_columns,
    collect_dependencies,
    get_inputs,
)
from symdis.formula.nodes import Constant, Formula, restrict_to_columns
from symdis.formula.operators import Number, add_exactly

# Random triples
BATCH_COUNT = 24
WIDE_BATCH_COUNT = 4
MAX_FOCUSED_TERMINALS = 24
MAX_NARROW_COLUMNS = 20 * MAX_FOCUSED_TERMINALS
MAX_STEP_EXPONENT = 8
EXPONENT_JITTER = 0.3  # also shifts the steps to around 0.5
CONSTANT_STEP_PROBABILITY = 0.3  # in every third batch, of a step that equals one of the formula's constants
# Each triple draws its own probabilities: a uniform number times a slope, plus an offset.
EQUAL_STEP_OFFSET = -0.3
NONZERO_STEP_OFFSET = 0.6
COLLINEAR_OFFSET, COLLINEAR_SLOPE = 0.2, 1.5
MAX_DENSITY_SCALE = 1.5

# Confirmation
MIN_RELATIVE_VIOLATION = 1e-7  # so that a user who checks the witness sees more than rounding error
MIN_MAGNITUDE = 1e-12
MIN_RELATIVE_STEP = 1e-3  # a feature can round a smaller step away
EXACT_CHECK_COUNT = 4
MAX_RANK = 500

X, Y, Z = range(3)


class Claim(NamedTuple):
    """A sum of ± d(one point, another) is at least 0; or, if `strict`, above 0 wherever x ≠ y."""

    terms: tuple[tuple[int, int, int], ...]  # sign, point, point
    strict: bool = False

    @property
    def n_points(self) -> int:
        return 3 if len(self.terms) == 3 else 2


NON_NEGATIVITY = Claim(((1, X, Y),))
POSITIVITY = Claim(((1, X, Y),), strict=True)
TRIANGLE_INEQUALITY = Claim(((-1, X, Z), (1, X, Y), (1, Y, Z)))


class WitnessSearch:
    """Searches for rows that violate a claim about `formula`, whose terminals are features of `dissimilarity`'s input.

    A point holds only the `columns` that the `terminals` read, and is 0 in all others. Triples of points have the shape
    (3, len(columns), n_triples).
    """

    def __init__(self, dissimilarity: Any, formula: Formula, terminals: Mapping[int, Feature]) -> None:
        self.dissimilarity, self.formula, self.terminals = dissimilarity, formula, terminals
        self.has_derived_features = max(terminals, default=0) >= dissimilarity.n_features
        self.columns = sorted(collect_columns(terminals.values())) if self.has_derived_features else list(terminals)
        level_terminals = (terminal for terminal, feature in terminals.items() if isinstance(feature, Level))
        self.binary_terminals = {*dissimilarity.categorical, *level_terminals}
        self._rng = np.random.default_rng(0)
        self._get_batch = cache(self._generate_triples)

    @classmethod
    def from_dissimilarity(cls, dissimilarity: Any, among: Iterable[int] | None = None) -> Self:
        """Search among rows that differ only in the columns `among`. One unused column represents all of those."""
        columns = range(dissimilarity.n_features) if among is None else among
        unused = [column for column in columns if column not in dissimilarity.columns]
        terminals = dissimilarity.terminals | {column: Value(column) for column in unused[:1]}
        return cls(dissimilarity, dissimilarity.formula, dict(sorted(terminals.items())))

    def find_witness(self, claim: Claim) -> np.ndarray | None:
        """Return three points of shape (3, len(columns)) that violate `claim`, or None."""
        if len(self.terminals) > MAX_FOCUSED_TERMINALS:
            focused_points = self._focused_search.find_witness(claim)
            if focused_points is not None:
                points = np.zeros((3, len(self.columns)))
                points[:, [self.columns.index(column) for column in self._focused_search.columns]] = focused_points
                if (witness := self.select_witness(claim, points[..., None])) is not None:
                    return witness
        for batch_index in range(BATCH_COUNT if len(self.columns) <= MAX_NARROW_COLUMNS else WIDE_BATCH_COUNT):
            if (witness := self.select_witness(claim, self._get_batch(batch_index))) is not None:
                return witness
        return None

    def select_witness(self, claim: Claim, triples: np.ndarray) -> np.ndarray | None:
        """Return the triple with the fewest and smallest nonzero values that violates `claim` exactly, or None."""
        with np.errstate(all="ignore"):
            coordinates = self.compute_coordinates(triples)
            values = self.evaluate_terms(claim, coordinates) * [[sign] for sign, _, _ in claim.terms]
            relative_violation = -values.sum(axis=0) / np.abs(values).sum(axis=0)
        is_violated = (relative_violation > MIN_RELATIVE_VIOLATION) & (np.abs(values).max(axis=0) > MIN_MAGNITUDE)
        if claim.strict:
            min_step = MIN_RELATIVE_STEP * np.abs(triples[X]) if self.has_derived_features else 0
            is_distinct = (np.abs(triples[X] - triples[Y]) > min_step).any(axis=0)
            is_violated = (is_violated | (values[0] == 0)) & is_distinct
        candidates = np.flatnonzero(is_violated & np.isfinite(coordinates).all(axis=(0, 1)))
        points = triples[: claim.n_points, :, candidates]
        order = np.lexsort((np.abs(points).sum(axis=(0, 1)), points.any(axis=0).sum(axis=0)))
        for index in candidates[order[:: max(1, len(order) // EXACT_CHECK_COUNT)]]:
            if self._is_violated_exactly(claim, coordinates[..., index].tolist()):
                return triples[..., index]
        return None

    def compute_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Map `points` of shape (n_points, len(columns), n) to features of shape (n_points, len(terminals), n)."""
        if not self.has_derived_features:
            return points
        column_count = len(self.columns)
        embedding = csr_array(
            (np.ones(column_count), (range(column_count), self.columns)), (column_count, self.dissimilarity.n_features)
        )
        return np.array([self._feature_map(csr_array(point.T) @ embedding).T for point in points])

    def evaluate_terms(self, claim: Claim, coordinates: np.ndarray) -> np.ndarray:
        """Return the formula's value for each term of `claim`, of shape (len(claim.terms), n_triples)."""
        differences = (coordinates[first] - coordinates[second] for _, first, second in claim.terms)
        return np.array([evaluate_at_differences(self._program, difference) for difference in differences])

    def expand_to_rows(self, points: np.ndarray) -> np.ndarray:
        """Return `points` as a user would give them: with every column, and with levels in place of their codes."""
        levels_by_column = self.dissimilarity.levels
        rows = np.zeros((len(points), self.dissimilarity.n_features), dtype=object if levels_by_column else float)
        rows[:, self.columns] = points
        for column, levels in levels_by_column.items():
            codes = map(int, rows[:, column])
            rows[:, column] = [levels[code] if code < len(levels) else f"other {code}" for code in codes]
        return rows

    def is_injective(self, terminals: Collection[int]) -> bool:
        """Return whether distinct rows are proved to differ in the feature of one of `terminals`."""
        if set(terminals).issuperset(self.columns):
            return True
        linear = self._linear_terminals.intersection(terminals)
        return len(self.columns) <= len(linear) <= MAX_RANK and self._find_null_vector(linear) is None

    def find_feature_collision(self) -> np.ndarray | None:
        """Return distinct points with equal features: proportional ones, or ones that differ by a null vector."""
        if self.has_derived_features:
            is_numeric = ~np.isin(self.columns, [*self.dissimilarity.categorical, *self.dissimilarity.cyclic])
            proportional = np.outer([1.0, 2, 1], is_numeric)
            if (witness := self.select_witness(POSITIVITY, proportional[..., None])) is not None:
                return witness
        if not len(self._linear_terminals) == len(self.terminals) <= MAX_RANK:
            return None
        null_vector = self._find_null_vector(self.terminals)
        return None if null_vector is None else np.outer([1, 0, 0], null_vector) + 0.0

    @cached_property
    def _focused_search(self) -> WitnessSearch:
        """A search over a few terminals: among thousands, a random triple would seldom move just those that matter."""
        formula = canonicalize_formula(self.formula)
        non_separating = sorted(self.terminals.keys() - find_separating_terminals(formula))
        ranked = [*non_separating[: MAX_FOCUSED_TERMINALS // 2], *_iterate_unproved_terminals(formula), *self.terminals]
        kept = list(dict.fromkeys(ranked))[:MAX_FOCUSED_TERMINALS]
        restricted = formula.map_leaves(lambda leaf: leaf if leaf.columns.issubset(kept) else ZERO)
        terminals = {terminal: self.terminals[terminal] for terminal in kept}
        return WitnessSearch(self.dissimilarity, canonicalize_formula(restricted), terminals)

    def _generate_triples(self, batch_index: int) -> np.ndarray:
        """Generate triples with many ties and zeros, at every scale. Early batches have the simplest numbers."""
        rng, column_count = self._rng, len(self.columns)
        triple_count = compute_batch_size(column_count)
        shape = column_count, triple_count
        steps = self._generate_steps(batch_index, (2, *shape))  # from y to x, and from y to z
        is_equal = rng.random(shape) < rng.random(triple_count) + EQUAL_STEP_OFFSET
        steps[1] = np.where(is_equal, steps[0], steps[1])
        density = np.minimum(1, MAX_DENSITY_SCALE * (2.0 * column_count + 1) ** -rng.random(triple_count))
        steps[:, rng.random(shape) >= density] = 0
        steps[rng.random(steps.shape) >= NONZERO_STEP_OFFSET + rng.random(triple_count)] = 0
        # The side from x to z is the sum of the two steps where y lies between them, and else their difference.
        is_between = rng.random(shape) < COLLINEAR_OFFSET + COLLINEAR_SLOPE * rng.random(triple_count)
        triples = np.array([np.where(is_between, -steps[0], steps[0]), np.zeros(shape), steps[1]])
        for column, values in zip(self.columns, triples.swapaxes(0, 1), strict=True):
            if column in self.dissimilarity.levels:
                code_count = max(3, len(self.dissimilarity.levels[column]))
                values[:] = (np.sign(values) + rng.integers(code_count, size=triple_count)) % code_count
            elif column in self.binary_terminals:
                values[:] = np.sign(values) % 3
            elif column in self.dissimilarity.cyclic:
                values %= self.dissimilarity.cyclic[column]
            elif (
                self.has_derived_features
            ):  # alternately above the column's lowest breakpoint, as data is, and around it
                values += self._breakpoints.get(column, 0) + (0 if batch_index % 2 else 1 - values.min(axis=0))
        return triples + 0.0

    def _generate_steps(self, batch_index: int, shape: tuple[int, int, int]) -> np.ndarray:
        """Generate positive numbers of two significant digits, over more orders of magnitude in later batches."""
        rng, triple_count = self._rng, shape[2]
        if batch_index == 0:
            return rng.integers(1, 4, shape).astype(np.float64)
        max_exponent = min(batch_index, MAX_STEP_EXPONENT)
        centres = rng.uniform(-max_exponent, max_exponent, triple_count) * rng.random(triple_count) - EXPONENT_JITTER
        spreads = max_exponent * rng.random(triple_count) ** 2
        deviations = rng.uniform(-1, 1, shape[1:]) + rng.uniform(-EXPONENT_JITTER, EXPONENT_JITTER, shape)
        exponents = centres + spreads * deviations
        scales = 10.0 ** (1 - np.floor(exponents))
        steps = np.round(10**exponents * scales) / scales
        constants = [1.0, *(abs(node.value) for node in self.formula.walk() if isinstance(node, Constant))]
        is_constant = rng.random(shape) < (CONSTANT_STEP_PROBABILITY if batch_index % 3 == 0 else 0)
        return np.where(is_constant, rng.choice(constants, shape), steps)

    @cached_property
    def _breakpoints(self) -> dict[int, float]:
        """For each column under a logarithm or a clip, the value at which that becomes constant."""
        breakpoints = {}
        for node in collect_dependencies(self.terminals.values()):
            if isinstance(node, Log | Clip) and isinstance(node.feature, Value):
                limits = [node.floor - node.shift] if isinstance(node, Log) else [node.low, node.high]
                finite_limits = [limit for limit in limits if math.isfinite(limit)]
                breakpoints[node.feature.column] = round(finite_limits[0], 12) if finite_limits else 0.0
        return breakpoints

    @cached_property
    def _feature_map(self) -> Coordinates:
        return Coordinates(list(self.terminals.values()))

    @cached_property
    def _program(self) -> Program:
        terminals = list(self.terminals)
        is_categorical = np.isin(terminals, self.dissimilarity.categorical)
        periods = np.array([self.dissimilarity.cyclic.get(terminal, 0.0) for terminal in terminals])
        rules = DifferenceRules(is_categorical, np.full(len(terminals), np.nan), periods)
        return Program([restrict_to_columns(self.formula, terminals)], rules)

    def _is_violated_exactly(self, claim: Claim, coordinates: list[list[float]]) -> bool:
        def compute_difference(terminal: int, a: float, b: float) -> Fraction:
            difference = Fraction(1) if terminal in self.binary_terminals else abs(Fraction(a) - Fraction(b))
            if terminal in self.dissimilarity.cyclic:
                return min(difference, Fraction(self.dissimilarity.cyclic[terminal]) - difference)
            return difference

        upper_bound: Number = 0.0
        for sign, first, second in claim.terms:
            pairs = zip(self.terminals, coordinates[first], coordinates[second], strict=True)
            differences = {terminal: compute_difference(terminal, a, b) for terminal, a, b in pairs if a != b}
            low, high = compute_exact_value(self.formula, differences)
            upper_bound = add_exactly(upper_bound, high if sign > 0 else -low)
        return upper_bound <= 0 if claim.strict else upper_bound < 0

    @cached_property
    def _linear_terminals(self) -> set[int]:
        """The terminals whose features are weighted sums of columns."""
        linear: set[Feature | Group] = set()
        for node in collect_dependencies(self.terminals.values()):
            if isinstance(node, Value | Group | Axis | Centred) and linear.issuperset(get_inputs(node)):
                linear.add(node)
        return {terminal for terminal, feature in self.terminals.items() if feature in linear}

    def _find_null_vector(self, linear_terminals: Collection[int]) -> np.ndarray | None:
        """Return a change of the columns that leaves the features of `linear_terminals` unchanged, or None."""
        unit_steps = np.eye(len(self.columns), min(len(self.columns), len(linear_terminals) + 1))
        is_selected = np.isin(list(self.terminals), list(linear_terminals))
        stepped, origin = self.compute_coordinates(np.array([unit_steps, np.zeros_like(unit_steps)]))[:, is_selected]
        jacobian = stepped - origin
        scales = np.abs(jacobian).max(axis=0)
        scales[scales == 0] = 1
        null_vectors = null_space(jacobian / scales, rcond=MIN_MAGNITUDE)
        return unit_steps @ (null_vectors[:, 0] / scales) if null_vectors.size else None


def _iterate_unproved_terminals(formula: Formula) -> Iterator[int]:
    """Yield the terminals of the subtrees that no rule covers, smallest subtree first."""
    subtrees, pending = [], [formula]
    while pending:
        node = pending.pop()
        if compute_degree(node) > 1:
            subtrees.append(node)
            if not is_positive_weighted_sum(node):
                pending.extend(node.args)
    subtrees.sort(key=lambda subtree: (compute_degree(subtree) <= 2, len(subtree.columns)))
    for subtree in subtrees[:MAX_FOCUSED_TERMINALS]:
        yield from sorted(subtree.columns)[:MAX_FOCUSED_TERMINALS]
