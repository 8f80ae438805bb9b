"""Validate the names that a user gives to clusters, and add them to tables."""

import re
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from symdis.utils.messages import format_truncated_list

NAME_COLUMN = "cluster_name"
MAX_LISTED_CLUSTERS = 20

# Control characters, line separators and lone surrogates, which SQL or UTF-8 files cannot all represent.
_INVALID_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_CLUSTER_REFERENCE = re.compile(r"(?<=\bcluster )\d+$")


def normalize_cluster_name(name: object) -> str:
    """Return the trimmed `name`, or "" for None. Raise ValueError unless it is one line of text."""
    if name is None:
        return ""
    if not isinstance(name, str) or _INVALID_CHARACTER.search(name.strip()):
        raise ValueError(f"A cluster name must be a string without control characters, or None; got {name!r}.")
    return str(name).strip()


def merge_cluster_names(current_names: Mapping[int, str], names: Any, clusters: Collection[int]) -> dict[int, str]:
    """Return `current_names` updated with `names`, in ascending order of cluster. An empty name deletes its entry."""
    if not isinstance(names, Mapping | pd.Series):
        raise ValueError(f"names must map cluster numbers to names, as in {{0: 'Loyal'}}; got {names!r}.")
    merged_names = dict(current_names)
    for cluster, name in names.items():
        if isinstance(cluster, bool) or not isinstance(cluster, Integral) or cluster not in clusters:
            listing = format_truncated_list(list(map(str, clusters)), MAX_LISTED_CLUSTERS)
            raise ValueError(f"There is no cluster {cluster!r} to name. The cluster numbers are: {listing}.")
        merged_names[int(cluster)] = normalize_cluster_name(name)
    return {cluster: name for cluster, name in sorted(merged_names.items()) if name}


def complete_cluster_names(names: Mapping[int, str], clusters: np.ndarray) -> dict[int, str]:
    """Return a name for each of `clusters`, such as "Cluster 2" if it has none; nothing if `names` is empty."""
    return {cluster: names.get(cluster, f"Cluster {cluster}") for cluster in clusters.tolist()} if names else {}


def map_labels_to_names(labels: Any, names: Mapping[int, str]) -> pd.Categorical:
    """Return the name of each of `labels`, or NaN for a label without one, such as -1."""
    return pd.Categorical(list(names.values())).take(pd.Index(list(names)).get_indexer(labels), allow_fill=True)


def format_cluster_reference(cluster: int, names: Mapping[int, str]) -> str:
    """Return '2 "Loyal"', or "2" if `cluster` is not in `names`."""
    return f'{cluster} "{names[cluster]}"' if cluster in names else str(cluster)


def name_cluster_reference(description: str, names: Mapping[int, str]) -> str:
    """Return `description` with the name of the cluster that its final comparison refers to."""
    return _CLUSTER_REFERENCE.sub(lambda match: format_cluster_reference(int(match[0]), names), description)
