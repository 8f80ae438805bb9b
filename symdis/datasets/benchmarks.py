"""List, download and load the public benchmark sets of catalogue.toml."""

import os
import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
lazy import pooch
lazy from scipy.io import loadmat
lazy from scipy.io.arff import loadarff

from symdis.datasets.generators import add_noise_columns
from symdis.utils.validation import validate_choice

NOISE_SEED = 1  # part of the definition of the noisy sets


@cache
def read_catalogue() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8"))


def names(*groups: str) -> list[str]:
    """List the benchmark sets in the given groups, or all of them.

    Parameters
    ----------
    *groups : {"paper", "real", "shapes", "noisy", "views-synthetic", "views-real", "multiview", "multiview-hard"}

    Examples
    --------
    >>> from symdis import datasets
    >>> datasets.names("paper")
    ['10d10c', '20d20c', '50d10c', '100d10c']
    """
    names_by_group = read_catalogue()["groups"]
    for group in groups:
        validate_choice("group", group, names_by_group)
    return list(dict.fromkeys(name for group in groups or names_by_group for name in names_by_group[group]))


def load(name: str, *, download: bool = True) -> tuple[Any, np.ndarray]:
    """Load a benchmark set.

    Files come from the directory named by the environment variable `SYMDIS_DATA`, which is never written to.
    Without it they are downloaded once to the user's cache. Either way their checksums are verified.

    Parameters
    ----------
    name : str
        One of `names()`.
    download : bool, default=True
        If false, a file that is not in the cache raises FileNotFoundError.

    Returns
    -------
    X : ndarray of shape (n_rows, n_columns)
        For the two "multiview" groups, a list of such arrays.
    y : ndarray of shape (n_rows,)
        The true clusters, numbered from 0.

    Examples
    --------
    >>> from symdis import datasets
    >>> X, y = datasets.load("wine")  # doctest: +SKIP
    """
    validate_choice("name", name, names())
    if noise_spec := read_catalogue()["noisy"].get(name):
        X, y = load(noise_spec["base"], download=download)
        return add_noise_columns(X, noise_spec["columns"], random_state=NOISE_SEED), y

    sources = read_catalogue()["sources"]
    source_name = next(key for key, source in sources.items() if name in source["sets"])
    source = sources[source_name]
    paths = [
        _fetch_file(Path(source_name, PurePosixPath(path).name), source["address"] + path, sha256, download)
        for path, sha256 in source["sets"][name].items()
    ]
    X, labels = _READERS_BY_LAYOUT[source["layout"]](*paths)
    return X, np.unique(labels, return_inverse=True)[1]


def _fetch_file(relative_path: Path, url: str, sha256: str, download: bool) -> Path:
    """Return the local path of the file published at `url`, after verifying its checksum."""
    data_directory = os.environ.get("SYMDIS_DATA")
    path = Path(data_directory or pooch.os_cache("symdis")).expanduser() / relative_path
    if download and not data_directory:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=path.parent))
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. It is published at {url}; see SYMDIS_DATA.")
    if pooch.file_hash(str(path)) != sha256:
        raise ValueError(f"{path} differs from the file published at {url}: its checksum is wrong.")
    return path


def _read_titled_table(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read a title line, then rows of comma- or space-separated numbers with the label last."""
    table = np.loadtxt(path.read_text().replace(",", " ").splitlines(), skiprows=1)
    return np.ascontiguousarray(table[:, :-1]), table[:, -1]


def _read_values_and_labels(values_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read values and labels from two files. Drop the rows with label 0, which marks noise."""
    values = np.loadtxt(values_path)
    labels = np.loadtxt(labels_path)
    return values[labels != 0], labels[labels != 0]


def _read_arff(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read an ARFF file with the label last. Drop the rows with a missing value."""
    records, header = loadarff(path)
    *columns, label = header.names()
    values = np.column_stack([records[column].astype(bytes) for column in columns])
    is_complete = ~np.isin(values, [b"?", b"nan"]).any(axis=1)  # missing nominal and numeric values
    return values[is_complete].astype(float), records[label][is_complete]


def _read_view_files(*paths: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """Read one titled table per view. Each repeats the labels."""
    views, labels = zip(*map(_read_titled_table, paths), strict=True)
    return list(views), labels[0]


def _read_matlab(path: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """Read a MATLAB file with a cell array `X` of views and labels `y`."""
    variables = loadmat(path)
    return [np.ascontiguousarray(view, dtype=float) for view in variables["X"].ravel()], variables["y"].ravel()


_READERS_BY_LAYOUT: dict[str, Callable[..., tuple[Any, np.ndarray]]] = {
    "titled": _read_titled_table,
    "paired": _read_values_and_labels,
    "arff": _read_arff,
    "views": _read_view_files,
    "matlab": _read_matlab,
}
