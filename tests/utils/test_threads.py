from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from joblib import cpu_count, parallel_config
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from symdis import EvolvedClustering
from symdis.utils.threads import limit_native_threads, resolve_thread_count

TIMEOUT_SECONDS = 120


def get_thread_counts(user_api):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == user_api}


@pytest.fixture
def use_two_threads():
    if not get_thread_counts("blas"):
        pytest.skip("threadpoolctl cannot control this BLAS")
    with threadpool_limits(2):
        OpenBLASController.clear_controlling_thread()  # as in a process that has set no limit
        yield


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
@pytest.mark.usefixtures("use_two_threads")
def test_overlapping_blocks_keep_the_limit_until_the_last_exits(exit_order):
    blocks = [limit_native_threads(), limit_native_threads()]
    first_index, last_index = exit_order
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        threads = [first_thread, second_thread]
        for thread, block in zip(threads, blocks, strict=True):
            thread.submit(block.__enter__).result()
        threads[first_index].submit(blocks[first_index].__exit__, None, None, None).result()
        assert threads[last_index].submit(get_thread_counts, "blas").result() == {1}
        assert threads[last_index].submit(get_thread_counts, "openmp").result() == {1}
        threads[last_index].submit(blocks[last_index].__exit__, None, None, None).result()
        assert get_thread_counts("blas") == {2}


@pytest.mark.usefixtures("use_two_threads")
def test_an_exception_restores_the_thread_counts():
    with pytest.raises(KeyboardInterrupt), limit_native_threads():
        assert get_thread_counts("blas") == get_thread_counts("openmp") == {1}
        raise KeyboardInterrupt
    assert get_thread_counts("blas") == get_thread_counts("openmp") == {2}


@pytest.mark.usefixtures("use_two_threads")
def test_a_blas_limit_leaves_openmp_unchanged():
    with limit_native_threads("blas"):
        assert (get_thread_counts("blas"), get_thread_counts("openmp")) == ({1}, {2})


@pytest.mark.usefixtures("use_two_threads")
def test_overlapping_fits_keep_one_blas_thread_and_then_restore_the_count():
    X = np.random.default_rng(0).normal(size=(30, 2))
    first_started, second_started, first_finished = Event(), Event(), Event()
    observed_counts = set()

    def fit_until(started, proceed):
        def score_partition(*_):
            started.set()
            assert proceed.wait(TIMEOUT_SECONDS)
            observed_counts.update(get_thread_counts("blas"))
            return 0.0

        EvolvedClustering(2, fitness=score_partition, generations=0, population_size=8, n_jobs=1).fit(X)

    with ThreadPoolExecutor(2) as executor:
        first_fit = executor.submit(fit_until, first_started, second_started)
        assert first_started.wait(TIMEOUT_SECONDS)
        second_fit = executor.submit(fit_until, second_started, first_finished)
        first_fit.result()
        first_finished.set()
        second_fit.result()
    assert (observed_counts, get_thread_counts("blas")) == ({1}, {2})


def test_parallel_config_applies_only_if_n_jobs_is_none():
    assert (resolve_thread_count(None), resolve_thread_count(-1)) == (1, cpu_count())
    with parallel_config(n_jobs=3):
        assert (resolve_thread_count(None), resolve_thread_count(2)) == (3, 2)
