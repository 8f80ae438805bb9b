import gzip
import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest
from sklearn.datasets import load_wine

from symdis import datasets
from symdis.datasets import benchmarks


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """Serve a catalogue of one set on loopback. Yield the served directory and the requested paths."""
    served_directory = tmp_path / "served"
    requested_paths = []
    (served_directory / "deep").mkdir(parents=True)
    files = {"deep/toy.data.gz": b"1 2\n3 4\n5 6\n", "deep/toy.labels0.gz": b"7\n0\n2\n"}
    for path, text in files.items():
        (served_directory / path).write_bytes(gzip.compress(text))

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served_directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        source = {
            "address": f"http://127.0.0.1:{server.server_port}/",
            "layout": "paired",
            "sets": {
                "toy": {path: hashlib.sha256((served_directory / path).read_bytes()).hexdigest() for path in files}
            },
        }
        catalogue = {"groups": {"toys": ["toy"]}, "noisy": {}, "sources": {"maker": source}}
        monkeypatch.setattr(benchmarks, "read_catalogue", lambda: catalogue)
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.delenv("SYMDIS_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served_directory, requested_paths
        server.shutdown()


def test_a_set_is_downloaded_once(file_server):
    for _ in range(2):
        X, y = datasets.load("toy")
        assert (X.tolist(), y.tolist()) == ([[1, 2], [5, 6]], [1, 0])
    assert file_server[1] == ["/deep/toy.data.gz", "/deep/toy.labels0.gz"]


def test_download_with_a_wrong_checksum_is_rejected_and_deleted(file_server, tmp_path):
    (file_server[0] / "deep/toy.data.gz").write_bytes(gzip.compress(b"9 9\n"))
    with pytest.raises(ValueError, match="SHA256 hash"):
        datasets.load("toy")
    assert not list((tmp_path / "cache/maker").iterdir())


def test_download_false_makes_no_request(file_server):
    with pytest.raises(FileNotFoundError, match=r"toy\.data\.gz is missing"):
        datasets.load("toy", download=False)
    assert not file_server[1]


def test_data_directory_is_never_written(file_server, tmp_path, monkeypatch):
    local_file = tmp_path / "data/maker/toy.data.gz"
    local_file.parent.mkdir(parents=True)
    monkeypatch.setenv("SYMDIS_DATA", str(tmp_path / "data"))
    with pytest.raises(FileNotFoundError, match="SYMDIS_DATA"):
        datasets.load("toy")
    local_file.write_text("edited")
    with pytest.raises(ValueError, match="checksum is wrong"):
        datasets.load("toy")
    assert local_file.read_text() == "edited"
    assert not file_server[1]


def test_the_catalogue_is_complete():
    catalogue = benchmarks.read_catalogue()
    sets = {name: files for source in catalogue["sources"].values() for name, files in source["sets"].items()}
    assert {*sets, *catalogue["noisy"]} == set(datasets.names())
    assert all(re.fullmatch("[0-9a-f]{64}", digest) for files in sets.values() for digest in files.values())
    assert len(datasets.names("paper", "real", "shapes", "noisy")) == 34
    assert datasets.names("real", "views-real") == datasets.names("real")


def test_a_wrong_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'wine'"):
        datasets.load("wien", download=False)
    with pytest.raises(ValueError, match="Did you mean 'shapes'"):
        datasets.names("shape")


@pytest.mark.parametrize(
    ("name", "shape", "n_clusters"),
    [
        ("10d10c", (1000, 10), 10),
        ("50d10c", (2698, 50), 10),
        ("dermatology", (358, 34), 6),
        ("breast", (699, 9), 2),
        ("mfeat", (2000, 649), 10),
        ("3sources", (169, 10259), 6),
    ],
)
def test_every_layout_is_read(benchmark, name, shape, n_clusters):
    X, y = benchmark(name)
    values = np.hstack(X) if name in datasets.names("multiview", "multiview-hard") else X
    assert (values.shape, values.dtype) == (shape, float)
    assert np.isfinite(values).all()
    assert np.unique(y).tolist() == list(range(n_clusters))


def test_wine_is_scikit_learns_wine_up_to_scale_and_noise_is_appended(benchmark):
    X, y = benchmark("wine+26")
    reference, labels = load_wine(return_X_y=True)
    assert y.tolist() == labels.tolist()
    assert min(np.corrcoef(X[:, column], reference[:, column])[0, 1] for column in range(13)) > 0.999
    normal = np.random.default_rng(1).standard_normal((178, 13)) * X[:, :13].std(axis=0).mean()
    np.testing.assert_allclose(X[:, 13:26], normal)
