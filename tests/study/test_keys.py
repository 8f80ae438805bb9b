"""A run's key must change with whatever determines its result, and with nothing else."""

import sys
from types import ModuleType

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import symdis
from symdis.study import Method, keys
from symdis.study.keys import compute_fingerprint
from symdis.study.planning import plan_runs

X, Y = np.random.default_rng(0).random((3000, 2)), np.arange(3000) % 3


def compute_run_key(data=(X, Y), method=None, seed=0, measures=None, name="m"):
    return plan_runs({"d": data}, {name: KMeans(3) if method is None else method}, [seed], measures or {})[0].key


def define_object(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return scope["f"]


def test_any_change_gives_a_new_key():
    perturbed = X.copy()
    perturbed[1500, 1] = np.nextafter(perturbed[1500, 1], 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    parse = symdis.Dissimilarity.parse
    run_keys = [
        compute_run_key(),
        compute_run_key(seed=1),
        *(
            compute_run_key((data, Y))
            for data in (perturbed, X.astype("f4"), [X, X], [X], frame, frame.set_axis(["b", "a"], axis=1))
        ),
        *(
            compute_run_key((data, Y))
            for data in (sparse.csr_array(X), sparse.csr_array(perturbed), frame.assign(b=perturbed[:, 1]))
        ),
        compute_run_key((X, Y[::-1])),
        compute_run_key(X),
        compute_run_key(method=KMeans(4)),
        *(compute_run_key(method=KMeans(3, init=start)) for start in (X[:3], X[1:4])),
        *(compute_run_key(method=make_pipeline(StandardScaler(with_std=flag), KMeans(3))) for flag in (True, False)),
        *(
            compute_run_key(method=symdis.DissimilarityClustering(parse(text)))
            for text in ("d0 + 0.1*d1", "d0 + 0.1000001*d1")
        ),
        *(
            compute_run_key(method=Method(KMeans(3), fit_params=lambda *_, weight=weight: {"sample_weight": weight}))
            for weight in (1, 2)
        ),
        *(compute_run_key(frame.assign(c=[[value]] * len(X))) for value in (1, 2)),
        *(compute_run_key({name: X}) for name in "ab"),
    ]
    with config_context(transform_output="pandas"):
        run_keys.append(compute_run_key())
    assert len(set(run_keys)) == len(run_keys)


def test_irrelevant_changes_keep_the_key():
    assert (
        compute_run_key()
        == compute_run_key((np.asfortranarray(X), list(Y)), name="renamed")
        == compute_run_key(measures={"m": lambda run: 1})
    )
    assert (
        compute_run_key()
        == compute_run_key(method=Method(KMeans(), true_k="n_clusters"))
        == compute_run_key(method=KMeans(3, n_init=1).fit(X).set_params(n_init="auto"))
    )
    assert compute_fingerprint(define_object("f = lambda: 1")) == compute_fingerprint(
        define_object("\n\n# moved\nf = lambda: 1")
    )


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return {}",
        "def f(a={}): return a",
        "LIMIT = {}\ndef f(): return [LIMIT for _ in 'ab']",
        "def g(): return {} or g()\ndef f(): return g()",
        "f = (lambda a: lambda: a)({})",
        "import functools\nf = functools.partial(max, {})",
        "import functools\n@functools.cache\ndef g(): return {}\nf = lambda: g()",
        "import numba\n@numba.njit\ndef g(): return {}\nf = lambda: g()",
        "import numpy\nW = numpy.full(3, {})\nf = lambda: W",
        "class A:\n  def g(self): return {}\nclass f(A): pass",
        "class f:\n  @property\n  def g(self): return {}",
        "class f:\n  @classmethod\n  def g(cls): return {}",
        "import functools\nclass f:\n  @functools.cached_property\n  def g(self): return {}",
        "import dataclasses\n@dataclasses.dataclass\nclass A:\n  a: int\n  def g(self): pass\nf = A({}).g",
        "import enum\nclass f(enum.Enum):\n  A = {}",
        "import typing\nclass A(typing.NamedTuple):\n  a: int\nf = A({})",
        "import numpy\nf = numpy.random.default_rng({})",
    ],
)
def test_user_code_is_identified_by_its_content(source):
    first, repeated, edited = (compute_fingerprint(define_object(source.format(value))) for value in (1, 1, 2))
    assert first == repeated != edited


def test_referenced_user_modules_enter_the_fingerprint(monkeypatch, tmp_path):
    helper = ModuleType("my_helper")
    helper.__file__, helper.LIMIT = str(tmp_path / "my_helper.py"), 1
    monkeypatch.setitem(sys.modules, "my_helper", helper)
    function = define_object("import my_helper\nf = lambda: my_helper.LIMIT")
    before = compute_fingerprint(function)
    helper.LIMIT = 2
    assert compute_fingerprint(function) != before


def test_a_new_version_of_the_methods_library_gives_a_new_key(monkeypatch):
    before = compute_run_key()
    monkeypatch.setattr("sklearn.__version__", "0.0")
    monkeypatch.setattr(keys, "get_version", keys.get_version.__wrapped__)
    assert compute_run_key() != before


def test_editing_a_checkout_gives_a_new_key_under_the_same_version(monkeypatch, tmp_path):
    source = tmp_path / "my_package/__init__.py"
    source.parent.mkdir()
    source.write_text("__version__ = '1'\ndef score(run): return 1")
    package = ModuleType("my_package")
    package.__file__ = str(source)
    exec(source.read_text(), vars(package))
    monkeypatch.setitem(sys.modules, "my_package", package)
    before = compute_run_key(method=Method(KMeans(3), fit_params=package.score))
    assert compute_run_key(method=Method(KMeans(3), fit_params=package.score)) == before
    (source.parent / "detail.py").write_text("LIMIT = 2")
    assert compute_run_key(method=Method(KMeans(3), fit_params=package.score)) != before


NESTED = st.recursive(st.none() | st.booleans() | st.integers(0, 1) | st.text("01", max_size=2), st.lists, max_leaves=4)


@settings(derandomize=True, deadline=None, database=None)
@given(NESTED, NESTED)
def test_digests_agree_exactly_when_values_do(first, second):
    assert (compute_fingerprint(first) == compute_fingerprint(second)) == (repr(first) == repr(second))


def test_renaming_internals_keeps_the_keys(request):
    formula = symdis.Dissimilarity.parse("max(d0, 0.5*d[log(x1)]) + d[share(group([x0, x1], [1, 1]), 0)]")
    previous = symdis.DissimilarityClustering(formula, n_clusters=2).fit(X[:50])
    methods = [
        symdis.EvolvedClustering(initial_formulas=[formula]),
        symdis.ManyViewClustering(),
        Method(symdis.DissimilarityClustering(), fit_params=lambda *_: {"previous": previous}),
        Method(
            KMeans(), fit_params=define_object("from symdis import datasets, study, load\nf = lambda: (study, load)")
        ),
    ]
    expected = [compute_run_key(method=method) for method in methods]
    previous.predict(X[:5])  # fills cached properties
    request.getfixturevalue("rename_internals")
    assert [compute_run_key(method=method) for method in methods] == expected


def test_symdis_version_enters_only_the_keys_that_involve_symdis(monkeypatch):
    before = compute_run_key(), compute_run_key(method=symdis.EvolvedClustering())
    monkeypatch.setattr(symdis, "__version__", "9.9")
    monkeypatch.setattr(keys, "get_version", keys.get_version.__wrapped__)
    assert compute_run_key() == before[0] and compute_run_key(method=symdis.EvolvedClustering()) != before[1]


def test_fitted_state_of_a_previous_model_enters_the_key():
    first, second = (symdis.DissimilarityClustering(n_clusters=2).fit(rows) for rows in (X[:50], X[50:100]))
    assert compute_fingerprint(first) != compute_fingerprint(second)


def test_a_lazy_import_has_the_key_of_an_eager_one_and_can_be_pickled():
    source = "from statistics import mean\ndef f(run): return mean(run)"
    lazy_function = define_object(f"lazy {source}")
    assert compute_fingerprint(lazy_function) == compute_fingerprint(define_object(source))
    assert cloudpickle.loads(cloudpickle.dumps(lazy_function))([1, 3]) == 2
