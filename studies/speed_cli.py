"""Time the command line on small and large input, with peak memory and the compile time of a first run.

Each command is a process of its own, so its time includes starting Python and importing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SYMDIS = [sys.executable, "-m", "symdis"]
PANDAS_SCRIPT = "import pandas, sys; pandas.read_csv(sys.argv[1]).assign(cluster=0).to_csv(sys.argv[2], index=False)"
SYMDIS_SCRIPT = (
    "import numpy, sys; from symdis.io.tables import read_table; from symdis.io.labels import write_labels; "
    "table = read_table(sys.argv[1]); write_labels(table, numpy.zeros(len(table.frame), int), sys.argv[2])"
)
ARROW_SCRIPT = "import sys; from pyarrow import csv; csv.write_csv(csv.read_csv(sys.argv[1]), sys.argv[2])"
BATCH_ROWS = 250_000


def write_table(path, n_rows):
    """Write five clusters in 10 columns, 10 columns of noise, an id and a text column, as CSV or Parquet."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (20, 5)) * (np.arange(20) < 10)[:, None]

    def generate_batch(ids):
        groups = rng.integers(5, size=len(ids))
        columns = {
            f"x{index}": (centre[groups] + rng.normal(size=len(ids))).round(4) for index, centre in enumerate(centres)
        }
        return pa.table({"id": ids, "group": pa.array(list("abcde")).take(groups), **columns})

    with (csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter)(
        path, generate_batch(np.arange(1)).schema
    ) as writer:
        for start in range(0, n_rows, BATCH_ROWS):
            writer.write_table(generate_batch(np.arange(start, min(start + BATCH_ROWS, n_rows))))


def measure_command(command, directory, environment=None):
    """Return the seconds, peak megabytes and standard output."""
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output


def report_compile_time(directory):
    """Compare a run with an empty numba cache to the next one. The fit selects n_clusters, as by default."""
    print("\n| `cluster small.csv` | first run, seconds | second run | compiling |\n|---|--:|--:|--:|")
    for name, options in {"with the report": [], "without": ["--no-report"]}.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            command = [*SYMDIS, "cluster", "small.csv", "--exclude", "group", "-q", *options]
            first, second = (
                measure_command([*command, "-o", f"{cache_directory}/{run}"], directory, environment)[0]
                for run in ("first", "second")
            )
        print(f"| {name} | {first:.1f} | {second:.1f} | {first - second:.1f} |", flush=True)


def write_tables(directory, n_rows):
    import pandas as pd

    write_table(directory / "small.csv", 1_000)
    write_table(directory / "tenth.csv", n_rows // 10)
    write_table(directory / "large.csv", n_rows)
    write_table(directory / "tall.parquet", 5 * n_rows)
    write_table(directory / "taller.parquet", 20 * n_rows)
    pd.read_csv(directory / "small.csv").to_excel(directory / "small.xlsx", index=False)


def main(n_rows=1_000_000):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # In a process of its own: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--rows", str(n_rows), "--tables", name], check=True)
        commands = [
            "--help",
            "demo -q",
            "cluster small.csv -k 5 --exclude group -o small -q --json",
            "cluster small.xlsx -k 5 --exclude group -o book -q --json",
            "views small.csv -k 5 --exclude group -o views -q",
            "explain small/model.json",
            "apply small/model.json small.csv -o small-labels.csv -q",
            "cluster large.csv -k 5 --exclude group -o large -q --json",
            "apply large/model.json large.csv -o large-labels.csv -q",
            "cluster tall.parquet -k 5 --exclude group --parquet -o tall -q",
            "cluster taller.parquet -k 5 --exclude group --parquet -o taller -q",
        ]
        print(f"Rows: small 1,000; large {n_rows:,}; tall {5 * n_rows:,}; taller {20 * n_rows:,}.")
        print("Columns: 20 of numbers, an id and one of text.\n")
        times = {}
        print("| symdis ... | seconds | peak MB |\n|---|--:|--:|")
        for command in commands:
            seconds, megabytes, output = measure_command([*SYMDIS, *command.split()], directory)
            print(f"| `{command}` | {seconds:.2f} | {megabytes:.0f} |", flush=True)
            times[command.partition("/")[0]] = seconds
            if command.startswith("cluster large"):
                parts = json.loads(output)["seconds"]

        report_compile_time(directory)

        ratio = (parts["reading"] + parts["writing"]) / parts["clustering"]
        print("\n| `cluster large.csv` | reading | clustering | writing and report | the two over clustering |")
        print("|---|--:|--:|--:|--:|")
        print(
            f"| seconds | {parts['reading']:.1f} | {parts['clustering']:.1f} | {parts['writing']:.1f} | {ratio:.2f} |"
        )

        small, large = (
            measure_command([sys.executable, "-c", ARROW_SCRIPT, f"{size}.csv", "copy.csv"], directory)[0]
            for size in ("small", "large")
        )
        symdis_seconds, arrow_seconds = times["apply large"] - times["apply small"], large - small
        print("\n| large.csv less small.csv | `apply` | pyarrow, reading and writing | ratio |\n|---|--:|--:|--:|")
        print(f"| seconds | {symdis_seconds:.1f} | {arrow_seconds:.1f} | {symdis_seconds / arrow_seconds:.2f} |")

        runs = {
            name: measure_command([sys.executable, "-c", script, "tenth.csv", "copy.csv"], directory)
            for name, script in {"symdis": SYMDIS_SCRIPT, "pandas": PANDAS_SCRIPT}.items()
        }
        print(f"\n| Read and write {n_rows // 10:,} rows | seconds | ratio | peak MB |\n|---|--:|--:|--:|")
        for name, (seconds, megabytes, _) in runs.items():
            print(f"| {name} | {seconds:.2f} | {seconds / runs['symdis'][0]:.1f} | {megabytes:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the large table")
    parser.add_argument("--tables", type=Path, metavar="DIRECTORY", help="only write the tables, to this directory")
    arguments = parser.parse_args()
    if arguments.tables:
        write_tables(arguments.tables, arguments.rows)
    else:
        main(arguments.rows)
