"""The trained models of this package: networks with one hidden layer, stored as JSON in `parameters/`.

studies/selector.py trains them.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

MAX_STANDARD_SCORE = 4  # an input is clipped to this many training deviations, so that no network extrapolates far


class Network(NamedTuple):
    """A linear model plus a layer of rectified units, on standardized inputs."""

    input_names: list[str]
    means: np.ndarray  # (n_inputs,)
    scales: np.ndarray  # (n_inputs,)
    linear_weights: np.ndarray  # (n_inputs,)
    hidden_weights: np.ndarray  # (n_units, n_inputs)
    hidden_biases: np.ndarray  # (n_units,)
    output_weights: np.ndarray  # (n_units,)
    bias: float

    def predict(self, inputs: Mapping[str, np.ndarray | float]) -> np.ndarray:
        """Return an output for each sample. An input has shape (n_samples,), or is a scalar that all samples share."""
        standardized = self.standardize_inputs(inputs)
        activations = np.maximum(standardized @ self.hidden_weights.T + self.hidden_biases, 0)
        return standardized @ self.linear_weights + activations @ self.output_weights + self.bias

    def standardize_inputs(self, inputs: Mapping[str, np.ndarray | float]) -> np.ndarray:
        matrix = np.column_stack(np.broadcast_arrays(*(inputs[name] for name in self.input_names)))
        return np.nan_to_num((matrix - self.means) / self.scales).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


@cache
def load_network(name: str) -> Network:
    """Return the network in `parameters/{name}.json`."""
    stored = json.loads(files(__package__).joinpath("parameters", f"{name}.json").read_text(encoding="utf-8"))
    return Network(**(stored | {field: np.array(stored[field]) for field in Network._fields[1:-1]}))
