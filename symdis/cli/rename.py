"""`symdis rename`, which names the clusters of a saved model, and the option `--name` of the commands that fit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from symdis.cli import options
from symdis.cli.output import Destination, Printer
lazy from symdis.cli.inputs import create_fit_input
lazy from symdis.cli.models import get_input_schemas, get_reader_options
lazy from symdis.cli.roles import DESCRIBED_REASON, TRUTH_REASON, ColumnRoles
lazy from symdis.cli.source import TableSource
lazy from symdis.persistence.models import load
lazy from symdis.prediction.cluster_names import format_cluster_reference, normalize_cluster_name
lazy from symdis.prediction.predictor import PredictionMixin
lazy from symdis.report import html
lazy from symdis.utils.files import write_text

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model.json, or the directory that contains it.", show_default=False)
]
OutputFile = Annotated[
    Path | None,
    typer.Option("-o", "--out", metavar="FILE", help="Write the model to this file. Default: update MODEL."),
]
ReportTable = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE", help="The training table, to draw report.html again beside the model."),
]


def run_rename(
    model_file: Model,
    names: options.ClusterNames = None,
    output_file: OutputFile = None,
    report_table: ReportTable = None,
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
    """Name the clusters of a saved model, without a new search.

    The model file changes: `apply` then writes the names, and `explain --to sql` and `--to python` export them.
    An empty name deletes a name. Without --name, the clusters are listed and nothing is written.

    \b
    Examples:
      symdis rename out/model.json --name 0=Loyal --name "2=At risk"
      symdis rename out/model.json --name 1=New --report customers.csv --overwrite
      symdis apply out/model.json customers.csv -o named.csv
    """
    cluster_names = parse_cluster_names(names)
    if model_file.is_dir():
        model_file /= "model.json"
    model = load(model_file).rename_clusters(cluster_names)
    printer = Printer(quiet, as_json)
    written_files = []
    if report_table is not None:
        report_file = (output_file or model_file).with_name("report.html")
        report_destination = Destination(report_file.parent, overwrite, [report_file.name], inputs=[report_table])
        source = TableSource(
            report_table,
            printer,
            sheet=sheet,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            transpose=transpose,
            **get_reader_options(model),
        )
        page = _render_report(model, source)  # before any file changes, since it rejects another table
    if output_file is not None:
        destination = Destination(output_file.parent, overwrite, [output_file.name], inputs=[model_file])
        with destination.stage_files() as staging_directory:
            model.save(staging_directory / output_file.name)
        written_files.append(output_file)
    elif cluster_names:
        model.save(model_file)
        written_files.append(model_file)
    if report_table is not None:
        with report_destination.stage_files() as staging_directory:
            write_text(staging_directory / report_file.name, page)
        written_files.append(report_file)

    descriptions = {} if model.profiles_ is None else model.describe()["description"]
    lines = []
    for cluster in model.clusters_.tolist():
        heading = f"Cluster {format_cluster_reference(cluster, model.cluster_names_)}"
        lines.append(f"{heading}: {descriptions[cluster]}" if cluster in descriptions else heading)
    lines += [f"Wrote {path}." for path in written_files]
    json_fields = {"cluster_names": model.cluster_names_, "files": written_files}
    printer.print_result("\n".join(lines), json_fields)


def _render_report(model: Any, source: TableSource) -> str:
    """Return the report of `model` on its training table, with the fit's --describe and --truth columns."""
    schemas = get_input_schemas(model)
    if len(schemas) > 1 or schemas[0] is None:
        raise ValueError("--report needs a model of one table. For this one, use symdis.report.write in Python.")
    reasons = {schemas[0].get_name(index): reason for index, reason in schemas[0].left_out.items()}
    roles = ColumnRoles(
        describe=[name for name, reason in reasons.items() if reason == DESCRIBED_REASON],
        truth=next((name for name, reason in reasons.items() if reason == TRUTH_REASON), None),
    )
    fit_input = create_fit_input(source.read_table(), source.path.name, roles)
    return html(
        model,
        fit_input.X,
        title=fit_input.title,
        truth=fit_input.true_labels,
        describe=fit_input.described_columns,
        notes=[*fit_input.notes, *schemas[0].notes],
    )


def parse_cluster_names(arguments: Sequence[str] | None) -> dict[int, str]:
    """Return the names in the values of `--name`, each NUMBER=NAME, by cluster number."""
    names: dict[int, str] = {}
    for argument in arguments or ():
        number, separator, name = argument.partition("=")
        if not separator or not number.strip().isdecimal():
            raise ValueError(f"--name takes a cluster number and its name, such as 0=Loyal; got {argument!r}.")
        if int(number) in names:
            raise ValueError(f"--name is given twice for cluster {int(number)}.")
        names[int(number)] = normalize_cluster_name(name)
    return names


def rename_fitted_clusters(model: PredictionMixin, names: Mapping[int, str], printer: Printer) -> None:
    """Name the clusters of `model`. An unknown number is only a warning, since an error would discard the search."""
    for cluster in sorted(names.keys() - set(model.clusters_)):
        printer.print_warning(f"Warning: --name {cluster}={names[cluster]} is ignored: there is no cluster {cluster}.")
    model.rename_clusters({cluster: name for cluster, name in names.items() if cluster in model.clusters_})
