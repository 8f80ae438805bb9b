import base64
import json
import pickle
import runpy
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.exceptions import NotFittedError

import symdis
from symdis.data.schema import Schema
from symdis.estimators.steering import PRIVATE_ATTRIBUTES
from symdis.formula.features import Axis, Group, Log, Value
from symdis.formula.norms import build_euclidean_norm
from symdis.persistence import models
from symdis.persistence.codec import Unsaved
from symdis.persistence.models import compute_checksum

FIXTURES = Path(__file__).parent / "version1"
FRAME = pd.read_csv(FIXTURES / "table.csv")
X = FRAME[["length", "mass"]].fillna(0).to_numpy()
FORMULA = symdis.Dissimilarity.parse("d0 + max(d1, 0.1)/3")
QUICK_PARAMETERS = {"n_clusters": 3, "generations": 1, "random_state": 0}
VERSION1_LABELS = json.loads((FIXTURES / "more_labels.json").read_text())
get_version1_inputs = runpy.run_path(str(FIXTURES / "make_more.py"))["inputs"]

pytestmark = pytest.mark.filterwarnings("ignore:The model holds")


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model.json")
    return symdis.load(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["evolved", "fixed", "many_view"])
def test_a_version_1_file_still_gives_its_labels(name):
    expected = json.loads((FIXTURES / "labels.json").read_text())[name]
    assert symdis.load(FIXTURES / f"{name}.json").predict(FRAME).tolist() == expected


@pytest.mark.parametrize("name", VERSION1_LABELS)
def test_every_version_1_model_predicts_as_before_and_saves_again(name, tmp_path):
    model, (_, new) = symdis.load(FIXTURES / f"{name}.json"), get_version1_inputs(name)
    assert model.predict(new).tolist() == save_and_load(model, tmp_path).predict(new).tolist() == VERSION1_LABELS[name]


@pytest.mark.parametrize("name", ["adaptive_kmeans", "cosine", "hdbscan", "excluded", "paper"])
def test_a_version_1_model_refits_as_before(name):
    model = symdis.load(FIXTURES / f"{name}.json")
    refitted = clone(model).fit(get_version1_inputs(name)[0])
    assert refitted.schema_.used == model.schema_.used
    np.testing.assert_array_equal(refitted.labels_, model.labels_)


def test_a_group_is_saved_once_and_long_arrays_are_packed(tmp_path):
    rng = np.random.default_rng(0)
    wide, group = rng.random((400, 300)), Group([Log(Value(index), 1) for index in range(300)], np.zeros(300))
    axes = [Axis(group, weights) for weights in rng.normal(size=(20, 300))]
    formula = symdis.Dissimilarity.from_features(
        build_euclidean_norm(dict.fromkeys(range(20), 1)), axes, Schema.infer(wide), np.ones(20)
    )
    loaded = save_and_load(model := symdis.DissimilarityClustering(formula, n_clusters=2).fit(wide), tmp_path)
    assert loaded.dissimilarity_ == model.dissimilarity_
    np.testing.assert_array_equal(loaded.predict(wide), model.labels_)
    document = json.loads((tmp_path / "model.json").read_text())
    record_types = [record["type"] for record in document["records"]]
    assert (record_types.count("Group"), record_types.count("Log"), record_types.count("Axis")) == (1, 300, 20)
    packed = zlib.decompress(base64.b64decode(document["fitted"]["labels_"]["packed"]))
    np.testing.assert_array_equal(np.frombuffer(packed, "<i8"), model.labels_)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (symdis.EvolvedClustering(categorical=["site"], initial_formulas=("d1",), **QUICK_PARAMETERS), FRAME),
        (symdis.EvolvedClustering.paper("hdbscan", population_size=8, **QUICK_PARAMETERS), X),
        (symdis.DissimilarityClustering(FORMULA, clusterer="adaptive_kmeans", n_clusters=3), X),
        (symdis.DissimilarityClustering(exclude={"length"}, cyclic={"mass": 20}, n_clusters=3), FRAME),
        (symdis.DissimilarityClustering("cosine", clusterer="graph"), X),
        (symdis.ManyViewClustering(**QUICK_PARAMETERS), FRAME),
        (symdis.ManyViewClustering(views=[FORMULA, "cosine"], **QUICK_PARAMETERS), [X, sparse.eye_array(60).tocsr()]),
        (symdis.ManyViewClustering(views="precomputed", **QUICK_PARAMETERS), [cdist(X, X), cdist(X, X, "cityblock")]),
    ],
)
def test_a_loaded_model_is_whole(model, data, tmp_path):
    loaded = save_and_load(model := clone(model).fit(data), tmp_path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys() - set(PRIVATE_ATTRIBUTES)
    np.testing.assert_array_equal(loaded.labels_, model.labels_)
    np.testing.assert_array_equal(loaded.predict(data), model.labels_)
    assert getattr(loaded, "dissimilarity_", None) == getattr(model, "dissimilarity_", None)
    for name in {"history_", "formulas_"} & vars(model).keys():
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(model, name))
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()


def test_code_among_the_parameters_is_saved_by_name_only(tmp_path):
    model = symdis.EvolvedClustering(
        clusterer=AgglomerativeClustering(3, metric="precomputed", linkage="average"),
        fitness=lambda X, labels: -np.bincount(labels).std(),
        population_size=6,
        generations=1,
        random_state=np.random.RandomState(0),
    ).fit(X)
    loaded = save_and_load(model, tmp_path)
    assert loaded.clusterer == Unsaved("AgglomerativeClustering")
    assert isinstance(loaded.fitness, Unsaved)
    np.testing.assert_array_equal(loaded.predict(X + 0.1), model.predict(X + 0.1))
    with pytest.raises(ValueError, match="Unsaved"):
        loaded.fit(X)


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        symdis.EvolvedClustering().save(tmp_path / "model.json")


def load_bytes(data, tmp_path):
    (tmp_path / "model.json").write_bytes(data)
    return symdis.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:500], "not JSON"),
        (lambda data: b"", "not JSON"),
        (lambda data: pickle.dumps({"format": "symdis-model"}), "not JSON"),
        (lambda data: b"[1]", 'lacks "format"'),
        (lambda data: b"[" * 200_000, "nested too deeply|not JSON"),
        (lambda data: data.replace(b'"version": 1', b'"version": 4'), "version 4, which is newer.*Upgrade"),
        (lambda data: data.replace(b'"version": 1', b'"version": "1"'), "no valid format version"),
        (lambda data: data.replace(b"north", b"nosth"), "checksum"),
        (lambda data: data.replace(b'"fitted"', b'"other"'), "'fitted' is missing"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_bytes(change((FIXTURES / "evolved.json").read_bytes()), tmp_path)


def test_a_reformatted_file_still_loads(tmp_path):
    text = json.dumps(json.loads((FIXTURES / "fixed.json").read_text()), indent=4, sort_keys=True)
    assert load_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"), tmp_path).n_clusters_ == 3


def test_an_oversized_file_is_refused(monkeypatch):
    monkeypatch.setattr(models, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than a model may be"):
        symdis.load(FIXTURES / "fixed.json")


PACKED = {
    "type": "array",
    "dtype": "int64",
    "shape": [9],
    "packed": base64.b64encode(zlib.compress(bytes(72))).decode(),
}


def load_modified(text, key_path, value, tmp_path):
    """Load a model's text with `value` at `key_path`, and a checksum to match."""
    document = parent = json.loads(text)
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    document["sha256"] = compute_checksum(document)
    return load_bytes(json.dumps(document).encode(), tmp_path)


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("estimator", "load", "no estimator 'load'"),
        ("parameters.fitness", {"type": "os.system", "fields": {"command": "true"}}, "unknown type 'os.system'"),
        ("parameters.shell", 1, "unexpected keyword"),
        ("parameters.operators", json.loads("[" * 50 + "]" * 50), "nested more than"),
        ("fitted.predict", 1, "'predict' is no fitted attribute"),
        ("fitted.__class__", 1, "no fitted attribute"),
        ("fitted.schema_", None, "schema_ has the wrong type"),
        ("fitted.schema_.fields.n_features", 10**12, "one name and one role"),
        ("fitted.dissimilarity_.fields.formula.text", "__import__('os')", "Cannot read the formula"),
        ("fitted.dissimilarity_.fields.formula.text", "d99", "column 99"),
        ("fitted.labeller_.fields.points.shape", [10**6, 10**6], "reshape"),
        ("fitted.labeller_.fields.points.dtype", "V8", "an array has the type"),
        ("fitted.labels_", PACKED | {"shape": [10**9]}, "unpack to more than 4 GB"),
        ("fitted.labels_", PACKED | {"shape": [3]}, "buffer size"),
        ("fitted.labels_", PACKED | {"packed": "AAAA"}, "decompress"),
        ("fitted.labels_", {"type": "record", "at": 0}, "out of range"),
    ],
)
def test_a_forged_file_is_refused(key_path, value, message, tmp_path):
    with pytest.raises(ValueError, match=f"damaged model: .*{message}"):
        load_modified((FIXTURES / "evolved.json").read_text(), key_path.split("."), value, tmp_path)


def iterate_key_paths(value, key_path):
    yield key_path
    keys = value if isinstance(value, dict) else range(len(value[:2])) if isinstance(value, list) else ()
    for key in keys:
        yield from iterate_key_paths(value[key], (*key_path, key))


@pytest.mark.parametrize(("name", "part"), [("fixed", "fitted"), ("many_view", "fitted"), ("today", "records")])
def test_any_one_wrong_value_gives_labels_or_a_message(name, part, tmp_path):
    formula = 'd[log(x1 + 9)] + d[level(x3, "north")] + d2'
    symdis.DissimilarityClustering(formula, n_clusters=3).fit(FRAME).save(tmp_path / "today.json")
    text = ((tmp_path if name == "today" else FIXTURES) / f"{name}.json").read_text()
    content = json.loads(text)[part]
    refusal_count = 0
    for index, key_path in enumerate(
        iterate_key_paths(content if name != "today" else dict(enumerate(content)), (part,))
    ):
        try:
            model = load_modified(text, key_path, [None, 10**6, "x", [], -7][index % 5], tmp_path)
            assert model.predict(FRAME[:3]).shape == (3,)
        except ValueError:
            refusal_count += 1
    assert refusal_count > index / 2
