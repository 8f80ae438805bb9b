"""The SymPy nodes that formulas are made of, and operations on their trees.

Nodes never evaluate or reorder themselves, so a tree keeps its structure. They are interned: equal trees are one
object, so comparison, hashing and detection of common subexpressions take constant time.

SymPy's functions accept them. `lambdify` prints the tree without reordering, so its values are bit-identical to the
evaluator's. `subs` keeps these nodes until constants fold or another kind of expression is substituted. `doit`
converts them to native SymPy nodes.
"""

import math
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce, wraps
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
import sympy
from sympy.core.evalf import prec_to_dps

type NodePath = tuple[int, ...]  # operand indices, from the root down

MAX_INTEGER_CONSTANT = 1e9  # exclusive; a constant of larger magnitude converts to sympy.Float
MAX_INFIX_CHAIN_LENGTH = 100  # Python's compiler overflows on a + b + ... with thousands of terms
FLOAT64_DIGITS = 17  # significant decimal digits that identify a float64

_PROTECTED_DIVISION_SOURCE = "(lambda a, b: np.where(b == 0, 1.0, a) / np.where(b == 0, 1.0, b))"
_SAME_NODE = sentinel("_SAME_NODE")  # cached instead of the node itself, which would be a reference cycle

_interned_nodes: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_intern_lock = threading.Lock()


class Formula(sympy.Expr):
    """The base class of all nodes. `args` holds the operands."""

    is_real = True
    _key: tuple[Any, ...]
    size: int  # the node count, with a variadic operator counted as the equivalent chain of binary ones
    depth: int  # 0 for a leaf
    columns: frozenset[int]  # the indices of the terminals in the tree

    def __new__(cls, *key: Any) -> Self:
        node = _interned_nodes.get((cls, *key))
        if node is None:
            node = sympy.Expr.__new__(cls)
            node._key = key
            replacement = node._initialize_fields(*key)
            if replacement is not None:
                return replacement
            with _intern_lock:
                node = _interned_nodes.setdefault((cls, *key), node)
        return node

    def _initialize_fields(self, *key: Any) -> Any:
        """Set the node's fields and return None, or return the expression that replaces the node."""
        raise NotImplementedError

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), self._key

    def _hashable_content(self) -> tuple[Any, ...]:
        return self._key

    def to_text(self) -> str:
        """Return the text that `parse` reads back to the same tree."""
        raise NotImplementedError

    def walk(self) -> Iterator[Formula]:
        """Yield every node in pre-order, a repeated subtree once per occurrence."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))

    def map_leaves(self, replace_leaf: Callable[[Formula], Formula]) -> Formula:
        """Return the tree with `replace_leaf` applied to every leaf, from left to right."""
        if not self.args:
            return replace_leaf(self)
        return type(self)(*(operand.map_leaves(replace_leaf) for operand in self.args))

    def diff(self, *symbols: Any, **options: Any) -> sympy.Expr:
        """Return the derivative. As in `subs`, a symbol or string with a terminal's name denotes that terminal."""
        terminals_by_name = {terminal.name: terminal for terminal in self.free_symbols}

        def resolve_symbol(symbol: Any) -> Any:
            if isinstance(symbol, tuple):
                return tuple(map(resolve_symbol, symbol))
            return terminals_by_name.get(str(symbol), symbol)

        return super().diff(*resolve_symbol(symbols), **options)

    def _eval_evalf(self, precision_bits: int) -> sympy.Expr:
        if not self.columns:
            return self.doit()._eval_evalf(precision_bits)
        if precision_bits >= sys.float_info.mant_dig:
            return self
        return round_all_constants(self, prec_to_dps(precision_bits))

    def _sympystr(self, printer: Any) -> str:
        return self.to_text()

    def _print_native(self, printer: Any) -> Any:
        return printer._print(sympy.Symbol(self.to_text()) if self.is_Symbol else self.doit())

    _latex = _pretty = _sympyrepr = _mathml_content = _mathml_presentation = _print_native
    _pythoncode = _mpmathcode = _ccode = _fcode = _print_native


class Difference(Formula, sympy.Symbol):
    """The terminal |x_i − y_i|: a non-negative symbol named `d<i>`."""

    is_nonnegative = True
    _assumptions_orig: ClassVar = {"nonnegative": True}
    index: int

    def __new__(cls, index: int) -> Self:
        return super().__new__(cls, int(index))

    def _initialize_fields(self, *key: Any) -> None:
        (self.index,) = key
        self.name = f"d{self.index}"
        self.size = 1
        self.depth = 0
        self.columns = frozenset(key)

    def to_text(self) -> str:
        return self.name

    @property
    def assumptions0(self) -> dict[str, bool]:
        return dict(self.default_assumptions)

    def _eval_subs(self, old: sympy.Basic, new: sympy.Expr) -> sympy.Expr | None:
        return new if type(old) is sympy.Symbol and old.name == self.name else None


class Constant(Formula, sympy.AtomicExpr):
    """A finite float64."""

    is_number = True
    value: float

    def __new__(cls, value: float) -> Self:
        return super().__new__(cls, float(value) + 0.0)  # adding zero turns -0.0 into 0.0

    def _initialize_fields(self, *key: Any) -> None:
        (self.value,) = key
        self.size = 1
        self.depth = 0
        self.columns = frozenset()

    def to_text(self) -> str:
        return format_exact_number(self.value)

    def doit(self, **options: Any) -> sympy.Expr:
        if self.value.is_integer() and abs(self.value) < MAX_INTEGER_CONSTANT:
            return sympy.Integer(self.value)
        return sympy.Float(repr(self.value), FLOAT64_DIGITS)

    def _numpycode(self, printer: Any) -> str:
        return repr(self.value)


class Operator(Formula):
    """An internal node. Each subclass is one entry of the table in `operators.py`, which documents these fields."""

    name: ClassVar[str]
    arity: ClassVar[int] = 2
    variadic: ClassVar[bool] = False
    precedence: ClassVar[int] = 0
    numpy: ClassVar[Callable[..., Any]]
    native: ClassVar[Callable[..., sympy.Expr]]
    interval: ClassVar[Callable[..., Any]]
    solver: ClassVar[Callable[..., Any]]
    latex: ClassVar[str]
    mathml: ClassVar[str]
    python: ClassVar[str]
    sql: ClassVar[str]

    def _initialize_fields(self, *key: Any) -> sympy.Expr | None:
        size = 1 + len(key) - self.arity
        max_operand_depth = 0
        column_sets = []
        for operand in key:
            if not isinstance(operand, Formula):
                return self._build_from_sympy(sympy.sympify(key, strict=True))
            size += operand.size
            max_operand_depth = max(max_operand_depth, operand.depth)
            column_sets.append(operand.columns)
        self._args = key
        self.size = size
        self.depth = max_operand_depth + 1
        self.columns = frozenset().union(*column_sets)
        return None

    @classmethod
    def apply(cls, operands: Sequence[Any]) -> Any:
        """Evaluate the operator on `operands`, which are numbers or arrays."""
        return reduce(cls.numpy, operands) if cls.variadic else cls.numpy(*operands)

    @classmethod
    def protect_operands(cls, operands: Sequence[Any]) -> Sequence[Any]:
        """Return the operands to use in a notation whose version of this operator is not protected."""
        return operands

    @classmethod
    def _build_from_sympy(cls, operands: Sequence[sympy.Expr]) -> sympy.Expr:
        """Apply the operator after a substitution. The result is a `Formula` if only float64s were substituted."""
        is_constant = all(operand.is_number for operand in operands)
        if not is_constant and all(map(_is_convertible_to_formula, operands)):
            return cls(*(operand if isinstance(operand, Formula) else Constant(operand) for operand in operands))
        return cls._build_native(list(map(_convert_unless_piecewise, cls.protect_operands(operands))))

    @classmethod
    def _build_native(cls, operands: Sequence[sympy.Expr]) -> sympy.Expr:
        is_constant = all(operand.is_number for operand in operands)
        if is_constant and any(operand.is_Float for operand in operands):
            # Fold in float64, so that ties resolve as they do on data.
            with np.errstate(all="ignore"):
                return sympy.Float(float(cls.apply(list(map(float, operands)))))
        # SymPy can take minutes to evaluate around a Piecewise, or to compare the operands of a maximum.
        is_arithmetic = cls.precedence > 0 or cls.name in ("sqrt", "square")
        is_inexpensive = is_arithmetic and not any(operand.has(sympy.Piecewise) for operand in operands)
        return cls.native(*operands, evaluate=is_constant or is_inexpensive)

    @cached_property
    def _native_expression(self) -> sympy.Expr:
        return self._build_native([operand.doit() for operand in self.protect_operands(self.args)])

    def doit(self, **options: Any) -> sympy.Expr:
        """Convert to native SymPy nodes, with a `Piecewise` for each division and condition."""
        return self._native_expression

    @property
    def free_symbols(self) -> set[Difference]:
        return set(map(Difference, self.columns))

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        """Apply the chain rule, with the partial derivatives of the operator's native form."""
        operands = self.protect_operands(self.args)
        if len(operands) > self.arity:
            middle = len(operands) // 2
            halves = operands[:middle], operands[middle:]
            operands = [half[0] if len(half) == 1 else type(self)(*half) for half in halves]
        placeholders = [sympy.Dummy(real=True) for _ in operands]
        native_form = self.native(*placeholders, evaluate=True)
        substitutions = dict(zip(placeholders, map(_convert_unless_piecewise, operands), strict=True))
        terms = [
            native_form.diff(placeholder).xreplace(substitutions) * operand._eval_derivative(symbol)
            for placeholder, operand in zip(placeholders, operands, strict=True)
            if symbol in operand.free_symbols
        ]
        return sympy.Add(*terms)

    def _numpycode(self, printer: Any) -> str:
        operand_texts = [printer._print(operand) for operand in self.protect_operands(self.args)]
        max_operand_count = MAX_INFIX_CHAIN_LENGTH if self.precedence else self.arity
        if len(operand_texts) > max_operand_count:
            reduce_name = printer._module_format("functools.reduce")
            ufunc_name = printer._module_format(f"numpy.{self.numpy.__name__}")
            return f"{reduce_name}({ufunc_name}, [{', '.join(operand_texts)}])"
        template = self.python.replace("divide", printer.known_functions.get("divide", _PROTECTED_DIVISION_SOURCE))
        template = re.sub(r"np\.(\w+)", lambda match: printer._module_format(f"numpy.{match[1]}"), template)
        return self.format_template(template, operand_texts)

    def to_text(self) -> str:
        if self.precedence == 0:
            template = f"{self.name}({', '.join(['{}'] * self.arity)})"
        elif self.precedence == 1:
            template = f"{{}} {self.name} {{}}"
        else:
            template = f"{{}}{self.name}{{}}"
        return self.format_template(template, [operand.to_text() for operand in self.args])

    def format_template(self, template: str, operand_texts: Sequence[str]) -> str:
        """Fill a template of the operator table, adding the parentheses that preserve the tree's structure."""
        if self.precedence:
            operand_texts = [
                f"({text})" if self._needs_parentheses(index) else text for index, text in enumerate(operand_texts)
            ]
        if self.variadic:
            separator = template.format("", "") if self.precedence else ", "
            operand_texts = [operand_texts[0], separator.join(operand_texts[1:])]
        return template.format(*operand_texts)

    def _needs_parentheses(self, operand_index: int) -> bool:
        operand = self.args[operand_index]
        if isinstance(operand, Constant):
            return operand_index > 0 and operand.value < 0
        if not isinstance(operand, Operator) or not operand.precedence:
            return False
        if operand.precedence == self.precedence:
            return operand_index > 0 or (self.variadic and type(operand) is type(self))
        return operand.precedence < self.precedence


def _is_convertible_to_formula(expression: sympy.Expr) -> bool:
    if isinstance(expression, Formula) or expression.is_Float:
        return True
    return bool(expression.is_Integer and abs(expression) < MAX_INTEGER_CONSTANT)


def _convert_unless_piecewise(expression: sympy.Expr) -> sympy.Expr:
    """Convert to native nodes unless those hold a Piecewise, whose branches SymPy would expand inside a condition."""
    if not isinstance(expression, Formula) or expression.doit().has(sympy.Piecewise):
        return expression
    return expression.doit()


def cache_on_node[T](function: Callable[[Formula], T]) -> Callable[[Formula], T]:
    """Cache a function of one node in the node's `__dict__`, so that the result has the node's lifetime."""
    cache_key = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def get_cached_result(node: Formula) -> Any:
        cache = node.__dict__
        if cache_key not in cache:
            result = function(node)
            cache[cache_key] = _SAME_NODE if result is node else result
        result = cache[cache_key]
        return node if result is _SAME_NODE else result

    return get_cached_result


def get_subtree(formula: Formula, path: NodePath) -> Formula | None:
    """Return the node at `path`, or None if `formula` has no such path."""
    for operand_index in path:
        if operand_index >= len(formula.args):
            return None
        formula = formula.args[operand_index]
    return formula


def replace_subtree(formula: Formula, path: NodePath, replacement: Formula) -> Formula:
    """Return `formula` with `replacement` at `path`."""
    if not path:
        return replacement
    operands = list(formula.args)
    operands[path[0]] = replace_subtree(operands[path[0]], path[1:], replacement)
    return type(formula)(*operands)


def iterate_subtrees(formula: Formula, path: NodePath = ()) -> Iterator[tuple[NodePath, Formula]]:
    """Yield the path and the node of every subtree, in pre-order. `path` is that of `formula` itself."""
    yield path, formula
    for index, operand in enumerate(formula.args):
        yield from iterate_subtrees(operand, (*path, index))


def remap_terminals(formula: Formula, new_indices: Mapping[int, int]) -> Formula:
    """Replace each terminal i with the terminal `new_indices[i]`, or with 0 if i is not a key."""

    def remap_leaf(leaf: Formula) -> Formula:
        if not isinstance(leaf, Difference):
            return leaf
        return Difference(new_indices[leaf.index]) if leaf.index in new_indices else Constant(0)

    if all(new_indices.get(index) == index for index in formula.columns):
        return formula
    return formula.map_leaves(remap_leaf)


def restrict_to_columns(formula: Formula, columns: Sequence[int]) -> Formula:
    """Return the formula for a table that holds only `columns`, in that order."""
    return remap_terminals(formula, {column: index for index, column in enumerate(columns)})


def format_exact_number(value: float) -> str:
    """Return the shortest text that parses back to `value`, without a trailing ".0"."""
    return repr(value).removesuffix(".0")


def round_to_digits(value: float, digits: int) -> float:
    """Round `value` to `digits` significant digits, unless the result would overflow."""
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else value


def round_all_constants(formula: Formula, digits: int) -> Formula:
    """Round every constant of `formula` to `digits` significant digits."""

    def round_leaf(leaf: Formula) -> Formula:
        return Constant(round_to_digits(leaf.value, digits)) if isinstance(leaf, Constant) else leaf

    return formula.map_leaves(round_leaf)
