"""The command-line options that the study scripts share, and the study that they describe."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

import symdis

RUNS_DIRECTORY = Path(__file__).resolve().parent.parent / "runs"


def create_parser(description, *, name, seeds, sets=()):
    """Return a parser that a script may extend. `name` is its directory in runs/; `sets` and `seeds` are defaults."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    if sets:
        add("--sets", nargs="+", default=list(sets), choices=list(sets), metavar="NAME", help="default: all")
    add("--seeds", type=int, default=seeds, help="seeds a cell (default: %(default)s)")
    add("--out", type=Path, default=RUNS_DIRECTORY / name, help=f"directory of finished runs (default: runs/{name})")
    add("--jobs", type=int, default=-1, help="worker processes (default: one a core)")
    add("--scheduler", metavar="ADDRESS", help="use this Dask scheduler's workers instead")
    add("--max-time", type=float, metavar="SECONDS", help="then report what is finished; 0 only reports")
    add("--retry-failed", action="store_true", help="repeat the runs that failed")
    return parser


def run_parts(parser, parts, report_class):
    """Run the parts that the command line names, or else all. `parts` maps each name to a method of `report_class`."""
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"No such part: {', '.join(sorted(unknown))}")
    report = report_class(arguments)
    for part in arguments.parts or parts:
        parts[part](report)


def load_benchmarks(names):
    return {name: symdis.datasets.load(name) for name in names}


def run_study(arguments, datasets, methods, measures=None):
    """Call `symdis.study` with the parsed options."""
    with _open_client(arguments.scheduler) as client:
        return symdis.study(
            datasets,
            methods,
            arguments.seeds,
            arguments.out,
            measures=measures,
            n_jobs=arguments.jobs,
            client=client,
            max_time=arguments.max_time,
            retry_failed=arguments.retry_failed,
            verbose=sys.stderr.isatty(),
        )


def _open_client(address):
    if address is None:
        return nullcontext()
    from distributed import Client

    return Client(address)
