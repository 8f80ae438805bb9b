"""Compile formulas to a list of NumPy calls, and run it on tiles of row pairs that fit the CPU cache.

Several formulas can share one program, so a subexpression that is common to a population is computed once.
Tables are column-major: C-contiguous, of shape (n_columns, n_rows), and both of the same float dtype.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from symdis.data.schema import Schema
from symdis.formula.features import Feature, Value
from symdis.formula.nodes import Constant, Formula
from symdis.formula.norms import WeightedSum, match_weighted_sum, match_weighted_term
from symdis.utils.compilation import jit

type Tile = tuple[int, int, int, int]  # left_start, left_stop, right_start, right_stop

MAX_TILE_BYTES = 1 << 16  # of one register
MAX_WORKSPACE_BYTES = 1 << 26  # of all registers
MIRROR_BLOCK_SIZE = 256  # rows of the upper triangle that are transposed together, to stay in the cache


class DifferenceRules(NamedTuple):
    """How the difference is computed in each column, as arrays of shape (n_columns,) for compiled loops."""

    categorical: np.ndarray  # bool: the difference is a 0/1 mismatch
    missing_distances: np.ndarray  # float64: the difference if either value is missing, or NaN for no rule
    periods: np.ndarray  # float64: the period of a cyclic column, and 0 for any other

    @classmethod
    def create_numeric(cls, n_columns: int) -> DifferenceRules:
        """Return the rules for `n_columns` numeric columns without missing values."""
        return cls(np.zeros(n_columns, dtype=bool), np.full(n_columns, np.nan), np.zeros(n_columns))

    @classmethod
    def from_features(
        cls, features: Sequence[Feature], schema: Schema, missing_distances: ArrayLike = np.nan
    ) -> DifferenceRules:
        """Return the rules for a table of `features`, whose input columns `schema` describes.

        `missing_distances` is a scalar, or has shape (len(features),).
        """
        categorical = np.zeros(len(features), dtype=bool)
        periods = np.zeros(len(features))
        for index, feature in enumerate(features):
            if isinstance(feature, Value):
                column = schema[feature.column]
                categorical[index] = column.kind == "category"
                if column.period is not None:
                    periods[index] = column.period
        return cls(categorical, np.full(len(features), missing_distances, dtype=np.float64), periods)


def to_column_major(X: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Convert `X`, of shape (n_rows, n_columns), to the layout that a `Program` reads."""
    return np.require(X.T, dtype=dtype, requirements=["C", "W", "E"])


class Program:
    """A vectorized evaluator of `formulas`. Its tables come from `to_column_major`, and their dtype sets the precision.

    Weighted sums of terminals are computed by one compiled loop, and every other operator by its ufunc.
    """

    def __init__(self, formulas: Sequence[Formula], rules: DifferenceRules) -> None:
        # numba does not compile the loop for cyclic columns if `periods` is None.
        self._rules = rules.categorical, rules.missing_distances, rules.periods if rules.periods.any() else None
        self._weighted_sums: dict[Formula, WeightedSum] = {}
        self._constants: list[Constant] = []
        self._operations: list[Formula] = []  # in post-order
        self._use_counts: Counter[Formula] = Counter()
        for formula in formulas:
            self._collect_nodes(formula)
        self._allocate_registers(formulas)
        weighted_sums = self._weighted_sums.values()
        self._term_arrays = (
            np.cumsum([0, *(len(weighted_sum.columns) for weighted_sum in weighted_sums)]),
            np.array([column for weighted_sum in weighted_sums for column in weighted_sum.columns], dtype=np.int64),
            np.array([weight for weighted_sum in weighted_sums for weight in weighted_sum.weights], dtype=np.float64),
            np.array([weighted_sum.squared for weighted_sum in weighted_sums], dtype=bool),
        )

    def _collect_nodes(self, node: Formula) -> None:
        self._use_counts[node] += 1
        if self._use_counts[node] > 1:
            return
        if isinstance(node, Constant):
            self._constants.append(node)
        elif term := match_weighted_term(node):
            column, weight = term
            self._weighted_sums[node] = WeightedSum((column,), (weight,), squared=False)
        elif weighted_sum := match_weighted_sum(node):
            self._weighted_sums[node] = weighted_sum
        else:
            for operand in node.args:
                self._collect_nodes(operand)
            self._operations.append(node)

    def _allocate_registers(self, formulas: Sequence[Formula]) -> None:
        """Assign every node a slot, and reuse a register after the last use of its value."""
        # The slots are the registers and then the constants, which are scalars and have negative indices.
        slot_by_node: dict[Formula, int] = {
            constant: slot for slot, constant in enumerate(self._constants, -len(self._constants))
        }
        slot_by_node.update({node: slot for slot, node in enumerate(self._weighted_sums)})
        self._n_registers = len(self._weighted_sums)
        self._instructions: list[tuple[Callable[..., Any], list[int], int]] = []
        free_registers: list[int] = []
        for node in self._operations:
            if not free_registers:
                free_registers.append(self._n_registers)
                self._n_registers += 1
            output_slot = slot_by_node[node] = free_registers.pop()
            input_slots = [slot_by_node[operand] for operand in node.args]
            self._instructions.append((node.numpy, input_slots[: node.arity], output_slot))
            for extra_slot in input_slots[node.arity :]:
                self._instructions.append((node.numpy, [output_slot, extra_slot], output_slot))
            for operand in node.args:
                self._use_counts[operand] -= 1
                if self._use_counts[operand] == 0 and slot_by_node[operand] >= 0:
                    free_registers.append(slot_by_node[operand])
        self._result_slots = [slot_by_node[formula] for formula in formulas]

    def evaluate_between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Evaluate every row of `left` against every row of `right`. Return shape (n_formulas, n_left, n_right)."""
        out = np.empty((len(self._result_slots), left.shape[1], right.shape[1]), dtype=left.dtype)
        self._evaluate_tiles(out, left, right, upper_triangle_only=False)
        return out

    def evaluate_within(self, table: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Evaluate each pair of rows of `table` once. Return shape (n_formulas, n_rows, n_rows), in `out` if passed."""
        if out is None:
            out = np.empty((len(self._result_slots), table.shape[1], table.shape[1]), dtype=table.dtype)
        self._evaluate_tiles(out, table, table, upper_triangle_only=True)
        for matrix in out:
            _mirror_upper_triangle(matrix)
        return out

    def _evaluate_tiles(self, out: np.ndarray, left: np.ndarray, right: np.ndarray, upper_triangle_only: bool) -> None:
        n_left, n_right = out.shape[1:]
        tile_bytes = min(MAX_TILE_BYTES, MAX_WORKSPACE_BYTES // max(self._n_registers, 1))
        max_pair_count = max(1, min(tile_bytes // out.itemsize, n_left * n_right))
        registers = np.empty((self._n_registers, max_pair_count), dtype=out.dtype)
        with np.errstate(all="ignore"):
            constants = [out.dtype.type(constant.value) for constant in self._constants]
            for tile in _iterate_tiles(n_left, n_right, max_pair_count, upper_triangle_only):
                left_start, left_stop, right_start, right_stop = tile
                tile_shape = left_stop - left_start, right_stop - right_start
                _compute_weighted_sums(left, right, *self._rules, tile, *self._term_arrays, registers)
                slots = [*registers[:, : tile_shape[0] * tile_shape[1]], *constants]
                for ufunc, input_slots, output_slot in self._instructions:
                    ufunc(*[slots[slot] for slot in input_slots], out=slots[output_slot])
                for matrix, result_slot in zip(out, self._result_slots, strict=True):
                    result_shape = tile_shape if result_slot >= 0 else ()  # a constant is broadcast
                    matrix[left_start:left_stop, right_start:right_stop] = slots[result_slot].reshape(result_shape)


def _iterate_tiles(n_left: int, n_right: int, max_pair_count: int, upper_triangle_only: bool) -> Iterator[Tile]:
    left_start = 0
    while left_start < n_left and n_right > 0:
        right_offset = left_start if upper_triangle_only else 0
        left_stop = min(n_left, left_start + max(1, max_pair_count // (n_right - right_offset)))
        for right_start in range(right_offset, n_right, max_pair_count):
            yield left_start, left_stop, right_start, min(n_right, right_start + max_pair_count)
        left_start = left_stop


@jit
def _compute_weighted_sums(
    left: np.ndarray,
    right: np.ndarray,
    categorical: np.ndarray,
    missing_distances: np.ndarray,
    periods: np.ndarray | None,
    tile: Tile,
    term_offsets: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    squared: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out[s]` with the sum of the terms `term_offsets[s]:term_offsets[s + 1]`, for each pair in `tile`.

    A single terminal is a sum of one term. Terms are added in order, so the values are bit-identical to NumPy's.
    Each case has its own inner loop, with conditional expressions rather than branches, so that it vectorizes.
    """
    left_start, left_stop, right_start, right_stop = tile
    n_right = right_stop - right_start
    float_type = out.dtype.type
    for sum_index in range(len(squared)):
        is_squared = squared[sum_index]
        for row in range(left_start, left_stop):
            totals = out[sum_index, (row - left_start) * n_right : (row - left_start + 1) * n_right]
            for term in range(term_offsets[sum_index], term_offsets[sum_index + 1]):
                column = columns[term]
                weight = float_type(weights[term])
                left_value = left[column, row]
                right_values = right[column, right_start:right_stop]
                missing_distance = float_type(missing_distances[column])
                is_categorical = categorical[column]
                is_first_term = term == term_offsets[sum_index]
                if periods is not None and periods[column] > 0:
                    period = float_type(periods[column])
                    for j in range(n_right):
                        d = abs(left_value - right_values[j])
                        d -= period * np.floor(d / period)
                        d = weight * (missing_distance if np.isnan(d) else abs(min(d, period - d)))
                        totals[j] = (float_type(0) if is_first_term else totals[j]) + (d * d if is_squared else d)
                elif is_categorical or not np.isnan(missing_distance):
                    for j in range(n_right):
                        d = abs(left_value - right_values[j])
                        present_distance = float_type(1) if is_categorical and d > 0 else d
                        d = weight * (missing_distance if np.isnan(d) else present_distance)
                        totals[j] = (float_type(0) if is_first_term else totals[j]) + (d * d if is_squared else d)
                elif is_first_term:
                    for j in range(n_right):
                        d = weight * abs(left_value - right_values[j])
                        totals[j] = d * d if is_squared else d
                elif is_squared:
                    for j in range(n_right):
                        d = weight * (left_value - right_values[j])
                        totals[j] += d * d
                else:
                    for j in range(n_right):
                        totals[j] += weight * abs(left_value - right_values[j])


@jit
def _mirror_upper_triangle(matrix: np.ndarray) -> None:
    n_rows = len(matrix)
    for block_start in range(0, n_rows, MIRROR_BLOCK_SIZE):
        block_stop = block_start + MIRROR_BLOCK_SIZE
        for row in range(block_start + 1, n_rows):
            for column in range(block_start, row if row < block_stop else block_stop):
                # Unsigned indices need no test for negative values.
                matrix[np.uint64(row), np.uint64(column)] = matrix[np.uint64(column), np.uint64(row)]
