"""Convert a command's exceptions and warnings to messages and exit codes."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import typer

from symdis.cli.output import Printer


def handle_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` to print each distinct warning as one line, and an input error as one message with exit code 1."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        printer = Printer(quiet=True, as_json=options.get("as_json", False))
        try:
            with warnings.catch_warnings():
                print_once = functools.cache(printer.print_warning)
                warnings.showwarning = lambda message, *_, **__: print_once(f"Warning: {message}")
                command(**options)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError) as error:
            if os.environ.get("SYMDIS_TRACEBACK"):
                raise
            message = _format_error(error)
            printer.print_warning(f"Error: {message}")
            printer.print_result("", {"error": message})
            raise typer.Exit(1) from None

    return run_command


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return str(error)
