"""`symdis demo`: cluster scikit-learn's wine table."""

from pathlib import Path
from typing import Annotated

import typer
lazy from sklearn.datasets import load_wine

from symdis.cli import options
from symdis.cli.output import Destination, Printer
lazy from symdis.cli.fitting import fit_model
lazy from symdis.cli.inputs import create_fit_input
lazy from symdis.cli.labels import label_training_rows
lazy from symdis.cli.results import write_results
lazy from symdis.cli.roles import ColumnRoles
lazy from symdis.estimators.evolved import EvolvedClustering
lazy from symdis.io.tables import Table

OptionalOutputDirectory = Annotated[
    Path | None, typer.Option("-o", "--out", metavar="DIR", help="Also write the results and the report here.")
]


def run_demo(
    output_directory: OptionalOutputDirectory = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Cluster a bundled table of wines and print the formula.

    Nothing is downloaded, and without -o nothing is written.

    \b
    Examples:
      symdis demo
      symdis demo -o wines
    """
    destination = Destination(output_directory, overwrite, inputs=[]) if output_directory else None
    printer = Printer(quiet, as_json)
    printer.print_note(
        "Clustering 178 wines by 13 chemical measurements (Forina et al., UCI Machine Learning Repository).\n"
        "The search sees neither their three cultivars nor how many there are. A first run also compiles."
    )
    wines = load_wine(as_frame=True)
    table = Table.from_frame(wines.data.assign(cultivar=wines.target_names[wines.target]))
    fit_input = create_fit_input(table, "Wines", ColumnRoles(truth="cultivar"))
    model = EvolvedClustering(verbose=not quiet, random_state=seed, **fit_input.parameters)
    fit_input = fit_model(model, fit_input, printer)
    batch = label_training_rows(model, fit_input)
    summary = write_results(model, fit_input, [batch], destination, printer, report=destination is not None)
    summary.print_to(printer)
