"""The runs of a study, with their summaries, significance tests and plots."""

import json
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from symdis.study import plots, tables
from symdis.study.design import Fitted
from symdis.study.measures import STANDARD_MEASURES
from symdis.study.runs import Record
from symdis.study.significance import TIE_DECIMALS, compare_independent_samples, compare_paired_samples
from symdis.utils.validation import validate_choice

GROUP_COLUMNS = ["dataset", "method"]
IDENTITY_COLUMNS = [*GROUP_COLUMNS, "seed"]
DETAIL_COLUMNS = ["seconds", "formula", "error", "params", "versions"]
RESERVED_COLUMNS = [*IDENTITY_COLUMNS, *DETAIL_COLUMNS]
_PAIR_COLUMNS = ["first", "second", "difference"]
_TEST_COLUMNS = ["p", "p_corrected", "significant"]


class StudyResult:
    """The result of `symdis.study`.

    Summaries take the name of a `measure`: by default "ari", or "silhouette" if no data set has labels.
    Higher counts as better, except for "seconds" or with `lower_is_better=True`.

    Attributes
    ----------
    runs : DataFrame
        One row per run: dataset, method, seed, ari, silhouette, n_clusters, your own measures, seconds,
        formula, error, and as JSON text params and versions.
    n_missing : int
        Runs that `max_time` left unfinished. They have no row.
    """

    def __init__(
        self, identities: Sequence[Record], records: Sequence[Record | None], restore: Callable[[Record], Fitted]
    ) -> None:
        self._restore = restore
        planned_runs = pd.DataFrame(identities)
        self._input_order = {level: list(planned_runs[level].unique()) for level in IDENTITY_COLUMNS}
        order = self._with_input_order(planned_runs).sort_values(IDENTITY_COLUMNS).index
        self._records = [record | identities[index] for index in order if (record := records[index])]
        self.n_missing = len(identities) - len(self._records)

        measured_names = (name for record in self._records for name in record.get("measures", ()))
        measure_names = dict.fromkeys([*STANDARD_MEASURES, *measured_names])
        self._measure_names = [*measure_names, "seconds"]
        columns = [*IDENTITY_COLUMNS, *measure_names, *DETAIL_COLUMNS]
        runs = pd.DataFrame(map(_flatten_record, self._records), columns=columns)
        self.runs = runs.astype(dict.fromkeys(self._measure_names, float))

    def __repr__(self) -> str:
        failed = self.runs["error"].count()
        return f"<StudyResult: {len(self.runs)} runs, {failed} of them failed; {self.n_missing} missing>"

    def run(self, dataset: str, method: str, seed: int = 0) -> Fitted:
        """Return one run with its `labels`, `fitness` and `front`, and after `keep_models=True` its `model`."""
        return self._restore({"dataset": dataset, "method": method, "seed": seed})

    def summary(self, measure: str | None = None, *, lower_is_better: bool | None = None) -> pd.DataFrame:
        """Return the mean, std, min, max, rank and numbers of scored and failed runs, per data set and method."""
        measure = self._resolve_measure(measure)
        groups = self._with_input_order(self.runs).groupby(GROUP_COLUMNS, observed=False)
        table = groups[measure].agg(["mean", "std", "min", "max"])
        ascending = _is_lower_better(measure, lower_is_better)
        table["rank"] = table["mean"].round(TIE_DECIMALS).groupby("dataset", observed=False).rank(ascending=ascending)
        table = table.assign(runs=groups[measure].count(), failed=groups["error"].count())
        return table.set_axis(pd.MultiIndex.from_tuples(table.index, names=GROUP_COLUMNS))

    def means(self, measure: str | None = None) -> pd.DataFrame:
        """Return the mean over the seeds, of shape (n_datasets, n_methods)."""
        return self._pivot_methods(self.summary(measure)["mean"])

    def ranks(self, measure: str | None = None, *, lower_is_better: bool | None = None) -> pd.Series:
        """Return each method's mean rank over the data sets, best first. Where it has no score it ranks last."""
        ranks = self._pivot_methods(self.summary(measure, lower_is_better=lower_is_better)["rank"]).dropna(how="all")
        return ranks.rank(axis="columns", na_option="bottom").mean().sort_values(kind="stable").rename("rank")

    def significance(self, measure: str | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Compare the methods on each data set: Kruskal–Wallis, then Mann–Whitney tests with Holm's correction.

        A pair is `significant` if both `kruskal_p` and `p_corrected` are below `alpha`.
        """
        measure = self._resolve_measure(measure)
        rows = []
        for dataset, runs in self.runs.dropna(subset=measure).groupby("dataset", sort=False):
            samples = {name: values.to_numpy() for name, values in runs.groupby("method", sort=False)[measure]}
            for first, second, *test_results in compare_independent_samples(samples, alpha):
                rows.append((dataset, first, second, samples[first].mean() - samples[second].mean(), *test_results))
        return pd.DataFrame(rows, columns=["dataset", *_PAIR_COLUMNS, "kruskal_p", *_TEST_COLUMNS])

    def comparison(
        self, measure: str | None = None, *, alpha: float = 0.05, lower_is_better: bool | None = None
    ) -> pd.DataFrame:
        """Compare the methods' means across data sets: Friedman, then Wilcoxon tests with Holm's correction.

        A pair is `significant` if both `friedman_p` and `p_corrected` are below `alpha`. Two methods need no Friedman
        test. A missing score counts as worse than all others, as in `ranks`.
        """
        measure = self._resolve_measure(measure)
        means = self.means(measure).dropna(how="all").round(TIE_DECIMALS)
        penalty = 3 * means.abs().max(axis=None) + 1  # differs from every score by more than any two scores differ
        imputed_means = means.fillna(penalty if _is_lower_better(measure, lower_is_better) else -penalty)
        samples = {name: values.to_numpy() for name, values in imputed_means.items()}
        rows = [
            (first, second, (means[first] - means[second]).mean(), *test_results)
            for first, second, *test_results in compare_paired_samples(samples, alpha)
        ]
        return pd.DataFrame(rows, columns=[*_PAIR_COLUMNS, "friedman_p", *_TEST_COLUMNS])

    def history(self) -> pd.DataFrame:
        """Return the numeric columns of every run's `history_`: one row per run and generation."""
        histories = [
            pd.DataFrame(record["history"]).assign(**{level: record[level] for level in IDENTITY_COLUMNS})
            for record in self._records
            if "history" in record
        ]
        histories = [table if "generation" in table else table.reset_index(names="generation") for table in histories]
        key_columns = [*IDENTITY_COLUMNS, "generation"]
        table = pd.concat(histories) if histories else pd.DataFrame(columns=key_columns)
        return table.set_index(key_columns).reset_index()

    def feature_usage(self) -> pd.DataFrame:
        """Return the number and the fraction of the formulas that use each column, per data set and method."""
        occurrences = pd.DataFrame(
            [
                (record["dataset"], record["method"], int(position), column)
                for record in self._records
                for position, column in record.get("columns", {}).items()
            ],
            columns=[*GROUP_COLUMNS, "position", "column"],
        )
        table = occurrences.groupby(list(occurrences), sort=False).size().reset_index(name="formulas")
        formula_counts = self.runs.groupby(GROUP_COLUMNS)["formula"].count()
        table["share"] = table["formulas"] / table.join(formula_counts, on=GROUP_COLUMNS)["formula"]
        order = self._with_input_order(table).sort_values(
            [*GROUP_COLUMNS, "share", "position"], ascending=[True, True, False, True]
        )
        return table.loc[order.index].reset_index(drop=True)

    def to_markdown(
        self,
        measure: str | None = None,
        *,
        digits: int = 3,
        lower_is_better: bool | None = None,
        alpha: float | None = 0.05,
    ) -> str:
        """Return a table of mean ± standard deviation, with each row's best in bold.

        † marks what is significantly worse than the best: by `significance` for a data set, and by `comparison` in
        the row of means. `alpha=None` marks nothing.
        """
        cells, is_best, note = self._build_table(measure, digits, lower_is_better, alpha)
        table = tables.markdown(cells, bold=is_best)
        return f"{table}\n\n{note}" if note else table

    def to_latex(
        self,
        measure: str | None = None,
        *,
        digits: int = 3,
        lower_is_better: bool | None = None,
        alpha: float | None = 0.05,
    ) -> str:
        """Return the table of `to_markdown` as a LaTeX `tabular`."""
        cells, is_best, note = self._build_table(measure, digits, lower_is_better, alpha)
        return tables.format_latex(cells, bold=is_best, note=note)

    def to_csv(self, measure: str | None = None, *, lower_is_better: bool | None = None) -> str:
        """Return `summary` as CSV text. Its `rank` column marks the best."""
        return tables.format_csv(self.summary(measure, lower_is_better=lower_is_better))

    def plot(self, measure: str | None = None) -> Figure:
        """Draw box plots over the seeds."""
        return plots.plot_boxes(self._with_input_order(self.runs), self._resolve_measure(measure))

    def plot_critical_difference(
        self, measure: str | None = None, *, alpha: float = 0.05, lower_is_better: bool | None = None
    ) -> Figure:
        """Plot the methods by mean rank, with bars over groups that `comparison` finds no difference in."""
        pairs = self.comparison(measure, alpha=alpha, lower_is_better=lower_is_better)
        return plots.plot_critical_difference(
            self.ranks(measure, lower_is_better=lower_is_better), _list_significant_pairs(pairs)
        )

    def plot_convergence(self, column: str = "best_fitness") -> Figure:
        """Plot a column of `history` by generation: the median and quartiles over the seeds."""
        history = self.history()
        if history.empty:
            raise ValueError("There is nothing to plot: no finished run has a history_.")
        validate_choice("column", column, history.columns[len(IDENTITY_COLUMNS) + 1 :])
        return plots.plot_convergence(self._with_input_order(history), column)

    def plot_feature_usage(self) -> Figure:
        """Plot the most used columns of `feature_usage`, as bars."""
        return plots.plot_feature_usage(self._with_input_order(self.feature_usage()))

    def _resolve_measure(self, measure: str | None) -> str:
        if measure is None:
            return "ari" if self.runs["ari"].count() else "silhouette"
        validate_choice("measure", measure, self._measure_names)
        return measure

    def _with_input_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with categorical identity columns, which sort and group in the order of the input."""
        levels = {level: names for level, names in self._input_order.items() if level in table}
        return table.astype({level: pd.CategoricalDtype(names) for level, names in levels.items()})

    def _pivot_methods(self, values: pd.Series) -> pd.DataFrame:
        return values.unstack().reindex(index=self._input_order["dataset"], columns=self._input_order["method"])

    def _build_table(
        self, measure: str | None, digits: int, lower_is_better: bool | None, alpha: float | None
    ) -> tuple[pd.DataFrame, pd.DataFrame, str]:
        """Return the formatted cells, a mask of each row's best cells, and the footnote."""
        measure = self._resolve_measure(measure)
        ascending = _is_lower_better(measure, lower_is_better)
        summary = self.summary(measure)
        n_seeds = len(self._input_order["seed"])
        means = self._pivot_methods(summary["mean"])
        cells = self._pivot_methods(summary.apply(tables.format_mean_and_std, axis="columns", args=(digits, n_seeds)))
        scored_means = means.dropna(how="all")
        if len(scored_means) > 1:
            # Without skipna, no method's mean covers fewer data sets than another's.
            overall_means = scored_means.mean(skipna=False).to_frame("mean").T
            means = pd.concat([means, overall_means])
            cells = pd.concat([cells, overall_means.map(f"{{:z.{digits}f}}".format, na_action="ignore")])
        is_best = means.round(digits).rank(axis="columns", method="min", ascending=ascending) == 1
        cells = cells.astype(object)
        note = ""
        if alpha is not None:
            is_worse = self._find_worse_cells(means, measure, alpha, ascending) & ~is_best.to_numpy()
            if is_worse.any():
                cells = cells.mask(is_worse, cells.map("{} †".format))
                note = f"† Significantly worse than the row's best (Holm-corrected p under {alpha})."
        return cells.rename_axis(index=measure), is_best, note

    def _find_worse_cells(self, means: pd.DataFrame, measure: str, alpha: float, lower_is_better: bool) -> np.ndarray:
        """Return a mask of the `means` that differ significantly from their row's best."""
        dataset_tests = self.significance(measure, alpha=alpha)
        row_tests = [dataset_tests[dataset_tests["dataset"] == name] for name in self._input_order["dataset"]]
        if len(means) > len(row_tests):  # the last row holds the overall means
            row_tests.append(self.comparison(measure, alpha=alpha, lower_is_better=lower_is_better))
        is_worse = np.zeros(means.shape, dtype=bool)
        for index, tests in enumerate(row_tests):
            best_method = means.iloc[index].sort_values(ascending=lower_is_better, kind="stable").index[0]
            significant_pairs = _list_significant_pairs(tests)
            is_worse[index] = [{best_method, method} in significant_pairs for method in means]
        return is_worse & means.notna().to_numpy()


def _flatten_record(record: Record) -> Record:
    json_columns = {name: json.dumps(record[name]) for name in ("params", "versions") if name in record}
    return record | record.get("measures", {}) | json_columns


def _is_lower_better(measure: str, lower_is_better: bool | None) -> bool:
    return measure == "seconds" if lower_is_better is None else lower_is_better


def _list_significant_pairs(tests: pd.DataFrame) -> list[set[str]]:
    return [{test.first, test.second} for test in tests.itertuples() if test.significant]
