"""Decide a formula's metric properties: by rule, by a witness that is checked exactly, or by z3.

The rules and z3 treat the features as independent numbers. What they prove holds for rows too, except positivity, which
also needs injective features. Witnesses are searched among rows, since not all numbers are some row's features.
"""

import math
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import numpy as np

from symdis.algebra.bounds import (
    Mismatch,
    compute_bounds,
    compute_bounds_at_zero,
    compute_exact_value,
    is_non_negative,
    widen_to_doubles,
)
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.algebra.properties import Properties, PropertyResult
from symdis.algebra.rules import ALWAYS_POSITIVE, bound_triangle_excess, compute_degree, find_separating_terminals
from symdis.algebra.simplification import simplify_formula
from symdis.algebra.solver import solve_claim
from symdis.algebra.witnesses import NON_NEGATIVITY, POSITIVITY, TRIANGLE_INEQUALITY, Claim, WitnessSearch
from symdis.formula.evaluation import to_column_major
from symdis.utils.messages import format_column_labels

MAX_SOLVER_NODES = 500
MAX_DESCRIBED_COLUMNS = 4  # of a witness, in its reason
TRIANGLE_SAMPLE_SIZE = 200
TRIANGLE_RELATIVE_TOLERANCE = 1e-9

_MISSING_VALUE_NOTE = (
    "These results are about complete rows. Where a value is missing, the column's mean difference replaces it, so "
    "such a row need not be at 0 from itself, and the triangle inequality can fail through it."
)


def decide_properties(
    dissimilarity: Any, values: Any, among: Iterable[int] | None, solver_timeout: float
) -> Properties:
    """Prove or refute each metric property of `dissimilarity`.

    Parameters
    ----------
    dissimilarity : Dissimilarity
    values : array of shape (n_rows, n_features), or None
        Encoded rows, on which failures of the triangle inequality are counted.
    among : iterable of int, or None
        The columns in which rows may differ; None is all.
    solver_timeout : float
        Seconds that z3 gets for each claim that rules and witnesses leave open; 0 skips z3.
    """
    failure_rate = None
    if values is not None:
        if values.shape[0] < 3:
            raise ValueError(f"X needs at least 3 rows; got {values.shape[0]}.")
        row_indices = np.random.default_rng(0).permutation(values.shape[0])[:TRIANGLE_SAMPLE_SIZE]
        table = to_column_major(dissimilarity.coordinates(values[row_indices]))
        failure_rate = _compute_triangle_failure_rate(dissimilarity.program.evaluate_within(table)[0])
    notes = () if np.isnan(dissimilarity.rules.missing_distances).all() else (_MISSING_VALUE_NOTE,)
    prover = _Prover(WitnessSearch.from_dissimilarity(dissimilarity, among), solver_timeout)
    return Properties(prover.decide_properties(), notes, failure_rate)


def _compute_triangle_failure_rate(matrix: np.ndarray) -> float:
    """Return the fraction of triples of distinct rows in which one side exceeds the sum of the other two."""
    failure_count = 0
    for x in range(len(matrix) - 2):
        a, b, c = matrix[x, x + 1 :, None], matrix[x, x + 1 :], matrix[x + 1 :, x + 1 :]
        longest = np.maximum(np.maximum(a, b), c)
        tolerance = TRIANGLE_RELATIVE_TOLERANCE * (np.abs(a) + np.abs(b) + np.abs(c))
        failure_count += np.triu(2 * longest - (a + b + c) > tolerance, 1).sum()
    return float(failure_count / math.comb(len(matrix), 3))


class _Prover:
    """Decides each property by the cheapest method that succeeds, and gives the reason."""

    def __init__(self, search: WitnessSearch, solver_timeout: float) -> None:
        self._search, self._solver_timeout = search, solver_timeout
        self._formula = simplify_formula(search.formula)
        if binary := search.binary_terminals & self._formula.columns:
            marked = self._formula.map_leaves(lambda leaf: Mismatch(leaf.index) if leaf.columns & binary else leaf)
            self._formula = canonicalize_formula(marked)

    def decide_properties(self) -> dict[str, PropertyResult]:
        return {
            "non_negativity": self._decide_non_negativity(),
            "identity": self._decide_identity(),
            "positivity": self._decide_positivity(),
            "symmetry": PropertyResult("proved", "It sees the rows only through differences, which are symmetric."),
            "triangle_inequality": self._decide_triangle_inequality(),
        }

    def _decide_non_negativity(self) -> PropertyResult:
        if is_non_negative(self._formula):
            return PropertyResult("proved", f"{self._describe_bounds()}.")
        if bound_triangle_excess(self._formula) <= 0:
            return PropertyResult("proved", "It follows from symmetry and the triangle inequality.")
        return self._decide_without_rules(NON_NEGATIVITY)

    def _decide_identity(self) -> PropertyResult:
        value = compute_bounds_at_zero(self._formula)
        if value != (0, 0):
            value = compute_exact_value(self._search.formula, {})
        if value == (0, 0):
            return PropertyResult("proved", "It is exactly 0 where every difference is 0.")
        if value.contains(0):
            return PropertyResult("unknown", "Its value between equal rows is too close to 0 to tell.")
        row = self._search.expand_to_rows(np.zeros((1, len(self._search.columns))))[0]
        reason = f"d(x, x) = {float(widen_to_doubles(value).low):.6g} for every row x."
        return PropertyResult("refuted", reason, (row, row))

    def _decide_positivity(self) -> PropertyResult:
        search, separating = self._search, find_separating_terminals(self._formula)
        are_all_separating = separating >= self._formula.columns
        if separating == ALWAYS_POSITIVE or (are_all_separating and compute_bounds_at_zero(self._formula).low > 0):
            return PropertyResult("proved", "It is above 0 for every pair of rows.")
        if search.is_injective(separating):
            return PropertyResult("proved", "A difference in any one column makes it positive.")
        points = search.find_witness(POSITIVITY)
        if points is None and compute_bounds_at_zero(self._formula).high <= 0:
            points = search.find_feature_collision()
        if points is not None:
            condition = "have unequal features" if search.has_derived_features else "differ in a column it uses"
            remark = f" It does separate rows that {condition}." if separating and are_all_separating else ""
            return self._report_witness(POSITIVITY, points, remark)
        if not search.is_injective(search.terminals):
            reason = "Its features may not tell all rows apart, but no counterexample was found."
            return PropertyResult("unknown", reason)
        return self._decide_with_solver(POSITIVITY)

    def _decide_triangle_inequality(self) -> PropertyResult:
        low, high = compute_bounds(self._formula)
        if compute_degree(self._formula) <= 1:
            reason = "It is built from differences by sums, maxima, norms, positive weights and concave functions."
        elif high <= 2 * low:
            reason = f"{self._describe_bounds()}, so no side can exceed two others."
        elif bound_triangle_excess(self._formula) <= 0:
            reason = "Its parts keep the inequality, or break it by less than its constant part makes up for."
        else:
            return self._decide_without_rules(TRIANGLE_INEQUALITY)
        return PropertyResult("proved", reason)

    def _decide_without_rules(self, claim: Claim) -> PropertyResult:
        points = self._search.find_witness(claim)
        return self._decide_with_solver(claim) if points is None else self._report_witness(claim, points)

    def _decide_with_solver(self, claim: Claim) -> PropertyResult:
        undecided = "No rule proves it, and no counterexample was found."
        if not self._solver_timeout or self._formula.size > MAX_SOLVER_NODES:
            return PropertyResult("unknown", undecided)
        if not find_spec("z3"):
            return PropertyResult("unknown", f"{undecided} z3 may settle it: install symdis[z3].")
        outcome = solve_claim(claim, self._formula, self._search, self._solver_timeout)
        if outcome is None:
            return PropertyResult("unknown", f"{undecided} z3 did not settle it within {self._solver_timeout:g} s.")
        if outcome is False:
            reason = f"{undecided} It fails for some values of its features, which no row need have."
            return PropertyResult("unknown", reason)
        if outcome is True:
            return PropertyResult("proved", "z3 shows that no counterexample exists.")
        return self._report_witness(claim, outcome)

    def _describe_bounds(self) -> str:
        low, high = compute_bounds(self._formula)
        return f"Interval arithmetic puts every value in [{float(low):.4g}, {float(high):.4g}]"

    def _report_witness(self, claim: Claim, points: np.ndarray, remark: str = "") -> PropertyResult:
        values = self._search.evaluate_terms(claim, self._search.compute_coordinates(points[..., None]))[:, 0]
        if claim is TRIANGLE_INEQUALITY:
            violation = "d(x, z) = {:.8g} exceeds d(x, y) + d(y, z) = {:.8g} + {:.8g}".format(*values)
        else:
            violation = f"d(x, y) = {values[0] + 0.0:.6g}"
        points = points[: claim.n_points]
        rows = self._search.expand_to_rows(points)
        return PropertyResult("refuted", f"{violation} for {self._describe_rows(points, rows)}.{remark}", tuple(rows))

    def _describe_rows(self, points: np.ndarray, rows: np.ndarray) -> str:
        """Describe the nonzero columns of a witness, those in which its rows differ first."""
        search, column_count = self._search, rows.shape[1]
        nonzero = [column for column, values in zip(search.columns, points.T, strict=True) if values.any()]
        if not nonzero:
            return "equal rows"
        nonzero.sort(key=lambda column: len(set(rows[:, column])) == 1)
        names = search.dissimilarity.feature_names or [f"column {column}" for column in range(column_count)]
        labels, phrases = format_column_labels(names), []
        for column in nonzero[:MAX_DESCRIBED_COLUMNS]:
            cells = (repr(cell) if isinstance(cell, str) else f"{cell:.6g}" for cell in rows[:, column])
            phrases.append(f"({', '.join(cells)}) in {labels[column]}")
        if len(nonzero) > MAX_DESCRIBED_COLUMNS:
            phrases.append(f"not 0 in {len(nonzero) - MAX_DESCRIBED_COLUMNS:,} more columns")
        if len(nonzero) < column_count:
            phrases.append("and 0 elsewhere" if search.has_derived_features else "and equal elsewhere")
        return f"rows that are {', '.join(phrases)}"
