import numpy as np
import pytest
import scipy.stats
import xarray as xr

from lstd_jax import stats


def by_seed(values, **axes):
    return xr.DataArray(values, {"seed": range(len(values)), **axes})


def trimmed(x, axis):
    return scipy.stats.trim_mean(x, 0.25, axis=axis)


@pytest.mark.parametrize("seeds", [41, 50])
@pytest.mark.parametrize(
    ("ours", "plain"),
    [(stats.mean, np.mean), (stats.median, np.median), (stats.iqm, trimmed), (stats.worst, np.max)],
)
def test_estimates_and_intervals_agree_with_scipy(ours, plain, seeds):
    random = np.random.default_rng(1)
    values = random.exponential(size=(seeds, 3))
    summary = ours(by_seed(values, size=[1, 2, 3]).T, confidence=0.9)
    np.testing.assert_allclose(summary.estimate, plain(values, axis=0))

    # Each end must lie at its own quantile of an independent bootstrap, within sampling error.
    found = scipy.stats.bootstrap([values], plain, method="percentile", n_resamples=20_000)
    for end, level in [(summary.low, 0.05), (summary.high, 0.95)]:
        below, above = np.quantile(found.bootstrap_distribution, [level - 0.025, level + 0.025], -1)
        assert ((below - 1e-12 <= end) & (end <= above + 1e-12)).all()


def test_the_worst_of_returns_is_the_lowest():
    assert stats.worst(by_seed([3, 1, 2]), better="higher").estimate == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_failed_run_is_counted_whatever_is_done_with_it(bad):
    values = by_seed([[1.0, 1], [2, 2], [bad, 3], [4, 4], [9, 9]], kind=["failing", "sound"])
    for options, wanted in [
        ({}, np.nan),
        ({"failed": "drop"}, 3),
        ({"failed": "worst"}, 4),
        ({"failed": "worst", "better": "higher"}, 2),
    ]:
        summary = stats.median(values, **options)
        np.testing.assert_array_equal(summary.estimate, [wanted, 3])
        assert summary.failed.values.tolist() == [1, 0]
    summary = stats.mean(values, failed="worst").sel(kind="failing")
    assert summary.estimate == summary.high == np.inf
    assert 1 <= summary.low < 9


def test_one_seed_gives_no_interval_and_none_no_estimate():
    summary = stats.mean(by_seed([[2.0, np.nan]], kind=["a", "b"]), failed="drop")
    np.testing.assert_array_equal(summary.estimate, [2, np.nan])
    assert summary.low.isnull().all()


def test_choosing_on_other_seeds_removes_the_winners_luck():
    noise = by_seed(np.random.default_rng(0).normal(size=(10, 50, 400)), a=range(50), b=range(400))
    assert noise.mean("seed").min("a").mean() < -0.6
    scored = stats.held_out(noise, "a")
    assert scored.seed.values.tolist() == [5, 6, 7, 8, 9]
    assert abs(scored.mean()) < 4 / np.sqrt(scored.size)


def test_a_setting_that_failed_is_never_chosen():
    values = by_seed([[0.0, 2, 3], [np.nan, 2, 3], [7, 8, 9]], ridge=[0.1, 1, 10])
    assert stats.held_out(values, "ridge", choose_on=[0, 1]).ridge == 1
    assert stats.held_out(values, "ridge", choose_on=[0, 1], better="higher") == 9
    assert stats.held_out(values[:, :1], "ridge", choose_on=[1]).isnull().all()


def test_a_whole_curve_is_chosen_by_its_criterion():
    curves = by_seed([[[0, 9], [2, 2]], [[1, 3], [5, 7]]], rate=[1, 2], step=[10, 20])
    scored = stats.held_out(curves, "rate", by=curves.mean("step"))
    assert scored.values.tolist() == [[5, 7]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda v: stats.mean(v.values), "must be an xarray.DataArray"),
        (lambda v: stats.mean(v.mean("seed")), "needs a dimension 'seed'"),
        (lambda v: stats.mean(v, confidence=95), "confidence must lie in"),
        (lambda v: stats.mean(v, failed="skip"), "failed must be one of"),
        (lambda v: stats.worst(v, better="max"), "better must be one of"),
        (lambda v: stats.held_out(v, "rigde"), "needs a dimension 'rigde'"),
        (lambda v: stats.held_out(v, "ridge", choose_on=[0, 1]), "leave others to score on"),
        (lambda v: stats.held_out(v, "ridge", choose_on=[0, 7]), "some of the 2 seeds"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(by_seed(np.ones((2, 2)), ridge=[1, 2]))


def test_held_out_tells_its_statistic_which_way_is_better():
    labels = {"seed": range(4), "policy": ["safe", "risky"]}
    returns = xr.DataArray([[5, 0], [5, 9], [5, 1], [5, 1]], labels)
    scored = stats.held_out(returns, "policy", statistic=stats.worst, better="higher")
    assert scored["policy"] == "safe"
