"""Display a formula as plain text: one abridged expression, and then "where axis 1 = ..."."""

import math
import re

import numpy as np

from symdis.export.legend import ELLIPSIS, Definition, Legend, truncate_middle
from symdis.formula.nodes import Formula, round_all_constants

# The limits of the default display
MAX_LINES = 12
LINE_WIDTH = 100
MAX_EXPRESSION_LENGTH = 400
MIN_DEFINITION_LINES = 3

MAX_TOKEN_LENGTH = 30  # scanned beyond a truncation point, so that no token is split

_WHERE = "where "
_INDENT = " " * len(_WHERE)


def format_formula(formula: Formula, legend: Legend, max_length: int | None, template: str = "{}") -> str:
    """Return the expression, with d[label] for each terminal, inside `template`; and then the definitions.

    The expression is truncated to about `max_length` characters. With None, nothing is abridged or truncated.
    """
    if max_length is None:
        expression = _insert_labels(round_all_constants(formula, legend.digits).to_text(), legend)
        return "\n".join([template.format(expression), *format_definitions(legend, None, None)])
    abridged_formula = round_all_constants(legend.abridge_formula(formula), legend.digits)
    expression = abridged_formula.to_text().replace(ELLIPSIS.to_text(), "...")
    if len(_insert_labels(expression, legend)) > max_length:
        expression = _truncate_expression(expression, legend, max_length)
        expression += f" [{legend.n_columns:,} columns, {formula.size:,} nodes]"
    first_line = template.format(_insert_labels(expression, legend))
    max_definition_lines = max(MAX_LINES - math.ceil(len(first_line) / LINE_WIDTH), MIN_DEFINITION_LINES)
    return "\n".join([first_line, *format_definitions(legend, LINE_WIDTH, max_definition_lines)])


def _insert_labels(expression: str, legend: Legend) -> str:
    def format_terminal(match: re.Match[str]) -> str:
        label = legend.labels.get(int(match[1]))
        return f"d[{label}]" if label else match[0]

    return re.sub(r"\bd(\d+)\b", format_terminal, expression)


def _truncate_expression(expression: str, legend: Legend, max_length: int) -> str:
    """Truncate after the last whole term that fits in `max_length` once labeled, and close the open parentheses."""
    tokens = re.findall(r"[\w.]+|.", expression[: max_length + MAX_TOKEN_LENGTH])
    end_positions = np.cumsum([len(_insert_labels(token, legend)) for token in tokens])
    prefix = "".join(tokens[: np.count_nonzero(end_positions <= max_length)])
    prefix = re.sub(r"(.*( [-+] |, )).*", r"\1", prefix, count=1)
    n_open_parentheses = prefix.count("(") - prefix.count(")")
    return prefix + "..." + ")" * n_open_parentheses


def format_definitions(legend: Legend, width: int | None, max_lines: int | None) -> list[str]:
    """Return at most `max_lines` lines of at most `width` characters. None means no limit."""
    definitions = legend.build_definitions(None if width is None else width - len(_WHERE), max_lines)
    return [
        truncate_middle((_WHERE if index == 0 else _INDENT) + _format_definition(definition, legend), width)
        for index, definition in enumerate(definitions)
    ]


def _format_definition(definition: Definition, legend: Legend) -> str:
    content = ""
    for index, (weight, label) in enumerate(definition.terms):
        term = legend.format_number(weight)
        if label:
            term += f"*{label}"
        signed_term = f" - {term[1:]}" if term.startswith("-") else f" + {term}"
        if index > 0:
            content += signed_term
        elif definition.name:
            content = term
        else:
            content = _INDENT + signed_term
    if content and definition.text:
        content += " + "
    content += definition.text
    return f"{definition.name} = {content}" if definition.name else content
