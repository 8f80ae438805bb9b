"""Decide a claim about a formula with the z3 solver, an optional dependency."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from fractions import Fraction
from functools import cache, partial, reduce
from typing import Any

import numpy as np
lazy import z3

from symdis.algebra.bounds import compute_bounds
from symdis.algebra.witnesses import Claim, WitnessSearch, X, Y, Z
from symdis.formula.nodes import Constant, Difference, Formula

VIOLATION_MARGINS = (0, 1e-3)  # a point on the boundary of a violation may not survive rounding to doubles
MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 0.001, 1e6
INTERRUPT_INTERVAL_SECONDS = 0.05
SOLUTION_DIGITS = 30


def solve_claim(claim: Claim, formula: Formula, search: WitnessSearch, timeout: float) -> bool | np.ndarray | None:
    """Return True if `claim` holds, a confirmed witness if it fails, or None if `timeout` seconds do not decide it.

    Return False if it fails only for values of derived features, which no row need have.
    """
    deadline = time.monotonic() + timeout
    problem = _SolverProblem(formula, search)
    total = sum(sign * problem.encode_formula(first, second) for sign, first, second in claim.terms)
    if claim.strict:
        problem.constraints.append(z3.Or([x != y for x, y in zip(problem.points[X], problem.points[Y], strict=True)]))
    for margin in VIOLATION_MARGINS:
        status, solver = problem.check_satisfiable(total <= -margin if claim.strict else total < -margin, deadline)
        if status != "sat":
            return True if status == "unsat" and margin == 0 else None
        if search.has_derived_features:
            return False
        if (witness := search.select_witness(claim, problem.extract_points(solver.model())[..., None])) is not None:
            return witness
    return None


class _SolverProblem:
    """Three points with y at the origin, and the constraints that define a formula's values between them.

    The `solver` rules of the operator table get this object, and call `bounds`, `choose` and `define`.
    """

    bounds = staticmethod(compute_bounds)

    def __init__(self, formula: Formula, search: WitnessSearch) -> None:
        self.choose, self._context = z3.If, z3.Context()
        self._formula, self._search, self._periods = formula, search, search.dissimilarity.cyclic
        self.points = [
            [self._create_constant(0) if point == Y else self._create_variable() for _ in search.terminals]
            for point in (X, Y, Z)
        ]
        self.constraints = [x >= 0 for x in self.points[X]]  # by reflection
        for terminal, x, z in zip(search.terminals, self.points[X], self.points[Z], strict=True):
            if period := self._periods.get(terminal):
                self.constraints += [x < self._create_constant(period), z >= 0, z < self._create_constant(period)]

    def define(self, constraint: Callable[[Any], Any]) -> Any:
        """Return a new variable that satisfies `constraint`."""
        variable = self._create_variable()
        self.constraints.append(constraint(variable))
        return variable

    def encode_formula(self, first: int, second: int) -> Any:
        """Return the z3 term for the formula between the points `first` and `second`."""
        pairs = zip(self.points[first], self.points[second], strict=True)
        pair_by_terminal = dict(zip(self._search.terminals, pairs, strict=True))

        @cache
        def encode_node(node: Formula) -> Any:
            if isinstance(node, Constant):
                return self._create_constant(node.value)
            if isinstance(node, Difference):
                return encode_difference(node.index, *pair_by_terminal[node.index])
            args = [encode_node(arg) for arg in node.args]
            return reduce(partial(node.solver, self), args) if node.variadic else node.solver(self, *args)

        def encode_difference(terminal: int, a: Any, b: Any) -> Any:
            if terminal in self._search.binary_terminals:
                return z3.If(a == b, self._create_constant(0), self._create_constant(1))
            difference = a if (first, second) == (X, Y) else z3.Abs(a - b)
            if terminal not in self._periods:
                return difference
            complement = self._create_constant(self._periods[terminal]) - difference
            return z3.If(difference <= complement, difference, complement)

        return encode_node(self._formula)

    def check_satisfiable(self, violation: Any, deadline: float) -> tuple[str, Any]:
        """Return "sat", "unsat" or "unknown", and the solver."""
        solver = z3.Solver(ctx=self._context)
        timeout = min(max(deadline - time.monotonic(), MIN_TIMEOUT_SECONDS), MAX_TIMEOUT_SECONDS)
        solver.set(timeout=int(1000 * timeout), ctrl_c=False)
        solver.add(*self.constraints, violation)
        # z3 would handle Ctrl-C itself and answer "unknown". In a worker thread, it leaves the signal to Python.
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(solver.check)
            try:
                return str(future.result()), solver
            finally:
                while not future.done():  # z3 ignores an interrupt that arrives before it has started
                    self._context.interrupt()
                    wait([future], INTERRUPT_INTERVAL_SECONDS)

    def extract_points(self, model: Any) -> np.ndarray:
        """Return the points of z3's `model` as doubles, of shape (3, n_terminals)."""

        def to_double(variable: Any) -> float:
            value = model.eval(variable, model_completion=True)
            if z3.is_algebraic_value(value):
                value = value.approx(SOLUTION_DIGITS)
            return float(value.as_decimal(2 * SOLUTION_DIGITS).rstrip("?"))

        points = np.array([[to_double(variable) for variable in point] for point in self.points])
        for terminal, values in zip(self._search.terminals, points.T, strict=True):
            if terminal in self._search.binary_terminals:
                values[:] = np.unique(values, return_inverse=True)[1]
        return points

    def _create_constant(self, value: float) -> Any:
        return z3.RealVal(str(Fraction(value)), self._context)

    def _create_variable(self) -> Any:
        return z3.FreshReal(ctx=self._context)
