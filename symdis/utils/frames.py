"""Return a Polars data frame to a caller who passed one. Polars is no dependency, so only then is it imported."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

import pandas as pd
lazy import polars as pl


def is_polars_input(X: Any) -> bool:
    """Return whether `X`, or the first table in the list or dict `X`, is a Polars data frame."""
    if isinstance(X, Mapping | list | tuple):
        X = next(iter(X.values() if isinstance(X, Mapping) else X), None)
    return any(base.__module__ == "polars.dataframe.frame" for base in type(X).__mro__)


def convert_to_polars(frame: pd.DataFrame) -> Any:
    """Return `frame` as a Polars data frame. A named index becomes its first column, and NaN becomes null."""
    return pl.from_pandas(frame.reset_index(drop=frame.index.name is None))


def preserve_polars[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a `method(self, X, ...)` that returns a pandas data frame, to convert it if `X` is Polars input."""

    @wraps(method)
    def call_method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        frame = method(self, X, *args, **kwargs)
        return convert_to_polars(frame) if is_polars_input(X) else frame

    return cast(Method, call_method)
