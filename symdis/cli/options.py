"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _create_column_list_option(flag: str, help: str) -> Any:
    return Option(flag, metavar="A,B,...", help=help, show_default=False)


Seed = Annotated[
    int,
    Option("--seed", min=0, max=2**32 - 1, metavar="S", help="The random seed; the same seed gives the same result."),
]
MaxTime = Annotated[
    float | None,
    Option("--max-time", min=0, metavar="SECONDS", help="Time limit of the search; the best result so far is kept."),
]
Jobs = Annotated[int, Option("--jobs", "-j", metavar="N", help="Cores to use; -1 is all of them.")]

OutputDirectory = Annotated[Path, Option("-o", "--out", metavar="DIR", help="The directory for the results.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing results.")]
Report = Annotated[bool, Option("--report/--no-report", help="Write report.html.")]
Parquet = Annotated[bool, Option("--parquet", help="Write labels.parquet instead of labels.csv.")]
Confidence = Annotated[bool, Option("--confidence", help="Add each label's confidence, from 0 to 1.")]
ClusterNames = Annotated[
    list[str] | None,
    Option("--name", metavar="N=NAME", help="Name a cluster, as in 0=Loyal; may be repeated.", show_default=False),
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

Columns = Annotated[list[str] | None, _create_column_list_option("--columns", "Use only these columns.")]
Exclude = Annotated[list[str] | None, _create_column_list_option("--exclude", "Leave these columns out.")]
Categorical = Annotated[
    list[str] | None,
    _create_column_list_option("--categorical", "Treat these columns as categorical, even if they hold numbers."),
]
Cyclic = Annotated[
    list[str] | None, Option("--cyclic", metavar="A=PERIOD,...", help="Periodic columns, such as hour=24.")
]
Ordinal = Annotated[
    list[str] | None,
    Option(
        "--ordinal",
        metavar="COLUMN=A,B,...",
        help="A column's levels in ascending order, such as size=S,M,L; may be repeated.",
        show_default=False,
    ),
]
NaValues = Annotated[
    list[str] | None,
    Option(
        "--na-values",
        metavar="[COLUMN=]A,B,...",
        help="Cells that are missing values. With a column, no other code is inferred for it.",
        show_default=False,
    ),
]
NumericOnly = Annotated[bool, Option("--numeric-only", help="Leave categories out.")]
Describe = Annotated[
    list[str] | None, _create_column_list_option("--describe", "Summarize these by cluster, but do not search them.")
]
Truth = Annotated[str | None, Option("--truth", metavar="COLUMN", help="True labels: scored against, never used.")]

Sheet = Annotated[str | None, Option("--sheet", metavar="NAME", help="The workbook's sheet to read.")]
Header = Annotated[int | None, Option("--header", min=0, metavar="ROW", help="The row of the column names; 0 if none.")]
Separator = Annotated[str | None, Option("--separator", metavar="CHAR", help="The field separator, or 'tab'.")]
Decimal = Annotated[str | None, Option("--decimal", metavar="CHAR", help="The decimal separator: '.' or ','.")]
Encoding = Annotated[str | None, Option("--encoding", metavar="NAME", help="Such as cp1251 or shift_jis.")]
Transpose = Annotated[bool, Option("--transpose", help="The file has its samples in columns.")]
