"""Products and quotients of doubles as SQL text, in sqlglot's base dialect."""

import math

import numpy as np
from numpy.typing import ArrayLike

from symdis.formula.nodes import Constant, Operator
from symdis.formula.operators import Divide, Multiply, Square

# Results stay in this range, which leaves room for sums and means of thousands of terms.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-300, 1e300

_INFINITY = "CAST('Infinity' AS DOUBLE)"
_FLUSH_MARGIN = 2.0**54  # x + offset - offset is 0 or at least offset / _FLUSH_MARGIN in magnitude


def format_number(value: float) -> str:
    """Return a literal with an exponent, which marks it as a double and not a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def format_double(value: float) -> str:
    """Return a typed literal, since PostgreSQL computes with bare constants in decimal arithmetic."""
    return f"CAST({format_number(value)} AS DOUBLE)"


class Arithmetic:
    """For databases that follow IEEE 754: underflow gives 0, and overflow gives infinity."""

    def bound_operand(self, operand: str, factors: ArrayLike) -> str:
        """Return the non-NULL `operand` in a form that can be multiplied by any of `factors`."""
        return operand

    def format_square(self, operand: str) -> str:
        """Return the square of the non-NULL `operand`."""
        return Square.sql.format(operand)

    def format_quotient(self, dividend: str, divisor: str) -> str:
        """Return the quotient for a `divisor` other than 0."""
        return f"{dividend} / {divisor}"

    def format_operator(self, node: Operator, operands: list[str]) -> str:
        return node.format_template(node.sql, operands)


class PostgresArithmetic(Arithmetic):
    """PostgreSQL aborts on underflow and overflow, so each product and quotient is guarded.

    No guard repeats its operand, so the query's size stays linear in the formula's.
    """

    def bound_operand(self, operand: str, factors: ArrayLike) -> str:
        magnitudes = np.abs(np.atleast_1d(factors))
        if (largest := magnitudes.max()) > 1:
            bound = format_number(MAX_MAGNITUDE / largest)
            operand = f"GREATEST(LEAST({operand}, {bound}), -{bound})"
        if (smallest := magnitudes.min(where=magnitudes > 0, initial=1.0)) < 1:
            operand = _flush_to_zero(operand, MIN_MAGNITUDE / smallest)
        return operand

    def format_square(self, operand: str) -> str:
        bound = format_number(math.sqrt(MAX_MAGNITUDE))
        magnitude = f"COALESCE(NULLIF(LEAST(ABS({operand}), {bound}), {bound}), {_INFINITY})"
        return super().format_square(_flush_to_zero(magnitude, math.sqrt(MIN_MAGNITUDE)))

    def format_quotient(self, dividend: str, divisor: str) -> str:
        return _guard_operation(dividend, "/", divisor)

    def format_operator(self, node: Operator, operands: list[str]) -> str:
        match node, node.args:
            case Square(), _:
                return self.format_square(operands[0])
            case Divide(), _:
                quotient = self.format_quotient(operands[0], f"NULLIF({operands[1]}, 0)")
                return f"COALESCE({quotient}, 1)"
            case Multiply(), (Constant() as factor, _):
                operands = [operands[0], self.bound_operand(operands[1], factor.value)]
            case Multiply(), _:
                return _guard_operation(operands[0], "*", operands[1])
        return super().format_operator(node, operands)


def _flush_to_zero(operand: str, min_magnitude: float) -> str:
    """Round `operand` to 0 or at least `min_magnitude`. Values far above `min_magnitude` keep every bit."""
    offset = format_number(min_magnitude * _FLUSH_MARGIN)
    return f"({operand} + {offset} - {offset})"


def _guard_operation(left: str, operator: str, right: str) -> str:
    """Return `left * right` or `left / right`, after checking the logarithm of the result's magnitude."""
    log_magnitude = f"LN(ABS(a)) {'+' if operator == '*' else '-'} LN(ABS(b))"
    return (
        f"(SELECT CASE WHEN a = 0 OR b = 0 THEN a {operator} b "
        f"WHEN {log_magnitude} < {math.log(MIN_MAGNITUDE):.0f} THEN 0 "
        f"WHEN {log_magnitude} > {math.log(MAX_MAGNITUDE):.0f} THEN SIGN(a) * SIGN(b) * {_INFINITY} "
        f"ELSE a {operator} b END FROM (SELECT {left} AS a, {right} AS b LIMIT 1) AS operands)"
    )
