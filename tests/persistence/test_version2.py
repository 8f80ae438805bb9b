"""Models that release b17e3ff saved open whole."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import symdis

FIXTURES = Path(__file__).parent / "version2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
get_inputs = runpy.run_path(str(FIXTURES / "make.py"))["get_inputs"]

pytestmark = pytest.mark.filterwarnings("ignore:The model holds")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_version_2_model_keeps_its_results_when_loaded_and_saved_again(name, tmp_path):
    expected, (_, new_input) = EXPECTED[name], get_inputs(name)
    loaded = symdis.load(FIXTURES / f"{name}.json")
    loaded.save(tmp_path / "model.json")
    for model in (loaded, symdis.load(tmp_path / "model.json")):
        assert model.labels_.tolist() == expected["training_labels"]
        assert model.predict(new_input).tolist() == expected["labels"]
        if "front" in expected:
            assert np.asarray(model.front_.labels).tolist() == expected["front"]
        else:
            assert model.describe()["rule"].tolist() == expected["rules"]
            np.testing.assert_allclose(model.predict_proba(new_input).max(axis=1), expected["confidence"], atol=1e-6)
            for n_clusters in expected["alternatives"]:
                assert model.alternative(n_clusters).n_clusters_ == n_clusters


def test_stability_column_of_alternatives_loads_as_agreement():
    model = symdis.load(FIXTURES / "evolved.json")
    assert list(model.alternatives_) == ["sizes", "score", "agreement", "chosen"]
    assert model.has_structure_ is None
