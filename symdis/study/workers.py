"""Dispatch runs to local processes or to a Dask cluster, and retry a run whose worker died."""

import os
import pickle
import signal
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from enum import Enum, auto
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import cloudpickle
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor
lazy import distributed

from symdis.study.planning import PlannedRun
from symdis.study.runs import Record, execute_run

THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
HEARTBEAT_SECONDS = 0.2
PARENT_POLL_SECONDS = 0.5
CAPACITY_REFRESH_SECONDS = 0.5
WORKER_DIED = "WorkerDied: the process ended during this run, also when retried alone. A crash, or too little memory?"
DASK_BACKLOG = 200  # runs queued at the scheduler, since an adaptive cluster scales with its queue


class WorkerLoss(Enum):
    """The state of a run when its worker died."""

    RUNNING = auto()
    WAITING = auto()


class Workers(Protocol):
    def get_capacity(self) -> int:
        """Return the maximum number of submitted, unfinished runs."""

    def submit(self, run: PlannedRun, stored_record: Record | None) -> Any:
        """Start a run, and return its future."""

    def get_outcome(self, future: Any) -> Record | WorkerLoss:
        """Return the outcome of a finished future."""

    def close(self) -> None:
        """Cancel the unfinished runs."""


def dispatch_runs(
    runs: Sequence[PlannedRun], get_stored_record: Callable[[PlannedRun], Record | None], workers: Workers
) -> Iterator[tuple[PlannedRun, Record] | None]:
    """Yield each run with its record when it finishes, and None as a heartbeat, so that the caller can stop."""

    def execute_round(
        round_runs: Sequence[PlannedRun], get_capacity: Callable[[], int]
    ) -> Iterator[tuple[PlannedRun, Record | WorkerLoss] | None]:
        queued_runs = deque(round_runs)
        runs_by_future: dict[Any, PlannedRun] = {}
        finished_futures: SimpleQueue[Any] = SimpleQueue()
        while queued_runs or runs_by_future:
            while queued_runs and len(runs_by_future) < get_capacity():
                run = queued_runs.popleft()
                future = workers.submit(run, get_stored_record(run))
                runs_by_future[future] = run
                future.add_done_callback(finished_futures.put)
            try:
                future = finished_futures.get(timeout=HEARTBEAT_SECONDS)
            except Empty:
                yield None
            else:
                yield runs_by_future.pop(future), workers.get_outcome(future)

    crashed_runs: list[PlannedRun] = []
    while runs:
        requeued_runs: list[PlannedRun] = []
        for event in execute_round(runs, workers.get_capacity):
            match event:
                case (run, WorkerLoss.RUNNING):
                    crashed_runs.append(run)
                case (run, WorkerLoss.WAITING):
                    requeued_runs.append(run)
                case (run, dict() as record):
                    yield run, record
                case None:
                    yield None
        if len(requeued_runs) == len(runs):  # no run started, so another round would end the same way
            crashed_runs += requeued_runs
            break
        runs = requeued_runs
    # Retried alone, a run has all the memory, and no other run can cause its crash.
    for event in execute_round(crashed_runs, lambda: 1):
        if event is None:
            yield None
        else:
            run, outcome = event
            yield run, {"error": WORKER_DIED} if isinstance(outcome, WorkerLoss) else outcome


class LocalWorkers:
    """Local worker processes. Each has its own executor, so that a crash affects no other run."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._max_threads = None if worker_count == 1 else max(1, cpu_count() // worker_count)
        self._idle_executors: list[ProcessPoolExecutor] = []
        self._busy_executors: dict[Any, ProcessPoolExecutor] = {}

    def get_capacity(self) -> int:
        return self._worker_count

    def submit(self, run: PlannedRun, stored_record: Record | None) -> Any:
        executor = self._idle_executors.pop() if self._idle_executors else self._create_executor()
        try:
            future = executor.submit(
                execute_run, cloudpickle.dumps(run.data), run.pickled_spec, run.seed, self._max_threads, stored_record
            )
        except BrokenExecutor:  # the process died between two runs
            return self.submit(run, stored_record)
        self._busy_executors[future] = executor
        return future

    def get_outcome(self, future: Any) -> Record | WorkerLoss:
        executor = self._busy_executors.pop(future)
        if isinstance(future.exception(), BrokenExecutor):
            executor.shutdown(kill_workers=True)
            return WorkerLoss.RUNNING
        self._idle_executors.append(executor)
        return future.result()

    def close(self) -> None:
        for executor in [*self._idle_executors, *self._busy_executors.values()]:
            executor.shutdown(kill_workers=True)

    def _create_executor(self) -> ProcessPoolExecutor:
        limits = {}
        if self._max_threads is not None:
            limits = {name: os.environ.get(name, str(self._max_threads)) for name in THREAD_LIMIT_VARIABLES}
        return ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(),), env=limits)


def _initialize_worker(parent_pid: int) -> None:
    """Exit with the parent, and ignore SIGINT, since an interrupted search would be stored as finished."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # on Windows, the parent id does not change when the parent exits
        threading.Thread(target=exit_with_parent, daemon=True).start()


class DaskWorkers:
    """The workers of a `dask.distributed` client. A run takes one of their threads."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._dataset_futures: dict[str, Any] = {}
        self._run_futures: set[Any] = set()
        self._capacity = 1
        self._capacity_timestamp = -float("inf")

    def get_capacity(self) -> int:
        if time.monotonic() > self._capacity_timestamp + CAPACITY_REFRESH_SECONDS:  # workers may join or leave
            self._capacity = DASK_BACKLOG + sum(self._client.nthreads().values())
            self._capacity_timestamp = time.monotonic()
        return self._capacity

    def submit(self, run: PlannedRun, stored_record: Record | None) -> Any:
        key = f"run-{uuid.uuid4().hex}"
        arguments = self._submit_dataset(run), run.pickled_spec, run.seed, pickle.dumps(stored_record)
        future = self._client.submit(_execute_once, f"started {key}", *arguments, key=key)
        self._run_futures.add(future)
        return future

    def get_outcome(self, future: Any) -> Record | WorkerLoss:
        self._run_futures.remove(future)
        start_event = self._get_start_event(future)
        try:
            return future.result()
        except distributed.KilledWorker:
            return WorkerLoss.RUNNING if start_event.is_set() else WorkerLoss.WAITING
        finally:
            future.release()
            start_event.clear()

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel([*self._run_futures, *self._dataset_futures.values()])
            for future in self._run_futures:
                self._get_start_event(future).clear()

    def _get_start_event(self, future: Any) -> Any:
        return distributed.Event(f"started {future.key}", self._client)

    def _submit_dataset(self, run: PlannedRun) -> Any:
        """Submit each data set once, as a Dask task. Unlike scattered data, a task survives the loss of a worker."""
        name = run.data.name
        if name not in self._dataset_futures or self._dataset_futures[name].status == "error":
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                pickled_data = cloudpickle.dumps(run.data)
                self._dataset_futures[name] = self._client.submit(
                    bytes, pickled_data, key=f"dataset-{uuid.uuid4().hex}"
                )
        return self._dataset_futures[name]


def _execute_once(
    event_name: str, pickled_data: bytes, pickled_spec: bytes, seed: int, pickled_record: bytes
) -> Record | WorkerLoss:
    """Prevent Dask from retrying a crashing run on worker after worker, with an event that the scheduler holds."""
    start_event = distributed.Event(event_name)
    if start_event.is_set():
        return WorkerLoss.RUNNING
    start_event.set()
    return execute_run(pickled_data, pickled_spec, seed, max_threads=1, stored_record=pickle.loads(pickled_record))
