"""`symdis apply`: label new rows with a saved model."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from symdis.cli import options
from symdis.cli.output import Destination, Printer
from symdis.cli.rename import parse_cluster_names
lazy from symdis.cli.labels import LabeledBatch, label_batches, write_labels
lazy from symdis.cli.models import get_reader_options, has_column_names, is_many_view
lazy from symdis.cli.roles import ColumnRoles
lazy from symdis.cli.source import TableSource
lazy from symdis.cli.summary import Summary
lazy from symdis.cli.view_inputs import align_rows_by_key, create_view_input
lazy from symdis.estimators.manyview import ManyViewClustering
lazy from symdis.io.labels import validate_output_name
lazy from symdis.persistence.models import load
lazy from symdis.prediction.drift import append_share_changes, compare_cluster_shares

MAX_DRIFT_SAMPLE_CELLS = 1_000_000

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.json.", show_default=False)]
Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="The table; several if the model was fitted on several.", show_default=False
    ),
]
OutputFile = Annotated[
    Path,
    typer.Option(
        "-o", "--out", metavar="FILE", help="The file to write: .csv or .tsv, optionally compressed (.gz), or .parquet."
    ),
]


def run_apply(
    model_file: Model,
    files: Files,
    output_file: OutputFile = Path("labels.csv"),
    truth: options.Truth = None,
    jobs: options.Jobs = -1,
    sheet: options.Sheet = None,
    header: options.Header = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    transpose: options.Transpose = False,
    confidence: options.Confidence = False,
    names: options.ClusterNames = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Label the rows of a table with a saved model.

    Columns are matched by name, in any order. The training rows get the labels that they had. A row gets
    -1 if all its values are missing or it is far from every cluster. The clusters' shares are compared with
    those of the fit, and columns that have drifted are reported.

    \b
    Examples:
      symdis apply out/model.json more-penguins.csv -o labels.csv
    """
    if output_file.is_dir():
        raise ValueError(f"{output_file} is a directory. Name a file, such as -o {output_file / 'new-labels.csv'}.")
    destination = Destination(output_file.parent, overwrite, [output_file.name], inputs=[model_file, *files])
    printer = Printer(quiet, as_json)
    validate_output_name(output_file)
    model = load(model_file).set_params(n_jobs=jobs).rename_clusters(parse_cluster_names(names))
    has_several_tables = len(files) > 1
    if has_several_tables and not is_many_view(model):
        raise ValueError(f"This model labels one table; got {len(files)}.")
    if has_several_tables and model.key is True:
        raise ValueError("This model matches rows by the index of data frames, which files do not have.")
    sources = [
        TableSource(
            file,
            printer,
            sheet=sheet,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            transpose=transpose,
            **get_reader_options(model, table_index),
        )
        for table_index, file in enumerate(files)
    ]

    with destination.stage_files() as staging_directory:
        path = staging_directory / output_file.name
        if has_several_tables:
            batch, drift_input = _label_tables(model, sources, truth, confidence)
            counts, label_column = write_labels(model, [batch], path)
        else:
            (source,) = sources
            sampler = _BatchSampler()
            counts, label_column = source.run_pass(
                lambda: write_labels(
                    model, sampler.sample_batches(label_batches(model, source, truth, confidence)), path
                )
            )
            drift_input = pd.concat(sampler.frames)

    # The shares are those of all rows, whereas `drift_input` may be a sample.
    shares = None if model.profiles_ is None else compare_cluster_shares(model.profiles_, counts.by_label)
    drift = None
    if shares is not None and model.baseline_ is not None and (has_several_tables or has_column_names(model)):
        column_changes = model.detect_column_drift(drift_input)
        drift = append_share_changes(column_changes, shares, model.cluster_names_).to_dict("records")
        for change in drift:
            printer.print_warning(f"Drift: {change['note']}")
    summary = Summary()
    summary.add_label_counts(counts, model.cluster_names_)
    summary.add_shares(shares, model.cluster_names_)
    summary.add_lines(f"Wrote {output_file}, with the labels in column {label_column!r}.")
    notes = [note for source in sources for note in source.notes]
    summary.add_fields(label_column=label_column, files=[output_file], drift=drift, notes=notes)
    summary.print_to(printer)


def _label_tables(
    model: ManyViewClustering, sources: list[TableSource], truth_column: str | None, confidence: bool
) -> tuple[LabeledBatch, list[Any]]:
    """Read all `sources` into memory. Return the first table with the labels, and the model's input."""
    tables = [source.read_table() for source in sources]
    paths = [source.path for source in sources]
    view_input = create_view_input(paths, tables, ColumnRoles(truth=truth_column), model.precomputed, model.key)
    X = list(view_input.X.values())  # matched by position, since the files' names may differ from the fit's
    aligned_input = align_rows_by_key(view_input._replace(X=X, rows=tables[0]), model)
    assert aligned_input.rows is not None
    return LabeledBatch(aligned_input.rows, model.assign(X, confidence), aligned_input.true_labels), X


class _BatchSampler:
    """Keeps a uniform sample of at most `MAX_DRIFT_SAMPLE_CELLS` cells from a stream of unknown length."""

    def __init__(self) -> None:
        self.frames: list[pd.DataFrame] = []

    def sample_batches(self, batches: Iterable[LabeledBatch]) -> Iterator[LabeledBatch]:
        """Yield `batches` unchanged, and replace `frames` with a sample of their rows."""
        self.frames = []
        fraction = 1.0
        for batch in batches:
            self.frames.append(batch.table.frame.sample(frac=fraction, random_state=len(self.frames)))
            while sum(frame.size for frame in self.frames) > MAX_DRIFT_SAMPLE_CELLS:
                fraction /= 2
                self.frames = [frame.sample(frac=0.5, random_state=0) for frame in self.frames]
            yield batch
