import runpy
from pathlib import Path

import numpy as np
import pytest

STUDIES = Path(__file__).parents[2] / "studies"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    return runpy.run_path(str(STUDIES / "gp_paper.py"))


def test_a_trees_constants_are_counted_without_its_scale_factors(script):
    X = np.array([[0, 0, 0], [4, 10, 1]])
    statistics = script["compute_tree_statistics"]("max(0.25*d0, 0.7) + 0.3*(0.1*d1) - 0.25*d0*d2", X)
    assert statistics == {"nodes": 11, "constants": 2, "differences": 4, "columns used": 3, "most uses of one": 2}


def test_script_prints_each_result_beside_the_published_value(script, benchmark, monkeypatch, tmp_path, capsys):
    benchmark("10d10c")
    options = ["--sets", "10d10c", "--kinds", "fixed", "--clusterers", "graph", "--seeds", "2", "--jobs", "1"]
    monkeypatch.setattr("sys.argv", ["gp_paper.py", *options, "--out", str(tmp_path)])
    script["main"]()
    output = capsys.readouterr().out
    assert "| 10d10c | chebyshev | 0.944 (0.944) | 2 |" in output
    assert "| 10d10c | chebyshev | 0.807 (0.807) | 2 |" in output
