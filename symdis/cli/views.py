"""`symdis views`: cluster under several views at once."""

from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from symdis.cli import options
from symdis.cli.output import Destination, Printer
from symdis.cli.rename import parse_cluster_names, rename_fitted_clusters
lazy from symdis.cli.fitting import PhaseTimer, fit_model
lazy from symdis.cli.labels import LabeledBatch
lazy from symdis.cli.results import write_results
lazy from symdis.cli.roles import ColumnRoles, list_assigned_names, list_candidate_names
lazy from symdis.cli.source import TableSource
lazy from symdis.cli.view_inputs import align_rows_by_key, create_view_input, resolve_views
lazy from symdis.data.reading import normalize_name
lazy from symdis.estimators.manyview import ManyViewClustering

ClusterCount = Annotated[
    int | None, typer.Option("-k", "--clusters", min=1, metavar="N", help="The number of clusters. Default: automatic.")
]
Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Tables of the same rows: in one order, or see --key.", show_default=False),
]
Views = Annotated[
    list[str] | None,
    typer.Option(
        "--views",
        metavar="A,B,...",
        help="Such as euclidean, cosine, med_euclidean, or a model.json for its formula. Default: auto.",
        show_default=False,
    ),
]
Precomputed = Annotated[bool, typer.Option("--precomputed", help="Each file is a matrix of dissimilarities.")]
Key = Annotated[str | None, typer.Option(metavar="COLUMN", help="Match the files' rows by this column.")]
Paper = Annotated[bool, typer.Option("--paper", help="Use the published objective and settings.")]


def run_views(
    files: Files,
    n_clusters: ClusterCount = None,
    output_directory: options.OutputDirectory = Path("symdis-out"),
    seed: options.Seed = 0,
    views: Views = None,
    precomputed: Precomputed = False,
    key: Key = None,
    paper: Paper = False,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    cyclic: options.Cyclic = None,
    ordinal: options.Ordinal = None,
    na_values: options.NaValues = None,
    numeric_only: options.NumericOnly = False,
    describe: options.Describe = None,
    truth: options.Truth = None,
    max_time: options.MaxTime = None,
    jobs: options.Jobs = -1,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    transpose: options.Transpose = False,
    names: options.ClusterNames = None,
    parquet: options.Parquet = False,
    report: options.Report = True,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Cluster under several views at once, and say which mattered.

    One file is clustered under several dissimilarities; of several files, each is one view. Writes labels.csv (the
    first file's rows), front.csv, model.json and report.html. Ctrl-C ends the search and keeps the best so far.

    \b
    Examples:
      symdis views penguins.csv -k 3 -o out
      symdis views shape.csv colour.csv texture.csv -k 4 --truth species -o out
      symdis views blood.csv scans.csv --key patient
      symdis views points.csv --views euclidean,med_euclidean,evolved/model.json
      symdis views road.npy rail.npy --precomputed -k 6
    """
    view_names = [name.strip() for option in views or () for name in option.split(",")]
    destination = Destination(output_directory, overwrite, inputs=[*files, *map(Path, view_names)])
    if precomputed and any([view_names, columns, categorical, cyclic, describe, key, na_values, ordinal]):
        raise ValueError(
            "With --precomputed the files are the views: drop --views and the options that choose columns."
        )
    printer = Printer(quiet, as_json)
    cluster_names = parse_cluster_names(names)
    timer = PhaseTimer()

    text_columns = list_candidate_names(categorical) + list_assigned_names(ordinal)
    if key is not None:
        key = normalize_name(key)
        text_columns.append(key)
    tables = [
        TableSource(
            file,
            printer,
            sheet=sheet,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            transpose=transpose,
            as_text=text_columns,
        ).read_table()
        for file in files
    ]
    roles = ColumnRoles(columns, exclude, categorical, cyclic, describe, truth, na_values=na_values, ordinal=ordinal)
    fit_input = create_view_input(files, tables, roles, precomputed, key)
    timer.end_phase("reading")

    model = ManyViewClustering.paper(n_clusters) if paper else ManyViewClustering(n_clusters)
    if precomputed:
        model.set_params(views="precomputed")
    elif view_names:
        model.set_params(views=resolve_views(view_names))
    elif len(files) > 1:
        model.set_params(views="auto")  # the default views of --paper apply to one table
    model.set_params(
        key=key,
        numeric_only=numeric_only,
        max_time=max_time,
        n_jobs=jobs,
        verbose=not quiet,
        random_state=seed,
        **fit_input.parameters,
    )
    fit_input = fit_model(model, fit_input, printer)
    rename_fitted_clusters(model, cluster_names, printer)
    timer.end_phase("clustering")

    fit_input = align_rows_by_key(fit_input, model)
    assert fit_input.rows is not None
    batch = LabeledBatch(fit_input.rows, pd.DataFrame({"cluster": model.labels_}), fit_input.true_labels)
    summary = write_results(model, fit_input, [batch], destination, printer, report=report, parquet=parquet)
    timer.end_phase("writing")
    summary.add_fields(notes=fit_input.notes, seconds=timer.seconds)
    summary.print_to(printer)
