"""The methods with which a user steers a fitted `EvolvedClustering` to another partition."""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from itertools import chain, zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from symdis.data.reading import find_source_indices, is_dask_collection, is_frame, to_table
from symdis.ensemble.agreement import compute_ari
from symdis.ensemble.association import follows_column, summarize_columns
from symdis.ensemble.candidates import select_candidates
from symdis.estimators.alternatives import DeferredAttribute, DeferredModels
from symdis.estimators.answers import Oracle, parse_answers, query_oracle, replay_answers, tabulate_answers
from symdis.estimators.base import SingleTableClustering
from symdis.evolution.search import RetainedSearch
from symdis.utils.arrays import to_dense
from symdis.utils.threads import limit_native_threads
from symdis.utils.validation import to_list, validate_integer

SHARE_DECIMALS = 2
MAX_COMPARED_COLUMNS = 12
PRIVATE_ATTRIBUTES = ("_deferred_models", "_candidate_partitions", "_first_candidate")  # never saved or pickled


class SteeringMixin(SingleTableClustering):
    """`candidates_` and the methods that return another fitted model without a new cluster ensemble."""

    candidates_: pd.DataFrame | None = DeferredAttribute("_complete_candidates")  # type: ignore[assignment]
    answers_: pd.DataFrame | None = None
    alternatives_: pd.DataFrame | None
    alternative_models_: Any
    _deferred_models: DeferredModels[Any] | None = None
    _candidate_partitions: np.ndarray | None = None  # (n_candidates, n_scoring_rows)
    _first_candidate: Any = None  # the model of candidate 0, without private attributes

    @property
    def is_steered(self) -> bool:
        """Whether the partition comes from `select_candidate` or `refine_clusters`, and not from the selector."""
        candidates = vars(self).get("candidates_")
        has_answers = self.answers_ is not None and self.answers_["same"].notna().any()
        return bool(has_answers or (candidates is not None and not candidates["chosen"].iloc[0]))

    def select_candidate(self, index: int, X: Any = None) -> Self:
        """Return the fitted model for the row `index` of `candidates_`. Its formula is evolved on first use.

        Parameters
        ----------
        index : int
        X : the training table, optional
            Required if the model no longer holds it: after loading or unpickling, or if it has over 33 million cells.

        Returns
        -------
        EvolvedClustering
            With the same candidates, of which `index` is `chosen`. Its `fitness_` is the adjusted Rand index between
            its labels and the listed partition.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from symdis import EvolvedClustering
        >>> model = EvolvedClustering(generations=0, random_state=0).fit(load_iris().data)
        >>> model.select_candidate(1).candidates_["chosen"].tolist()[:2]
        [False, True]
        """
        table = self._require_candidates()
        validate_integer("index", index, 0, len(table) - 1)
        if table["chosen"].iloc[index]:
            return self
        source = self._restore_candidates(X)
        assert source._candidate_partitions is not None
        if index == 0 and source._first_candidate is not None:
            model = copy(source._first_candidate)
        else:
            model = source._derive_model(source._candidate_partitions[index])
        model.alternatives_ = model.alternative_models_ = None
        model.answers_ = self.answers_
        vars(model).update({name: getattr(source, name) for name in PRIVATE_ATTRIBUTES})
        model.candidates_ = model._tabulate_candidates(index)
        return model

    def get_candidate_labels(self, X: Any = None) -> pd.DataFrame:
        """Return the partitions of `candidates_`, without evolving a formula. `X` is as in `select_candidate`.

        Returns
        -------
        DataFrame
            One column for each candidate, indexed by the positions of the rows that the cluster ensemble used: at most
            `sample_size`, without outliers and duplicates. The chosen candidate has the model's own labels.
        """
        chosen_index = int(self._require_candidates()["chosen"].argmax())
        source = self._restore_candidates(X)
        table = pd.DataFrame(source._list_partitions(chosen_index).T, source._get_search().row_indices)
        return table[~table.index.duplicated()].sort_index().rename_axis(index="row", columns="candidate")

    def describe_candidates(self, X: Any, describe: Sequence[Hashable] = ()) -> pd.DataFrame:
        """Return `candidates_` with `follows`, the columns in `describe` that each candidate follows, and a `note`.

        `X` is the training table, a data frame that has those columns. A candidate follows a column if it explains at
        least half of the column's variance, or if the column's levels explain half of its own.
        """
        table = self._require_candidates().copy()
        followed_names: list[list[str]] = [[] for _ in table.index]
        if names := to_list(describe):
            labels = self.get_candidate_labels(X)
            frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
            for name in names:
                if name not in frame:
                    raise ValueError(f"describe must name columns of X; got {name!r}.")
                for index in table.index:
                    if follows_column(frame[name].iloc[labels.index], labels[index].to_numpy()):
                        followed_names[index].append(str(name))
        table["follows"] = list(map(tuple, followed_names))
        table["note"] = list(map(_format_note, table["restates"], table["follows"], strict=True))
        return table

    def refine_clusters(
        self, X: Any, oracle: Oracle | None = None, max_queries: int = 20, *, answers: Iterable[Any] | None = None
    ) -> Self:
        """Ask `oracle` about the most informative pairs of rows, and return a fitted model for its answers.

        Parameters
        ----------
        X : the training table
        oracle : callable, optional
            `oracle(first_index, second_index)` gets two row positions, and returns True if the rows belong together,
            False if they do not, or None to skip. Ctrl-C ends the queries and keeps the answers so far.
        max_queries : int
            The maximum number of calls of `oracle`, including skipped pairs.
        answers : DataFrame or iterable of (first, second, same), optional
            Earlier answers, such as another model's `answers_`. They follow this model's own.

        Returns
        -------
        EvolvedClustering
            A new model, with all answers in `answers_`. Its `candidates_` reflect the answers.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from symdis import EvolvedClustering
        >>> X, species = load_iris(return_X_y=True)
        >>> model = EvolvedClustering(generations=0, random_state=0).fit(X)
        >>> len(model.refine_clusters(X, lambda first, second: species[first] == species[second], 10).answers_)
        10
        """
        check_is_fitted(self)
        validate_integer("max_queries", max_queries, 0)
        if not callable(oracle) and (oracle is not None or answers is None):
            raise ValueError(f"oracle must be a function of two row indices, or None with answers; got {oracle!r}.")
        source = self._restore_search(X)
        search, row_count = source._get_search(), len(self.labels_)
        all_answers = parse_answers(self.answers_, row_count) | parse_answers(answers, row_count)
        if oracle is not None:
            all_answers = query_oracle(search, all_answers, oracle, max_queries)

        if all(is_same is None for is_same in all_answers.values()):
            model = copy(source)
            model.answers_ = tabulate_answers(all_answers)
            return model
        pool = replay_answers(search, all_answers).build_posterior_pool()
        model = source._derive_model(pool.partitions[0])
        model.alternatives_ = model.alternative_models_ = None
        model.answers_ = tabulate_answers(all_answers)
        model._first_candidate, model._deferred_models = copy(model), source._deferred_models
        return model

    def compare_rows(self, X: Any, first_index: int, second_index: int) -> pd.DataFrame:
        """Return the cells of the rows of `X` at two positions side by side, for a question of `refine_clusters`.

        The result has a row for each of up to 12 searched columns, the candidates' leading ones first.
        """
        check_is_fitted(self)
        name_lists = () if self.candidates_ is None else self.candidates_["leading_columns"]
        leading_names = chain.from_iterable(zip_longest(*name_lists))
        index_by_name = {self.schema_.get_name(index): index for index in self.schema_.used}
        names = list(dict.fromkeys([*filter(None, leading_names), *index_by_name]))[:MAX_COMPARED_COLUMNS]
        table = X.tocsr() if sparse.issparse(X) else X if is_frame(X) else to_table(X)
        for name, index in ("first_index", first_index), ("second_index", second_index):
            validate_integer(name, index, 0, table.shape[0] - 1)
        rows = to_table(to_dense(_safe_indexing(table, [first_index, second_index])))
        column_indices = find_source_indices(rows, self.schema_.columns, [index_by_name[name] for name in names])
        cells = pd.DataFrame(rows).iloc[:, list(column_indices)].astype(object)
        return cells.set_axis(names, axis=1).T.set_axis([first_index, second_index], axis=1)

    def _rebuild_deferred_models(self, values: Any) -> DeferredModels[Self]:
        """Generate the cluster ensemble again, from the encoded training table `values`."""
        raise NotImplementedError

    def _get_deferred_models(self) -> DeferredModels[Self]:
        assert self._deferred_models is not None
        return self._deferred_models

    def _get_search(self) -> RetainedSearch:
        return self._get_deferred_models().search

    def _require_candidates(self) -> pd.DataFrame:
        check_is_fitted(self)
        if self.candidates_ is None:
            raise ValueError(
                "The model has no candidates_. Fit it with guided=True, fitness='evidence' and n_clusters other than 1."
            )
        return self.candidates_

    def _complete_candidates(self) -> None:
        """Set `candidates_` if it is pending."""
        if self._deferred_models is not None and "candidates_" not in vars(self):
            self._candidate_partitions = self._select_partitions()
            self.candidates_ = self._tabulate_candidates(0)

    def _select_partitions(self) -> np.ndarray:
        search = self._get_search()
        with limit_native_threads("blas"):
            if self.answers_ is None:
                return select_candidates(search.pool)
            answers = parse_answers(self.answers_, search.sample.search_input.values.shape[0])
            return select_candidates(replay_answers(search, answers).build_posterior_pool())

    def _list_partitions(self, chosen_index: int) -> np.ndarray:
        assert self._candidate_partitions is not None
        search, partitions = self._get_search(), self._candidate_partitions.copy()
        for index, model in ((0, self._first_candidate), (chosen_index, self)):
            if model is not None:
                partitions[index] = model._assign_rows(search.sample.search_input.values[search.row_indices]).labels
        return partitions

    def _tabulate_candidates(self, chosen_index: int) -> pd.DataFrame:
        """Return `candidates_`. It is stored, so it holds no statistic of a column's values."""
        sample, partitions = self._get_search().sample, self._list_partitions(chosen_index)
        points, categorical = sample.raw_matrix.points[sample.scoring_subset.rows], sample.raw_matrix.rules.categorical
        names = [self.schema_.get_name(index) for index in sample.column_indices]
        records = []
        for index, labels in enumerate(partitions):
            columns = summarize_columns(points, categorical, labels)
            shares = _compute_shares(labels)
            records.append(
                {
                    "n_clusters": len(shares),
                    "shares": shares,
                    "leading_columns": tuple(names[terminal] for terminal in columns.leading),
                    "restates": tuple(names[terminal] for terminal in columns.restated),
                    "ari": round(compute_ari(labels, partitions[chosen_index]), SHARE_DECIMALS) + 0.0,  # not -0.0
                    "chosen": index == chosen_index,
                }
            )
        return pd.DataFrame(records, pd.Index(list(range(len(records))), name="candidate"))

    def _restore_search(self, X: Any) -> Self:
        """Return this model if it holds its cluster ensemble, or else a copy with one that is generated from `X`."""
        if X is None:
            if self._deferred_models is None:
                raise ValueError("The model no longer holds its training table. Pass that table as X.")
            return self
        if is_dask_collection(X) or is_dask_collection(self.labels_):
            raise ValueError("X and the training table must be in memory, because a Dask data frame has no positions.")
        values = self.schema_.encode(X)
        if self._deferred_models is not None and _are_equal(values, self._get_search().sample.search_input.values):
            return self
        if not np.array_equal(self._assign_rows(values).labels, self.labels_):
            raise ValueError(f"X must be the training table, with its {len(self.labels_):,} rows in the same order.")
        model = copy(self)
        discard_private_attributes(model)
        model._deferred_models = model._rebuild_deferred_models(values)
        return model

    def _restore_candidates(self, X: Any) -> Self:
        """Return `_restore_search(X)`, with the partitions of `candidates_`."""
        model = self._restore_search(X)
        if model._candidate_partitions is None:
            table, partitions = self._require_candidates(), model._select_partitions()
            if len(partitions) != len(table) or any(
                _compute_shares(partitions[index]) != shares
                for index, shares in table["shares"][~table["chosen"]].drop(0, errors="ignore").items()
            ):
                raise ValueError(
                    "X alone does not reproduce candidates_: the fit had other values, sample_weight, constraints, "
                    "a previous model or another release. Fit the model again."
                )
            model._candidate_partitions = partitions
        return model

    def _derive_model(self, labels: np.ndarray) -> Self:
        """Return a new model, without private attributes, whose formula reproduces `labels` of the scoring subset."""
        model = self._get_deferred_models().get_partition_model(labels)
        if model is None:
            raise ValueError(
                f"No formula gave a usable partition into {labels.max() + 1} clusters. "
                "Use clusterer='auto' or a lower min_share."
            )
        return copy(model)


def discard_private_attributes(model: Any) -> None:
    for name in PRIVATE_ATTRIBUTES:
        vars(model).pop(name, None)


def _compute_shares(labels: np.ndarray) -> tuple[float, ...]:
    """Return the clusters' rounded fractions of the rows, in descending order."""
    _, sizes = np.unique(labels[labels >= 0], return_counts=True)
    return tuple(np.sort(sizes / len(labels))[::-1].round(SHARE_DECIMALS).tolist())


def _format_note(restated_names: Sequence[str], followed_names: Sequence[str]) -> str:
    phrases = ("restates", restated_names), ("follows", followed_names)
    return "; ".join(f"{verb} {' and '.join(names)}" for verb, names in phrases if names)


def _are_equal(first_values: Any, second_values: Any) -> bool:
    if first_values.shape != second_values.shape or sparse.issparse(first_values) != sparse.issparse(second_values):
        return False
    if sparse.issparse(first_values):
        return bool(np.isnan((first_values - second_values).data).all())  # only a missing value leaves an entry
    return np.array_equal(first_values, second_values, equal_nan=True)
