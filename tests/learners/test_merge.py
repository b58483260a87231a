"""Merged states equal one fit. Statistics and priors equal loops in NumPy."""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES, USED, assert_weights, terms
from tests.learners.shards import (
    LEARNERS,
    SIGMOIDS,
    assert_is_one_fit,
    corners,
    joined,
    reduced,
    state_of,
)
from tests.learners.test_td import BOUNDS, TILES, wander
from tests.stored import make

each_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
PRIOR = np.array([3.0, -2, 1, 5, 7, 7])


def picked(shards, index):
    return jax.tree.map(lambda x: x[np.array(index)], shards)


def states_of(learner, shards):
    return [state_of(learner, picked(shards, i)) for i in range(len(shards.reward))]


@each_learner
@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_merging_in_any_order_equals_one_fit(learner, dtype):
    shards = corners(dtype)
    states = states_of(learner, shards)
    for order in itertools.permutations(range(3)):
        a, b, c = (states[i] for i in order)
        for merged in learner.merge(learner.merge(a, b), c), learner.merge(a, learner.merge(b, c)):
            assert_is_one_fit(learner.solve(merged), learner, picked(shards, order))


@pytest.mark.slow
@each_learner
def test_all_reduce_under_vmap_equals_one_fit_and_reports_any_shards_fault(learner):
    fit = jax.jit(jax.vmap(reduced, (None, 0), None, axis_name="shards"))
    assert_is_one_fit(fit(learner, shards := corners()), learner, shards)
    shards.reward[0, 7] = np.nan
    assert fit(learner, shards).status == lj.Status.NONFINITE
    shards.weight[:] = 0
    assert fit(learner, shards).status == lj.Status.NO_DATA


@pytest.mark.slow
def test_all_reduce_along_two_axes_keeps_the_order_of_the_shards():
    learner, shards = LEARNERS["brm"], picked(corners(), [0, 1, 2, 0, 2, 1])
    fit = functools.partial(reduced, learner, axis_name=["host", "device"])
    for name in "device", "host":
        fit = jax.vmap(fit, out_axes=None, axis_name=name)
    grid = jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), shards)
    assert_is_one_fit(jax.jit(fit)(grid), learner, shards)


@pytest.mark.parametrize("name", ["sparse", "brm"])
def test_updates_can_be_scanned_inside_shard_map(name):
    learner, split = LEARNERS[name], jax.P("shards")

    def fit(shard):
        def step(state, batch):
            return learner.merge(learner.update(state, batch), learner.init(batch)), None

        batches = jax.tree.map(lambda x: x.reshape(4, -1, *x.shape[1:]), shard)
        return learner.all_reduce(jax.lax.scan(step, learner.init(shard), batches)[0], "shards")

    mesh, data = jax.sharding.Mesh(jax.devices()[:1], "shards"), joined(corners())
    state = jax.eval_shape(jax.shard_map(fit, mesh=mesh, in_specs=split, out_specs=jax.P()), data)
    assert state.sums.vector.shape == (learner.features.capacity,)


@pytest.mark.slow
def test_all_reduce_under_shard_map():
    command = [sys.executable, "-W", "error", "-m", "tests.learners.shards"]
    flags = {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    subprocess.run(command, check=True, env=os.environ | flags, cwd=Path(__file__).parents[2])


def test_a_merged_state_carries_on_the_later_trace():
    learner, shards = LEARNERS["sparse"], corners()
    first, empty, last = (picked(shards, i) for i in range(3))
    parts = [state_of(learner, x) for x in (first, last[:200], empty)]
    merged = learner.update(functools.reduce(learner.merge, parts), last[200:])
    assert_is_one_fit(learner.solve(merged), learner, shards)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [lj.LSTD, lj.BRM])
def test_thousands_of_merges_stay_accurate_in_float32(kind):
    learner, data = kind(SIGMOIDS, gamma=0.99, ridge=1e-3), joined(corners(np.float32, 64_000))
    shards = jax.tree.map(lambda x: x.reshape(-1, 32, *x.shape[1:]), data)

    def merge(state, shard):
        return learner.merge(state, state_of(learner, shard)), None

    merged = jax.lax.scan(merge, learner.init(data), shards)[0]
    assert_is_one_fit(learner.solve(merged), learner, shards)


def test_a_shard_with_nan_spoils_the_merge_and_the_statistics():
    learner, shards = LEARNERS["smooth"], corners()
    shards.state[2, 7] = np.nan
    first, _, last = states_of(learner, shards)
    for merged in learner.merge(first, last), learner.merge(last, first):
        assert learner.solve(merged).status == lj.Status.NONFINITE
        assert np.isnan(learner.statistics(merged)[1]).all()


OTHER_UNITS = lj.features.ELM.sample(jax.random.key(1), BOUNDS, 10, capacity=12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.91}, "other gamma than"),
        ({"trace_decay": 0.5}, "other trace_decay than"),
        ({"features": OTHER_UNITS}, "other features than"),
        ({"features": SINES}, "made for 6 features"),
    ],
)
def test_states_of_other_learners_are_refused(change, message):
    learner, data = LEARNERS["smooth"], picked(corners(), 0)
    stranger = lj.LSTD(**{"features": SIGMOIDS, "gamma": 0.9, "trace_decay": 0.7} | change)
    states = state_of(learner, data), state_of(stranger, data)
    for pair in states, states[::-1]:
        with pytest.raises(ValueError, match=message):
            learner.merge(*pair)
    if "other" in message:
        merged = jax.jit(lj.LSTD.merge)(learner, *states)
        assert learner.solve(merged).status == lj.Status.INVALID


def test_states_for_data_of_two_dtypes_are_refused():
    learner = LEARNERS["smooth"]
    states = (learner.init(picked(corners(dtype), 0)) for dtype in (np.float32, np.float64))
    with pytest.raises(ValueError, match="from data of one dtype"):
        learner.merge(*states)


@pytest.mark.slow
def test_shards_with_different_learners_are_invalid():
    def status(gamma, shard):
        return reduced(lj.BRM(SINES, gamma=gamma, ridge=0.1), shard).status

    statuses = jax.jit(jax.vmap(status, axis_name="shards"))
    assert statuses(np.array([0.9, 0.9, 0.9]), corners()).tolist() == [lj.Status.OK] * 3
    assert statuses(np.array([0.8, 0.9, 0.9]), corners()).tolist() == [lj.Status.INVALID] * 3


@pytest.mark.parametrize("name", ["lstd", "lstd_sparse", "brm"])
def test_a_version_1_state_merges(name):
    stored, _ = lj.load(make.HERE / "version1" / f"{name}.npz")
    learner, old, rest = stored["learner"], stored["state"], stored["rest"]
    found = learner.solve(learner.merge(state_of(learner, rest), old))
    expected = learner.solve(learner.update(state_of(learner, rest), make.halves()[0]))
    np.testing.assert_allclose(found.check().weights, expected.weights, rtol=1e-7)


def test_a_version_1_state_says_why_it_cannot_merge_with_forgetting():
    stored, _ = lj.load(make.HERE / "version1" / "brm.npz")
    learner = lj.BRM(stored["learner"].features, gamma=0.9, forgetting=0.9)
    with pytest.raises(ValueError, match="state was made with other forgetting"):
        learner.merge(stored["state"], learner.init(stored["rest"]))


def test_other_learners_say_that_they_cannot_merge():
    learner = lj.TD(SINES, gamma=0.9, step_size=0.1)
    state = learner.init(wander())
    for call in lambda: learner.merge(state, state), lambda: learner.all_reduce(state, "shards"):
        with pytest.raises(ValueError, match="TD cannot merge"):
            call()


def by_loop(kind):
    data, matrix, vector = wander().replace(ratio=1), 0, 0
    for here, successor, trace, reward, weight in terms(data, 0.9, 0.0):
        left = here - successor if kind is lj.BRM else trace
        matrix += weight * np.outer(left, here - successor)
        vector += weight * left * reward
    return data, matrix, vector


@pytest.mark.parametrize("kind", [lj.LSTD, lj.BRM])
def test_statistics_and_the_prior_equal_a_loop(kind):
    data, matrix, vector = by_loop(kind)
    learner = kind(SINES, gamma=0.9, ridge=30.0, prior=PRIOR)
    state = state_of(learner, data)
    for found, expected in zip(learner.statistics(state), (matrix, vector), strict=True):
        np.testing.assert_allclose(found, np.pad(expected, (0, 2)), rtol=0, atol=1e-10)
    expected = np.linalg.solve(matrix + 30 * np.eye(USED), vector + 30 * PRIOR[:USED])
    assert_weights(learner.solve(state), expected, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [lj.LSTD, lj.BRM])
def test_derivatives_with_respect_to_the_prior_and_the_ridge(kind):
    data, matrix, vector = by_loop(kind)

    def weights(prior, ridge):
        return kind(SINES, gamma=0.9, ridge=ridge, prior=prior).fit(data).weights[:USED]

    by_prior, by_ridge = jax.jacobian(weights, (0, 1))(PRIOR, 30.0)
    inverse = np.linalg.inv(matrix + 30 * np.eye(USED))
    np.testing.assert_allclose(by_prior[:, :USED], 30 * inverse, atol=1e-10)
    found = inverse @ (vector + 30 * PRIOR[:USED])
    np.testing.assert_allclose(by_ridge, inverse @ (PRIOR[:USED] - found), atol=1e-10)


@pytest.mark.parametrize("kind", [lj.LSTD, lj.BRM])
def test_with_the_default_ridge_only_unvisited_features_keep_their_prior(kind):
    data = lj.Transitions(state=[0, 0], reward=[1, 1], next_state=[1, 1], terminated=[0, 0])
    value = kind(lj.features.OneHot(3), gamma=0.5, prior=[2.0, 2, 9]).fit(
        data.replace(terminated=1)
    )
    np.testing.assert_allclose(value.check().weights, [1, 2, 9], atol=1e-8)


def test_a_bad_prior_is_refused_or_flagged():
    with pytest.raises(ValueError, match=f"one for each of {TILES.capacity} features"):
        lj.LSTD(TILES, gamma=0.9, prior=PRIOR)
    with pytest.raises(ValueError, match="one for each of 2 features"):
        lj.LSTD(jax.numpy.sin, gamma=0.9, prior=PRIOR).fit(wander())
    with pytest.raises(ValueError, match="prior must be finite"):
        lj.BRM(SINES, gamma=0.9, prior=np.nan)
    fit = jax.vmap(lambda prior: lj.LSTD(SINES, gamma=0.9, ridge=1, prior=prior).fit(wander()))
    assert fit(np.array([1, np.nan])).status.tolist() == [lj.Status.OK, lj.Status.NONFINITE]
