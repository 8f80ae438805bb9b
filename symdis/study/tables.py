"""Format DataFrames as Markdown, LaTeX or CSV, with all names escaped."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

lazy from symdis.export.notations import Latex

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"} | {"±": r"$\pm$", "–": "--", "†": r"\dag{}"}
)


def markdown(frame: pd.DataFrame, digits: int = 3, bold: pd.DataFrame | None = None) -> str:
    """Write any data frame, with its index, as a Markdown table.

    Parameters
    ----------
    frame : DataFrame
    digits : int, default=3
        Decimals for floats. A missing value is a dash.
    bold : DataFrame of bool, optional
        The cells to set in bold; the same shape as `frame`.

    Examples
    --------
    >>> import pandas as pd
    >>> print(markdown(pd.DataFrame({"ARI": [0.7302]}, index=pd.Index(["iris"], name="set"))))
    | set | ARI |
    |:--|--:|
    | iris | 0.730 |
    """
    rows = _format_rows(frame, digits, bold, _escape_markdown, "**{}**".format)
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|" + ":--|" * frame.index.nlevels + "--:|" * frame.shape[1], *body])


def format_latex(frame: pd.DataFrame, digits: int = 3, bold: pd.DataFrame | None = None, note: str = "") -> str:
    """Return `frame` as a `tabular` that needs no package, with `note` below it. See `markdown` for the rest."""
    rows = _format_rows(frame, digits, bold, _escape_latex, r"\textbf{{{}}}".format)
    # The empty group prevents the preceding line break from parsing a leading "[" or "*" as its argument.
    header, *body = (re.sub(r"^(?=[\[*])", "{}", " & ".join(row).strip()) + r" \\" for row in rows)
    alignments = "l" * frame.index.nlevels + "r" * frame.shape[1]
    footer = [rf"\multicolumn{{{len(alignments)}}}{{l}}{{\footnotesize {_escape_latex(note)}}} \\"] if note else []
    lines = [r"\hline", header, r"\hline", *body, r"\hline", *footer]
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", *lines, r"\end{tabular}"])


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` at full precision, with an apostrophe before names that a spreadsheet would evaluate."""
    escaped = frame.rename(index=lambda name: re.sub(r"(^|[;\t\r\n])(?=\s*[=+\-@])", r"\1'", name))
    return escaped.to_csv(lineterminator="\n")


def format_mean_and_std(summary_row: pd.Series, digits: int, n_seeds: int) -> str | None:
    """Format a row of `StudyResult.summary`, with its run count if that is below `n_seeds`."""
    if not summary_row["runs"]:
        return "failed" if summary_row["failed"] else None
    deviation = f" ± {summary_row['std']:.{digits}f}" if summary_row["runs"] > 1 else ""
    run_count_note = f" ({summary_row['runs']:.0f} of {n_seeds} runs)" if summary_row["runs"] < n_seeds else ""
    return f"{summary_row['mean']:z.{digits}f}{deviation}{run_count_note}"


def _format_rows(
    frame: pd.DataFrame,
    digits: int,
    bold: pd.DataFrame | None,
    escape: Callable[[str], str],
    format_bold: Callable[[str], str],
) -> Iterator[list[str]]:
    def format_cell(value: Any, is_bold: bool = False) -> str:
        text = escape(_format_value(value, digits))
        return format_bold(text) if is_bold else text

    bold_mask = np.zeros(frame.shape, bool) if bold is None else bold.to_numpy()
    yield [format_cell(name or "") for name in frame.index.names] + [format_cell(name) for name in frame.columns]
    for row, is_bold in zip(frame.itertuples(name=None), bold_mask, strict=True):
        labels = row[0] if frame.index.nlevels > 1 else row[:1]
        yield [*map(format_cell, labels), *map(format_cell, row[1:], is_bold, strict=True)]


def _format_value(value: Any, digits: int) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if pd.isna(value):
        return "–"
    return f"{value:z.{digits}f}" if isinstance(value, float | np.floating) else " ".join(str(value).split())


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def _escape_latex(text: str) -> str:
    # The odd parts hold characters that text mode lacks. They are typeset like the column names of a formula.
    parts = re.split(r"((?:[\\^~|<>`]|[^ -~±–†])+)", text)
    typeset = Latex(unicode=False).format_text
    return "".join(
        f"${typeset(part)}$".replace(r"\text{", r"\mbox{") if index % 2 else part.translate(_LATEX_ESCAPES)
        for index, part in enumerate(parts)
    )
