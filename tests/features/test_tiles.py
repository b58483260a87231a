import jax
import numpy as np
import pytest

import lstd_jax as lj

TILES = lj.features.Tiles(([0, -1], [1, 1]), tiles=5, tilings=4)
active = jax.jit(jax.vmap(TILES.active))


def test_each_tiling_has_one_active_tile_among_its_own_weights():
    points = np.random.default_rng(0).uniform([-1, -2], [2, 2], (5000, 2))
    indices = np.asarray(active(points))
    assert (indices // 25 == np.arange(4)).all()
    assert len(np.unique(indices)) == TILES.capacity == 100
    np.testing.assert_array_equal(np.nonzero(TILES(points))[1], indices.ravel())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_states_on_or_beyond_the_edge_fall_in_the_edge_tile(dtype):
    inside = active(np.array([[1 - 1e-4, -1 + 1e-4]] * 4, dtype))
    beyond = active(np.array([[1, -1], [1.01, -1.01], [1e30, -1e30], [np.inf, -np.inf]], dtype))
    np.testing.assert_array_equal(beyond, inside)
    assert (inside % 25 == 4).all()


def test_shifted_tilings_resolve_a_fraction_of_a_tile():
    line = np.stack([np.linspace(0, 1, 1000), np.zeros(1000)], 1)
    assert len(np.unique(active(line), axis=0)) == 4 * 4 + 1


def test_a_missing_observation_has_no_value():
    assert np.isnan(lj.ValueFunction(TILES, np.ones(100))([np.nan, 0]))


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [((0, np.inf), "bounds must be finite"), ((np.zeros(12), np.ones(12)), "too many to hold")],
)
def test_unbounded_and_absurd_tilings_are_refused(bounds, cause):
    with pytest.raises(ValueError, match=cause):
        lj.features.Tiles(bounds, tiles=10, tilings=8)
