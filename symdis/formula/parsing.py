"""Parse a formula and its features from text, and format them exactly. The text is never executed."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from symdis.data.reading import normalize_string
from symdis.formula.features import (
    DEFAULT_LOG_FLOOR,
    Axis,
    Centred,
    Clip,
    Feature,
    Group,
    Level,
    Log,
    Relative,
    Share,
    Sqrt,
    Unit,
    Value,
    collect_columns,
    collect_dependencies,
)
from symdis.formula.nodes import Constant, Difference, Formula, format_exact_number, remap_terminals
from symdis.formula.operators import OPERATORS, Multiply
from symdis.utils.messages import suggest_close_match

type Levels = Mapping[int, Sequence[str]]  # the levels of categorical columns, by column index

MAX_LENGTH = 1_000_000  # characters before `where`
MAX_DEPTH = 100
MAX_QUOTED_LENGTH = 40  # characters of a token in an error message

_TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[A-Za-z_]\w*)"
    r'|(?P<number_list>\[[-+\d.eE,\s]*+\])|(?P<string>"(?:[^"\\]|\\.)*+")|(?P<symbol>\*\*|\S)',
    re.ASCII,
)
_END_OF_INPUT = ""  # the text of the last token
_FEATURE_TYPES: dict[str, type[Feature]] = {
    feature_type.name: feature_type for feature_type in (Log, Sqrt, Clip, Level, Share, Centred, Unit, Axis)
}
_FUNCTION_NAMES = [name for name, operator in OPERATORS.items() if not operator.precedence]
_MAX_PRECEDENCE = max(operator.precedence for operator in OPERATORS.values())


class FormulaError(ValueError):
    """A syntax error in a formula. `position` is the 0-based index of the character."""

    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause, position)
        self.cause = cause
        self.position = position

    def __str__(self) -> str:
        return f"Cannot read the formula at character {self.position + 1}: {self.cause}"


class ParseResult(NamedTuple):
    formula: Formula
    n_features: int
    derived: tuple[Feature, ...]  # the features of the terminals with index `n_features` and above
    levels: dict[int, tuple[str, ...]]


def parse_with_features(text: str, n_features: int | None = None, levels: Levels | None = None) -> ParseResult:
    """Parse a formula whose terminals may be features.

    Parameters
    ----------
    text : str
    n_features : int, optional
        The number of input columns; a larger index is an error. By default, the minimum that the formula needs.
    levels : mapping of int to sequence of str, optional
        The known levels of categorical columns; any other level of those columns is an error.
    """
    if len(text) > MAX_LENGTH and "where" not in text[:MAX_LENGTH]:
        raise FormulaError(f"it is longer than {MAX_LENGTH:,} characters.", MAX_LENGTH)
    parser = _Parser(text, n_features, levels or {})
    formula = parser.parse_formula()
    derived = tuple(parser.derived_indices)
    if n_features is None:
        n_features = max([0, *formula.columns, *collect_columns(derived)]) + 1
    new_indices = {index: index if index >= 0 else n_features + ~index for index in formula.columns}
    parsed_levels = {column: tuple(column_levels) for column, column_levels in parser.levels.items()}
    return ParseResult(remap_terminals(formula, new_indices), n_features, derived, parsed_levels)


def parse(text: str, n_features: int | None = None) -> Formula:
    """Parse a formula whose terminals are all of the form d0, d1, ..., with indices below `n_features` if passed."""
    result = parse_with_features(text, n_features)
    if result.derived:
        raise FormulaError("only the terminals d0, d1, ... are allowed here, not features.", text.index("["))
    return result.formula


def format_exact_text(formula: Formula, derived: Mapping[int, Feature], levels: Levels) -> str:
    """Return the text that parses back to `formula`. `derived` maps a terminal's index to its feature."""
    names: dict[Feature | Group, str] = {}

    def format_node(node: Feature | Group) -> str:
        match node:
            case Axis() | Group() if node in names:
                return names[node]
            case Value(column):
                return f"x{column}"
            case Group(features, fill_values, spreads):
                arguments = [f"[{', '.join(map(format_node, features))}]"]
                if fill_values or spreads:
                    arguments.append(_format_number_list(fill_values))
                if spreads:
                    arguments.append(_format_number_list(spreads))
                return f"group({', '.join(arguments)})"
        arguments = [format_node(node.source)]
        match node:
            case Level(column, code):
                arguments.append(json.dumps(levels[column][code]))
            case Log(_, shift, floor):
                if shift != 0:
                    arguments[0] += f" {'-' if shift < 0 else '+'} {format_exact_number(abs(shift))}"
                if floor != DEFAULT_LOG_FLOOR:
                    arguments.append(format_exact_number(floor))
            case Clip(_, low, high):
                arguments += [format_exact_number(low), format_exact_number(high)]
            case Relative(_, member_index):
                arguments.append(str(member_index))
            case Axis(_, weights, offset):
                arguments.append(_format_number_list(weights))
                if offset != 0:
                    arguments.append(format_exact_number(offset))
        return f"{node.name}({', '.join(arguments)})"

    definitions = []
    prefix_counts: Counter[str] = Counter()
    for dependency in collect_dependencies(derived.values()):
        if isinstance(dependency, Axis | Group):
            definition = format_node(dependency)
            prefix = "axis" if isinstance(dependency, Axis) else "group"
            prefix_counts[prefix] += 1
            names[dependency] = f"{prefix}{prefix_counts[prefix]}"
            definitions.append(f"{names[dependency]} = {definition}")
    terminal_texts = {f"d{index}": f"d[{format_node(feature)}]" for index, feature in derived.items()}
    text = re.sub(r"\bd\d+", lambda match: terminal_texts.get(match[0], match[0]), formula.to_text())
    if definitions:
        text += "\nwhere " + ";\n      ".join(definitions)
    return text


def _format_number_list(values: Sequence[float]) -> str:
    return f"[{', '.join(map(format_exact_number, values))}]"


def _quote_text(text: str) -> str:
    return repr(text[:MAX_QUOTED_LENGTH])


class _Token(NamedTuple):
    type: str | None  # a group name of _TOKEN_PATTERN, or "end"
    text: str
    position: int


class _Parser:
    """A recursive-descent parser. Python's own parser overflows on a sum over thousands of columns.

    The column count may be known only after parsing, so derived feature i is the terminal ~i until then.
    """

    def __init__(self, text: str, n_features: int | None, levels: Levels) -> None:
        tokens = [_Token(match.lastgroup, match.group(), match.start()) for match in _TOKEN_PATTERN.finditer(text)]
        self._stack = [_Token("end", _END_OF_INPUT, len(text)), *reversed(tokens)]  # the next token is the last
        self._n_features = n_features
        self._columns_with_known_levels = {column for column in levels if levels[column]}
        self._definitions: dict[str, tuple[Feature | Group, int]] = {}  # each with its nesting depth
        self._max_feature_depth = 0
        self.levels = {column: list(column_levels) for column, column_levels in levels.items()}
        self.derived_indices: dict[Feature, int] = {}

    def parse_formula(self) -> Formula:
        """Parse the whole text: first the definitions after `where`, since the expression uses their names."""
        tokens = self._stack
        where_indices = [index for index, token in enumerate(tokens) if token.text == "where"]
        if where_indices:
            where_index = where_indices[-1]  # the first in the text
            self._stack = tokens[:where_index]
            self._parse_list(self._parse_definition, separator=";")
            self._expect_text(_END_OF_INPUT, "';' or the end")
            self._stack = [_Token("end", _END_OF_INPUT, tokens[where_index].position), *tokens[where_index + 1 :]]
        formula = self._parse_expression(depth=0)
        self._expect_text(_END_OF_INPUT, "an operator or the end")
        return formula

    # Expressions

    def _parse_expression(self, depth: int, precedence: int = 1) -> Formula:
        if precedence > _MAX_PRECEDENCE:
            return self._parse_operand(depth)
        expression = self._parse_expression(depth, precedence + 1)
        while True:
            operator = OPERATORS.get(self._stack[-1].text)
            if operator is None or operator.precedence != precedence:
                return expression
            self._stack.pop()
            operands = [expression, self._parse_expression(depth, precedence + 1)]
            while operator.variadic and self._accept_text(operator.name):
                operands.append(self._parse_expression(depth, precedence + 1))
            expression = operator(*operands)
            self._validate_depth(expression.depth)

    def _parse_operand(self, depth: int) -> Formula:
        self._validate_depth(depth)
        if self._accept_text("-"):
            operand = self._parse_operand(depth + 1)
            return Constant(-operand.value) if isinstance(operand, Constant) else Multiply(Constant(-1), operand)
        if self._accept_text("("):
            expression = self._parse_expression(depth + 1)
            self._expect_text(")", "')'")
            return expression
        if self._stack[-1].type == "number":
            return Constant(self._parse_number())
        token = self._expect_type("name", "a number, a difference such as d0, a function or '('")
        if re.fullmatch(r"d\d{1,9}", token.text):
            return Difference(self._parse_column_index(token))
        if token.text == "d" and self._accept_text("["):
            feature = self._parse_feature_or_group(Feature, depth=0)
            self._expect_text("]", "']'")
            if isinstance(feature, Value):
                return Difference(feature.column)
            return Difference(~self.derived_indices.setdefault(feature, len(self.derived_indices)))
        return self._parse_function_call(token, depth)

    def _parse_function_call(self, name: _Token, depth: int) -> Formula:
        if name.text not in _FUNCTION_NAMES:
            if name.text in _FEATURE_TYPES or name.text in self._definitions:
                suggestion = " The difference in a feature is written as d[log(x0)]."
            else:
                suggestion = suggest_close_match(name.text, _FUNCTION_NAMES)
            valid_names = f"Names are d0, d1, ... and {', '.join(_FUNCTION_NAMES)}."
            raise FormulaError(f"unknown name {_quote_text(name.text)}. {valid_names}{suggestion}", name.position)
        operator = OPERATORS[name.text]
        self._expect_text("(", f"'(' after {name.text}")
        operands = self._parse_list(lambda: self._parse_expression(depth + 1))
        self._expect_text(")", "',' or ')'")
        if len(operands) < operator.arity or (len(operands) > operator.arity and not operator.variadic):
            expected = "1 input" if operator.arity == 1 else f"{operator.arity} inputs"
            if operator.variadic:
                expected = f"at least {expected}"
            raise FormulaError(f"{name.text} takes {expected}, not {len(operands)}.", name.position)
        formula = operator(*operands)
        self._validate_depth(formula.depth)
        return formula

    # Features and groups

    def _parse_definition(self) -> None:
        name = self._expect_type("name", "a name")
        if name.text in (*_FEATURE_TYPES, "group", *self._definitions) or re.fullmatch(r"x\d+", name.text):
            raise FormulaError(f"the name {_quote_text(name.text)} is taken.", name.position)
        self._expect_text("=", "'='")
        self._max_feature_depth = 0
        node = self._parse_feature_or_group(object, depth=0)
        self._definitions[name.text] = node, self._max_feature_depth

    def _parse_feature_or_group(self, expected_type: type, depth: int) -> Any:
        name = self._expect_type("name", "a group" if expected_type is Group else "a feature such as x0 or log(x0)")
        node, definition_depth = self._definitions.get(name.text, (None, 0))
        self._max_feature_depth = max(self._max_feature_depth, depth + definition_depth)
        self._validate_depth(self._max_feature_depth)
        if re.fullmatch(r"x\d{1,9}", name.text):
            node = Value(self._parse_column_index(name))
        elif node is None:
            node = self._parse_constructor_call(name, depth + 1)
        if not isinstance(node, expected_type):
            cause = f"expected a {expected_type.__name__.lower()}, found {_quote_text(name.text)}."
            raise FormulaError(cause, name.position)
        return node

    def _parse_constructor_call(self, name: _Token, depth: int) -> Feature | Group:
        node_type = Group if name.text == "group" else _FEATURE_TYPES.get(name.text)
        if node_type is None:
            suggestion = suggest_close_match(name.text, [*_FEATURE_TYPES, "group", *self._definitions])
            valid_names = f"Features are x0, x1, ..., {', '.join(_FEATURE_TYPES)} and the names defined after 'where'."
            raise FormulaError(f"unknown name {_quote_text(name.text)}. {valid_names}{suggestion}", name.position)
        self._expect_text("(", f"'(' after {name.text}")
        arguments = self._parse_constructor_arguments(node_type, depth)
        self._expect_text(")", "')'")
        try:
            return node_type(*arguments)
        except ValueError as error:
            message = str(error)
            raise FormulaError(message[0].lower() + message[1:], name.position) from None

    def _parse_constructor_arguments(self, node_type: type, depth: int) -> list[Any]:
        def parse_required(parse_argument: Callable[[], Any]) -> Any:
            self._expect_text(",", "','")
            return parse_argument()

        def parse_optional(parse_argument: Callable[[], Any]) -> list[Any]:
            return [parse_argument()] if self._accept_text(",") else []

        if node_type is Group:
            self._expect_text("[", "a list of features")
            members = self._parse_list(lambda: self._parse_feature_or_group(Feature, depth))
            self._expect_text("]", "',' or ']'")
            return [members, *parse_optional(self._parse_number_list), *parse_optional(self._parse_number_list)]
        if node_type is Axis:
            group = self._parse_feature_or_group(Group, depth)
            return [group, parse_required(self._parse_number_list), *parse_optional(self._parse_number)]
        if issubclass(node_type, Relative):
            return [self._parse_feature_or_group(Group, depth), parse_required(self._parse_member_index)]
        if node_type is Level:
            column = self._parse_feature_or_group(Value, depth).column
            return [column, parse_required(lambda: self._parse_level_code(column))]
        feature = self._parse_feature_or_group(Feature, depth)
        if node_type is Log:
            has_shift = self._accept_text("+") or self._stack[-1].text == "-"  # a minus sign is part of the number
            shift = self._parse_number() if has_shift else 0
            return [feature, shift, *parse_optional(self._parse_number)]
        if node_type is Clip:
            return [feature, parse_required(self._parse_number), parse_required(self._parse_number)]
        return [feature]

    # Literals

    def _parse_column_index(self, token: _Token) -> int:
        """Return the index in a token such as d3 or x3."""
        prefix, index = token.text[0], int(token.text[1:])
        if self._n_features is not None and index >= self._n_features:
            raise FormulaError(f"{token.text} is past the last column, {prefix}{self._n_features - 1}.", token.position)
        return index

    def _parse_number(self) -> float:
        sign = -1 if self._accept_text("-") else 1
        if self._accept_text("inf"):
            return sign * math.inf
        token = self._expect_type("number", "a number")
        magnitude = float(token.text)
        if not math.isfinite(magnitude):
            raise FormulaError("the number is too large.", token.position)
        return sign * magnitude

    def _parse_member_index(self) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", self._stack[-1].text):
            self._raise_unexpected_token("a member's index")
        return int(self._stack.pop().text)

    def _parse_number_list(self) -> list[float]:
        token = self._expect_type("number_list", "a list of numbers")
        content = token.text[1:-1]
        if not content.strip():
            return []
        try:
            return list(map(float, content.split(",")))
        except ValueError:
            raise FormulaError("an item of the list is not a number.", token.position) from None

    def _parse_level_code(self, column: int) -> int:
        token = self._expect_type("string", "a level in double quotes")
        try:
            level = normalize_string(json.loads(token.text))
        except ValueError:
            raise FormulaError("the level must be a valid JSON string.", token.position) from None
        column_levels = self.levels.setdefault(column, [])
        if level not in column_levels:
            if column in self._columns_with_known_levels:
                suggestion = suggest_close_match(level, column_levels)
                raise FormulaError(f"x{column} has no level {_quote_text(level)}.{suggestion}", token.position)
            column_levels.append(level)
        return column_levels.index(level)

    # The token stream

    def _parse_list[T](self, parse_item: Callable[[], T], separator: str = ",") -> list[T]:
        items = [parse_item()]
        while self._accept_text(separator):
            items.append(parse_item())
        return items

    def _accept_text(self, text: str) -> bool:
        """Consume the next token if it is `text`, and return whether it was."""
        if self._stack[-1].text != text:
            return False
        self._stack.pop()
        return True

    def _expect_text(self, text: str, expected: str) -> None:
        if not self._accept_text(text):
            self._raise_unexpected_token(expected)

    def _expect_type(self, token_type: str, expected: str) -> _Token:
        if self._stack[-1].type != token_type:
            self._raise_unexpected_token(expected)
        return self._stack.pop()

    def _raise_unexpected_token(self, expected: str) -> NoReturn:
        token = self._stack[-1]
        actual = "the end" if token.text == _END_OF_INPUT else _quote_text(token.text)
        suggestion = " For a power, use square() or sqrt()." if token.text in ("**", "^") else ""
        raise FormulaError(f"expected {expected}, found {actual}.{suggestion}", token.position)

    def _validate_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise FormulaError(f"it is nested more than {MAX_DEPTH} deep.", self._stack[-1].position)
