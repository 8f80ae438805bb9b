"""Write the result files of a fit, and build its summary."""

from collections.abc import Iterable
from pathlib import Path

from symdis.cli.inputs import FitInput
from symdis.cli.labels import LabelCounts, LabeledBatch, write_labels
from symdis.cli.models import is_many_view
from symdis.cli.output import RESULT_FILE_NAMES, Destination, Printer
from symdis.cli.steering import add_candidates
from symdis.cli.summary import Summary
from symdis.io.labels import write_frame
from symdis.report.assessment import Assessment, assess_result
from symdis.report.diagnostics import Estimator, ModelDiagnostics
from symdis.report.factory import create_diagnostics
from symdis.report.single_table import SingleTableDiagnostics
from symdis.utils.files import write_text
lazy from symdis.report.page import render_page


def write_results(
    model: Estimator,
    fit_input: FitInput,
    batches: Iterable[LabeledBatch],
    destination: Destination | None,
    printer: Printer,
    *,
    report: bool,
    parquet: bool = False,
) -> Summary:
    """Write the labelled `batches` and the model's files to `destination`, unless it is None. Return the summary.

    `model` must have been fitted on `fit_input`. `report` adds report.html and the stability analysis.
    """
    if report:
        printer.print_note("Testing the clusters and drawing the report; --no-report skips this.")
    diagnostics = create_diagnostics(model, fit_input.X, fit_input.described_columns, validate_row_order=False)
    assessment = assess_result(diagnostics, resample=report)
    if destination is None:
        counts = LabelCounts()
        for batch in batches:
            counts.add_batch(batch)
        return _build_summary(diagnostics, assessment, counts, fit_input)

    with destination.stage_files() as staging_directory:
        labels_path = staging_directory / ("labels.parquet" if parquet else "labels.csv")
        counts, label_column = write_labels(model, batches, labels_path)
        _write_model_files(diagnostics, staging_directory)
        if report:
            page = render_page(diagnostics, assessment, fit_input.title, fit_input.true_labels, fit_input.notes)
            write_text(staging_directory / "report.html", page)
        paths = [destination.directory / name for name in RESULT_FILE_NAMES if (staging_directory / name).exists()]
    summary = _build_summary(diagnostics, assessment, counts, fit_input)
    summary.add_files(paths, label_column)
    return summary


def _write_model_files(diagnostics: ModelDiagnostics, directory: Path) -> None:
    model = diagnostics.model
    model.save(directory / "model.json")
    if is_many_view(model):
        write_frame(model.front_.to_frame(), directory / "front.csv")
    else:
        write_text(directory / "formula.tex", model.dissimilarity_.to_latex(standalone=True))
        write_text(directory / "formula.py", model.to_python())


def _build_summary(
    diagnostics: ModelDiagnostics, assessment: Assessment, counts: LabelCounts, fit_input: FitInput
) -> Summary:
    model = diagnostics.model
    summary = Summary()
    if isinstance(diagnostics, SingleTableDiagnostics):
        summary.add_columns(model.schema_)
    else:
        summary.add_tables(model)
    summary.add_label_counts(counts, model.cluster_names_)
    summary.add_assessment(assessment)
    summary.add_clusters(diagnostics)
    summary.add_described_columns(diagnostics)
    add_candidates(summary, model, fit_input)
    if isinstance(diagnostics, SingleTableDiagnostics):
        summary.add_formula(diagnostics)
    else:
        summary.add_views(model)
    summary.add_fields(files=[], stop_reason=model.stop_reason_, seed=model.random_state)
    return summary
