"""The metric properties of a formula, as `Dissimilarity.properties` returns them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

_PSEUDOMETRIC_PROPERTIES = ("non_negativity", "identity", "symmetry", "triangle_inequality")


@dataclass(frozen=True, eq=False)
class PropertyResult:
    """What is known of one property.

    Attributes
    ----------
    status : {"proved", "refuted", "unknown"}
    reason : str
        The argument, or the values at the witness.
    witness : tuple of ndarray of shape (n_features,), or None
        The rows x and y that refute the property; for the triangle inequality, x, y and z with
        d(x, z) > d(x, y) + d(y, z). A category whose levels are known holds their text.
    """

    status: Literal["proved", "refuted", "unknown"]
    reason: str
    witness: tuple[np.ndarray, ...] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Properties(Mapping[str, PropertyResult]):
    """A `PropertyResult` for each of non_negativity, identity, positivity, symmetry and triangle_inequality.

    Attributes
    ----------
    notes : tuple of str
        What limits the results, such as a rule for missing values.
    triangle_failure_rate : float or None
        With data: the fraction of triples of rows in which one side is longer than the other two together.
    """

    results: dict[str, PropertyResult]
    notes: tuple[str, ...] = ()
    triangle_failure_rate: float | None = None

    def __getitem__(self, name: str) -> PropertyResult:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def verdict(self) -> Literal["metric", "pseudometric", "neither", "unknown"]:
        """The strongest class proved, "neither" if both are refuted, or else "unknown"."""
        if self._list_by_status("refuted"):
            return "neither"
        if self._list_by_status("unknown"):
            return "unknown"
        return "metric" if self["positivity"].status == "proved" else "pseudometric"

    @property
    def summary(self) -> str:
        """The metric class as one line."""
        if self.verdict == "metric":
            return "A metric."
        if self.verdict == "neither":
            return f"Neither a metric nor a pseudometric; refuted: {', '.join(self._list_by_status('refuted'))}."
        if self.verdict == "unknown":
            return f"Not known to be a pseudometric; undecided: {', '.join(self._list_by_status('unknown'))}."
        if self["positivity"].status == "refuted":
            return "A pseudometric: rows that differ can be at distance 0."
        return "A pseudometric, and possibly a metric."

    def __repr__(self) -> str:
        lines = [f"  {name:<20} {result.status:<8} {result.reason}" for name, result in self.items()]
        if self.triangle_failure_rate is not None:
            percentage = f"{100 * self.triangle_failure_rate:.3g}%"
            lines.append(f"On the data, the triangle inequality fails in {percentage} of the triples checked.")
        return "\n".join([self.summary, *lines, *self.notes])

    def _list_by_status(self, status: str) -> list[str]:
        return [name.replace("_", " ") for name in _PSEUDOMETRIC_PROPERTIES if self[name].status == status]
