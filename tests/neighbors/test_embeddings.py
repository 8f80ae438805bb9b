"""The spectral, principal and discriminant axes, against NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from symdis.neighbors.discriminant import compute_discriminant_axes, rank_columns_forward
from symdis.neighbors.embeddings import compute_principal_components, standardize_columns
from symdis.neighbors.space import Space


def test_spectral_embedding_spans_the_leading_eigenvectors():
    space = Space.from_points(load_digits().data[:500])
    weights = space.build_graph().toarray().astype(float)
    weights += 0.01 * weights.sum() / len(weights) ** 2
    root_degrees = np.sqrt(weights.sum(axis=1))
    expected = np.linalg.eigh(weights / root_degrees / root_degrees[:, None])[1][:, -10:]
    assert subspace_angles(space.compute_spectral_embedding(10), expected).max() < 0.05


@pytest.mark.parametrize("n_columns", [40, 300])
def test_principal_components_match_scikit_learn(n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5)) @ rng.normal(size=(5, n_columns)) + rng.normal(size=(200, n_columns))
    assert subspace_angles(compute_principal_components(X)[:, :5], PCA(5).fit_transform(X)).max() < 1e-3


def test_discriminant_axes_approximate_scikit_learn():
    X, y = load_wine(return_X_y=True)
    X = standardize_columns(X)
    expected = LinearDiscriminantAnalysis().fit_transform(X, y)
    assert subspace_angles(X @ compute_discriminant_axes(X, y), expected).max() < 0.06


def test_forward_selection_finds_a_suppressor_variable():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    common_factor = 5 * rng.normal(size=400)
    noise = rng.normal(size=(400, 6))
    X = np.column_stack([noise + 0.3 * y[:, None], common_factor + 4 * y, common_factor + noise[:, 0] / 2])
    assert rank_columns_forward(standardize_columns(X), y, 2).tolist() == [6, 7]
