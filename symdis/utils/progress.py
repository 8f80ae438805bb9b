"""Run a search with a progress bar, a time limit and a Ctrl-C handler that keeps the best result so far.

A search is an iterable that yields a `ProgressUpdate` whenever its state is consistent. Its first update must follow
its first result.
"""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, NamedTuple

from rich.console import Console
from rich.progress import Progress, TextColumn

type StopReason = Literal["finished", "max_time", "interrupted"]


class ProgressUpdate(NamedTuple):
    """The progress of a search, with a status text to display beside the bar."""

    completed_generations: float
    status: str = ""


def compute_deadline(max_time: float | None) -> float:
    """Return the `time.monotonic()` value `max_time` seconds from now; infinity for None."""
    return float("inf") if max_time is None else time.monotonic() + max_time


def run_with_progress(
    steps: Iterable[ProgressUpdate], *, generations: int, deadline: float, verbose: bool, title: str = "Searching"
) -> StopReason:
    """Consume `steps` until they end, `deadline` passes or the user interrupts, and return which of these happened.

    If `verbose`, show a progress bar named `title` on stderr, with `generations` as its total.
    """
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[status]}", markup=False))
    progress_bar = Progress(*columns, console=Console(stderr=True), disable=not verbose, redirect_stdout=False)
    task_id = progress_bar.add_task(title, total=generations, status="")
    has_result = False
    try:
        with defer_interrupt() as interrupted, progress_bar if verbose else nullcontext():
            for step in steps:
                has_result = True
                progress_bar.update(task_id, completed=step.completed_generations, status=step.status)
                if interrupted.is_set():
                    return "interrupted"
                if time.monotonic() >= deadline:
                    return "max_time"
            progress_bar.update(task_id, completed=generations)
    except KeyboardInterrupt:
        if not has_result:
            raise
        return "interrupted"
    return "finished"


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets instead of raising KeyboardInterrupt.

    Inside compiled code, the exception would surface as a SystemError. If blocks are nested, only the event of the
    outermost is set.
    """
    interrupted = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def handle_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
