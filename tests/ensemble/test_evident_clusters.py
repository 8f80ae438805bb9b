"""Evident clusters that screening or the choice of n_clusters could hide, through the default estimator."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering


def draw_far_group(rng):
    y = (np.arange(800) < 8).astype(int)
    return rng.normal(size=(800, 3)) + np.outer(y, [30, 0, 0]), y


def draw_grid(rng):
    y = np.arange(800) % 100
    return rng.normal(size=(800, 2)) + 14 * np.column_stack(np.divmod(y, 10)), y


def draw_tiny_blobs(rng):
    y = np.arange(30) % 6
    return rng.normal(size=(30, 2)) + 15 * np.column_stack(np.divmod(y, 3)), y


def draw_identical_rows(rng):
    y = np.arange(200) % 4
    centers = np.array([[0, 0, 0], [20, 26, 18], [26, 20, 18], [20, 20, 25]])
    return centers[y] + rng.normal(size=(200, 3)) * (y > 0)[:, None], y


def draw_spirals(rng):
    y = np.arange(450) % 3
    radii = np.sqrt(np.linspace(0.05, 1, 450))
    angles = 7 * radii + 2 * np.pi * y / 3
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.008, (450, 2)), y


def draw_uncorrelated_signal(rng):
    y = np.arange(280) % 7
    centers = 3 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    correlated_noise = rng.normal(size=(280, 1)) + rng.normal(0, 0.5, (280, 10))
    return np.hstack([centers[y] + rng.normal(0, 0.4, (280, 3)), correlated_noise]), y


@pytest.mark.parametrize(
    "draw_table",
    [draw_far_group, draw_grid, draw_tiny_blobs, draw_identical_rows, draw_spirals, draw_uncorrelated_signal],
)
def test_clusters_are_found_without_n_clusters(draw_table):
    X, y = draw_table(np.random.default_rng(0))
    assert adjusted_rand_score(y, EvolvedClustering(random_state=0).fit_predict(X)) > 0.9
