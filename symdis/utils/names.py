"""Name output columns so that they collide with no input column."""

from collections.abc import Iterable
from itertools import count


def find_unused_name(base_name: str, names: Iterable[str]) -> str:
    """Return the first of `base_name`, `base_name`_2, `base_name`_3, ... that is not among `names`, ignoring case."""
    used_names = {name.lower() for name in names}
    candidates = (f"{base_name}_{suffix}" if suffix > 1 else base_name for suffix in count(1))
    return next(name for name in candidates if name.lower() not in used_names)
