"""The `symdis` program. Commands import the library lazily, so `--help` and usage errors import no NumPy."""

from collections.abc import Callable
from typing import Annotated

import typer

import symdis
from symdis.cli.apply import run_apply
from symdis.cli.cluster import run_cluster
from symdis.cli.demo import run_demo
from symdis.cli.errors import handle_errors
from symdis.cli.explain import run_explain
from symdis.cli.rename import run_rename
from symdis.cli.views import run_views

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "cluster": run_cluster,
    "apply": run_apply,
    "rename": run_rename,
    "explain": run_explain,
    "views": run_views,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # avoids importing rich, and preserves the layout of the examples
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for name, command in COMMANDS.items():
    app.command(name)(handle_errors(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"symdis {symdis.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the clusters in a table, and a readable formula for the dissimilarity that produced them.

    \b
    Examples:
      symdis demo
      symdis cluster penguins.csv -o out
      symdis apply out/model.json more-penguins.csv -o labels.csv
      symdis rename out/model.json --name 0=Adelie
      symdis explain out/model.json
      symdis views shape.csv colour.csv -k 4 -o out
    """


def main() -> None:
    """Run `symdis`."""
    app(prog_name="symdis")
