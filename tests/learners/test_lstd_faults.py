"""LSTD where other implementations go wrong in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax import Status

RANDOM = np.random.default_rng(0)
PATH, REWARDS = RANDOM.random(201), RANDOM.normal(size=200)


def constant(x):
    return jnp.ones(1)


def line(x):
    return jnp.array([1, x[0]])


def dependent(x):
    return jnp.array([1, x[0], 0.3 - 0.7 * x[0]])


def rows(dtype=np.float64, **changes):
    path = PATH.astype(dtype)
    return lj.Transitions(
        **{"state": path[:-1], "next_state": path[1:], "reward": REWARDS} | changes
    )


@pytest.mark.parametrize(("ending", "worth"), [("terminated", 1), ("truncated", 10)])
def test_a_self_loop(ending, worth):
    data = lj.Transitions(state=[0], reward=1, next_state=[0], **{ending: True})
    assert lj.LSTD(constant, gamma=0.9).fit(data)([0]) == pytest.approx(worth, abs=1e-9)


@pytest.mark.parametrize("marked", [True, False])
def test_no_trace_crosses_a_break(marked):
    # State 0 leads to 2, which is worth 0. The reward of state 1 comes after the break.
    data = lj.Transitions(
        state=[2, 0, 1],
        next_state=[2, 2, 2],
        reward=[0, 0, 1],
        terminated=[True, False, True],
        truncated=[False, marked, False],
    )
    lstd = lj.LSTD(lambda x: x == jnp.arange(3), gamma=1, trace_decay=1, ridge=0)
    np.testing.assert_allclose(lstd.fit(data).weights, [0, 1, 0], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_features_without_a_ridge_are_singular(dtype):
    value = lj.LSTD(dependent, gamma=0.9, ridge=0).fit(rows(dtype))
    assert value.status == Status.SINGULAR
    assert np.isnan(value([0.5]))
    with pytest.raises(ValueError, match=r"SINGULAR.*Raise ridge"):
        value.check()


def test_the_default_ridge_bears_dependent_features():
    expected = lj.LSTD(line, gamma=0.9, ridge=0).fit(rows())(PATH[:, None])
    value = lj.LSTD(dependent, gamma=0.9).fit(rows()).check()
    np.testing.assert_allclose(value(PATH[:, None]), expected, atol=1e-8)


@pytest.mark.parametrize("ridge", [0, None])
def test_an_undiscounted_task_that_never_ends_is_singular(ridge):
    assert lj.LSTD(line, gamma=1, ridge=ridge).fit(rows(reward=1 + 0 * REWARDS)).status == (
        Status.SINGULAR
    )


def test_unvisited_tiles_are_singular_without_a_ridge_and_take_the_level_with_the_default():
    tiles = lj.features.Tiles((0, 4), tiles=4, tilings=1)
    assert lj.LSTD(tiles, gamma=0.5, ridge=0).fit(rows()).status == Status.SINGULAR
    value = lj.LSTD(tiles, gamma=0.5).fit(rows()).check()
    np.testing.assert_allclose(value.weights, [2 * REWARDS.mean()] * 4, atol=1e-9)
    assert not lj.LSTD(tiles, gamma=0.5, ridge=1e-9).fit(rows()).check().weights[1:].any()


@pytest.mark.slow
def test_each_fault_stays_in_its_own_run():
    sound = {"reward": 1.0, "state": 0.5, "weight": 1.0, "gamma": 0.9, "ridge": 0.1, "size": 3}
    cases = [
        ({}, Status.OK),
        ({"reward": np.nan}, Status.NONFINITE),
        ({"reward": np.inf}, Status.NONFINITE),
        ({"state": np.nan}, Status.NONFINITE),
        ({"weight": 0.0}, Status.NO_DATA),
        ({"weight": -1.0}, Status.INVALID),
        ({"gamma": 1.5}, Status.INVALID),
        ({"gamma": np.nan}, Status.INVALID),
        ({"ridge": -1.0}, Status.INVALID),
        ({"size": 5}, Status.INVALID),
        ({"size": 0}, Status.INVALID),
    ]

    def run(given):
        data = rows(
            state=jnp.asarray(PATH[:-1]).at[7].set(given["state"]),
            reward=jnp.asarray(REWARDS).at[7].set(given["reward"]),
            weight=given["weight"],
        )
        features = lj.features.ELM.sample(jax.random.key(0), (0, 1), given["size"], capacity=4)
        value = lj.LSTD(features, gamma=given["gamma"], ridge=given["ridge"]).fit(data)
        return value.status, value(0.5)

    batch = {name: np.array([(sound | case)[name] for case, _ in cases]) for name in sound}
    statuses, values = jax.jit(jax.vmap(run))(batch)
    assert statuses.tolist() == [status for _, status in cases]
    assert values[0] == pytest.approx(float(run(sound)[1]), abs=1e-10)
    assert np.isnan(values[1:]).all()


def test_no_rows_at_all():
    empty = lj.Transitions(state=np.zeros((0, 1)), next_state=np.zeros((0, 1)), reward=[])
    assert lj.LSTD(line, gamma=0.9).fit(empty).status == Status.NO_DATA


def test_a_feature_that_overflows_is_nonfinite():
    value = lj.LSTD(lambda x: jnp.exp(1e4 * x), gamma=0.9).fit(rows())
    assert value.status == Status.NONFINITE


@pytest.mark.parametrize("convert", [list, np.array, jnp.array, lambda x: np.array(x, np.uint8)])
def test_integers_and_lists_work_everywhere(convert):
    data = lj.Transitions(
        state=convert([2, 1]),
        next_state=convert([1, 0]),
        reward=convert([1, 3]),
        terminated=convert([0, 1]),
    )
    features = lj.features.ELM.sample(jax.random.key(0), (convert([0]), convert([2])), 2, scale=3)
    value = lj.LSTD(features, gamma=1, ridge=0).fit(data)
    np.testing.assert_allclose(value(convert([2, 1])), [4, 3])


@pytest.mark.parametrize(
    ("setting", "number"),
    [
        ("gamma", 1.01),
        ("gamma", -0.1),
        ("gamma", np.nan),
        ("gamma", [0.5, 0.9]),
        ("gamma", "0.9"),
        ("trace_decay", 2),
        ("ridge", -1),
        ("forgetting", 0),
    ],
)
def test_a_wrong_setting_is_named(setting, number):
    with pytest.raises(ValueError, match=setting):
        lj.LSTD(line, **{"gamma": 0.9} | {setting: number})


def test_what_does_not_fit_together_is_refused():
    plane = lj.features.ELM.sample(jax.random.key(0), ([0, 0], [1, 1]), 4)
    with pytest.raises(ValueError, match=r"dimension 1.*dimension 2"):
        lj.LSTD(plane, gamma=0.9).fit(rows())
    with pytest.raises(ValueError, match=r"dimension 3.*dimension 2"):
        lj.ValueFunction(plane, np.ones(4))(np.ones((5, 3)))
    with pytest.raises(ValueError, match=r"must be lj\.Transitions"):
        lj.LSTD(line, gamma=0.9).fit({"state": PATH})
    with pytest.raises(ValueError, match=r"use jax\.numpy"):
        lj.LSTD(np.sin, gamma=0.9).fit(rows())
    with pytest.raises(ValueError, match="call init again"):
        lj.LSTD(dependent, gamma=0.9).solve(lj.LSTD(line, gamma=0.9).init(PATH))
    with pytest.raises(ValueError, match="holds its square"):
        lj.LSTD(lj.features.Tiles((0, 1), tiles=100_000, tilings=1), gamma=0.9).fit(rows())


def test_a_ridge_of_ones_own_may_give_huge_values_until_they_overflow():
    states = np.array([0, 1], np.float32)
    endless = lj.Transitions(state=states, reward=[1, 1], next_state=[1, 1])
    huge, too_large = (
        lj.LSTD(lj.features.OneHot(2), gamma=1, ridge=x).fit(endless) for x in (1e-25, 1e-50)
    )
    np.testing.assert_allclose(huge.check().weights, 1e25, rtol=1e-6)
    assert too_large.status == Status.SINGULAR
