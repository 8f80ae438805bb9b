import signal

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from symdis.report.stability import measure_stability
from symdis.utils.progress import ProgressUpdate, run_with_progress


def test_jaccard_indices_match_scikit_learn_and_ignore_noise():
    labels = np.repeat([0, 1, 2, 3], 25)
    new_labels = np.repeat([1, 1, 0, -1], 25)
    subsamples = []

    def recluster(rows):
        subsamples.append(rows)
        return new_labels[rows]

    stability = measure_stability(labels, np.arange(4), recluster, n_repeats=3, max_rows=100)
    for rows, jaccard_indices in zip(subsamples, stability.jaccard_indices, strict=True):
        merged = [jaccard_score(labels[rows] == cluster, new_labels[rows] == 1) for cluster in (0, 1)]
        assert len(rows) == 80 and jaccard_indices == pytest.approx([*merged, 1, 0])


def test_keyboard_interrupt_during_a_repeat_propagates():
    def generate_updates():
        yield ProgressUpdate(0)
        signal.raise_signal(signal.SIGINT)
        yield ProgressUpdate(1)

    def recluster(rows):
        run_with_progress(generate_updates(), generations=1, deadline=np.inf, verbose=False)
        return rows % 2

    with pytest.raises(KeyboardInterrupt):
        measure_stability(np.arange(20) % 2, np.arange(2), recluster, 3, 20)
