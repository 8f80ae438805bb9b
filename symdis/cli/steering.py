"""The options `--ask`, `--answers` and `--candidate` of `symdis cluster`, and the list of candidates."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from symdis.cli.output import Destination, Printer
lazy from symdis.cli.inputs import FitInput
lazy from symdis.cli.summary import Summary
lazy from symdis.estimators.evolved import EvolvedClustering
lazy from symdis.report.style import format_percent
lazy from symdis.utils.messages import format_column_labels, format_count, format_truncated_list

ANSWERS_FILE_NAME = "answers.csv"
MAX_CELL_WIDTH = 28
MAX_LISTED_SHARES = 6

_HEADER = ["first", "second", "answer"]
_ANSWER_BY_WORD = {"yes": True, "no": False, "skip": None}

Candidate = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Use this clustering from the summary's list of candidates.")
]
Ask = Annotated[int, typer.Option(min=0, metavar="N", help="Ask whether up to N pairs of rows belong together.")]
AnswersPath = Annotated[
    Path | None,
    typer.Option("--answers", metavar="FILE", help="Replay these answers; --ask appends. Default: DIR/answers.csv."),
]


class AnswerFile:
    """The answers to replay, and the file to which each new one is appended at once. Rows have the file's numbers."""

    def __init__(self, path: Path | None, max_queries: int, output_directory: Path) -> None:
        """Read `path`. Raise ValueError if it is invalid, or if the default file exists although it was not named."""
        self.path = output_directory / ANSWERS_FILE_NAME if path is None else path
        self.max_queries = max_queries
        self.answers: list[tuple[int, int, bool | None]] = []
        if path is None and max_queries and self.path.exists():
            raise ValueError(f"{self.path} holds earlier answers. Continue with --answers {self.path}, or delete it.")
        if path is not None and (path.exists() or not max_queries):
            self.answers = list(self._read_answers())
        if max_queries:
            Destination(self.path.parent, True, [self.path.name], inputs=[])  # validates that it is writable

    def append_answer(self, first: int, second: int, word: str) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        content = self.path.read_bytes() if self.path.exists() else b""
        prefix = ",".join(_HEADER) + "\n" if not content else "" if content.endswith(b"\n") else "\n"
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{prefix}{first},{second},{word}\n")

    def _read_answers(self) -> Iterator[tuple[int, int, bool | None]]:
        lines = self.path.read_text("utf-8-sig", errors="replace").lower().splitlines()
        for line_number, fields in enumerate(csv.reader(lines), 1):
            match [field.strip() for field in fields]:
                case [first, second, word] if first.isdecimal() and second.isdecimal() and word in _ANSWER_BY_WORD:
                    yield int(first), int(second), _ANSWER_BY_WORD[word]
                case cells if any(cells) and cells != _HEADER:
                    raise ValueError(
                        f"{self.path}, line {line_number}: expected two row numbers and yes, no or skip, "
                        "such as 2,17,yes."
                    )


def steer_model(
    model: EvolvedClustering, X: pd.DataFrame, answer_file: AnswerFile, candidate: int | None, printer: Printer
) -> EvolvedClustering:
    """Return the model for the replayed and new answers, and then for `candidate` among its candidates."""
    if answer_file.answers or answer_file.max_queries:
        model = _refine_model(model, X, answer_file, printer)
    if candidate is None:
        return model
    if model.candidates_ is not None and candidate >= len(model.candidates_):
        raise ValueError(f"--candidate must be in [0, {len(model.candidates_) - 1}] for this table; got {candidate}.")
    return model.select_candidate(candidate, X)


def add_candidates(summary: Summary, model: Any, fit_input: FitInput) -> None:
    """Add the candidates of `model` to `summary`, if it has several."""
    if getattr(model, "candidates_", None) is None or len(model.candidates_) < 2:
        return
    try:
        table = model.describe_candidates(fit_input.X, fit_input.described_columns)
    except ValueError:  # the model of a very large table keeps no partitions
        table = model.describe_candidates(fit_input.X)
    summary.add_fields(candidates=table.reset_index().to_dict("records"))
    summary.add_lines("", "Candidate clusterings (* is this one; --candidate N selects another):")
    for candidate in table.itertuples():
        line = f"  {candidate.Index}{'*' if candidate.chosen else ':'} {format_count(candidate.n_clusters, 'cluster')}"
        if candidate.n_clusters > 1:
            line += f" ({format_truncated_list(list(map(format_percent, candidate.shares)), MAX_LISTED_SHARES)})"
        if candidate.leading_columns:
            line += f" by {', '.join(format_column_labels(candidate.leading_columns))}"
        summary.add_lines(f"{line}; {candidate.note}" if candidate.note else line)


def _refine_model(
    model: EvolvedClustering, X: pd.DataFrame, answer_file: AnswerFile, printer: Printer
) -> EvolvedClustering:
    answers = []
    for *row_numbers, is_same in answer_file.answers:
        indices = X.index.get_indexer(row_numbers)
        if indices.min() < 0:
            raise ValueError(
                f"{answer_file.path} names row {row_numbers[indices.argmin()]}, which is not in the table or its "
                "sample. Use the same file and --seed as when the answers were given."
            )
        answers.append((*indices, is_same))
    query_count = 0

    def ask_user(first: int, second: int) -> bool | None:
        nonlocal query_count
        query_count += 1
        row_numbers = X.index[first], X.index[second]
        printer.print_warning(f"\nQuestion {query_count} of {answer_file.max_queries}")
        printer.print_warning(_format_comparison(model.compare_rows(X, first, second), row_numbers))
        word = _read_word()
        answer_file.append_answer(*row_numbers, word)
        return _ANSWER_BY_WORD[word]

    refined = model.refine_clusters(X, ask_user, answer_file.max_queries, answers=answers)
    assert refined.answers_ is not None
    decided = refined.answers_.dropna().astype(int)
    is_joined = refined.labels_[decided["first"]] == refined.labels_[decided["second"]]
    if len(decided):
        agreement = f"{(is_joined == decided['same']).sum()} of {format_count(len(decided), 'answer')}"
        printer.print_note(f"\nThe clusters agree with {agreement}. --answers {answer_file.path} replays them.")
    else:
        printer.print_warning("\nWarning: no pair was answered with yes or no, so the clusters are unchanged.")
    return refined


def _format_comparison(comparison: pd.DataFrame, row_numbers: tuple[int, int]) -> str:
    rows = [["", *(f"row {number}" for number in row_numbers)]]
    for name, cells in zip(format_column_labels(list(comparison.index)), comparison.to_numpy(), strict=True):
        rows.append([name, *map(_format_cell, cells)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _format_cell(cell: Any) -> str:
    if pd.isna(cell):
        return "(missing)"
    text = f"{cell:.7g}" if isinstance(cell, float) else " ".join(str(cell).split())
    return text if len(text) <= MAX_CELL_WIDTH else f"{text[: MAX_CELL_WIDTH - 3]}..."


def _read_word() -> str:
    """Prompt until the reply starts a key of `_ANSWER_BY_WORD`. Raise EOFError on "quit" or at the end of input."""
    while True:
        typer.echo("Do they belong together? [y]es, [n]o, [s]kip, [q]uit: ", nl=False, err=True)
        reply = (sys.stdin.readline() or "quit").strip().lower()
        if reply and "quit".startswith(reply):
            raise EOFError
        for word in _ANSWER_BY_WORD:
            if reply and word.startswith(reply):
                return word
