"""The labels of a formula's terminals, and the definitions of the features that they name, for every display."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from symdis.data.adjustment import NO_ADJUSTMENT, Adjustment
from symdis.formula.features import (
    Axis,
    Clip,
    Feature,
    Group,
    Level,
    Log,
    Relative,
    Transformed,
    Value,
    collect_columns,
    collect_dependencies,
    get_inputs,
)
from symdis.formula.nodes import FLOAT64_DIGITS, Difference, Formula, format_exact_number, round_to_digits
from symdis.formula.parsing import Levels
from symdis.utils.messages import format_column_labels
from symdis.utils.validation import validate_integer

MAX_LABEL_LENGTH = 60
MAX_RUN_LENGTH = 4  # a longer run of similar terms, or of a group's members, is abridged
MAX_AXIS_TERMS = 100  # in the fullest display
MAX_MULTILINE_AXIS_TERMS = 30  # a longer axis would not fit anyway, so it gets one line
MIN_MEMBER_LIST_WIDTH = 20
RELATIVE_NAME_WIDTH = 15  # reserved on a line for a name such as "centred2(v) = "
TERM_OPERATOR_WIDTH = 4  # of " + " and "*"
TRUNCATION_SUFFIX_LENGTH = 10  # characters that truncation keeps from the end of a text

ELLIPSIS = Difference(-1)  # a placeholder for omitted terms
_RELATIVE_DEFINITIONS = {"share": "v / total", "centred": "v - mean", "unit": "v / length"}


class Definition(NamedTuple):
    """One line: `name` = the sum of `terms`, each (weight, label), and then `text`.

    Without a name, `terms` continue the previous line.
    """

    name: str
    terms: Sequence[tuple[float, str]] = ()
    text: str = ""


def truncate_middle(text: str, max_length: int | None) -> str:
    """Replace the middle of `text` with "..." if it is longer than `max_length`."""
    if max_length is None or len(text) <= max_length:
        return text
    prefix_length = max_length - TRUNCATION_SUFFIX_LENGTH - len("...")
    return f"{text[:prefix_length]}...{text[-TRUNCATION_SUFFIX_LENGTH:]}"


class Legend:
    """The labels and definitions for `terminals`, with numbers rounded to `digits` significant digits.

    The other parameters are those of `Dissimilarity`.

    Attributes
    ----------
    labels : dict of int to str
        The label of each terminal, except for input columns that have no name.
    categorical_terminals : set of int
    n_columns : int
        The number of input columns that the terminals read.
    n_definitions : int
    """

    def __init__(
        self,
        terminals: Mapping[int, Feature],
        feature_names: Sequence[str] | None,
        categorical: Collection[int],
        levels: Levels,
        cyclic: Mapping[int, float],
        digits: int,
        adjustment: Adjustment = NO_ADJUSTMENT,
    ) -> None:
        validate_integer("digits", digits, 1)
        self.digits = min(digits, FLOAT64_DIGITS)
        self.categorical_terminals = terminals.keys() & categorical
        self._terminals = terminals
        self._adjustment = adjustment
        self._column_labels = format_column_labels(feature_names) if feature_names else None
        self._level_labels = {column: format_column_labels(column_levels) for column, column_levels in levels.items()}
        self._periods = {column: period for column, period in cyclic.items() if column in terminals}

        dependencies = collect_dependencies(terminals.values())
        axes = [node for node in dependencies if isinstance(node, Axis)]
        self._axis_names = {axis: f"axis {number}" for number, axis in enumerate(axes, 1)}
        self._nested_axes = {source for node in dependencies for source in get_inputs(node) if isinstance(source, Axis)}
        self._relative_names = _name_relative_features([node for node in dependencies if isinstance(node, Relative)])

        self.labels = {
            index: self.format_label(feature)
            for index, feature in terminals.items()
            if feature_names or not isinstance(feature, Value)
        }
        self.n_columns = len(collect_columns(terminals.values()))
        self.n_definitions = len(self._axis_names) + len(self._relative_names)
        self.n_definitions += bool(self._periods) + bool(adjustment)

    def format_number(self, value: float) -> str:
        return format_exact_number(round_to_digits(value, self.digits))

    def format_label(self, feature: Feature) -> str:
        """Return a short name for `feature`, such as "log(mass + 1)" or "axis 1"."""
        return truncate_middle(self._format_full_label(feature), MAX_LABEL_LENGTH)

    def _format_full_label(self, feature: Feature | Group) -> str:
        match feature:
            case Value(column):
                return self._column_labels[column] if self._column_labels else f"x{column}"
            case Level(column, code):
                return f"({self._format_full_label(Value(column))} is {self._level_labels[column][code]})"
            case Axis():
                return self._axis_names[feature]
            case Relative(group, member_index):
                member_label = self._format_full_label(group.features[member_index])
                return f"{self._relative_names[feature.name, group]}({member_label})"
            case Log(source, shift) if shift != 0:
                sign = "-" if shift < 0 else "+"
                return f"log({self._format_full_label(source)} {sign} {self.format_number(abs(shift))})"
            case Clip(source, low, high):
                bounds = f"{self.format_number(low)}, {self.format_number(high)}"
                return f"clip({self._format_full_label(source)}, {bounds})"
            case Transformed(source):
                return f"{feature.name}({self._format_full_label(source)})"
        raise TypeError(f"Unsupported feature type: {type(feature).__name__}.")

    def abridge_formula(self, formula: Formula) -> Formula:
        """Replace the middle of each long run of similar terms over axes with `ELLIPSIS`."""
        if not self._axis_names or not formula.args:
            return formula
        if not formula.variadic:
            return type(formula)(*map(self.abridge_formula, formula.args))
        operands = []
        for _, similar_terms in groupby(formula.args, self._compute_similarity_key):
            run = list(map(self.abridge_formula, similar_terms))
            operands += run if len(run) <= MAX_RUN_LENGTH else [*run[:2], ELLIPSIS, run[-1]]
        return type(formula)(*operands)

    def _compute_similarity_key(self, term: Formula) -> object:
        """Return the node types of a term over one axis, and a unique key for any other term."""
        if len(term.columns) != 1:
            return object()
        (index,) = term.columns
        feature = self._terminals[index]
        if isinstance(feature, Relative):
            feature = feature.group.features[feature.index]
        return tuple(map(type, term.walk())) if isinstance(feature, Axis) else object()

    def build_definitions(self, width: int | None, max_lines: int | None) -> list[Definition]:
        """Return at most `max_lines` lines of about `width` characters, the first axes first. None means no limit."""
        axes = list(self._axis_names)
        notes = self._build_notes(width)
        if max_lines is not None and self.n_definitions > max_lines:
            available_lines = max_lines - 1  # one line counts the omitted definitions
            notes = notes[: max(available_lines // 2, available_lines - len(axes))]
            axes = axes[: available_lines - len(notes)]
            n_omitted = self.n_definitions - len(axes) - len(notes)
            n_omitted_axes = len(self._axis_names) - len(axes)
            noun = "axes" if n_omitted == n_omitted_axes else "definitions"
            notes.insert(0, Definition("", text=f"... and {n_omitted:,} more {noun}"))
        lines_per_axis = None if max_lines is None else (max_lines - len(notes)) // max(len(axes), 1)
        axis_lines = [line for axis in axes for line in self._build_axis_definition(axis, width, lines_per_axis)]
        return axis_lines + notes

    def _build_notes(self, width: int | None) -> list[Definition]:
        """Return one line for the adjusted columns, one for each group of relative features, and one for cycles."""
        notes = []
        if self._adjustment:
            nuisance_labels = ", ".join(self.format_label(Value(index)) for index in self._adjustment.nuisance_indices)
            columns = [Value(effect.index) for effect in self._adjustment.effects]
            text = self._format_member_list(f"columns are adjusted for {nuisance_labels}: ", columns, None)
            notes.append(Definition("", text=truncate_middle(text, width)))
        for (function_name, group), name in self._relative_names.items():
            text = self._format_member_list(f"{_RELATIVE_DEFINITIONS[function_name]} of ", group.features, width)
            notes.append(Definition(f"{name}(v)", text=text))
        if self._periods:
            periods = ", ".join(
                f"{self.format_label(Value(column))} after {self.format_number(period)}"
                for column, period in self._periods.items()
            )
            notes.append(Definition("", text=truncate_middle(f"columns wrap round: {periods}", width)))
        return notes

    def _format_member_list(self, prefix: str, members: Sequence[Feature], width: int | None) -> str:
        if len(members) <= MAX_RUN_LENGTH:
            labels = list(map(self.format_label, members))
            suffix = ""
        else:
            labels = [*map(self.format_label, members[:2]), "...", self.format_label(members[-1])]
            suffix = f" ({len(members):,} in all)"
        if width is not None:
            width = max(MIN_MEMBER_LIST_WIDTH, width - len(suffix) - RELATIVE_NAME_WIDTH)
        return truncate_middle(prefix + ", ".join(labels), width) + suffix

    def _rank_axis_terms(self, axis: Axis) -> tuple[list[tuple[float, str]], int]:
        """Return the leading terms of `axis` by |weight| × spread, as (weight, label), and the count of all terms."""
        influence = np.abs(axis.weights)
        if axis.group.spreads:
            influence *= axis.group.spreads
        order = np.argsort(-influence, kind="stable")
        member_indices = order[np.array(axis.weights)[order] != 0]
        terms = [
            (axis.weights[index], self.format_label(axis.group.features[index]))
            for index in member_indices[:MAX_AXIS_TERMS]
        ]
        # The offset cancels in a difference, unless the axis is the input of another feature.
        if (axis.offset != 0 and axis in self._nested_axes) or not terms:
            return [*terms, (axis.offset, "")], len(member_indices) + 1
        return terms, len(member_indices)

    def _build_axis_definition(self, axis: Axis, width: int | None, max_lines: int | None) -> list[Definition]:
        name = self._axis_names[axis]
        terms, n_remaining = self._rank_axis_terms(axis)
        lines: list[Definition] = []
        while terms:
            term_widths = [
                len(self.format_number(abs(weight))) + len(label) + TERM_OPERATOR_WIDTH for weight, label in terms
            ]
            end_positions = len(name) + np.cumsum(term_widths)
            is_last_line = len(lines) + 1 == max_lines or n_remaining > MAX_MULTILINE_AXIS_TERMS
            has_all_terms = len(terms) == n_remaining
            available_width = math.inf if width is None else width - 1
            if is_last_line and (not has_all_terms or end_positions[-1] > available_width):
                available_width -= len(f" + ... ({n_remaining:,} more)")
            n_shown = max(1, int(np.count_nonzero(end_positions <= available_width)))
            if not has_all_terms:
                n_shown = min(n_shown, MAX_AXIS_TERMS)  # the offset never follows omitted members
            n_remaining -= n_shown
            text = f"... ({n_remaining:,} more)" if is_last_line and n_remaining > 0 else ""
            lines.append(Definition("" if lines else name, terms[:n_shown], text))
            terms = [] if is_last_line else terms[n_shown:]
        return lines


def _name_relative_features(features: Sequence[Relative]) -> dict[tuple[str, Group], str]:
    """Name each distinct (function name, group): "share" for the first group, "share2" for the second, and so on."""
    names = {}
    group_counts: Counter[str] = Counter()
    for function_name, group in dict.fromkeys((feature.name, feature.group) for feature in features):
        group_counts[function_name] += 1
        number = group_counts[function_name]
        names[function_name, group] = function_name if number == 1 else f"{function_name}{number}"
    return names
