"""Fit a command's model, and time the command's phases."""

import time
import warnings
from typing import Any

from symdis.cli.inputs import FitInput
from symdis.cli.models import get_input_schemas
from symdis.cli.output import Printer
from symdis.estimators.evolved import CountCappedWarning, NoStructureWarning
lazy from symdis.report.diagnostics import Estimator


class PhaseTimer:
    """Measures consecutive phases, starting at construction."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._phase_start = time.perf_counter()

    def end_phase(self, name: str) -> None:
        now = time.perf_counter()
        self.seconds[name] = now - self._phase_start
        self._phase_start = now


def fit_model(model: Estimator, fit_input: FitInput, printer: Printer, **fit_parameters: Any) -> FitInput:
    """Fit `model`, print the notes on the reading rules that it inferred, and return `fit_input` with them added."""
    with warnings.catch_warnings():
        # The summary's assessment states both conditions.
        warnings.simplefilter("ignore", NoStructureWarning)
        warnings.simplefilter("ignore", CountCappedWarning)
        model.fit(fit_input.X, **fit_parameters)
    notes = [note for schema in get_input_schemas(model) if schema for note in schema.notes]
    for note in notes:
        printer.print_note(note)
    return fit_input._replace(notes=[*fit_input.notes, *notes])
