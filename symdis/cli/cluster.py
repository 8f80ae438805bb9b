"""`symdis cluster`: cluster one table, and evolve the formula of its clusters."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from symdis.cli import options, steering
from symdis.cli.output import Destination, Printer
from symdis.cli.rename import parse_cluster_names, rename_fitted_clusters
lazy from symdis.cli.fitting import PhaseTimer, fit_model
lazy from symdis.cli.inputs import create_fit_input, extract_known_labels, extract_sample_weight, sample_fit_input
lazy from symdis.cli.labels import LabeledBatch, label_batches, label_training_rows
lazy from symdis.cli.models import list_text_columns
lazy from symdis.cli.results import write_results
lazy from symdis.cli.roles import ColumnRoles, list_assigned_names, list_candidate_names
lazy from symdis.cli.source import TableSource
lazy from symdis.estimators.evolved import EvolvedClustering
lazy from symdis.io.tables import is_large_table
lazy from symdis.persistence.models import load


def _parse_n_clusters(text: str) -> int | tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:\s*[-–]\s*(\d+))?", text.strip())
    if match:
        minimum = int(match[1])
        maximum = int(match[2] or minimum)
        if 1 <= minimum <= maximum:
            return (minimum, maximum) if match[2] else minimum
    raise typer.BadParameter(f"give a number such as 4, or a range such as 3-8; got {text!r}.")


File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="CSV, Excel, Parquet, JSON Lines, ARFF, Stata, SPSS, .npy, or a directory.",
        show_default=False,
    ),
]
ClusterRange = Annotated[
    Any,
    typer.Option(
        "-k",
        "--clusters",
        parser=_parse_n_clusters,
        metavar="N|A-B",
        help="The number of clusters, or a range. Default: automatic.",
    ),
]
MinShare = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SHARE", help="The minimum fraction of the rows in each cluster, such as 0.05."),
]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="A weight for each row.")]
Previous = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="A previous model.json, whose clusters and numbers to keep.")
]
Known = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Labels for some rows, to steer the search; empty elsewhere.")
]
AdjustFor = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Remove the effects of these columns, such as a batch.", show_default=False),
]
ColumnWeights = Annotated[
    list[str] | None,
    typer.Option("--column-weight", metavar="A=WEIGHT,...", help="Columns' relative importance, such as spend=2."),
]
Clusterer = Annotated[
    str,
    typer.Option(metavar="NAME", help="Such as kmeans, mixture, spectral or hdbscan."),
]
MetricOnly = Annotated[bool, typer.Option("--metric-only", help="Allow only formulas that are pseudometrics.")]
Generations = Annotated[int | None, typer.Option(min=0, metavar="N", help="The maximum number of generations.")]
InitialFormulas = Annotated[
    list[str] | None, typer.Option("--start", metavar="FORMULA", help="A formula to start from; may be repeated.")
]


def run_cluster(
    file: File,
    n_clusters: ClusterRange = None,
    min_share: MinShare = 0,
    output_directory: options.OutputDirectory = Path("symdis-out"),
    seed: options.Seed = 0,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    cyclic: options.Cyclic = None,
    ordinal: options.Ordinal = None,
    na_values: options.NaValues = None,
    numeric_only: options.NumericOnly = False,
    adjust_for: AdjustFor = None,
    column_weights: ColumnWeights = None,
    describe: options.Describe = None,
    truth: options.Truth = None,
    known: Known = None,
    weight: Weight = None,
    previous: Previous = None,
    candidate: steering.Candidate = None,
    ask: steering.Ask = 0,
    answers_path: steering.AnswersPath = None,
    clusterer: Clusterer = "auto",
    metric_only: MetricOnly = False,
    initial_formulas: InitialFormulas = None,
    generations: Generations = None,
    max_time: options.MaxTime = None,
    jobs: options.Jobs = -1,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    transpose: options.Transpose = False,
    confidence: options.Confidence = False,
    names: options.ClusterNames = None,
    parquet: options.Parquet = False,
    report: options.Report = True,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Cluster a table, and find the formula behind the clusters.

    Writes labels.csv, model.json, formula.tex, formula.py and report.html. Numbers and categories are used; free
    text, dates, constants and ids are only copied to labels.csv. Ctrl-C ends the search and keeps the best so far.

    \b
    Examples:
      symdis cluster penguins.csv -o out
      symdis cluster penguins.csv -k 3 --truth species --describe island -o out
      symdis cluster customers.csv -k 3-8 --min-share 0.05 --previous march/model.json -o april
      symdis cluster survey.xlsx --sheet 2024 --exclude zip,year --json
    """
    destination = Destination(output_directory, overwrite, inputs=filter(None, [file, previous]))
    printer = Printer(quiet, as_json)
    cluster_names = parse_cluster_names(names)
    answer_file = steering.AnswerFile(answers_path, ask, output_directory)
    timer = PhaseTimer()

    previous_model = load(previous) if previous else None
    text_columns = list_candidate_names(categorical) + list_assigned_names(ordinal)
    if previous_model is not None:
        text_columns += list_text_columns(previous_model)
    source = TableSource(
        file,
        printer,
        sheet=sheet,
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        transpose=transpose,
        as_text=text_columns,
    )
    roles = ColumnRoles(
        columns,
        exclude,
        categorical,
        cyclic,
        describe,
        truth,
        known,
        weight,
        na_values,
        adjust_for=adjust_for,
        column_weights=column_weights,
        ordinal=ordinal,
    )
    is_streamed = is_large_table(file)
    if is_streamed:
        fit_input = sample_fit_input(source, roles, seed)
    else:
        fit_input = create_fit_input(source.read_table(), file.name, roles)
    timer.end_phase("reading")

    model = EvolvedClustering(
        n_clusters,
        min_share=min_share,
        clusterer=clusterer,
        generations="auto" if generations is None else generations,
        max_time=max_time,
        metric_only=metric_only,
        initial_formulas=initial_formulas or None,
        numeric_only=numeric_only,
        n_jobs=jobs,
        verbose=not quiet,
        random_state=seed,
        **fit_input.parameters,
    )
    fit_input = fit_model(
        model,
        fit_input,
        printer,
        known_labels=extract_known_labels(fit_input.X, known),
        sample_weight=extract_sample_weight(fit_input.X, weight),
        previous=previous_model,
    )
    model = steering.steer_model(model, fit_input.X, answer_file, candidate, printer)
    rename_fitted_clusters(model, cluster_names, printer)
    timer.end_phase("clustering")

    batches: Iterable[LabeledBatch]
    if is_streamed:
        batches = label_batches(model, source, truth, confidence)
    else:
        batches = [label_training_rows(model, fit_input, confidence)]
    summary = write_results(model, fit_input, batches, destination, printer, report=report, parquet=parquet)
    timer.end_phase("writing")
    summary.add_fields(notes=fit_input.notes, seconds=timer.seconds)
    summary.print_to(printer)
