"""A self-contained HTML page on a fitted model, and its individual plots.

A plot is a matplotlib figure that needs no display: call its `savefig`.
"""

import os
from collections.abc import Hashable, Sequence
from typing import Any

# Lazy, so that the command line imports only what it uses.
lazy from symdis.report.assessment import assess_result
lazy from symdis.report.diagnostics import Estimator
lazy from symdis.report.factory import create_diagnostics
lazy from symdis.report.page import parse_true_labels, render_page
lazy from symdis.report.plots import (
    plot_alternatives,
    plot_convergence,
    plot_front,
    plot_influence,
    plot_map,
    plot_profiles,
    plot_sizes,
    plot_stability,
)
lazy from symdis.utils.files import write_text
lazy from symdis.utils.validation import to_list

__all__ = [
    "html",
    "plot_alternatives",
    "plot_convergence",
    "plot_front",
    "plot_influence",
    "plot_map",
    "plot_profiles",
    "plot_sizes",
    "plot_stability",
    "write",
]


def write(
    model: Estimator,
    X: Any,
    path: str | os.PathLike[str] = "report.html",
    *,
    title: str | None = None,
    truth: Any = None,
    describe: Sequence[Hashable] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write a page that explains a model's clusters. It is one file, and needs no network.

    Parameters
    ----------
    model : EvolvedClustering, DissimilarityClustering or ManyViewClustering
        Fitted.
    X : array or data frame, or a list or dict of them
        The input of `fit`, with its rows in the same order.
    path : path
        Replaced if it exists.
    title : str, optional
        The table's name in the page's heading.
    truth : array of shape (n_rows,), optional
        True labels to compare with. Some may be missing.
    describe : sequence of column names
        Excluded columns to show. The values of other excluded columns never appear on the page.
    notes : sequence of str
        Sentences to add to the section Columns.

    Examples
    --------
    >>> import symdis, tempfile
    >>> X, y = symdis.datasets.generate("blobs", n_rows=100, n_clusters=2, random_state=0)
    >>> model = symdis.EvolvedClustering(2, generations=2, random_state=0).fit(X)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write(model, X, f"{directory}/report.html", truth=y)
    """
    write_text(path, html(model, X, title=title, truth=truth, describe=describe, notes=notes))


def html(
    model: Estimator,
    X: Any,
    *,
    title: str | None = None,
    truth: Any = None,
    describe: Sequence[Hashable] = (),
    notes: Sequence[str] = (),
) -> str:
    """Return the page as a string. The parameters are those of `write`."""
    diagnostics = create_diagnostics(model, X, to_list(describe))
    true_labels = parse_true_labels(truth, len(diagnostics.labels))
    return render_page(diagnostics, assess_result(diagnostics), title, true_labels, to_list(notes))
