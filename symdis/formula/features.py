"""Features, the functions of one row whose differences a formula takes, and their evaluation on tables.

Tables are float64 arrays of shape (n_rows, n_features), with categories as codes and NaN for a missing value. A feature
of a missing value is missing, unless its group imputes it. On a complete row every feature is defined.
"""

import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from symdis.formula.feature_functions import (
    center_rows,
    clip_columns,
    compute_axes,
    compute_indicators,
    compute_logarithms,
    compute_shares,
    compute_square_roots,
    concatenate_blocks,
    fill_missing_members,
    normalize_rows,
    take_columns,
)

DEFAULT_LOG_FLOOR = sys.float_info.min
MAX_BLOCK_CELLS = 1 << 16  # of the widest intermediate block, to stay in the cache
MIN_BLOCK_ROWS = 16

_interned_groups: WeakValueDictionary[tuple[Any, ...], Group] = WeakValueDictionary()
_intern_lock = threading.Lock()


class Feature:
    """A number that is computed from one row. Features are immutable, and equal if their fields are."""

    name: ClassVar[str]  # in the grammar
    numpy: ClassVar[Callable[..., np.ndarray]]  # computes a block of features of this type
    parameters: ClassVar[tuple[str, ...]] = ()  # the fields that `numpy` takes, each as an array over the block

    @property
    def source(self) -> Feature | Group:
        """The direct input of the feature."""
        raise NotImplementedError

    @property
    def columns(self) -> frozenset[int]:
        """The indices of the input columns that the feature reads."""
        return self.source.columns


def _validate_member_values(parameter_name: str, values: ArrayLike, member_count: int) -> tuple[float, ...]:
    array = np.asarray(values, dtype=np.float64)
    if array.shape != (member_count,) or not np.isfinite(array).all():
        raise ValueError(f"{parameter_name} must be {member_count} finite number(s), one per member of the group.")
    return tuple(array.tolist())


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """The inputs, or members, of an `Axis` or a `Relative` feature.

    Parameters
    ----------
    features : sequence of Feature
    fill_values : sequence of float, default=()
        The value to impute for each member where it is missing. Empty for no imputation.
    spreads : sequence of float, default=()
        The members' standard deviations, which rank the members of an axis by influence. May be empty.
    """

    features: tuple[Feature, ...]
    fill_values: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        attributes = vars(self)
        features = attributes["features"] = tuple(self.features)
        if not features or not all(isinstance(member, Feature) for member in features):
            raise ValueError("features must be a non-empty sequence of Feature objects.")
        for name in ("fill_values", "spreads"):
            values = attributes[name]
            attributes[name] = _validate_member_values(name, values, len(features)) if len(values) else ()
        # Thousands of features may share a group, so equality and hashing use the identity of an interned instance.
        with _intern_lock:
            attributes["_interned"] = _interned_groups.setdefault((features, self.fill_values, self.spreads), self)

    @cached_property
    def columns(self) -> frozenset[int]:
        """The indices of the input columns that the members read."""
        return collect_columns(self.features)

    def __len__(self) -> int:
        return len(self.features)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and vars(self)["_interned"] is vars(other)["_interned"]

    def __hash__(self) -> int:
        return id(vars(self)["_interned"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self.features, self.fill_values, self.spreads)

    def __repr__(self) -> str:
        return f"<Group of {len(self)}>"


@dataclass(frozen=True)
class Value(Feature):
    """The untransformed input column with the index `column`."""

    column: int

    def __post_init__(self) -> None:
        vars(self)["column"] = operator.index(self.column)

    @property
    def columns(self) -> frozenset[int]:
        return frozenset((self.column,))


@dataclass(frozen=True)
class Level(Feature):
    """1 where the categorical `column` has the level with this `code`, and 0 where it has any other."""

    name = "level"
    numpy = staticmethod(compute_indicators)
    parameters = ("code",)

    column: int
    code: int

    def __post_init__(self) -> None:
        vars(self).update(column=operator.index(self.column), code=operator.index(self.code))

    @property
    def source(self) -> Feature:
        return Value(self.column)


@dataclass(frozen=True)
class Transformed(Feature):
    """A function of one other feature."""

    feature: Feature

    @property
    def source(self) -> Feature:
        return self.feature


@dataclass(frozen=True)
class Log(Transformed):
    """log(max(feature + shift, floor))"""

    name = "log"
    numpy = staticmethod(compute_logarithms)
    parameters = ("shift", "floor")

    shift: float = 0.0
    floor: float = DEFAULT_LOG_FLOOR

    def __post_init__(self) -> None:
        vars(self).update(shift=float(self.shift), floor=float(self.floor))
        if not (math.isfinite(self.shift) and 0 < self.floor < math.inf):
            raise ValueError(
                f"A logarithm needs a finite shift and a finite floor above 0; got {self.shift} and {self.floor}."
            )


@dataclass(frozen=True)
class Sqrt(Transformed):
    """sqrt(max(feature, 0))"""

    name = "sqrt"
    numpy = staticmethod(compute_square_roots)


@dataclass(frozen=True)
class Clip(Transformed):
    """min(max(feature, low), high). A bound may be infinite."""

    name = "clip"
    numpy = staticmethod(clip_columns)
    parameters = ("low", "high")

    low: float
    high: float

    def __post_init__(self) -> None:
        vars(self).update(low=float(self.low), high=float(self.high))
        if not (self.low <= self.high and self.low < math.inf and self.high > -math.inf):
            raise ValueError(f"No number lies between the bounds low={self.low} and high={self.high}.")


@dataclass(frozen=True)
class Relative(Feature):
    """The member `index` of `group`, relative to all members in the same row."""

    group: Group
    index: int

    def __post_init__(self) -> None:
        vars(self)["index"] = operator.index(self.index)
        if not 0 <= self.index < len(self.group):
            raise ValueError(f"The indices of the group's members are 0 to {len(self.group) - 1}; got {self.index}.")

    @property
    def source(self) -> Group:
        return self.group


class Share(Relative):
    """The member divided by the members' sum, or 0 where the sum is 0."""

    name = "share"
    numpy = staticmethod(compute_shares)


class Centred(Relative):
    """The member minus the members' mean."""

    name = "centred"
    numpy = staticmethod(center_rows)


class Unit(Relative):
    """The member divided by the members' Euclidean norm, or 0 where the norm is 0."""

    name = "unit"
    numpy = staticmethod(normalize_rows)


@dataclass(frozen=True)
class Axis(Feature):
    """A linear projection: the sum of the members of `group` times `weights`, plus `offset`."""

    name = "axis"
    numpy = staticmethod(compute_axes)
    parameters = ("weights", "offset")

    group: Group
    weights: tuple[float, ...]
    offset: float = 0.0

    def __post_init__(self) -> None:
        weights = _validate_member_values("weights", self.weights, len(self.group))
        vars(self).update(weights=weights, offset=float(self.offset))
        if not math.isfinite(self.offset):
            raise ValueError(f"offset must be finite; got {self.offset}.")

    @property
    def source(self) -> Group:
        return self.group


def collect_columns(features: Iterable[Feature]) -> frozenset[int]:
    """Return the indices of the input columns that any of `features` reads."""
    return frozenset().union(*{feature.columns for feature in features})


def collect_unimputed_columns(features: Iterable[Feature]) -> set[int]:
    """Return the indices of the input columns in which a missing value makes one of `features` missing."""
    dependencies = collect_dependencies(features, stop_at_imputation=True)
    return {dependency.column for dependency in dependencies if isinstance(dependency, Value)}


def collect_dependencies(features: Iterable[Feature], *, stop_at_imputation: bool = False) -> list[Feature | Group]:
    """Return `features` and their transitive inputs, each once, with inputs before the nodes that use them.

    With `stop_at_imputation`, do not descend into a group that has `fill_values`.
    """
    visited: dict[Feature | Group, None] = {}  # an ordered set

    def visit_node(node: Feature | Group) -> None:
        if node in visited:
            return
        if not (stop_at_imputation and isinstance(node, Group) and node.fill_values):
            for source in get_inputs(node):
                visit_node(source)
        visited[node] = None

    for feature in features:
        visit_node(feature)
    return list(visited)


def get_inputs(node: Feature | Group) -> Sequence[Feature | Group]:
    """Return the direct inputs of `node`."""
    if isinstance(node, Group):
        return node.features
    return () if isinstance(node, Value) else (node.source,)


class Step(NamedTuple):
    """One array operation of `Coordinates`. Block 0 holds the input columns, and block n is the output of step n."""

    function: Callable[..., np.ndarray]
    input_blocks: tuple[int, ...]
    parameters: dict[str, np.ndarray]


class Coordinates:
    """A vectorized evaluator of `features`. Those of the same type and group are computed in one step, as a block."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.columns = np.array(sorted(collect_columns(features)), dtype=np.intp)
        self.steps: list[Step] = []
        self._column_counts = [len(self.columns)]  # of each block
        self._block_by_group: dict[Group, int] = {}
        self.output_block = self._add_features(features) if features else 0
        self.rows_per_block = max(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // max(1, *self._column_counts))

    def __call__(self, values: Any) -> np.ndarray:
        """Evaluate the features on a dense or sparse table. Return shape (n_rows, len(features))."""
        is_sparse = hasattr(values, "tocsr")
        values = values.tocsr()[:, self.columns] if is_sparse else np.asarray(values)
        out = np.empty((values.shape[0], self._column_counts[self.output_block]))
        with np.errstate(all="ignore"):
            for start in range(0, len(out), self.rows_per_block):
                stop = start + self.rows_per_block
                rows = values[start:stop]
                rows = rows.toarray() if is_sparse else rows.take(self.columns, axis=1)
                blocks = [np.ascontiguousarray(rows, dtype=np.float64)]
                for function, input_blocks, parameters in self.steps:
                    blocks.append(function(*(blocks[index] for index in input_blocks), **parameters))
                out[start:stop] = blocks[self.output_block]
        return out

    # Each of these methods appends the steps that it needs, and returns the index of the block that holds its result.

    def _add_step(
        self, function: Callable[..., np.ndarray], input_blocks: Sequence[int], column_count: int, **parameters: Any
    ) -> int:
        arrays = {name: np.array(values) for name, values in parameters.items()}
        self.steps.append(Step(function, tuple(input_blocks), arrays))
        self._column_counts.append(column_count)
        return len(self.steps)

    def _add_selection(self, block: int, indices: Sequence[int] | np.ndarray) -> int:
        if np.array_equal(indices, np.arange(self._column_counts[block])):
            return block
        return self._add_step(take_columns, [block], len(indices), indices=indices)

    def _add_features(self, features: Sequence[Feature]) -> int:
        batches: dict[tuple[type, Group | None], list[int]] = {}
        for index, feature in enumerate(features):
            group = feature.group if isinstance(feature, (Axis, Relative)) else None
            batches.setdefault((type(feature), group), []).append(index)
        blocks = [self._add_batch([features[index] for index in indices]) for indices in batches.values()]
        if len(blocks) == 1:
            return blocks[0]
        concatenated_block = self._add_step(concatenate_blocks, blocks, len(features))
        original_order = np.argsort(np.concatenate(list(batches.values())))
        return self._add_selection(concatenated_block, original_order)

    def _add_batch(self, features: list[Any]) -> int:
        """Add `features`, which all have the same type and group."""
        first = features[0]
        feature_type = type(first)
        if isinstance(first, Value):
            return self._add_selection(0, np.searchsorted(self.columns, [feature.column for feature in features]))
        if isinstance(first, Relative):
            members_block = self._add_step(feature_type.numpy, [self._add_group(first.group)], len(first.group))
            return self._add_selection(members_block, [feature.index for feature in features])
        if isinstance(first, Axis):
            input_block = self._add_group(first.group)
        else:
            input_block = self._add_features([feature.source for feature in features])
        parameters = {name: list(map(operator.attrgetter(name), features)) for name in feature_type.parameters}
        return self._add_step(feature_type.numpy, [input_block], len(features), **parameters)

    def _add_group(self, group: Group) -> int:
        if group not in self._block_by_group:
            block = self._add_features(group.features)
            if group.fill_values:
                block = self._add_step(fill_missing_members, [block], len(group), fill_values=group.fill_values)
            self._block_by_group[group] = block
        return self._block_by_group[group]


def evaluate_features(features: Sequence[Feature], values: Any) -> np.ndarray:
    """Evaluate `features` on a dense or sparse table. For repeated calls, reuse a `Coordinates` instead."""
    return Coordinates(features)(values)
