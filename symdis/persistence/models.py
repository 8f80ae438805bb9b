"""Save a fitted estimator as versioned JSON, and load it. Nothing in a file is imported, evaluated or unpickled."""

import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

import symdis
from symdis.persistence.codec import MAX_UNPACKED_BYTES, Decoder, Encoder, dump_json
from symdis.utils.files import write_text

FORMAT, VERSION = "symdis-model", 3
MAX_BYTES = 1 << 28

_MAX_CAUSE_LENGTH = 300  # characters of an error that may quote the file


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write the fitted estimator `model` to `path`, atomically."""
    encoder = Encoder()
    content = {**encoder.encode_estimator(model), "records": encoder.records}
    header = {"format": FORMAT, "version": VERSION, "symdis": symdis.__version__}
    document = {**header, **content, "sha256": compute_checksum(content)}
    text = "{\n" + ",\n".join(f'"{key}": {dump_json(value)}' for key, value in document.items()) + "\n}\n"
    if len(text) > MAX_BYTES or encoder.unpacked_byte_count > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"The model is too large to save: a file may hold {MAX_BYTES >> 20} MB, "
            f"which may unpack to {MAX_UNPACKED_BYTES >> 30} GB."
        )
    write_text(path, text)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that an estimator's `save` wrote, in this or an earlier format version.

    Parameters
    ----------
    path : path-like
        The JSON file.

    Returns
    -------
    EvolvedClustering, DissimilarityClustering or ManyViewClustering
        With its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or has a newer format version.

    Examples
    --------
    >>> model = symdis.DissimilarityClustering(clusterer="kmeans", n_clusters=2).fit([[0.0], [0.1], [5.0], [5.2]])
    >>> model.save("model.json")
    >>> symdis.load("model.json").n_clusters
    2
    """
    document = _read_document(Path(path))
    try:
        if compute_checksum(document) != document["sha256"]:
            raise ValueError("its checksum shows that it changed after it was saved")
        return Decoder(document["version"], document.get("records", [])).decode_estimator(document)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError, zlib.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:_MAX_CAUSE_LENGTH].rstrip(".")
        raise ValueError(f"{path} is a damaged model: {cause}.") from None


def compute_checksum(document: dict[str, Any]) -> str:
    """Return a digest that detects damage which leaves the JSON well formed, such as one changed digit."""
    content = {key: document[key] for key in ("estimator", "parameters", "fitted")}
    if "records" in document:  # version 1 has none
        content["records"] = document["records"]
    return hashlib.sha256(dump_json(content, sort_keys=True).encode()).hexdigest()


def _read_document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is larger than a model may be, {MAX_BYTES >> 20} MB.")
    try:
        document = json.loads(data)
    except RecursionError:
        raise ValueError(f"{path} is not a symdis model: it is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"{path} is not a symdis model, or is damaged: it is not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'{path} is not a symdis model: it lacks "format": "{FORMAT}".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is a damaged model: it has no valid format version.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than the version {VERSION} that symdis "
            f"{symdis.__version__} reads. Upgrade symdis."
        )
    return document
