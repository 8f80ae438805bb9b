import numpy as np
import pandas as pd

from symdis.data.schema import Schema
from symdis.report.columns import ReportColumns
from symdis.report.quantiles import QUANTILES, compute_quantile_profiles


def test_quantile_profiles_match_pandas():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    frame = pd.DataFrame(rng.random((300, 3)) + labels[:, None] * [0, 2, -0.5], columns=["flat", "up", "down"])
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    columns = ReportColumns()
    columns.add_table(Schema.infer(frame), frame)
    profiles = compute_quantile_profiles(columns, labels, np.arange(3))
    assert profiles.names == ["up", "down", "flat"]
    groups = frame[profiles.names].groupby(labels)
    np.testing.assert_allclose(profiles.quantiles.reshape(-1, 3), groups.quantile(QUANTILES), atol=0.05)
    between = groups.transform("mean").where(frame.notna()).var()
    assert (between / frame[profiles.names].var()).is_monotonic_decreasing
    np.testing.assert_allclose(profiles.overall_quantiles[2], frame[profiles.names].median(), atol=frame.std().max())
