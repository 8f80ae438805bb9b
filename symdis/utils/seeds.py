"""Convert a `random_state` parameter to an integer seed."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

SEED_LIMIT = 2**31  # exclusive


def resolve_seed(random_state: int | np.random.Generator | np.random.RandomState | None) -> int:
    """Return `random_state` if it is an integer, and otherwise a seed that is drawn from it."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(SEED_LIMIT))
    generator = check_random_state(random_state)  # also validates an integer's range
    return int(random_state) if isinstance(random_state, Integral) else int(generator.randint(SEED_LIMIT))
