"""Data with known clusters: public benchmark sets, and seeded generators."""

from symdis.datasets.benchmarks import load, names
from symdis.datasets.generators import FAMILIES, add_noise_columns, generate

__all__ = ["FAMILIES", "add_noise_columns", "generate", "load", "names"]
