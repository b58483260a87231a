"""The equations and the sums by themselves, against NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.core.float64 import wide
from lstd_jax.learners import equations
from lstd_jax.learners.blocks import Stream
from lstd_jax.learners.solve import solve
from lstd_jax.learners.sums import Sums, encode_rows
from lstd_jax.linalg.sparse import SparseRows, dense, plus_outer

RANDOM = np.random.default_rng(0)
STEPS = 40
PATH = RANDOM.random((STEPS + 1, 1))
REWARD, WEIGHT, RATIO, DECAY = RANDOM.random((4, STEPS))
DISCOUNT = RANDOM.choice([0, 0.3, 0.99], STEPS)
TILES, BUMPS = lj.features.Tiles((0, 1), tiles=3, tilings=2), lj.features.RBF.grid((0, 1), 6)
both_kinds = pytest.mark.parametrize("features", [BUMPS, TILES], ids=["dense", "sparse"])


@both_kinds
def test_td_features_and_traces(features):
    @jax.jit
    def ours(carried):
        here, there = encode_rows(features, PATH[:-1]), encode_rows(features, PATH[1:])
        traces = [equations.eligibility_traces(here, x, RATIO, carried)[0] for x in (DECAY, None)]
        return [
            dense(x) for x in (here, there, equations.td_features(here, there, DISCOUNT), *traces)
        ]

    here, there, differences, traces, undecayed = jax.device_get(ours(trace := np.ones(6)))
    np.testing.assert_allclose(differences, here - DISCOUNT[:, None] * there, atol=1e-15)
    np.testing.assert_allclose(undecayed, RATIO[:, None] * here)
    for t in range(STEPS):
        np.testing.assert_allclose(traces[t], trace := DECAY[t] * trace + RATIO[t] * here[t])


def test_padding_does_not_age_anything():
    kept, weight = jax.jit(equations.forgetting_weights)(0.5, np.array([4.0, 0, 2, 3, 0]))
    np.testing.assert_allclose([kept, *weight], [1 / 8, 1, 0, 1, 3, 0])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        (equations.td_features, [(4, 3), (4, 3), (4, 1)]),
        (equations.td_features, [(4, 3), (3,), (4,)]),
        (equations.td_error, [(4,), (4, 1), (4,), (4,)]),
        (equations.eligibility_traces, [(4, 3), (4,), (4,), (4,)]),
        (equations.bellman_rows, [(4, 3), (4,), (1,)]),
    ],
)
def test_shapes_that_would_broadcast_are_refused(equation, shapes):
    with pytest.raises(AssertionError, match="Chex"):
        equation(*map(np.ones, shapes))


def test_a_block_has_one_discount_and_trace_decay_for_each_step():
    data = lj.Transitions(
        state=[0, 1, np.nan, 2, 7, 8, 9],
        next_state=[1, 2, np.nan, 3, 8, 9, 10],
        reward=np.ones(7),
        weight=[1, 1, 0, 1, 1, 1, 1],
        terminated=[0, 0, 0, 0, 1, 0, 0],
        truncated=[0, 0, 0, 0, 0, 1, 0],
        ratio=2,
    )
    block, stream = jax.jit(Stream.read)(Stream.before(data.state), data, jnp.asarray(0.5), 0.25)
    assert block.discount.tolist() == [0.5, 0.5, 0, 0.5, 0, 0.5, 0.5]
    assert block.trace_decay.tolist() == [0, 0.25, 1, 0.25, 0, 0, 0]
    assert (stream.position.item(), stream.unbroken, stream.status) == (10, True, lj.Status.OK)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [8, 600])
def test_sparse_rows_times_dense_ones_of_any_width(width, dtype):
    random = np.random.default_rng(0)
    left = SparseRows(random.integers(9, size=(20, 3)), random.random((20, 3), dtype), 9)
    right, weight = random.random((20, width), dtype), random.random(20, dtype)
    found = jax.jit(plus_outer)(jnp.ones((9, width)), left, right, weight)
    expected = 1 + (weight * np.asarray(dense(wide(left))).T) @ right
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def summed(features, weight):
    data = lj.Transitions(
        state=PATH[:-1], next_state=PATH[1:], reward=REWARD, weight=weight, discount=DISCOUNT
    )
    block, _ = Stream.before(data.state).read(data, jnp.ones(()))
    ends = block.encode(functools.partial(encode_rows, features))
    return Sums.empty(6).add_td(block, ends, 1.0, ends[0], block.weight)


@both_kinds
def test_sums_add_fade_and_merge(features):
    @jax.jit
    def merged(parts):
        each = jax.lax.map(functools.partial(summed, features), parts)
        left, right, nothing = (jax.tree.map(lambda x, i=i: x[i], each) for i in range(3))
        return solve(nothing.merge(left.scaled(0.25)).merge(right), features, 0.1, float)

    left = PATH[:-1, 0] < 0.3
    weights, _, status = merged(WEIGHT * np.array([left, ~left, 0 * left]))
    here, there = np.asarray(features(PATH[:-1])), np.asarray(features(PATH[1:]))
    differences = here - DISCOUNT[:, None] * there
    tests = here.T * WEIGHT * np.where(left, 0.25, 1)
    np.testing.assert_allclose(
        weights, np.linalg.solve(tests @ differences + 0.1 * np.eye(6), tests @ REWARD)
    )
    assert status == lj.Status.OK


@both_kinds
def test_a_sketch_tells_the_scale_of_values_on_the_data(features):
    weights = np.random.default_rng(1).normal(size=(6, 200))
    values = np.asarray(features(PATH[:-1])) @ weights
    mean = np.average(values, 0, WEIGHT)
    exact = abs(mean) + 2 * np.sqrt(np.average((values - mean) ** 2, 0, WEIGHT))
    ratios = jax.jit(summed)(features, WEIGHT).sketch.value_scales(weights) / exact
    assert 0.5 < ratios.min() < ratios.max() < 2
