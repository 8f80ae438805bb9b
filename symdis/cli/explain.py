"""`symdis explain`: analyze or export the formula of a saved model, or one given as text."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
lazy import matplotlib
lazy import pandas as pd

from symdis.cli import options
from symdis.cli.output import Destination, Printer
lazy from symdis.cli.models import get_formula, get_reader_options
lazy from symdis.cli.source import TableSource
lazy from symdis.dissimilarity import Dissimilarity
lazy from symdis.formula.parsing import FormulaError
lazy from symdis.persistence.models import load
lazy from symdis.utils.messages import format_count

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
IMAGE_DPI = 150
MAX_LISTED_COLUMNS = 30
ERROR_CONTEXT_LENGTH = 40  # characters on each side of a syntax error

ModelOrFormula = Annotated[
    str, typer.Argument(metavar="MODEL|FORMULA", help="A model.json, or a formula in quotes.", show_default=False)
]
Data = Annotated[
    Path | None,
    typer.Option(
        "--data", metavar="FILE", help="A table on which to measure influence and test the triangle inequality."
    ),
]
Export = Annotated[
    Literal["latex", "python", "mathml", "text", "sql"] | None,
    typer.Option("--to", help="Print only the export in this format."),
]
SqlTable = Annotated[str, typer.Option("--table", metavar="NAME", help="The table that --to sql labels.")]
Dialect = Annotated[str, typer.Option("--dialect", metavar="NAME", help="For --to sql: duckdb, postgres or sqlite.")]
LabelColumn = Annotated[
    str | None, typer.Option("--column", metavar="NAME", help="For --to sql: the name of the label column.")
]
Tree = Annotated[Path | None, typer.Option("--tree", metavar="FILE", help="Draw the tree as .png, .svg or .pdf.")]
Digits = Annotated[int, typer.Option("--digits", min=1, max=17, metavar="N", help="Significant digits shown.")]
Solver = Annotated[
    bool,
    typer.Option("--z3/--no-z3", help="Use z3, if installed, for properties that the proof rules leave undecided."),
]


def run_explain(
    model_or_formula: ModelOrFormula,
    data: Data = None,
    export_format: Export = None,
    table: SqlTable = "data",
    dialect: Dialect = "duckdb",
    column: LabelColumn = None,
    tree: Tree = None,
    digits: Digits = 3,
    z3: Solver = True,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    transpose: options.Transpose = False,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Simplify a formula, prove or refute that it is a metric, and show how it uses each column.

    d0 is the difference in the first column. A formula has numbers, + - * /, max, min, abs, sqrt, square and
    if_nonneg(test, then, else). Put -- before one that starts with a minus.

    \b
    Examples:
      symdis explain out/model.json --data penguins.csv
      symdis explain "d0 + max(d1, d2)" --tree tree.png
      symdis explain out/model.json --to python > measure.py
      symdis explain out/model.json --to sql --table customers --dialect postgres
    """
    if tree is not None:
        if tree.suffix.lower() not in IMAGE_SUFFIXES:
            raise ValueError(f"--tree must end in {', '.join(IMAGE_SUFFIXES)}; got {tree.name!r}.")
        destination = Destination(tree.parent, overwrite, [tree.name], inputs=[])
    printer = Printer(quiet, as_json)
    model = _load_formula_model(Path(model_or_formula)) if _is_path(model_or_formula) else None
    if export_format == "sql" and model is None:
        raise ValueError("--to sql labels rows, so it needs a model.json and not just a formula.")

    frame = None
    if data is not None:
        reader_options: dict[str, Any] = {"mask_missing_codes": True} if model is None else get_reader_options(model)
        source = TableSource(
            data,
            printer,
            sheet=sheet,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            transpose=transpose,
            **reader_options,
        )
        frame = source.read_table().frame
    if model is not None:
        dissimilarity = model.dissimilarity_
    else:
        dissimilarity = _parse_formula(model_or_formula, frame)
        if frame is not None:
            frame = _drop_incomplete_rows(frame, dissimilarity, printer)

    if tree is not None:
        matplotlib.use("agg")
        with destination.stage_files() as staging_directory:
            dissimilarity.plot_tree().figure.savefig(staging_directory / tree.name, dpi=IMAGE_DPI)
        printer.print_note(f"Wrote {tree}.")

    match export_format:
        case None:
            searched_indices = None if model is None else model.schema_.used
            _print_analysis(dissimilarity, frame, searched_indices, digits, z3, printer)
            return
        case "latex":
            export = dissimilarity.to_latex(digits, standalone=True)
        case "python":
            export = dissimilarity.to_python() if model is None else model.to_python()
        case "sql":
            assert model is not None
            export = model.to_sql(table, dialect, column)
        case "mathml":
            export = dissimilarity.to_mathml(digits, max_terms=None)
        case "text":
            export = str(dissimilarity)
    export = export.rstrip("\n")
    if as_json or sys.stdout.isatty():
        Printer(as_json=as_json).print_result(export, {export_format: export})
    else:  # a file or pipe must receive column names unsanitized
        typer.echo(export.encode())


def _is_path(argument: str) -> bool:
    """No formula ends in a file suffix, so a mistyped path is reported as a missing file."""
    return os.path.exists(argument) or bool(re.search(r"\.[A-Za-z]{3,}$", argument))


def _load_formula_model(path: Path) -> Any:
    model = load(path / "model.json" if path.is_dir() else path)
    if get_formula(model) is None:
        raise ValueError(f"{path} holds a {type(model).__name__} that has no formula to explain.")
    return model


def _parse_formula(text: str, frame: pd.DataFrame | None) -> Dissimilarity:
    """Parse `text` over the columns of `frame`. A syntax error is shown with a caret under its position."""
    try:
        return Dissimilarity.parse(text, feature_names=None if frame is None else frame.columns)
    except FormulaError as error:
        start = max(0, error.position - ERROR_CONTEXT_LENGTH)
        excerpt = re.sub(r"\s", " ", text[start : error.position + ERROR_CONTEXT_LENGTH])
        raise ValueError(f"{error}\n  {excerpt}\n  {' ' * (error.position - start)}^") from None


def _drop_incomplete_rows(frame: pd.DataFrame, dissimilarity: Dissimilarity, printer: Printer) -> pd.DataFrame:
    is_complete = frame.iloc[:, sorted(dissimilarity.columns)].notna().all(axis=1)
    if is_complete.all():
        return frame
    skipped_rows = format_count((~is_complete).sum(), "row")
    printer.print_warning(f"Skipped {skipped_rows} with missing values, for which a typed formula has no rule.")
    return frame[is_complete]


def _print_analysis(
    dissimilarity: Dissimilarity,
    frame: pd.DataFrame | None,
    searched_indices: Sequence[int] | None,
    digits: int,
    use_z3: bool,
    printer: Printer,
) -> None:
    """Metric properties are checked over `searched_indices`, so that an excluded id does not refute positivity."""
    simplified = dissimilarity.simplify()
    properties = dissimilarity.properties(frame, among=searched_indices, use_z3=use_z3)
    usage = dissimilarity.feature_usage(frame)
    used_columns = usage[usage["used"]].drop(columns="used")
    if frame is not None:
        used_columns = used_columns.sort_values("influence", ascending=False, kind="stable")

    lines = [f"Formula ({format_count(dissimilarity.formula.size, 'node')}): {dissimilarity.to_text(digits)}"]
    if simplified.formula.size < dissimilarity.formula.size:
        lines.append(f"Simplified ({format_count(simplified.formula.size, 'node')}): {simplified.to_text(digits)}")
    lines += ["", repr(properties), "", f"It uses {len(used_columns):,} of {len(usage):,} columns."]
    if len(used_columns):
        lines.append(used_columns.head(MAX_LISTED_COLUMNS).rename_axis(None).to_string(float_format="{:.1%}".format))
    if len(used_columns) > MAX_LISTED_COLUMNS:
        lines.append(f"... and {len(used_columns) - MAX_LISTED_COLUMNS:,} more; --json lists them all.")
    json_fields = {
        "formula": str(dissimilarity),
        "simplified": str(simplified),
        "verdict": properties.verdict,
        "properties": {name: vars(result) for name, result in properties.items()},
        "triangle_failure_rate": properties.triangle_failure_rate,
        "notes": properties.notes,
        "columns": usage.reset_index().to_dict("records"),
    }
    printer.print_result("\n".join(lines), json_fields)
