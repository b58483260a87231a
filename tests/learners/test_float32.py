"""`OK` means right to 1%, also in float32: on random hard cases, and on each that once was not."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners import hard_cases

LENGTH = 2**12
QUICK = [("LSTD", "function", LENGTH), ("LSTD", "tiles", 1)]
SLOW = [
    ("LSTD", "sigmoids", 1),
    ("LSTD, ridge", "bumps", 32),
    ("BRM", "tiles", 1),
    ("RecursiveLSTD", "function", LENGTH),
    ("LSPE, ridge", "bumps", LENGTH),
    ("LSSVM", "bumps", 1),
    ("TD", "tiles", LENGTH),
    ("TDC", "bumps", LENGTH),
    ("lspi", "table", LENGTH),
    ("FPKF", "sigmoids", LENGTH),
    ("ResidualGradient", "bumps", LENGTH),
    ("TrueOnlineTD", "tiles", LENGTH),
    ("EmphaticTD", "table", LENGTH),
    ("average_reward", "tiles", LENGTH),
]


@pytest.mark.parametrize(
    "program", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)], ids=str
)
def test_no_ok_is_wrong_and_easy_cases_are_not_flagged(program):
    outcomes = [hard_cases.outcome(*program, seed, LENGTH) for seed in range(30)]
    assert [(seed, *x) for seed, x in enumerate(outcomes) if "wrong" in x[0]] == []
    assert {verdict for verdict, hardships, _ in outcomes if not hardships} == {"right"}
    assert collections.Counter(verdict for verdict, *_ in outcomes)["right"] >= 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "seeds"),
    [
        pytest.param(("LSTD", "function", 2**15), [26], id="an offset and a rare state"),
        pytest.param(("LSTD", "function", 1), [1012, 1022], id="a ridge that has climbed"),
        pytest.param(("BRM", "function", 2**15), [30012, 30025], id="a flattened level"),
        pytest.param(("BRM", "table", 1), [37036], id="rewards that cancel"),
        pytest.param(("BRM", "table", 2**15), [3028427, 3028766], id="sparse rows that each round"),
    ],
)
def test_what_float32_cannot_resolve_is_not_called_ok(program, seeds):
    assert "wrong" not in [hard_cases.outcome(*program, seed, 2**15)[0] for seed in seeds]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seeds", "verdict"),
    [
        pytest.param("tiles", [29, 96, 190, 298], "right", id="tilings that sum to noise"),
        pytest.param("function", [26, 152], "flagged", id="offsets that leave their rounding"),
    ],
)
def test_centring_hides_no_rounding_from_average_reward(kind, seeds, verdict):
    found = [hard_cases.outcome("average_reward", kind, LENGTH, x, LENGTH)[0] for x in seeds]
    assert found == [verdict] * len(seeds)


@pytest.mark.slow
def test_long_traces_do_not_hide_the_error_of_recursive_lstd():
    for seed in (40004, 40024, 40036, 40038):
        assert hard_cases.outcome("RecursiveLSTD", "function", 2**15, seed, 2**15)[0] == "right"


@pytest.mark.parametrize(("gamma", "status"), [(0.999969, "OK"), (1 - 1e-7, "SINGULAR")])
def test_brm_on_smooth_features_keeps_the_level_or_says_so(gamma, status):
    path = np.random.default_rng(0).random(2001)
    data = single(state=path[:-1], next_state=path[1:], reward=np.ones(2000))
    units = np.float32([[0], [3], [-2]]), np.float32([0, 1, 0.5])
    value = lj.BRM(lj.features.ELM(*units, (0, 1)), gamma=gamma).fit(data)
    assert value.status == lj.Status[status]
    np.testing.assert_allclose(
        value(path[:9]), 1 / (1 - gamma) if status == "OK" else np.nan, rtol=0.01
    )


@pytest.mark.slow
def test_equal_terms_whose_roundings_add_up_are_not_called_ok():
    random, gamma = np.random.default_rng(0), np.float32(1 - 2e-5)
    path = random.integers(3, size=2**22 + 1)
    data = single(state=path[:-1], next_state=path[1:], reward=np.ones(2**22))
    value = lj.BRM(lj.features.OneHot(3), gamma=gamma).fit(data)
    assert value.status == lj.Status.SINGULAR or np.allclose(value.weights, 1 / (1 - gamma), 0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_brm_gives_values_of_zero_where_the_rewards_cancel(dtype):
    x = dtype(np.arange(2000) % 4 // 2)
    data = lj.Transitions(state=x, next_state=x, reward=(-1.0) ** np.arange(2000))
    value = lj.BRM(lj.features.RBF.grid((0, 1), 2, lengthscale=0.5), gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value(x[:4]), 0, atol=100 * np.finfo(dtype).eps)


def single(**columns):
    return lj.Transitions(**columns | {"state": np.float32(columns["state"])})


def row_by_row(learner, data):
    state, _ = jax.lax.scan(lambda s, row: (learner.update(s, row), None), learner.init(data), data)
    return learner.solve(state)


@pytest.mark.slow
def test_lspi_on_two_million_transitions():
    random, n = np.random.default_rng(0), 2_000_000
    path, action = random.integers(0, 5, n + 1), random.integers(0, 2, n)
    data = single(state=path[:-1], next_state=path[1:], action=action, reward=1.0 * action)
    fit = lj.control.lspi(lj.features.OneHot(5), data, num_actions=2, gamma=0.99).check()
    np.testing.assert_allclose(fit.q(np.arange(5)), [[99, 100]] * 5, rtol=1e-4)


@pytest.mark.parametrize("offset", [0, 1000])
def test_an_offset_in_the_rewards_leaves_lspi_its_best_actions(offset):
    state, action = np.arange(400) % 2, np.arange(400) // 2 % 2
    reward = np.array([[1, 0], [0, 1.02]])[state, action] + offset
    data = single(state=state, next_state=action, action=action, reward=reward)
    fit = lj.control.lspi(lj.features.OneHot(2), data, num_actions=2, gamma=0.99).check()
    # Were the worse action kept, the gap at 0 would be 0.98. At 100,000, floats are 0.008 apart.
    np.testing.assert_allclose(np.diff(fit.q([0.0, 1.0]))[:, 0], [0.0098, 2.03], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        lj.LSTD(lj.features.RBF.grid((0, 1), 8), gamma=0.999, forgetting=0.9999999),
        lj.BRM(lj.features.RBF.grid((0, 1), 8), gamma=0.999, forgetting=0.9999999),
        lj.LSSVM(lj.kernels.Gaussian(0.2), gamma=0.999, forgetting=0.9999999, capacity=8),
    ],
    ids=["LSTD", "BRM", "LSSVM"],
)
def test_forgetting_near_1_row_by_row(learner):
    n = 500_000
    path = np.float32(0.5 + 0.5 * np.sin(0.05 * np.arange(n + 1)))
    rows = {
        "state": path[:-1],
        "next_state": path[1:],
        "reward": np.sin(6 * path[:-1]) + 2 * np.arange(n) / n,
    }
    exact = learner.fit(lj.Transitions(**rows | {"state": np.float64(path[:-1])}))
    np.testing.assert_allclose(
        row_by_row(learner, single(**rows)).check()(path[:99]), exact(path[:99]), rtol=3e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("learner", [lj.LSTD, lj.BRM])
def test_a_state_seen_three_times_in_five_million(learner):
    n = 5_000_000
    path, rare = np.random.default_rng(0).uniform(0, 0.5, n + 1), np.arange(n) >= n - 3
    data = single(
        state=np.where(rare, 0.9, path[:-1]),
        next_state=path[1:],
        reward=np.where(rare, 50, 1),
        terminated=rare,
    )
    value = learner(lj.features.Tiles((0, 1), tiles=10, tilings=4), gamma=0.9).fit(data).check()
    np.testing.assert_allclose(value([0.2, 0.9]), [10, 50], rtol=1e-3)


def affine(x):
    return jnp.append(x, 1)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [lj.LSTD, lj.BRM, lj.RecursiveLSTD, lj.LSPE])
def test_no_default_ridge_flattens_features_with_an_offset(learner):
    path = np.random.default_rng(0).uniform(0, 1, 2001)
    for offset in (100, 1000):
        states = np.float32(path + offset)
        truth = 10 * (np.float64(states) - offset) + 1
        data = single(state=states[:-1], next_state=states[1:], reward=truth[:-1] - 0.9 * truth[1:])
        value = learner(affine, gamma=0.9).fit(data).check()
        np.testing.assert_allclose(value([offset, offset + 1.0]), [1, 11], atol=0.1)


@pytest.mark.parametrize("learner", [lj.LSTD, lj.BRM, lj.RecursiveLSTD])
def test_an_offset_that_float32_cannot_bear_is_singular(learner):
    states = np.float32(np.random.default_rng(0).uniform(0, 1, 2001) + 100_000)
    truth = 10 * (np.float64(states) - 100_000) + 1
    data = single(state=states[:-1], next_state=states[1:], reward=truth[:-1] - 0.9 * truth[1:])
    assert learner(affine, gamma=0.9).fit(data).status == lj.Status.SINGULAR


def indicators(x):
    return x == jnp.arange(4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner", [lj.LSTD, pytest.param(lj.RecursiveLSTD, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("features", [lj.features.OneHot(4), indicators], ids=["sparse", "dense"])
def test_a_run_of_large_ratios_is_right_or_singular(learner, features):
    truth, path = np.arange(1.0, 5), np.random.default_rng(0).integers(0, 4, 2001)
    statuses = []
    for run in range(0, 49, 4):
        ratio = np.where((np.arange(2000) - 1000) % 2000 < run, 3.0, 1.0)
        data = single(
            state=path[:-1],
            next_state=path[1:],
            reward=truth[path[:-1]] - 0.99 * truth[path[1:]],
            ratio=ratio,
        )
        value = learner(features, gamma=0.99, trace_decay=0.95).fit(data)
        statuses.append(value.status)
        assert value.status == lj.Status.SINGULAR or np.allclose(value.weights, truth, atol=0.04)
    assert (statuses[5], statuses[-1]) == (lj.Status.OK, lj.Status.SINGULAR)


def quadratic(z):
    return jnp.array([z[0] ** 2, z.prod(), z[1] ** 2, 1])


@pytest.mark.parametrize(
    "learner", [lj.LSTD, pytest.param(lj.RecursiveLSTD, marks=pytest.mark.slow)]
)
def test_an_undiscounted_stream_that_never_ends_has_no_value(learner):
    x, (push, noise) = np.zeros(30_001), np.random.default_rng(0).normal(size=(2, 30_000))
    for t in range(30_000):
        x[t + 1] = 0.95 * x[t] + push[t] + noise[t]
    here = np.c_[x[:-1], push]
    data = lj.Transitions(state=here, next_state=np.c_[x[1:], 0 * push], reward=-(here**2).sum(1))
    assert learner(quadratic, gamma=1).fit(data).status == lj.Status.SINGULAR


def powers(x):
    return x ** jnp.arange(5)


@pytest.mark.parametrize("shrink", [30, 1000])
def test_lstd_recovers_once_large_early_states_are_forgotten(shrink):
    path = np.random.default_rng(0).random(32_001) * np.where(np.arange(32_001) < 2000, shrink, 1)
    truth = np.polyval([1, -2, 3, 0.5, 1], path)
    data = single(state=path[:-1], next_state=path[1:], reward=truth[:-1] - 0.9 * truth[1:])
    value = lj.LSTD(powers, gamma=0.9, forgetting=0.995).fit(data).check()
    np.testing.assert_allclose(value(path[-99:]), truth[-99:], rtol=1e-3)


@pytest.mark.parametrize("features", [lj.features.OneHot(2), indicators], ids=["sparse", "dense"])
def test_td_keeps_steps_that_are_smaller_than_a_weights_rounding(features):
    data = single(
        state=np.zeros(30_000),
        next_state=np.zeros(30_000),
        reward=np.full(30_000, 1001),
        terminated=True,
    )
    value = lj.TD(features, gamma=0.9, step_size=2e-5, initial_weights=1000).fit(data)
    assert value([0.0]) == pytest.approx(1001 - (1 - 2e-5) ** 30_000, abs=1e-3)


def sigmoid_kernel(x, y):
    return jnp.tanh(2 * x @ y - 1)


def too_similar(x, y):
    return 1 + jnp.abs(x - y).sum()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [sigmoid_kernel, too_similar])
def test_a_kernel_that_is_not_positive_is_invalid(kernel):
    path = np.linspace(1, 0, 101)
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=path[1:])
    assert lj.LSSVM(kernel, gamma=0.85, capacity=16).fit(data).status == lj.Status.INVALID
    assert (
        lj.features.Nystrom.select(kernel, path, novelty=0.1, capacity=16).status
        == lj.Status.INVALID
    )


@pytest.mark.parametrize(
    "features",
    [lj.features.Tiles((-0.5, 9.5), tiles=4, tilings=3), lj.features.OneHot(4, (-0.5, 9.5))],
)
def test_integer_states_have_the_active_features_of_floats(features):
    states, active = np.arange(10)[:, None], jax.vmap(features.active)
    np.testing.assert_array_equal(active(states), active(np.float64(states)))
    assert len(np.unique(active(states), axis=0)) >= 4


def tanh_units(params, x):
    return jnp.tanh(params[0] * x + params[1]).astype(x.dtype)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [lj.LSTD, lj.BRM])
def test_a_few_smooth_features_of_ones_own_are_no_cause_for_a_flag(learner):
    random = np.random.default_rng(0)
    path = random.random(2001)
    data = single(
        state=path[:-1],
        next_state=path[1:],
        reward=np.sin(6 * path[:-1]) + 0.1 * random.normal(size=2000),
    )
    exact, flagged = (
        jax.tree.map(lambda x: x.astype(float) if x.dtype == np.float32 else x, data),
        0,
    )
    for _ in range(20):
        features = lj.features.Custom(tanh_units, random.normal(size=(2, 8)))
        if learner(features, gamma=0.9).fit(data).status != lj.Status.OK:
            # Only units that float32 cannot tell apart, and whose difference matters, are a cause.
            units = np.asarray(features(exact.state))
            sizes = np.linalg.svd(units / np.linalg.norm(units, axis=0), compute_uv=False)
            assert sizes[-1] < 16 * np.finfo(np.float32).eps
            flagged += 1
    assert flagged <= 1


class Unscaled(lj.features.FeatureMap):
    dim, capacity = 1, 2

    def encode(self, observation):
        return affine(observation)


def test_a_map_of_ones_own_may_have_mixed_units():
    states = np.linspace(0, 1e6, 100)
    data = single(state=states, next_state=states, reward=1 + states / 1e6, terminated=True)
    np.testing.assert_allclose(
        lj.LSTD(Unscaled(), gamma=0.9).fit(data)([0.0, 1e6]), [1, 2], rtol=1e-3
    )


def test_the_default_ridge_on_tiles_does_not_shrink_a_long_horizon():
    path = np.random.default_rng(0).random(2001)
    data = single(state=path[:-1], next_state=path[1:], reward=np.ones(2000))
    value = lj.LSTD(lj.features.Tiles((0, 1), tiles=4, tilings=2), gamma=0.9995).fit(data).check()
    np.testing.assert_allclose(value(path[:9]), 2000, rtol=1e-3)
