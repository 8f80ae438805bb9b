"""Repeatable experiments: data sets × methods × seeds. Calling this package calls `study`."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

from symdis.study.design import Dataset, Fitted, Measures, Method
from symdis.study.legacy_keys import VERSION1, VERSION2
from symdis.study.planning import PlannedRun, plan_runs
from symdis.study.result import StudyResult
from symdis.study.runs import Record, restore_run
from symdis.study.store import RunStore, resolve_measures
from symdis.study.tables import markdown
from symdis.study.workers import DaskWorkers, LocalWorkers, Workers, dispatch_runs
from symdis.utils.progress import ProgressUpdate, compute_deadline, run_with_progress
from symdis.utils.threads import resolve_thread_count
from symdis.utils.validation import validate_number

__all__ = ["Dataset", "Fitted", "Method", "StudyResult", "markdown", "study"]


def study(
    datasets: Mapping[str, Any],
    methods: Mapping[str, Any],
    seeds: int | Iterable[int] = 1,
    out: str | os.PathLike[str] | None = None,
    *,
    measures: Measures | None = None,
    keep_models: bool = False,
    n_jobs: int | None = -1,
    client: Any = None,
    max_time: float | None = None,
    retry_failed: bool = False,
    verbose: bool = False,
) -> StudyResult:
    """Run every method on every data set with every seed.

    Runs execute in worker processes. One that raises, or whose worker dies, is recorded as failed.

    Parameters
    ----------
    datasets : dict
        Name to `X` or `(X, y)`, where `X` is whatever the methods take: a table, or a list or dict of views.
        `y` is used only for scoring, unless a `Method` passes it on.
    methods : dict
        Name to a scikit-learn clusterer, a pipeline that ends in one, or a `symdis.study.Method`.
    seeds : int or iterable of int, default=1
        A count n means 0 to n − 1. The seed replaces every `random_state` in the method.
    out : path, optional
        Directory to which each run is written when it ends. A run stored there is not repeated, unless its data,
        its parameters, the code of your own functions and classes, or their library's version changed.
    measures : dict of callables, optional
        More columns for the table of runs. Each function takes a `symdis.study.Fitted` and returns a
        number or None. The names "ari", "silhouette" and "n_clusters" replace those measures. A measure that is
        added or edited later is computed from `out`; only one that reads a model that was not kept fits again.
    keep_models : bool, default=False
        Keep the fitted models too, and read those in `out`. They are pickles, so `out` must be trusted.
    n_jobs : int, default=-1
        Number of worker processes, among which the cores are divided. -1 means one per core.
    client : dask.distributed.Client, optional
        Use this cluster instead, and ignore `n_jobs`.
    max_time : float, optional
        Seconds after which to return the runs finished so far. 0 only reads `out`.
    retry_failed : bool, default=False
        Repeat the runs that `out` records as failed.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    StudyResult

    Examples
    --------
    >>> import symdis
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> result = symdis.study({"iris": (X, y)}, {"k-means": KMeans(3, n_init=10)}, seeds=2)
    >>> result.runs["ari"].round(2).tolist()
    [0.73, 0.73]
    """
    n_workers = resolve_thread_count(n_jobs)
    validate_number("max_time", max_time, 0, allow_none=True)
    if client is not None and not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client; got {client!r}.")
    deadline = compute_deadline(max_time)
    runs = plan_runs(datasets, methods, seeds, measures or {}, keep_models)
    store = RunStore(out, keep_models)
    for run in runs:
        store.load_record(run)
    if retry_failed:
        store.discard_failures()
    pending_runs = list({run.key: run for run in runs if not store.is_complete(run)}.values())

    if pending_runs and max_time != 0:
        store.check_writable()
        workers = DaskWorkers(client) if client else LocalWorkers(min(n_workers, len(pending_runs)))
        with closing(workers):
            updates = _execute_runs(pending_runs, workers, store)
            stop_reason = run_with_progress(
                updates, generations=len(pending_runs), deadline=deadline, verbose=verbose, title="Running"
            )
        if stop_reason == "interrupted":
            raise KeyboardInterrupt  # a script must not continue to its summaries, or to its next study

    records = [resolve_measures(store.records.get(run.key), run) for run in runs]
    result = StudyResult([run.identity for run in runs], records, partial(_find_fitted_run, runs, store))
    _warn_about_failures(result)
    _warn_about_legacy_runs([record for record in records if record])
    return result


def _execute_runs(runs: list[PlannedRun], workers: Workers, store: RunStore) -> Iterator[ProgressUpdate]:
    finished_count = 0
    for outcome in dispatch_runs(runs, store.get_reusable_record, workers):
        if outcome is not None:
            store.save_record(*outcome)
            finished_count += 1
        yield ProgressUpdate(finished_count, f"{finished_count} of {len(runs)} runs")


def _find_fitted_run(runs: list[PlannedRun], store: RunStore, identity: Record) -> Fitted:
    run = next((run for run in runs if run.identity == identity), None)
    if run is None:
        raise ValueError(f"There are no labels for {identity}: the study has no such run.")
    if "labels" not in store.records.get(run.key, {}):
        raise ValueError(
            f"There are no labels for {identity}: it failed, is pending, or is from a version 1 directory."
        )
    record = store.get_reusable_record(run) or store.records[run.key]
    return restore_run(record, cloudpickle.loads(run.pickled_spec), run.data, run.seed)


def _warn_about_failures(result: StudyResult) -> None:
    failed_runs = result.runs.dropna(subset="error")
    if len(failed_runs):
        first = failed_runs.iloc[0]
        warnings.warn(
            f"{len(failed_runs)} of {len(result.runs)} runs failed; see runs['error'], and repeat them with "
            f"retry_failed=True. First, {first['method']!r} on {first['dataset']!r}: {first['error']}",
            stacklevel=3,
        )


def _warn_about_legacy_runs(records: list[Record]) -> None:
    # Version 1 stored no labels, and a formula or a history only for symdis's estimators.
    version1_records = [
        record for record in records if "labels" not in record and ("formula" in record or "history" in record)
    ]
    version2_records = [record for record in records if "version2_key" in record]
    for legacy_records, origin in [
        (version1_records, f"fitted by symdis {VERSION1.version}"),
        (version2_records, f"fitted or measured by an earlier release of symdis ({VERSION2.version})"),
    ]:
        if legacy_records:
            warnings.warn(
                f"{len(legacy_records)} runs, first of {legacy_records[0]['method']!r}, were {origin}, and this "
                "version may find other clusters; see runs['versions']. To repeat them, use a new `out`.",
                stacklevel=3,
            )


class _CallablePackage(ModuleType):
    """Importing the package binds the name `symdis.study` to it, so the package itself must be callable."""

    __call__ = staticmethod(study)

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallablePackage
sys.modules[__name__].__doc__ = study.__doc__
