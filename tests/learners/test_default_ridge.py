"""On nearly dependent float32 features, the default ridge is small and decides little."""

import jax
import numpy as np
import pytest

import lstd_jax as lj

pytestmark = pytest.mark.usefixtures("float32")


@pytest.mark.parametrize("seed", range(3))
def test_values_that_the_ridge_would_erase_are_singular(seed):
    """Sigmoids fit values that alternate, but only with weights that float32 cannot sum."""
    path = np.random.default_rng(seed).integers(6, size=3001)
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=(-1.0) ** path[:-1])
    units = lj.features.ELM.sample(jax.random.key(seed), (0, 5), 30)
    assert lj.LSTD(units, gamma=0.9).fit(data).status == lj.Status.SINGULAR
    smooth = data.replace(reward=1 + data.state[:, 0] / 5)
    exact = lj.LSTD(lj.features.OneHot(6), gamma=0.9).fit(smooth)(np.arange(6))
    np.testing.assert_allclose(lj.LSTD(units, gamma=0.9).fit(smooth)(np.arange(6)), exact, 0.01)


def test_the_raised_ridge_stays_near_the_least_that_is_ok():
    env = lj.envs.HopWorld(dim=2)
    for seed in range(5):
        data_key, feature_key = jax.random.split(jax.random.key(seed))
        data = lj.rollout(data_key, env, steps=500)
        units = lj.features.ELM.sample(feature_key, env.bounds, 40)
        ridge = float(lj.LSTD(units, gamma=0.95).fit(data).check().ridge)
        assert lj.LSTD(units, gamma=0.95, ridge=ridge / 1000).fit(data).status == lj.Status.SINGULAR
