"""Help, start-up, input errors and the demo."""

import json
import os
import re
import subprocess
import sys

import pytest

import symdis
from symdis.cli import COMMANDS

pytestmark = pytest.mark.usefixtures("birds")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster absent.csv", "absent.csv: No such file or directory."),
        ("cluster .", "would become part of the table"),
        ("cluster birds.csv -o birds.csv/out", "birds.csv is a file, not a directory"),
        ("cluster birds.csv -k 91", "more than the table's 90 rows"),
        ("cluster birds.csv --exclude lenght", "no column named 'lenght'. Did you mean 'length'?"),
        ("cluster birds.csv --cyclic length", "such as hour=24"),
        ("cluster birds.csv --truth kind --categorical kind", "cannot be both used and the true labels"),
        ("cluster birds.csv --truth kind --known kind", "cannot be both --truth"),
        ("cluster birds.csv --clusterer kmean", "Did you mean 'kmeans'?"),
        ("cluster birds.csv --start d2+", "Cannot read the formula"),
        ("cluster birds.csv --encoding klingon", "unknown encoding"),
        ("cluster birds.csv --sheet 1", "no workbook"),
        ("explain d0+d1 --to sql", "needs a model.json"),
        ("apply birds.csv birds.csv", "is not a symdis model"),
        ("apply model.json birds.csv -o birds.csv --overwrite", "is an input of this command"),
        ("apply model.json birds.csv -o .", "is a directory"),
    ],
)
def test_input_error_prints_one_message_and_writes_nothing(run_cli, command, message):
    result = run_cli(*command.split(), "--json")
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stderr == f"Error: {json.loads(result.stdout)['error']}\n"
    assert os.listdir() == ["birds.csv"]


def test_demo_recovers_the_cultivars_and_writes_nothing(run_json):
    result = run_json("demo")
    assert result["ari"] > 0.7
    assert symdis.Dissimilarity.parse(result["formula"]).n_features <= 13
    assert os.listdir() == ["birds.csv"]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_has_examples(run_cli, command):
    result = run_cli(*command, "--help")
    assert result.exit_code == 0
    assert f"Examples:\n    symdis {' '.join(command)}" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_output"),
    [
        ("--version", 0, f"symdis {re.escape(symdis.__version__)}\n"),
        ("--help", 0, "Usage: .*"),
        ("cluster --help", 0, "Usage: .*"),
        ("cluster birds.csv -k many", 2, ""),
    ],
)
def test_help_and_usage_errors_import_no_numerical_library(arguments, exit_code, expected_output):
    command = [sys.executable, "-X", "importtime", "-m", "symdis", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == exit_code
    assert re.fullmatch(expected_output, process.stdout, re.DOTALL)
    assert "numpy" not in process.stderr and "pandas" not in process.stderr
