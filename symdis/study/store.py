"""Keep the records of a study's runs, in memory and in its output directory."""

import json
import os
import pickle
import tempfile
from pathlib import Path

from symdis.study.planning import PlannedRun
from symdis.study.runs import Record
from symdis.utils.files import replace_atomically, write_text

FORMAT_VERSION = 2


class RunStore:
    """Records by run key. In `directory`, if it is not None, each is a JSON file, and each kept model a pickle."""

    def __init__(self, directory: str | os.PathLike[str] | None, keep_models: bool) -> None:
        self._keep_models = keep_models
        self._directory = None if directory is None else Path(directory).expanduser()
        self._pickled_models: dict[str, bytes] = {}  # used only without a directory
        self.records: dict[str, Record] = {}
        if self._directory:
            self._directory.mkdir(parents=True, exist_ok=True)

    def check_writable(self) -> None:
        """Raise OSError now rather than after the first run."""
        if self._directory:
            tempfile.TemporaryFile(dir=self._directory).close()

    def load_record(self, run: PlannedRun) -> None:
        """Read the record of `run` in any format version. A missing or damaged file is ignored."""
        if record := self._read_file(run.key) or self._read_version2_record(run):
            # Methods that differ only in their measures share a record.
            _migrate_version2_measures(self.records.setdefault(run.key, record), run)
        elif record := self._read_version1_record(run):
            # A version 1 key includes the measures, so the stored names are those of this run's measures.
            measured = {run.measure_keys[name]: value for name, value in record.pop("measures", {}).items()}
            self.records.setdefault(run.key, record | {"measured": {}})["measured"].update(measured)

    def save_record(self, run: PlannedRun, record: Record) -> None:
        """Store the `record` that a worker returned for `run`."""
        previous = self.records.get(run.key, {})
        if "error" in record and "labels" in previous:  # a crash in a new measure must not discard the fit
            measure_keys = pickle.loads(run.pickled_spec).measures
            record = previous | {"measured": dict.fromkeys(measure_keys, record["error"]) | previous["measured"]}
        pickled_model = record.pop("model", None)
        if pickled_model and not record.get("has_model"):
            record["has_model"] = True
            if self._directory:
                with replace_atomically(self._directory / f"{run.key}.pkl") as temporary_path:
                    temporary_path.write_bytes(pickled_model)
            else:
                self._pickled_models[run.key] = pickled_model
        record = record | run.identity
        self.records[run.key] = record
        if self._directory:
            write_text(self._directory / f"{run.key}.json", json.dumps({"version": FORMAT_VERSION, "run": record}))

    def discard_failures(self) -> None:
        """Remove failed runs and failed measures from memory, so that they are repeated."""
        self.records = {key: record for key, record in self.records.items() if "error" not in record}
        for record in self.records.values():
            record["measured"] = {key: value for key, value in record["measured"].items() if not isinstance(value, str)}

    def is_complete(self, run: PlannedRun) -> bool:
        """Return whether `run` has failed, or has all its measures and any required model."""
        record = resolve_measures(self.records.get(run.key), run)
        if record is None:
            return False
        return "error" in record or not self._keep_models or self._has_model(run.key)

    def get_reusable_record(self, run: PlannedRun) -> Record | None:
        """Return the record of `run` if it makes a fit unnecessary, with its pickled "model" if models are kept."""
        record = self.records.get(run.key, {})
        if not self._keep_models:
            return record if "labels" in record else None
        if not self._has_model(run.key):
            return None
        model_path = self._get_model_path(run.key)
        return record | {"model": model_path.read_bytes() if model_path else self._pickled_models[run.key]}

    def _has_model(self, key: str) -> bool:
        if not self.records.get(key, {}).get("has_model"):
            return False
        model_path = self._get_model_path(key)
        return model_path is None or model_path.exists()

    def _get_model_path(self, key: str) -> Path | None:
        if self._directory is None:
            return None
        return self._directory / f"{self.records[key].get('version2_key', key)}.pkl"

    def _read_version1_record(self, run: PlannedRun) -> Record | None:
        for fit_key in run.legacy_keys.version1_fit_keys:
            if record := self._read_file(f"{fit_key}-{run.seed}"):
                return record
        return None

    def _read_version2_record(self, run: PlannedRun) -> Record | None:
        """Return the record of symdis 0.2.0.dev0, with the "version2_key" that marks it and locates its model."""
        for fit_key in run.legacy_keys.version2_fit_keys:
            key = f"{fit_key}-{run.seed}"
            if key != run.key and (record := self._read_file(key)):
                return record | {"version2_key": key}
        return None

    def _read_file(self, key: str) -> Record | None:
        if self._directory is None:
            return None
        path = self._directory / f"{key}.json"
        try:
            document = json.loads(path.read_bytes())
            version = document["version"]
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None
        if version not in (1, FORMAT_VERSION):
            raise ValueError(f"{path} has format version {version!r}; this symdis reads 1 to {FORMAT_VERSION}.")
        return document.get("run")


def resolve_measures(record: Record | None, run: PlannedRun) -> Record | None:
    """Return `record` with the "measures" of `run` by name, or with their first "error". None if any is missing."""
    if record is None or "error" in record:
        return record
    if not all(key in record["measured"] for key in run.measure_keys.values()):
        return None
    values = {name: record["measured"][key] for name, key in run.measure_keys.items()}
    for name, value in values.items():
        if isinstance(value, str):
            return record | {"error": f"{value} (in the measure {name!r})"}
    return record | {"measures": values}


def _migrate_version2_measures(record: Record, run: PlannedRun) -> None:
    """Copy the values that symdis 0.2.0.dev0 measured to their current keys."""
    measured = record.get("measured", {})
    for stored_key, current_key in run.legacy_keys.version2_measure_keys.items():
        if stored_key in measured and current_key not in measured:
            measured[current_key] = measured[stored_key]
            record.setdefault("version2_key", run.key)
