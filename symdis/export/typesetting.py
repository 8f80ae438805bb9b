"""Lay a formula out as equations that fit a line width, in LaTeX or MathML.

A long sum, maximum or minimum wraps over several lines. Any other subexpression that is too large is extracted: it is
replaced with a symbol f_1, f_2, ..., which gets its own equation. Widths are estimates, in characters.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from symdis.algebra.bounds import is_discontinuous_in
from symdis.export.legend import ELLIPSIS, TERM_OPERATOR_WIDTH, Definition, Legend
from symdis.export.native import protect_square_roots
from symdis.export.notations import Latex, Line, MathML, Notation
from symdis.formula.nodes import Constant, Difference, Formula, round_to_digits
from symdis.formula.operators import Add, Divide, IfNonneg, Multiply, Square, Subtract
from symdis.utils.validation import validate_integer

MAX_HEIGHT = 3  # fractions and cases stacked in one line
MAX_UNEXTRACTED_SIZE = 4  # nodes; a subexpression this small always stays inline
MIN_LINE_LIMIT = 4  # the smallest valid max_lines
FIXED_POINT_RANGE = 1e-4, 1e6  # other magnitudes use scientific notation

TEXT_CHARACTERS_PER_UNIT = 1.5  # letters are narrower than operators and symbols
SUBSCRIPT_SCALE = 0.75
SYMBOL_WIDTH = 2
SIGN_WIDTH = 3
COMMA_WIDTH = 2
PARENTHESES_WIDTH = 2
FUNCTION_NAME_WIDTH = 4
ELLIPSIS_WIDTH = 3
EXPONENT_WIDTH = 6
CASES_WIDTH = 12  # of the brace, "if" and "≥ 0"
OMISSION_NOTE_WIDTH = 25


def typeset_latex(
    formula: Formula, legend: Legend, width: int, max_terms: int | None, max_lines: int | None, *, unicode: bool
) -> str:
    """Return the content of a math environment. See `Dissimilarity.to_latex` for the parameters."""
    latex = Latex(unicode)
    return latex.format_lines(_Typesetter(latex, legend, width, max_terms).lay_out_formula(formula, max_lines))


def typeset_latex_document(
    formula: Formula, legend: Legend, width: int, max_lines: int | None, *, unicode: bool, has_missing_distances: bool
) -> str:
    """Return a complete LaTeX document, with every term."""
    latex = Latex(unicode)
    lines = _Typesetter(latex, legend, width, max_terms=None).lay_out_formula(formula, max_lines)
    has_categorical = bool(legend.categorical_terminals)
    return latex.format_document(lines, has_categorical=has_categorical, has_missing_distances=has_missing_distances)


def typeset_mathml(formula: Formula, legend: Legend, width: int, max_terms: int | None, max_lines: int | None) -> str:
    """Return a <math> element. See `Dissimilarity.to_latex` for the parameters."""
    mathml = MathML()
    return mathml.format_lines(_Typesetter(mathml, legend, width, max_terms).lay_out_formula(formula, max_lines))


class _Box(NamedTuple):
    markup: str
    width: int
    height: int = 1
    is_extracted: bool = False


class _Typesetter:
    """The layout state of one formula."""

    def __init__(self, notation: Notation, legend: Legend, width: int, max_terms: int | None) -> None:
        validate_integer("width", width, 1)
        validate_integer("max_terms", max_terms, 1, allow_none=True)
        self._notation = notation
        self._legend = legend
        self._width = width
        self._text_width = int(width * TEXT_CHARACTERS_PER_UNIT)
        self._max_terms = max_terms
        self._box_cache: dict[Formula, _Box] = {}
        self._extracted_symbols: dict[Formula, str] = {}
        self._extracted_equations: list[list[Line]] = []  # innermost first
        self._has_protected_division = False

    def lay_out_formula(self, formula: Formula, max_lines: int | None) -> list[Line]:
        """Return the equations and then the definitions of features, which get up to half of `max_lines`."""
        validate_integer("max_lines", max_lines, MIN_LINE_LIMIT, allow_none=True)
        formula = protect_square_roots(formula)
        if self._max_terms is not None:
            formula = self._legend.abridge_formula(formula)
        lines = self._lay_out_equation(formula)
        for equation in reversed(self._extracted_equations):
            lines += equation
        notes = [Line(None, self._notation.protected_division_note)] if self._has_protected_division else []

        max_definition_lines = None
        if max_lines is not None:
            max_equation_lines = max_lines - len(notes) - min(self._legend.n_definitions, max_lines // 2)
            if len(lines) > max_equation_lines:
                n_shown = max_equation_lines - 1
                omission_note = self._notation.format_text(f"... ({len(lines) - n_shown:,} more lines)")
                lines = [*lines[:n_shown], Line(None, omission_note)]
            max_definition_lines = max_lines - len(lines) - len(notes)
        return lines + notes + self._lay_out_definitions(max_definition_lines)

    def _lay_out_definitions(self, max_lines: int | None) -> list[Line]:
        # Either the legend truncates each definition to the width, or the complete definitions are wrapped here.
        is_complete = self._max_terms is None and max_lines is None
        definitions = self._legend.build_definitions(None if is_complete else self._text_width, max_lines)
        if definitions and definitions[0].name:
            definitions[0] = definitions[0]._replace(name=f"where {definitions[0].name}")
        wrap_width = self._text_width if is_complete else math.inf
        return [line for definition in definitions for line in self._lay_out_definition(definition, wrap_width)]

    def _lay_out_definition(self, definition: Definition, wrap_width: float) -> list[Line]:
        notation = self._notation
        boxes = []
        for index, (weight, label) in enumerate(definition.terms):
            number = self._build_number_box(abs(weight))
            if weight < 0:
                markup = notation.minus + number.markup
            elif index == 0 and definition.name:
                markup = number.markup
            else:
                markup = notation.plus + number.markup
            if label:
                markup += notation.thin_space + notation.format_text(label)
            boxes.append(_Box(markup, number.width + len(label) + TERM_OPERATOR_WIDTH))
        if definition.text:
            sign = notation.plus if boxes else ""
            boxes.append(_Box(sign + notation.format_text(definition.text), width=0))
        left_side = notation.format_text(definition.name) if definition.name else None
        return _build_lines(left_side, _wrap_boxes(boxes, wrap_width))

    def _lay_out_equation(self, node: Formula) -> list[Line]:
        box = self._get_box(node)
        if box.width <= self._width or not _is_wrappable(node):
            return [Line("", box.markup)]
        rows = _wrap_boxes(self._iterate_term_boxes(node), self._width)
        if not _is_sum(node):
            rows[0] = self._notation.call_opening_template.format(node.name) + rows[0]
            rows[-1] += self._notation.call_closing
        return _build_lines("", rows)

    def _iterate_term_boxes(self, node: Formula) -> Iterator[_Box]:
        """Yield the terms of a sum, each after its sign, or the operands of a function, each before its comma."""
        notation = self._notation
        is_sum = _is_sum(node)
        terms = _flatten_sum(node) if is_sum else [(1, operand) for operand in node.args]
        n_shown = len(terms)
        if self._max_terms is not None and len(terms) > self._max_terms + 1:
            n_shown = self._max_terms
        for index, (sign, term) in enumerate(terms[:n_shown]):
            box = self._fit_subexpression(term, self._width - SIGN_WIDTH)
            if not is_sum:
                comma = notation.comma if index + 1 < len(terms) else ""
                box = box._replace(markup=box.markup + comma, width=box.width + COMMA_WIDTH)
            elif index > 0:
                if _is_sum(term) or _starts_with_minus(term):
                    box = self._parenthesize_box(box)
                sign_markup = notation.plus if sign > 0 else notation.minus
                box = _Box(sign_markup + box.markup, box.width + SIGN_WIDTH, box.height)
            yield box
        if n_shown < len(terms):
            omission_note = notation.format_text(f"... ({len(terms) - n_shown:,} more terms)")
            yield _Box(notation.plus + omission_note if is_sum else omission_note, OMISSION_NOTE_WIDTH)

    def _fit_subexpression(self, node: Formula, max_width: int) -> _Box:
        """Return the box of `node`, or extract `node` if it is too large or was extracted elsewhere."""
        box = self._get_box(node)
        fits = (box.width <= max_width and box.height <= MAX_HEIGHT) or node.size <= MAX_UNEXTRACTED_SIZE
        if fits and node not in self._extracted_symbols:
            return box
        return self._extract_subexpression(node)

    def _extract_subexpression(self, node: Formula) -> _Box:
        if node not in self._extracted_symbols:
            first_line, *continuation_lines = self._lay_out_equation(node)
            symbol = self._notation.format_symbol("f", len(self._extracted_symbols) + 1)
            self._extracted_symbols[node] = symbol
            self._extracted_equations.append([Line(symbol, first_line.content), *continuation_lines])
        return _Box(self._extracted_symbols[node], SYMBOL_WIDTH, is_extracted=True)

    def _parenthesize_box(self, box: _Box) -> _Box:
        if box.is_extracted:
            return box
        return _Box(self._notation.parentheses_template.format(box.markup), box.width + PARENTHESES_WIDTH, box.height)

    def _get_box(self, node: Formula) -> _Box:
        if node not in self._box_cache:
            if not node.args:
                box = self._build_leaf_box(node)
            elif _is_wrappable(node):
                box = self._build_term_list_box(node)
            else:
                box = self._build_operator_box(node)
            self._box_cache[node] = box
        return self._box_cache[node]

    def _build_leaf_box(self, node: Formula) -> _Box:
        if node is ELLIPSIS:
            return _Box(self._notation.ellipsis, ELLIPSIS_WIDTH)
        if isinstance(node, Constant):
            return self._build_number_box(node.value)
        index: int = node.index
        subscript = self._legend.labels.get(index, index)
        letter = "δ" if index in self._legend.categorical_terminals else "Δ"
        width = SYMBOL_WIDTH + int(SUBSCRIPT_SCALE * len(str(subscript)))
        return _Box(self._notation.format_symbol(letter, subscript), width)

    def _build_number_box(self, value: float) -> _Box:
        digits = self._legend.digits
        value = round_to_digits(value, digits)
        is_fixed_point = value == 0 or FIXED_POINT_RANGE[0] <= abs(value) < FIXED_POINT_RANGE[1]
        text = repr(value) if is_fixed_point else f"{value:.{digits - 1}e}"
        mantissa, _, exponent = text.partition("e")
        if "." in mantissa:
            mantissa = mantissa.rstrip("0").removesuffix(".")
        if not exponent:
            return _Box(self._notation.format_number(mantissa, None), len(mantissa))
        return _Box(self._notation.format_number(mantissa, int(exponent)), len(mantissa) + EXPONENT_WIDTH)

    def _build_term_list_box(self, node: Formula) -> _Box:
        """Return a sum, maximum or minimum on one line."""
        markups, widths, heights, _ = zip(*self._iterate_term_boxes(node), strict=True)
        if _is_sum(node):
            return _Box("".join(markups), sum(widths), max(heights))
        template = self._notation.get_template(node)
        markup = template.format(markups[0].removesuffix(self._notation.comma), "".join(markups[1:]))
        return _Box(markup, sum(widths) + FUNCTION_NAME_WIDTH, max(heights))

    def _build_operator_box(self, node: Formula) -> _Box:
        notation = self._notation
        markups, widths, heights, _ = zip(*self._build_operand_boxes(node), strict=True)
        if isinstance(node, Multiply) and isinstance(node.args[0], Constant):
            if node.args[0].value == -1:
                return _Box(notation.minus + markups[1], widths[1] + 1, heights[1])
            if not isinstance(node.args[1], Constant | Multiply | Divide):
                return _Box(notation.thin_space.join(markups), sum(widths), max(heights))
        markup = notation.get_template(node).format(*markups)
        if isinstance(node, Divide):
            self._has_protected_division |= is_discontinuous_in(node, 1)
            return _Box(markup, max(widths) + 1, sum(heights))
        if isinstance(node, IfNonneg):
            return _Box(markup, max(widths[1:]) + widths[0] + CASES_WIDTH, max(heights[:2]) + heights[2])
        return _Box(markup, sum(widths) + len(widths), max(heights))

    def _build_operand_boxes(self, node: Formula) -> list[_Box]:
        """Return the operands of an operator that cannot wrap, extracting the widest until the others fit."""
        max_width = self._width - (CASES_WIDTH if isinstance(node, IfNonneg) else PARENTHESES_WIDTH)
        boxes = [self._fit_subexpression(operand, max_width) for operand in node.args]
        is_stacked = isinstance(node, Divide)
        while not is_stacked and sum(box.width for box in boxes) > max_width:
            extractable_indices = [
                index
                for index, operand in enumerate(node.args)
                if operand.size > MAX_UNEXTRACTED_SIZE and not boxes[index].is_extracted
            ]
            if not extractable_indices:
                break
            widest_index = max(extractable_indices, key=lambda index: boxes[index].width)
            boxes[widest_index] = self._extract_subexpression(node.args[widest_index])
        return [
            self._parenthesize_box(box) if _needs_parentheses(node, index) else box for index, box in enumerate(boxes)
        ]


def _wrap_boxes(boxes: Iterable[_Box], width: float) -> list[str]:
    """Join `boxes` greedily into rows of at most `width`. A box of width 0 never starts a row."""
    rows = [""]
    row_width = 0
    for box in boxes:
        if row_width > 0 and box.width > 0 and row_width + box.width > width:
            rows.append("")
            row_width = 0
        rows[-1] += box.markup
        row_width += box.width
    return rows


def _build_lines(left_side: str | None, rows: list[str]) -> list[Line]:
    return [Line(left_side, rows[0]), *(Line(None, row) for row in rows[1:])]


def _is_sum(node: Formula) -> bool:
    return isinstance(node, Add | Subtract)


def _is_wrappable(node: Formula) -> bool:
    return bool(node.args) and (node.variadic or _is_sum(node))


def _starts_with_minus(node: Formula) -> bool:
    if isinstance(node, Multiply):
        return _starts_with_minus(node.args[0])
    return isinstance(node, Constant) and node.value < 0


def _needs_parentheses(node: Formula, operand_index: int) -> bool:
    operand = node.args[operand_index]
    if isinstance(node, Square):
        return not isinstance(operand, Difference)
    if isinstance(node, Multiply):
        return _is_sum(operand) or isinstance(operand, IfNonneg) or (operand_index > 0 and _starts_with_minus(operand))
    return False


def _flatten_sum(node: Formula) -> list[tuple[int, Formula]]:
    """Return a left-nested chain of + and − as a list of (sign, term)."""
    first, *others = node.args
    leading_terms = _flatten_sum(first) if _is_sum(first) else [(1, first)]
    sign = -1 if isinstance(node, Subtract) else 1
    return leading_terms + [(sign, operand) for operand in others]
