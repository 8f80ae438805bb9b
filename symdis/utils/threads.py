"""Control parallelism so that no result depends on the thread count.

Work is distributed over Python threads in a fixed order. BLAS and OpenMP are limited to one thread, because the order
of their floating-point sums depends on the number of cores.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from threading import Lock
from typing import Literal

from joblib import cpu_count, effective_n_jobs
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert joblib's `n_jobs` to a thread count: -1 is all cores, -2 all but one, None follows `parallel_config`."""
    if n_jobs is None:
        n_jobs = effective_n_jobs(None)
    elif not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cpu_count() + 1 + int(n_jobs))


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], n_threads: int) -> Iterator[R]:
    """Yield `function(item)` in the order of `items`. Closing the iterator cancels the calls that have not started."""
    if n_threads == 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(n_threads)
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(cancel_futures=True)


class _ProcessWideLimit:
    """A reference-counted limit. The last `release` restores the thread counts that `acquire` replaced."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._reference_count = 0
        self._original_thread_counts: list[tuple[LibController, int]] = []

    def acquire(self, libraries: list[LibController]) -> None:
        with self._lock:
            self._reference_count += 1
            for library in libraries:
                if (library.num_threads or 1) > 1:
                    self._original_thread_counts.append((library, library.num_threads))
                    _set_thread_count(library, 1)

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            while self._reference_count == 0 and self._original_thread_counts:
                _set_thread_count(*self._original_thread_counts.pop())


_PROCESS_WIDE_LIMIT = _ProcessWideLimit()


@contextmanager
def limit_native_threads(user_api: Literal["blas"] | None = None) -> Iterator[None]:
    """Run the block with one BLAS thread and, unless `user_api` is "blas", one OpenMP thread.

    Unlike `threadpool_limits`, blocks in different threads may overlap and exit in any order.
    """
    controller = ThreadpoolController()
    if user_api is not None:
        controller = controller.select(user_api=user_api)
    process_wide = [library for library in controller.lib_controllers if not _has_thread_local_limit(library)]
    thread_local_paths = [library.filepath for library in controller.lib_controllers if library not in process_wide]
    _PROCESS_WIDE_LIMIT.acquire(process_wide)
    try:
        with controller.select(filepath=thread_local_paths).limit(limits=1):
            yield
    finally:
        _PROCESS_WIDE_LIMIT.release()


def _has_thread_local_limit(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api in ("mkl", "openmp") and library.prefix != "vcomp"  # MSVC's OpenMP is process-wide


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl ignores every thread but the one that set OpenBLAS's limit, and another thread may exit last.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()
