"""Remove the stored effects of nuisance columns from a table's values. `data.effects` estimates them.

This file is copied into exported modules after `data.reading`, so it is ASCII and runs on Python 3.10 with NumPy alone.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdis.data.reading import Column, read_values

_ADJUSTMENT_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class Nuisance:
    """A column in `adjust_for`. Its effect on another column is a lookup table.

    The table has an entry for each level or knot, and a last entry for a missing value or an unseen level. It is
    interpolated linearly between knots, and is constant beyond the outer ones.
    """

    index: int
    column: Column  # how it is read; the schema lists it as excluded
    knots: tuple[float, ...] = ()  # of a numeric column, in ascending order

    def __post_init__(self) -> None:
        if not (np.diff(self.knots) > 0).all():
            raise ValueError(f"knots must be in ascending order; got {self.knots}.")

    @property
    def entry_count(self) -> int:
        return 1 + len(self.knots or self.column.levels)

    def locate_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the entry index of each encoded value, and the interpolation weight of the next entry."""
        last_index = self.entry_count - 1
        if not self.knots:
            return np.fmin(values, last_index).astype(int), np.zeros(len(values))
        knots = np.array(self.knots)
        is_missing = np.isnan(values)
        clipped = np.fmin(np.fmax(values, knots[0]), knots[-1])
        indices = np.searchsorted(knots, clipped, side="right") - 1
        weights = (clipped - knots[indices]) / np.append(np.diff(knots), 1.0)[indices]
        return np.where(is_missing, last_index, indices), weights


@dataclass(frozen=True)
class Effect:
    """The adjustment of column `index`: x becomes (x - origin - shift) / scale + origin.

    `shift` is the sum of the lookups in `shifts`, and `scale` is the product of those in `scales`. Each of the two has
    one lookup table for each nuisance column, or is empty.
    """

    index: int
    origin: float = 0.0
    shifts: tuple[tuple[float, ...], ...] = ()
    scales: tuple[tuple[float, ...], ...] = ()
    has_floor: bool = False  # a result below `origin` becomes `origin`, so that zero counts stay equal


@dataclass(frozen=True)
class Adjustment:
    """The nuisance columns, and their effect on each column that has one."""

    nuisances: tuple[Nuisance, ...] = ()
    effects: tuple[Effect, ...] = ()

    def __post_init__(self) -> None:
        entry_counts = [nuisance.entry_count for nuisance in self.nuisances]
        for effect in self.effects:
            if any(tables and list(map(len, tables)) != entry_counts for tables in (effect.shifts, effect.scales)):
                raise ValueError(f"The lookup tables of column {effect.index} must have the lengths {entry_counts}.")
            if not all(scale > 0 for table in effect.scales for scale in table):
                raise ValueError(f"The scales of column {effect.index} must be above 0.")

    def __bool__(self) -> bool:
        return bool(self.nuisances)

    @property
    def nuisance_indices(self) -> list[int]:
        return [nuisance.index for nuisance in self.nuisances]

    def validate_indices(self, column_count: int) -> None:
        """Raise ValueError unless the nuisance and adjusted columns are distinct columns of a table of this width."""
        indices = [*self.nuisance_indices, *(effect.index for effect in self.effects)]
        if len(set(indices)) < len(indices) or not all(0 <= index < column_count for index in indices):
            raise ValueError(f"adjustment must refer to distinct columns from 0 to {column_count - 1}.")

    def list_required_columns(self, column_indices: Collection[int]) -> list[int]:
        """Return the sorted `column_indices`, with the nuisance columns if one of them has an effect."""
        return sorted({*column_indices, *self.select_columns(column_indices).nuisance_indices})

    def select_columns(self, column_indices: Collection[int]) -> "Adjustment":
        """Return the adjustment of `column_indices` alone. It is empty if none of them has an effect."""
        selected_indices = set(column_indices) if self.effects else set()
        effects = tuple(effect for effect in self.effects if effect.index in selected_indices)
        return Adjustment(self.nuisances if effects else (), effects)

    def restore_nuisance_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Return `columns` with the nuisance columns as they are read, instead of as excluded."""
        restored = list(columns)
        for nuisance in self.nuisances:
            restored[nuisance.index] = nuisance.column
        return restored

    def read_values(
        self, columns: Sequence[Column], column_indices: Sequence[int], X: Any, Y: Any = None
    ) -> list[np.ndarray]:
        """Return the result of the function `read_values`, with the effects removed."""
        adjustment = self.select_columns(column_indices)
        if not adjustment:
            return read_values(columns, column_indices, X, Y)
        required_indices = adjustment.list_required_columns(column_indices)
        tables = read_values(self.restore_nuisance_columns(columns), required_indices, X, Y)
        return [adjustment.remove_effects(values) for values in tables]

    def remove_effects(self, values: np.ndarray) -> np.ndarray:
        """Return an adjusted copy of the encoded `values` (n_rows, n_columns), with 0 in the nuisance columns."""
        indices = np.array([effect.index for effect in self.effects], int)
        origins = np.array([effect.origin for effect in self.effects])
        floors = np.array([0.0 if effect.has_floor else -np.inf for effect in self.effects])
        shift_tables = self._stack_tables([effect.shifts for effect in self.effects], 0.0)
        scale_tables = self._stack_tables([effect.scales for effect in self.effects], 1.0)
        adjusted = values.copy()
        block_size = 1 + _ADJUSTMENT_BLOCK_CELLS // values.shape[1]
        for start in range(0, len(values), block_size):
            block = adjusted[start : start + block_size]
            result = block.take(indices, axis=1) - origins
            locations = [nuisance.locate_values(block[:, nuisance.index]) for nuisance in self.nuisances]
            for table, location in zip(shift_tables, locations, strict=True):
                result -= interpolate_table(table, *location)
            np.maximum(result, floors, out=result)
            for table, location in zip(scale_tables, locations, strict=True):
                result /= interpolate_table(table, *location)
            block[:, indices] = result + origins
        adjusted[:, self.nuisance_indices] = 0
        return adjusted

    def _stack_tables(self, tables_by_effect: Sequence[Sequence[Sequence[float]]], default: float) -> list[np.ndarray]:
        """Return an array of shape (entry_count, n_effects) for each nuisance column."""
        default_tables = [(default,) * nuisance.entry_count for nuisance in self.nuisances]
        complete_tables = [tables or default_tables for tables in tables_by_effect]
        return [np.array(tables).T.copy() for tables in zip(*complete_tables, strict=True)]


NO_ADJUSTMENT = Adjustment()


def interpolate_table(table: np.ndarray, entry_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Look up the output of `Nuisance.locate_values` in each column of `table` (entry_count, n_columns)."""
    entries = table[entry_indices]
    if weights.any():
        entries += weights[:, None] * np.diff(table, axis=0, append=table[-1:])[entry_indices]
    return entries
