"""The arithmetic of `data.adjustment` as SQL text, in the same order of operations, so that the doubles are equal."""

from collections.abc import Sequence
from itertools import pairwise

from symdis.data.adjustment import Effect, Nuisance
from symdis.export.sql_arithmetic import Arithmetic, format_double, format_number


def format_adjusted_value(
    alias: str, effect: Effect, nuisances: Sequence[Nuisance], nuisance_aliases: Sequence[str], arithmetic: Arithmetic
) -> str:
    """Return the column `alias` without `effect`. It is NULL only if the column is."""

    def format_lookups(tables: Sequence[Sequence[float]]) -> list[str]:
        arguments = zip(tables, nuisances, nuisance_aliases, strict=False)
        return [_format_lookup(table, nuisance, operand, arithmetic) for table, nuisance, operand in arguments]

    origin = format_number(effect.origin)
    text = f"({' - '.join([alias, origin, *format_lookups(effect.shifts)])})"
    if effect.has_floor:
        text = f"GREATEST({text}, {format_double(0)})"
    for table, lookup in zip(effect.scales, format_lookups(effect.scales), strict=True):
        text = f"({arithmetic.bound_operand(text, [1 / min(table), 1 / max(table)])} / {lookup})"
    return f"CASE WHEN {alias} IS NOT NULL THEN {text} + {origin} END"


def _format_lookup(table: Sequence[float], nuisance: Nuisance, operand: str, arithmetic: Arithmetic) -> str:
    *entries, default = table
    if not nuisance.knots:
        cases = " ".join(f"WHEN {code} THEN {format_number(entry)}" for code, entry in enumerate(entries))
        return f"CAST(CASE {operand} {cases} ELSE {format_number(default)} END AS DOUBLE)"
    clauses = [
        f"WHEN {operand} IS NULL THEN {format_double(default)}",
        f"WHEN {operand} <= {format_number(nuisance.knots[0])} THEN {format_double(entries[0])}",
    ]
    for (start, end), (first, second) in zip(pairwise(nuisance.knots), pairwise(entries), strict=True):
        width, rise = end - start, second - first
        distance = arithmetic.bound_operand(f"({operand} - {format_number(start)})", [1 / width, rise / width])
        value = f"{format_number(first)} + {distance} / {format_number(width)} * {format_number(rise)}"
        clauses.append(f"WHEN {operand} < {format_number(end)} THEN {value}")
    return f"CASE {' '.join(clauses)} ELSE {format_double(entries[-1])} END"
