import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.envs import Baird, ChainWalk, FiniteMDP, MountainCar
from lstd_jax.truth import Exact

GAMMA = 0.9
rng = np.random.default_rng(0)
ODDS, PAY = rng.dirichlet(np.ones(6), (6, 2)), rng.normal(size=(6, 2))
TARGET, BEHAVIOUR = rng.dirichlet(np.ones(2), (2, 6))
TABLE, WEIGHTS = rng.normal(size=(6, 3)), rng.normal(size=3)
ENV = FiniteMDP(ODDS, PAY, terminal=[2], start=0)
FEATURES = ENV.table_features(TABLE)

# The textbook's dense matrices, on the states that are not terminal.
KEPT, EYE = [0, 1, 3, 4, 5], np.eye(5)
P, WALKED = (np.einsum("sa,sat->st", each, ODDS)[KEPT][:, KEPT] for each in (TARGET, BEHAVIOUR))
R, PHI = (TARGET * PAY).sum(1)[KEPT], TABLE[KEPT]
V = np.linalg.solve(EYE - GAMMA * P, R)
VISITS = np.linalg.solve(EYE - WALKED.T, EYE[0])
D = np.diag(VISITS / VISITS.sum())
PROJECTION = PHI @ np.linalg.solve(PHI.T @ D @ PHI, PHI.T @ D)


def build(gamma=GAMMA):
    policies = {"policy": ENV.table_policy(TARGET), "behaviour": ENV.table_policy(BEHAVIOUR)}
    return Exact(ENV, gamma=gamma, **policies)


@pytest.fixture(scope="module")
def exact():
    return build()


def test_states_values_and_distribution(exact):
    np.testing.assert_array_equal(exact.states[:, 0], KEPT)
    np.testing.assert_allclose(exact.values, V)
    np.testing.assert_allclose(exact.distribution, np.diag(D))


@pytest.mark.parametrize(
    "value",
    [
        lambda: lj.ValueFunction(FEATURES, WEIGHTS),
        lambda: lambda x: FEATURES(x) @ WEIGHTS,
        lambda: PHI @ WEIGHTS,
    ],
    ids=["value function", "function", "array"],
)
def test_measures_match_their_definitions(exact, value):
    value, estimates = value(), PHI @ WEIGHTS
    bellman = R + GAMMA * P @ estimates - estimates
    np.testing.assert_allclose(
        [exact.msve(value), exact.msbe(value), exact.mspbe(value, FEATURES)],
        [error @ D @ error for error in (estimates - V, bellman, PROJECTION @ bellman)],
    )


@pytest.mark.parametrize("decay", [0, 0.6, 1])
def test_fixed_point_matches_its_definition(exact, decay):
    traces = PHI.T @ D @ np.linalg.inv(EYE - GAMMA * decay * P)
    weights = np.linalg.solve(traces @ (EYE - GAMMA * P) @ PHI, traces @ R)
    np.testing.assert_allclose(exact.fixed_point(FEATURES, trace_decay=decay).weights, weights)


@pytest.mark.parametrize(
    "table",
    [
        TABLE * [1e-12, 1, 1e12],
        np.column_stack([TABLE, TABLE @ [0.3, -1.7, 0.9], np.zeros(6)]),
        TABLE @ rng.normal(size=(3, 8)),
    ],
    ids=["units", "dependent", "more features than states"],
)
def test_only_the_span_of_the_features_matters(exact, table):
    features = ENV.table_features(table)
    point = exact.fixed_point(features).check()
    np.testing.assert_allclose(point(exact.states), exact.fixed_point(FEATURES)(exact.states))
    assert exact.mspbe(point) < 1e-24
    np.testing.assert_allclose(exact.mspbe(V + 1, features), exact.mspbe(V + 1, FEATURES), 1e-10)


def test_features_not_in_use_are_left_out(exact):
    padded = lj.features.ELM.sample(jax.random.key(0), ENV.bounds, 2, capacity=3, scale=5)
    point = exact.fixed_point(padded)
    alone = exact.fixed_point(lambda x: padded(x)[:2])
    np.testing.assert_allclose(point.weights, [*alone.weights, 0])
    assert exact.mspbe(point) < 1e-24


def test_it_is_built_under_jit_and_a_bad_gamma_spoils_only_its_own_run(exact):
    def run(gamma):
        built = build(gamma)
        point = built.fixed_point(FEATURES)
        return built.msve(point), point.status

    errors, statuses = jax.jit(jax.vmap(run))(np.array([GAMMA, 1.5]))
    np.testing.assert_allclose(errors, [exact.msve(exact.fixed_point(FEATURES)), np.nan])
    assert statuses.tolist() == [lj.Status.OK, lj.Status.INVALID]


def test_gradients_with_respect_to_features_match_differences(exact):
    def loss(bend, exact):
        features = ENV.table_features(TABLE + bend * TABLE**2)
        return exact.msve(exact.fixed_point(features)) + exact.mspbe(V + 1, features)

    slope = jax.jit(jax.grad(loss))(0.0, exact)
    np.testing.assert_allclose(slope, (loss(1e-6, exact) - loss(-1e-6, exact)) / 2e-6, rtol=1e-6)


def test_a_fixed_point_that_does_not_exist_is_singular():
    # A = d·1·(1 − 2γ) + (1 − d)·2·(2 − 2γ) vanishes at γ = 0.9 and d = 1/3.
    env = FiniteMDP([[0, 1], [0, 1]], [1, 1])
    exact = Exact(env, gamma=0.9, distribution=[1 / 3, 2 / 3])
    assert exact.fixed_point(env.table_features([[1], [2]])).status == lj.Status.SINGULAR


def test_nan_features_do_not_pass_for_a_result(exact):
    def features(x):
        return jnp.log(x - 1)

    assert exact.fixed_point(features).status == lj.Status.NONFINITE
    assert np.isnan(exact.mspbe(V, features))


def test_an_off_policy_task_keeps_its_behaviour_for_another_policy():
    exact = Exact(Baird(), gamma=0.99, policy=lj.policies.Uniform(2))
    np.testing.assert_allclose(exact.distribution, 1 / 7)


def test_float32_matches_the_definitions(float32):
    exact = build()
    point = exact.fixed_point(ENV.table_features(TABLE[:, [0, 1, 2, 0]] * [1, 1, 1, 0.3])).check()
    assert point.weights.dtype == exact.msve(point).dtype == np.float32
    estimates = np.linalg.solve(EYE - GAMMA * PROJECTION @ P, PROJECTION @ R)
    np.testing.assert_allclose(point(exact.states), estimates, atol=1e-5)
    np.testing.assert_allclose(exact.distribution, np.diag(D), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Exact(MountainCar(), gamma=0.9), "finite task"),
        (lambda: Exact(ChainWalk(), gamma=1), "never ends"),
        (lambda: Exact(ENV, gamma=0.9, distribution=np.ones(5)), "sums to 5"),
        (lambda: Exact(ENV, gamma=0.9, distribution=np.ones(6) / 6), "each of the 5 states"),
        (lambda: Exact(ENV, gamma=0.9, distribution=np.diag(D), behaviour=print), "not both"),
        (lambda: build().msve(WEIGHTS), "each of the 5 states"),
        (lambda: build().mspbe(V), "needs features"),
        (lambda: build().fixed_point(FEATURES, trace_decay=2), "trace_decay"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
