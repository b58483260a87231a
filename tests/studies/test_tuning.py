import numpy as np
import pandas as pd
import xarray as xr

from lstd_jax.studies import tuning


def test_the_quick_study_scores_and_draws_what_it_ran():
    report = tuning.run(quick=True)
    assert set(report.results.status) == {"OK"}
    assert report.results.features.value_counts().to_dict() == {"random": 320, "tuned": 4}
    errors, losses = report.figures["tuning"].axes
    tuned = report.results.query("features == 'tuned'").groupby("episodes").mae.median()
    np.testing.assert_allclose(errors.lines[0].get_ydata(), tuned)
    assert all(line.get_ydata()[1:].min() < line.get_ydata()[0] for line in losses.lines)


def test_the_verdict_follows_the_medians_and_counts_failures_against_a_method():
    coords = {"episodes": [24, 64, 99], "seed": [0, 1, 2]}
    tuned = xr.DataArray([[0.1, 0.1, 0.9], [0.3, 0.3, 0.1], [0.1, np.nan, np.nan]], coords)
    random = xr.full_like(tuned, 0.2).assign_coords(scale=1.0, ridge=1.0)
    errors = {"tuned": tuned, "many": random, "few": random}
    text = tuning.summarise(errors, pd.DataFrame({"status": ["OK"]}), steps=1)
    for row in ["| 24 | holds | 2 of 3", "| 64 | fails | 1 of 3", "| 99 | fails | 1 of 3"]:
        assert row in text
