"""Generate the source of a module that evaluates a formula with NumPy alone, on Python 3.10 and later.

The module holds copies of `data/reading.py`, `runtime.py` and the feature functions that it needs, then the constants,
and then the formula as SymPy's NumPy printer prints it. Column names and levels appear only as escaped literals.
"""

import ast
import base64
import inspect
import math
import re
import textwrap
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sympy.printing.numpy import NumPyPrinter

from symdis.algebra.bounds import find_rounding_sensitive_nodes
from symdis.data import adjustment as adjustment_module
from symdis.data import reading
from symdis.data.adjustment import Adjustment
from symdis.data.reading import DEFAULT_RULES, Column
from symdis.export import runtime
from symdis.formula.evaluation import DifferenceRules
from symdis.formula.features import Coordinates
from symdis.formula.nodes import Constant, Difference, Formula
from symdis.formula.norms import WeightedSum, match_weighted_sum

MAX_INLINE_LENGTH = 70  # characters; a longer subexpression is assigned to a variable
MAX_LIST_LINE_LENGTH = 90
MIN_WEIGHT_TABLE_TERMS = 4  # a weighted sum of this many terms is written as a dictionary of weights
MAX_LITERAL_ARRAY_SIZE = 1000  # a larger array is written as compressed bytes
COMPRESSION_LEVEL = 1
MIN_BLOCK_SIZE = 8  # rows on each side of a block of pairs
MAX_BLOCK_SIZE = 192
MAX_WORKSPACE_CELLS = 1 << 23  # of all variables of one block

_COPIED_MODULES = (reading, runtime)
_MODULE_TEMPLATE = '''\
"""A dissimilarity between the rows of a table, exported by symdis. It needs only NumPy.

Call `pairwise(X)` or `pairwise(X, Y)`. The formula is near the end of this file.
"""

{imports}

{copied_code}{feature_functions}

EXPORT_VERSION = 2

{columns}
{constants}{weight_tables}

def features(x0):
    """Compute the features whose differences the formula takes. `x0` holds the USED columns, with NaN for missing."""
{feature_statements}


def formula(d):
    """Evaluate the formula. d[i] is |x_i - y_i| in coordinate i: a 0/1 mismatch if CATEGORICAL[i], the circular
    distance if PERIODS[i] is above 0, and MISSING_DISTANCES[i] if either value is missing.
    """
{formula_statements}


def read(X, Y=None):
    """Encode each table as numbers of shape (n_rows, len(COLUMNS)). A data frame's columns are matched by name."""
    tables = {reader}(COLUMNS, USED.tolist(), X, Y)
    for values in tables:
        validate_missing_values(values, COLUMNS, REQUIRED.tolist())
    return tables


def coordinates(values):
    """Compute the features of each row of an encoded table."""
    blocks = np.split(values, range({rows_per_block}, len(values), {rows_per_block}))
    return np.concatenate([features(block.take(USED, axis=1)) for block in blocks])


def between(A, B=None, exact=False, feature_scales=None):
    """Evaluate the formula between the rows of two tables of coordinates, or within A.

    `exact` sums term by term instead of by a matrix product. `feature_scales[j]` multiplies the differences to B[j].
    """
    rules = CATEGORICAL, MISSING_DISTANCES, PERIODS
    differences = Differences(A, A if B is None else B, rules, exact, feature_scales)
    return compute_pairwise_matrix(formula, differences, symmetric=B is None, block_size={block_size})


def pairwise(X, Y=None):
    """Compute the dissimilarity of each row of X to each row of Y, or of X."""
    return between(*map(coordinates, read(X, Y)))
'''


def generate_module(
    formula: Formula,
    labels: Sequence[str],
    coordinates: Coordinates,
    rules: DifferenceRules,
    columns: Sequence[Column],
    required_columns: Sequence[int],
    adjustment: Adjustment,
) -> str:
    """Return the source of a module that defines `pairwise(X, Y=None)`.

    Parameters
    ----------
    formula : Formula
        Its terminal i is the difference in coordinate i.
    labels : sequence of str
        The name of each coordinate, for comments.
    coordinates : Coordinates
    rules : DifferenceRules
        One entry per coordinate.
    columns : sequence of Column
        All input columns.
    required_columns : sequence of int
        The indices of the input columns in which a missing value is an error.
    adjustment : Adjustment
        If it is not empty, the module also holds a copy of `data/adjustment.py`.
    """
    printer = _StatementPrinter(formula, labels)
    feature_statements, feature_parameters = _format_feature_steps(coordinates)
    modules = (*_COPIED_MODULES, adjustment_module) if adjustment else _COPIED_MODULES
    import_lists, bodies = zip(*map(split_module_source, modules), strict=True)
    imports = dict.fromkeys(statement for statements in import_lists for statement in statements)
    feature_functions = dict.fromkeys(step.function for step in coordinates.steps)
    constants = format_assignments(
        USED=coordinates.columns,
        REQUIRED=np.array(required_columns, dtype=int),
        CATEGORICAL=rules.categorical,
        MISSING_DISTANCES=rules.missing_distances,
        PERIODS=rules.periods,
        **feature_parameters,
    )
    block_size = math.isqrt(MAX_WORKSPACE_CELLS // (1 + printer.n_variables))
    return _MODULE_TEMPLATE.format(
        imports="\n".join(imports),
        copied_code="\n\n".join(bodies),
        feature_functions=get_definition_sources(*feature_functions),
        columns=_format_columns(columns) + _format_adjustment(adjustment),
        reader="ADJUSTMENT.read_values" if adjustment else "read_values",
        constants=constants,
        weight_tables="".join(printer.weight_tables),
        feature_statements=textwrap.indent("\n".join(feature_statements), "    "),
        formula_statements=textwrap.indent("\n".join(printer.statements), "    "),
        rows_per_block=coordinates.rows_per_block,
        block_size=max(MIN_BLOCK_SIZE, min(MAX_BLOCK_SIZE, block_size)),
    )


_get_source = cache(inspect.getsource)


@cache
def split_module_source(module: ModuleType) -> tuple[tuple[str, ...], str]:
    """Return the top-level import statements of `module`, and its source after the last of them.

    Imports from symdis are omitted: they must refer to modules that are copied too.
    """
    source = inspect.getsource(module)
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    body_lines = source.split("\n")[imports[-1].end_lineno :]
    statements = tuple(text for text in map(ast.unparse, imports) if not text.startswith("from symdis"))
    return statements, "\n".join(body_lines).lstrip("\n")


def get_definition_sources(*definitions: Callable[..., Any]) -> str:
    """Return the source of functions and classes, formatted to be appended to a module."""
    return "".join(f"\n\n{_get_source(definition)}" for definition in definitions)


def format_assignments(**arrays: ArrayLike) -> str:
    """Return statements that assign each array, bit for bit, to its keyword."""
    return "".join(f"{name} = {_format_array(np.asarray(array))}\n" for name, array in arrays.items())


def _format_array(array: np.ndarray) -> str:
    dtype = {"b": "bool", "f": "<f8"}.get(array.dtype.kind, "<i8")
    if array.size > 1 and np.array_equal(array, np.full_like(array, array.flat[0]), equal_nan=True):
        return f"np.full({array.shape}, {_format_scalar(array.flat[0].item())})"
    if array.size > MAX_LITERAL_ARRAY_SIZE:
        compressed = zlib.compress(array.astype(dtype).tobytes(), COMPRESSION_LEVEL)
        return f'unpack_array("""\n{base64.encodebytes(compressed).decode()}""", {dtype!r}, {array.shape})'
    flat_array = f"np.array({_format_list(map(_format_scalar, array.ravel().tolist()))}, {dtype!r})"
    return flat_array if array.ndim == 1 else f"{flat_array}.reshape({array.shape})"


def _format_scalar(value: float) -> str:
    return re.sub("inf|nan", r"np.\g<0>", repr(value))


def _format_list(items: Iterable[str]) -> str:
    """Return a list literal that wraps only between `items`."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > MAX_LIST_LINE_LENGTH:
            lines.append("")
        lines[-1] += f"{item}, "
    return "[" + "\n    ".join(line.rstrip() for line in lines).removesuffix(",") + "]"


def _format_columns(columns: Sequence[Column]) -> str:
    """Return the statements that define COLUMNS: numeric columns with default rules, and then the exceptions."""
    names = [column.name for column in columns]
    if names[0] is None:
        default_columns = f"[Column()] * {len(names)}"
    else:
        default_columns = f"list(map(Column, {_format_list(map(ascii, names))}))"
    statements = ["inf = np.inf  # a missing code may be infinite", f"COLUMNS = {default_columns}"]
    for index, column in enumerate(columns):
        if column.kind != "number" or column.rules != DEFAULT_RULES:
            statements.append(f"COLUMNS[{index}] = {replace(column, missing_distance=None, notes=())!a}")
    return "\n".join(statements)


def _format_adjustment(adjustment: Adjustment) -> str:
    """Return the statement that defines ADJUSTMENT, or "" if `adjustment` is empty."""
    if not adjustment:
        return ""
    lines = ["", "ADJUSTMENT = Adjustment("]
    for name, records in ("nuisances", adjustment.nuisances), ("effects", adjustment.effects):
        lines += [f"    {name}=(", *(f"        {record!a}," for record in records), "    ),"]
    return "\n".join([*lines, ")"])


def _format_feature_steps(coordinates: Coordinates) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the statements that compute the features, and the constant arrays that they refer to, by name."""
    statements = []
    constants = {}
    for block, (function, input_blocks, parameters) in enumerate(coordinates.steps, 1):
        step_constants = {f"{name.upper()}_{block}": array for name, array in parameters.items()}
        arguments = [*(f"x{input_block}" for input_block in input_blocks), *step_constants]
        statements.append(f"x{block} = {function.__name__}({', '.join(arguments)})")
        constants.update(step_constants)
    statements.append(f"return x{coordinates.output_block}")
    return statements, constants


class _StatementPrinter(NumPyPrinter):
    """Print a formula as `statements`. Long and repeated subexpressions get a variable, which limits the nesting."""

    def __init__(self, formula: Formula, labels: Sequence[str]) -> None:
        super().__init__({"user_functions": {"divide": "divide"}})
        self.statements: list[str] = []
        self.weight_tables: list[str] = []
        self.n_variables = 0
        self._labels = labels
        self._labels_outside_tables = dict(enumerate(labels))
        self._variable_by_node: dict[Formula, str] = {}
        self._use_counts = Counter(operand for node in set(formula.walk()) for operand in node.args)
        self._rounding_sensitive_nodes = find_rounding_sensitive_nodes(formula)
        result = self._print(formula)
        comments = [f"# d[{index}]: {label!a}" for index, label in self._labels_outside_tables.items()]
        self.statements = [*comments, *self.statements, f"return {result}"]

    def _module_format(self, name: str, register: bool = True) -> str:
        return name.replace("numpy.", "np.")

    def _print(self, node: Formula, **options: Any) -> str:
        if node in self._variable_by_node:
            return self._variable_by_node[node]
        # A dictionary of weights cannot hold a terminal twice.
        fits_weight_table = len(node.args) >= MIN_WEIGHT_TABLE_TERMS and len(node.columns) == len(node.args)
        weighted_sum = match_weighted_sum(node) if fits_weight_table else None
        if isinstance(node, Difference):
            text = f"d[{node.index}]"
        elif weighted_sum is not None:
            text = self._format_weighted_sum(weighted_sum, exact=node in self._rounding_sensitive_nodes)
        elif len(node.args) > 2 and node.variadic:
            text = self._format_accumulation(node)
        else:
            text = super()._print(node)
        if not isinstance(node, Constant) and (self._use_counts[node] > 1 or len(text) > MAX_INLINE_LENGTH):
            text = self._variable_by_node[node] = self._assign_variable(text)
        return text

    def _format_accumulation(self, node: Formula) -> str:
        """Accumulate one operand per statement, so that memory use does not grow with the operand count."""
        accumulator = self._assign_variable(self._print(node.args[0]))
        placeholder = Difference(-self.n_variables)
        self._variable_by_node[placeholder] = accumulator
        for operand in node.args[1:]:
            expression = super()._print(type(node)(placeholder, operand))
            self.statements.append(f"{accumulator} = {expression}")
        return accumulator

    def _assign_variable(self, expression: str) -> str:
        self.n_variables += 1
        variable = f"t{self.n_variables}"
        self.statements.append(f"{variable} = {expression}")
        return variable

    def _format_weighted_sum(self, weighted_sum: WeightedSum, exact: bool) -> str:
        table_name = f"TERMS_{len(self.weight_tables) + 1}"
        entries = []
        for index, weight in zip(weighted_sum.columns, weighted_sum.weights, strict=True):
            entries.append(f"    {index}: {weight!r},  # {self._labels[index]!a}\n")
            self._labels_outside_tables.pop(index, None)
        self.weight_tables.append(f"{table_name} = {{\n{''.join(entries)}}}\n")
        if weighted_sum.squared and not exact:
            return f"d.sum_squares({table_name})"
        return f"d.sum_terms({table_name}, power={2 if weighted_sum.squared else 1})"
