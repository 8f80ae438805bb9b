"""The HTML that a notebook shows for a fitted model. It reads only stored summaries, and fits nothing."""

from html import escape
from typing import Any

from sklearn.base import BaseEstimator

from symdis.prediction.cluster_names import format_cluster_reference
from symdis.prediction.predictor import PredictionMixin
from symdis.utils.messages import format_count

MAX_DISPLAYED_CLUSTERS = 20

_HEADERS = ("Cluster", "Rows", "Share", "Description", "Rule")


class NotebookDisplayMixin(PredictionMixin):
    """Replaces scikit-learn's diagram of a fitted estimator by its clusters and formula."""

    def _html_repr(self) -> str:
        if "n_clusters_" not in vars(self):
            return BaseEstimator._html_repr(self)
        parts = [f"<p><code>{escape(repr(self))}</code>: {format_count(self.n_clusters_, 'cluster')}</p>"]
        if self.profiles_ is not None:
            parts.append(self._format_cluster_table())
        if self.dissimilarity_ is not None:
            parts.append("<p>Dissimilarity, where d[column] is two rows' difference:</p>")
            parts.append(f'<pre style="white-space: pre-wrap">{escape(self.dissimilarity_.to_text())}</pre>')
        # The classes keep MathJax from typesetting the text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _format_cluster_table(self) -> str:
        table = self.describe()
        rows = [_format_row("th", *_HEADERS)]
        for cluster in table[:MAX_DISPLAYED_CLUSTERS].itertuples():
            reference = format_cluster_reference(cluster.Index, self.cluster_names_)
            sizes = f"{cluster.size:,}", f"{cluster.share:.1%}"
            rows.append(_format_row("td", reference, *sizes, cluster.description, cluster.rule))
        if len(table) > MAX_DISPLAYED_CLUSTERS:
            rows.append(_format_row("td", f"... and {len(table) - MAX_DISPLAYED_CLUSTERS:,} more"))
        return f"<table>{''.join(rows)}</table>"

    def _get_fitted_attr_html(self, *args: Any, **kwargs: Any) -> Any:
        """List only the attributes that are set. In a pipeline's diagram, the default evaluates deferred ones."""
        proxy = BaseEstimator()
        vars(proxy).update(vars(self))
        return proxy._get_fitted_attr_html(*args, **kwargs)


def _format_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"
