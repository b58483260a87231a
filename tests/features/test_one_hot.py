import jax
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.features import OneHot


def test_whole_numbers_index_a_table():
    np.testing.assert_array_equal(jax.jit(OneHot(4))(np.arange(4.0)), np.eye(4))
    grid = np.indices((2, 3)).reshape(2, -1).T
    np.testing.assert_array_equal(jax.jit(OneHot([2, 3]))(grid), np.eye(6))


def test_float32_tells_apart_the_states_of_the_largest_table():
    states = np.arange(2**24 - 1000, 2**24)
    active = jax.jit(jax.vmap(OneHot(2**24).active))(np.float32(states)[:, None])
    np.testing.assert_array_equal(active[:, 0], states)


def test_the_nearest_point_of_the_bounds_is_active():
    features = OneHot(3, ([0, 10], [1, 20]))
    rows = jax.jit(features)(np.array([[0.2, 13.0], [1.2, 8.0]]))
    np.testing.assert_array_equal(rows, np.eye(9)[[1, 6]])


def test_a_state_outside_the_table_has_no_value():
    value = lj.ValueFunction(OneHot(3), [5.0, 6.0, 7.0])
    np.testing.assert_array_equal(value([-1.0, 0.0, 2.0, 3.0]), [np.nan, 5, 7, np.nan])


@pytest.mark.parametrize(
    "learner",
    [lj.LSTD(OneHot(3), gamma=0.5, ridge=1), lj.TD(OneHot(3), gamma=0.5, step_size=0.1)],
    ids=["LSTD", "TD"],
)
def test_learning_from_a_state_outside_the_table_is_a_fault(learner):
    def status(state, next_state):
        return learner.fit(lj.Transitions(state=state, reward=1.0, next_state=next_state)).status

    statuses = jax.jit(jax.vmap(status))(np.array([2.0, 3.0, 2.0]), np.array([1.0, 1.0, 3.0]))
    assert statuses.tolist() == [lj.Status.OK, lj.Status.NONFINITE, lj.Status.NONFINITE]


@pytest.mark.parametrize(
    ("per_axis", "bounds", "message"),
    [
        (1, None, "at least 2"),
        ([2, 3], (0, 1), "2 entries for 1 dimensions"),
        ([10**4] * 3, None, "too many to hold"),
    ],
)
def test_a_bad_table_is_refused(per_axis, bounds, message):
    with pytest.raises(ValueError, match=message):
        OneHot(per_axis, bounds)
