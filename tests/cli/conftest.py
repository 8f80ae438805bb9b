import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from symdis.cli import app


@pytest.fixture(scope="session")
def run_cli():
    """`run_cli(*arguments)` runs `symdis` in this process and returns the result."""
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def run_json(run_cli):
    """`run_json(*arguments)` asserts that the command succeeds and returns its --json object."""

    def run_and_parse(*arguments):
        result = run_cli(*arguments, "--json", "--quiet")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_and_parse


@pytest.fixture
def birds(tmp_path, monkeypatch):
    """Change to a temporary directory that contains only birds.csv, and return that table."""
    monkeypatch.chdir(tmp_path)
    true_labels = np.arange(90) % 3
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(90),
            "kind": np.array(["wren", "robin", "crow"])[true_labels],
            "length": (rng.normal(size=90) + 12 * true_labels).round(2),
            "mass, g": (rng.normal(size=90) - 12 * (true_labels == 1)).round(2),
            "sex": rng.choice(["f", "m"], 90),
            "seen": np.where(np.arange(90) < 12, true_labels, -1),
        }
    )
    frame.loc[[4, 50], "mass, g"] = np.nan
    frame.to_csv("birds.csv", index=False)
    return frame
