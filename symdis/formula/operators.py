"""The operator table: one class per operator, which defines it for every consumer.

name, arity, variadic, precedence
    The grammar. `name` is an infix symbol, or a function name if `precedence` is 0. A variadic operator accepts more
    than `arity` operands, and folds them from the left.
numpy
    A ufunc.
native
    Builds the equivalent expression in native SymPy nodes. It takes `evaluate=`.
interval
    Maps the operands' intervals to an `Interval` of all results. Endpoints are exact or rounded outward.
solver
    Maps the operands' z3 terms to a z3 term. Its `encoder` provides `choose` (if-then-else), `define` (a fresh variable
    that satisfies a constraint) and `bounds` (the interval of a node).
latex, mathml, python, sql
    Templates over the operands {0}, {1}, ...; for a variadic operator, {1} is all operands after the first. `python`
    is the output of SymPy's NumPy printer, and so of `lambdify`; the printer's `user_functions` may rename `divide`.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from symdis.formula.nodes import Operator
from symdis.utils.compilation import compile_ufunc

type Number = float | Fraction

SQRT_PRECISION_BITS = 200  # of the rational bounds on a square root


class Interval(NamedTuple):
    """A closed interval. An endpoint may be infinite."""

    low: Number
    high: Number

    def contains(self, value: Number) -> bool:
        return self.low <= value <= self.high


def _is_infinite(value: Number) -> bool:
    return isinstance(value, float) and math.isinf(value)


def add_exactly(a: Number, b: Number) -> Number:
    """Return a + b without rounding."""
    if not b or _is_infinite(a):
        return a
    if not a or _is_infinite(b):
        return b
    return Fraction(a) + Fraction(b)


def multiply_exactly(a: Number, b: Number) -> Number:
    """Return a·b without rounding. An infinite endpoint is never attained, so 0·∞ is 0."""
    if not a or not b:
        return 0.0
    if _is_infinite(a) or _is_infinite(b):
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return Fraction(a) * Fraction(b)


def _compute_hull(*intervals: Interval) -> Interval:
    return Interval(min(interval.low for interval in intervals), max(interval.high for interval in intervals))


def _add_intervals(a: Interval, b: Interval) -> Interval:
    return Interval(add_exactly(a.low, b.low), add_exactly(a.high, b.high))


def _negate_interval(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def _multiply_intervals(a: Interval, b: Interval) -> Interval:
    if a.low >= 0 and b.low >= 0:
        return Interval(multiply_exactly(a.low, b.low), multiply_exactly(a.high, b.high))
    endpoint_products = [multiply_exactly(x, y) for x in a for y in b]
    return Interval(min(endpoint_products), max(endpoint_products))


def _bound_reciprocal(a: Interval) -> Interval:
    """Return the range of 1/x over the positive part of `a`."""
    low = 0.0 if _is_infinite(a.high) else 1 / Fraction(a.high)
    high = 1 / Fraction(a.low) if a.low > 0 else math.inf
    return Interval(low, high)


def _bound_absolute_value(a: Interval) -> Interval:
    return a if a.low >= 0 else Interval(max(0.0, -a.high), max(-a.low, a.high))


def _compute_rational_sqrt(value: Number, *, round_up: bool) -> Number:
    if value == 0 or _is_infinite(value):
        return value
    numerator, denominator = value.as_integer_ratio()
    radicand = (numerator * denominator) << (2 * SQRT_PRECISION_BITS)
    root = math.isqrt(radicand)
    if round_up and root * root < radicand:
        root += 1
    return Fraction(root, denominator << SQRT_PRECISION_BITS)


def build_piecewise(value: sympy.Expr, condition: sympy.Basic, default: sympy.Expr) -> sympy.Expr:
    """Return `value` if `condition` else `default`, as an unevaluated Piecewise.

    Its constructor is bypassed, because it expands any Piecewise inside a condition, in exponential time.
    """
    if condition in (sympy.true, sympy.false):
        return value if condition else default
    branches = (value, condition), (default, sympy.true)
    return sympy.Basic.__new__(sympy.Piecewise, *(sympy.Basic.__new__(ExprCondPair, *branch) for branch in branches))


class Add(Operator):
    name = "+"
    precedence = 1
    variadic = True
    numpy = np.add
    native = sympy.Add
    latex = "{0} + {1}"
    mathml = "{0}<mo>+</mo>{1}"
    python = "{0} + {1}"
    sql = "{0} + {1}"
    interval = staticmethod(_add_intervals)
    solver = staticmethod(lambda encoder, a, b: a + b)


class Subtract(Operator):
    name = "-"
    precedence = 1
    numpy = np.subtract
    latex = "{0} - {1}"
    mathml = "{0}<mo>−</mo>{1}"
    python = "{0} - {1}"
    sql = "{0} - {1}"
    interval = staticmethod(lambda a, b: _add_intervals(a, _negate_interval(b)))
    solver = staticmethod(lambda encoder, a, b: a - b)

    @staticmethod
    def native(a: sympy.Expr, b: sympy.Expr, evaluate: bool) -> sympy.Expr:
        negated = sympy.Mul(-1, b, evaluate=evaluate or b.is_Atom)
        return sympy.Add(a, negated, evaluate=evaluate)


class Multiply(Operator):
    name = "*"
    precedence = 2
    numpy = np.multiply
    native = sympy.Mul
    latex = r"{0} \cdot {1}"
    mathml = "{0}<mo>⋅</mo>{1}"
    python = "{0} * {1}"
    sql = "{0} * {1}"
    interval = staticmethod(_multiply_intervals)
    solver = staticmethod(lambda encoder, a, b: a * b)


class Divide(Operator):
    """Protected division: x / 0 is 1."""

    name = "/"
    precedence = 2
    numpy = staticmethod(compile_ufunc(lambda a, b: a / b if b != 0 else np.float32(1)))
    latex = r"\frac{{{0}}}{{{1}}}"
    mathml = "<mfrac><mrow>{0}</mrow><mrow>{1}</mrow></mfrac>"
    python = "divide({0}, {1})"
    sql = "COALESCE({0} / NULLIF({1}, 0), 1)"

    @staticmethod
    def native(a: sympy.Expr, b: sympy.Expr, evaluate: bool, protected: bool = True) -> sympy.Expr:
        if b.is_Number:
            return sympy.S.One if b.is_zero else sympy.Mul(a, 1 / b, evaluate=evaluate)
        quotient = sympy.Mul(a, sympy.Pow(b, -1, evaluate=evaluate), evaluate=evaluate)
        if not protected:
            return quotient
        return build_piecewise(sympy.S.One, sympy.Eq(b, 0, evaluate=b.is_number), quotient)

    @staticmethod
    def interval(a: Interval, b: Interval) -> Interval:
        ranges = []
        if b.contains(0):
            ranges.append(Interval(1.0, 1.0))
        if b.high > 0:
            ranges.append(_multiply_intervals(a, _bound_reciprocal(b)))
        if b.low < 0:
            ranges.append(_multiply_intervals(_negate_interval(a), _bound_reciprocal(_negate_interval(b))))
        return _compute_hull(*ranges)

    def solver(self, encoder: Any, a: Any, b: Any) -> Any:
        if not encoder.bounds(self.args[1]).contains(0):
            return encoder.define(lambda quotient: quotient * b == a)
        return encoder.define(lambda quotient: encoder.choose(b == 0, quotient == 1, quotient * b == a))


class Maximum(Operator):
    name = "max"
    variadic = True
    numpy = np.maximum
    native = sympy.Max
    latex = r"\max\left({0}, {1}\right)"
    mathml = "<mi>max</mi><mrow><mo>(</mo>{0}<mo>,</mo>{1}<mo>)</mo></mrow>"
    python = "np.maximum({0}, {1})"
    sql = "GREATEST({0}, {1})"
    interval = staticmethod(lambda a, b: Interval(max(a.low, b.low), max(a.high, b.high)))
    solver = staticmethod(lambda encoder, a, b: encoder.choose(a >= b, a, b))


class Minimum(Operator):
    name = "min"
    variadic = True
    numpy = np.minimum
    native = sympy.Min
    latex = r"\min\left({0}, {1}\right)"
    mathml = "<mi>min</mi><mrow><mo>(</mo>{0}<mo>,</mo>{1}<mo>)</mo></mrow>"
    python = "np.minimum({0}, {1})"
    sql = "LEAST({0}, {1})"
    interval = staticmethod(lambda a, b: Interval(min(a.low, b.low), min(a.high, b.high)))
    solver = staticmethod(lambda encoder, a, b: encoder.choose(a <= b, a, b))


class Absolute(Operator):
    name = "abs"
    arity = 1
    numpy = np.absolute
    native = sympy.Abs
    latex = r"\left|{0}\right|"
    mathml = "<mrow><mo>|</mo>{0}<mo>|</mo></mrow>"
    python = "np.abs({0})"
    sql = "ABS({0})"
    interval = staticmethod(_bound_absolute_value)
    solver = staticmethod(lambda encoder, a: encoder.choose(a >= 0, a, -a))


class IfNonneg(Operator):
    """The second operand where the first is at least 0, else the third."""

    name = "if_nonneg"
    arity = 3
    numpy = staticmethod(compile_ufunc(lambda condition, a, b: a if condition >= 0 else b))
    latex = r"\begin{{cases}} {1} & \text{{if }} {0} \ge 0 \\ {2} & \text{{otherwise}} \end{{cases}}"
    mathml = (
        "<mrow><mo>{{</mo><mtable><mtr><mtd>{1}</mtd><mtd><mtext>if&#160;</mtext>{0}<mo>≥</mo><mn>0</mn></mtd>"
        "</mtr><mtr><mtd>{2}</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>"
    )
    python = "np.where({0} >= 0, {1}, {2})"
    sql = "CASE WHEN {0} >= 0 THEN {1} ELSE {2} END"
    solver = staticmethod(lambda encoder, condition, a, b: encoder.choose(condition >= 0, a, b))

    @staticmethod
    def native(condition: sympy.Expr, a: sympy.Expr, b: sympy.Expr, evaluate: bool) -> sympy.Expr:
        return build_piecewise(a, sympy.Ge(condition, 0, evaluate=condition.is_number), b)

    @staticmethod
    def interval(condition: Interval, a: Interval, b: Interval) -> Interval:
        if condition.low >= 0:
            return a
        if condition.high < 0:
            return b
        return _compute_hull(a, b)


class Root(Operator):
    """Protected square root: the square root of the operand's absolute value."""

    name = "sqrt"
    arity = 1
    numpy = staticmethod(compile_ufunc(lambda a: np.sqrt(abs(a))))
    native = staticmethod(sympy.sqrt)
    latex = r"\sqrt{{{0}}}"
    mathml = "<msqrt>{0}</msqrt>"
    python = "np.sqrt({0})"
    sql = "SQRT(ABS({0}))"

    @staticmethod
    def interval(a: Interval) -> Interval:
        low, high = _bound_absolute_value(a)
        return Interval(_compute_rational_sqrt(low, round_up=False), _compute_rational_sqrt(high, round_up=True))

    def solver(self, encoder: Any, a: Any) -> Any:
        radicand = a if encoder.bounds(self.args[0]).low >= 0 else encoder.choose(a >= 0, a, -a)
        return encoder.define(lambda root: (root >= 0) & (root * root == radicand))

    @classmethod
    def protect_operands(cls, operands: Sequence[Any]) -> Sequence[Any]:
        (radicand,) = operands
        terms = radicand.args if isinstance(radicand, Add) else operands
        is_non_negative = all(isinstance(term, Square | Absolute | Root) or term.is_nonnegative for term in terms)
        return operands if is_non_negative else [Absolute(radicand)]


class Square(Operator):
    name = "square"
    arity = 1
    numpy = np.square
    latex = "{0}^2"
    mathml = "<msup>{0}<mn>2</mn></msup>"
    python = "np.square({0})"
    sql = "POWER({0}, 2)"
    interval = staticmethod(lambda a: _multiply_intervals(_bound_absolute_value(a), _bound_absolute_value(a)))
    solver = staticmethod(lambda encoder, a: a * a)

    @staticmethod
    def native(a: sympy.Expr, evaluate: bool) -> sympy.Expr:
        if a.is_Piecewise:  # SymPy's LaTeX printer fails on a power of a Piecewise
            return sympy.Mul(a, a, evaluate=False)
        return sympy.Pow(a, 2, evaluate=evaluate)


OPERATORS: dict[str, type[Operator]] = {operator.name: operator for operator in Operator.__subclasses__()}
