import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax import Status
from lstd_jax.control import grouping

BOUNDS = ([0, 0], [1, 1])
ROWS, ACTIONS = 1700, 3
MASKED = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 6, capacity=8, scale=5)
TILES = lj.features.Tiles(BOUNDS, tiles=3, tilings=2)


def drift(dtype=np.float64):
    """Uneven actions that push a point about, with weights, both endings and NaN padding."""
    rng = np.random.default_rng(0)
    state, action = rng.random((ROWS, 2)), rng.choice(ACTIONS, ROWS, p=[0.7, 0.2, 0.1])
    push = np.array([[0.1, 0], [0, 0.1], [-0.1, -0.1]])[action]
    next_state = (state + push + 0.02 * rng.normal(size=(ROWS, 2))).clip(0, 1)
    reward = -((next_state - 0.6) ** 2).sum(1)
    terminated, padding = rng.random((2, ROWS)) < 0.05
    next_state[terminated], state[padding], reward[padding], action[padding] = *[np.nan] * 3, -7
    return lj.Transitions(
        state=state.astype(dtype),
        action=action,
        reward=reward,
        next_state=next_state,
        terminated=terminated,
        weight=np.where(padding, 0, rng.uniform(0.5, 1.5, ROWS)),
    )


def plain_lspi(features, data, gamma, ridge, iterations=20):
    """The paper's LSTD-Q on zero-padded rows, from the uniform policy."""
    data = jax.tree.map(np.asarray, data[np.flatnonzero(data.weight)])
    used = np.arange(features.capacity) < features.size
    here = np.asarray(features(data.state)) * used
    there = np.where(data.terminated[:, None], 0, features(data.next_state)) * used

    def padded(shares, rows):
        return (shares[:, :, None] * rows[:, None]).reshape(len(rows), -1)

    taken = padded(np.eye(ACTIONS)[data.action], here)
    policy = np.full((len(here), ACTIONS), 1 / ACTIONS)
    for done in range(1, iterations + 1):
        matrix = taken.T * data.weight @ (taken - gamma * padded(policy, there))
        vector = taken.T @ (data.weight * data.reward)
        weights = np.linalg.solve(matrix + ridge * np.eye(len(matrix)), vector).reshape(ACTIONS, -1)
        previous, policy = policy, np.eye(ACTIONS)[(there @ weights.T).argmax(1)]
        changed = (policy != previous).any(1)[~data.terminated].mean()
        if not changed:
            return weights, done, changed
    return weights, iterations, changed


def fit(features=MASKED, data=None, **options):
    options = {"num_actions": ACTIONS, "gamma": 0.8, "ridge": 1e-3, **options}
    return lj.control.lspi(features, drift() if data is None else data, **options)


def table(rows, **options):
    """LSPI on rows of (state, action, reward, next state, terminated), with two of each kind."""
    state, action, reward, next_state, terminated = np.array(rows, float).T
    data = lj.Transitions(
        state=state,
        action=action.astype(int),
        reward=reward,
        next_state=next_state,
        terminated=terminated,
        truncated=1 - terminated,
    )
    options = {"features": lj.features.OneHot(2), "gamma": 0.5, "ridge": 0, **options}
    return lj.control.lspi(data=data, num_actions=2, **options)


@pytest.mark.parametrize("features", [MASKED, TILES], ids=["dense", "sparse"])
def test_matches_plain_lspi(features):
    weights, iterations, _ = plain_lspi(features, drift(), 0.8, 1e-3)
    found = fit(features).check()
    np.testing.assert_allclose(found.q.weights, weights, atol=1e-7)
    assert (found.iterations, found.changed) == (iterations, 0)
    assert iterations > 2

    points = np.random.default_rng(1).random((5, 2))
    np.testing.assert_allclose(found.q(points), features(points) @ weights.T, atol=1e-9)
    act = jax.jit(lambda policy: jax.vmap(policy, (None, 0))(jax.random.key(0), points))
    np.testing.assert_array_equal(act(found.policy), found.q(points).argmax(1))


def bellman_residual(features, data, weights, gamma):
    data = jax.tree.map(np.asarray, data[np.flatnonzero(data.weight)])
    ahead = np.where(data.terminated, 0, (features(data.next_state) @ weights.T).max(1))
    taken = (features(data.state) * weights[data.action]).sum(1)
    return data.weight @ (data.reward + gamma * ahead - taken) ** 2


def test_policies_that_do_not_settle_give_the_one_with_the_least_residual():
    data, features = drift()[:400], lj.features.ELM.sample(jax.random.key(0), BOUNDS, 8, scale=5)
    fits = [plain_lspi(features, data, 0.999, 1e-3, iterations=n) for n in range(1, 7)]
    residuals = [bellman_residual(features, data, x[0], 0.999) for x in fits]
    assert np.argmin(residuals) < 5
    weights, _, changed = fits[np.argmin(residuals)]
    found = fit(features, data, gamma=0.999, ridge=1e-3, max_iterations=6)
    assert (found.status, found.changed) == (Status.NOT_CONVERGED, pytest.approx(changed))
    np.testing.assert_allclose(found.q.weights, weights, rtol=1e-5)


def test_at_the_cap_a_policy_comes_back_with_what_changed(monkeypatch):
    # A cap of 2 is compiled afresh, so this also covers features too many to keep.
    monkeypatch.setattr(grouping, "_MOST_REMEMBERED", 0)
    weights, _, changed = plain_lspi(MASKED, drift(), 0.8, 1e-3, iterations=2)
    found = fit(max_iterations=2)
    assert (found.status, found.iterations) == (Status.NOT_CONVERGED, 2)
    assert 0 < found.changed == pytest.approx(changed)
    np.testing.assert_allclose(found.q.weights, weights, atol=1e-7)
    with pytest.raises(ValueError, match="NOT_CONVERGED"):
        found.check()


def test_a_cycle_stops_the_iteration_early():
    # With the one feature φ = s: staying in 1 pays 0, and the other action pays 1 and leads to 4.
    # Preferring that action gives it Q = 1/(1 − 4γ) = −1, and avoiding it gives it Q = 1.
    found = table([(1, 0, 0, 1, 0), (1, 1, 1, 4, 0)], features=lambda x: x)
    assert (found.status, found.changed) == (Status.NOT_CONVERGED, 1)
    assert found.iterations == 4
    # The summed squares of the residuals are 4 and 4.25, but only 1.0625 for the uniform policy.
    np.testing.assert_allclose(found.q(1.0), [-0.5, -1], atol=1e-12)


def test_two_actions_that_both_terminate():
    found = table([(0, 0, 1, 0, 1), (0, 1, 0, 0, 1)], features=lambda x: 1.0, ridge=None).check()
    np.testing.assert_allclose(found.q(0.0), [1, 0], atol=1e-6)


def test_truncated_rows_bootstrap():
    found = table([(0, 0, 0, 1, 0), (0, 1, 1, 0, 1), (1, 0, 8, 0, 1), (1, 1, 2, 0, 1)]).check()
    np.testing.assert_allclose(found.q([0.0, 1.0]), [[4, 1], [8, 2]])


def test_actions_that_tie_exactly_do_not_keep_it_going():
    rows = [(0, 0, 0.1, 1, 0), (0, 1, 0.1, 1, 0), (1, 0, 0.7, 0, 0), (1, 1, 0.7, 0, 0)]
    found = table(rows, gamma=0.9).check()
    assert found.iterations == 1
    np.testing.assert_allclose(found.q(0.0), (0.1 + 0.9 * 0.7) / (1 - 0.9**2))


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ((0, 1, 2, 0, 1), Status.SINGULAR),
        ((1, 1, np.nan, 0, 1), Status.NONFINITE),
        ((1, 1, 2, 5, 0), Status.NONFINITE),
    ],
    ids=["a pair never tried", "NaN reward", "off the table"],
)
def test_a_failed_fit_has_no_values_and_no_action(last, status):
    found = table([(0, 0, 0, 1, 0), (0, 1, 1, 0, 1), (1, 0, 8, 0, 1), last])
    assert found.status == status
    assert np.isnan(found.q(0.0)).all()
    assert found.policy(jax.random.key(0), jnp.zeros(1)) == -1


def test_each_run_of_a_batch_has_its_own_result():
    data = drift()
    first = np.flatnonzero(data.weight)[0]
    action, halved = data.action, data.weight.at[::2].set(0)
    cases = [
        (action, data.weight, 0.8, Status.OK),
        (action, halved, 0.3, Status.OK),
        (jnp.minimum(action, 1), data.weight, 0.8, Status.NO_DATA),
        (action.at[first].set(ACTIONS), data.weight, 0.8, Status.INVALID),
        (action, data.weight, 1.5, Status.INVALID),
    ]
    *arguments, statuses = map(jnp.array, zip(*cases, strict=True))

    def rows(action, weight):
        return eqx.tree_at(lambda rows: (rows.action, rows.weight), data, (action, weight))

    found = jax.jit(jax.vmap(lambda a, w, gamma: fit(data=rows(a, w), gamma=gamma)))(*arguments)
    np.testing.assert_array_equal(found.status, statuses)
    assert np.isnan(found.q.weights[2:]).all()
    for run, (action, weight, gamma, _) in enumerate(cases[:2]):
        weights, iterations, _ = plain_lspi(MASKED, rows(action, weight), gamma, 1e-3)
        np.testing.assert_allclose(found.q.weights[run], weights, atol=1e-7)
        assert found.iterations[run] == iterations


def test_dependent_features_survive_float32_but_need_a_ridge():
    features = lj.features.ELM.sample(jax.random.key(1), BOUNDS, 30)
    points = np.random.default_rng(1).random((200, 2))
    expected = features(points) @ plain_lspi(features, drift(), 0.8, 1e-5)[0].T
    single = drift(np.float32)
    found = fit(features, single, ridge=1e-5).check()
    assert found.q.weights.dtype == jnp.float32
    np.testing.assert_allclose(found.q(points), expected, atol=1e-2 * np.abs(expected).max())
    assert fit(features, single, ridge=0).status == Status.SINGULAR


def test_float32_sums_of_many_sparse_rows_stay_accurate():
    rows = 400_000
    state, action = np.random.default_rng(0).integers(2, size=(2, rows))
    data = lj.Transitions(
        state=state.astype(np.float32), action=action, reward=0.1 * action, next_state=action
    )
    found = lj.control.lspi(lj.features.OneHot(2), data, num_actions=2, gamma=0.99).check()
    np.testing.assert_allclose(found.q([0.0, 1.0]), [[9.9, 10]] * 2, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("tilings", [1, 2, 5])
def test_the_default_ridge_serves_tiles_in_float32(tilings):
    features = lj.features.Tiles(BOUNDS, tiles=3, tilings=tilings)
    points = np.random.default_rng(1).random((200, 2))
    expected = features(points) @ plain_lspi(features, drift(), 0.8, 1e-6)[0].T
    found = fit(features, drift(np.float32), ridge=None).check()
    np.testing.assert_allclose(found.q(points), expected, atol=1e-2 * np.abs(expected).max())


def test_the_default_ridge_follows_the_weights():
    data = drift()
    heavy = eqx.tree_at(lambda rows: rows.weight, data, 1024 * data.weight)
    plain, scaled = fit(data=data, ridge=None), fit(data=heavy, ridge=None)
    assert scaled.ridge == pytest.approx(1024 * plain.ridge)
    weights, *_ = plain_lspi(MASKED, data, 0.8, float(plain.ridge))
    np.testing.assert_allclose(scaled.q.weights, weights, atol=1e-6)


def chain_policy(size, features, steps):
    env = lj.envs.ChainWalk(size)
    walks = lj.envs.WithStarts.uniform(env, max_steps=1)
    data = lj.rollout(jax.random.key(0), walks, steps=steps, lanes=100)
    found = lj.control.lspi(features, data, num_actions=2, gamma=0.9)
    return found.q(np.arange(1.0, size + 1))


def test_solves_the_chain_of_4():
    q = chain_policy(4, lj.features.Polynomial((1, 4), 2), 10_000)
    assert q.argmax(1).tolist() == [1, 1, 0, 0]


def test_solves_the_chain_of_50_but_for_the_near_ties():
    bumps = lj.features.RBF.grid((1, 50), 10, lengthscale=4)
    q = chain_policy(50, lj.features.Join(lj.features.Constant(), bumps), 50_000)
    right = set(np.flatnonzero(q.argmax(1)) + 1)
    assert right ^ {*range(1, 10), *range(26, 42)} <= {10, 25, 26, 41}


@pytest.mark.parametrize(
    ("action", "options", "message"),
    [
        (None, {}, "data has no action"),
        ([0, 0, 2], {}, "action 1 never occurs"),
        ([0, 1, 3], {}, "from 0 to 2.*is 3 in row 2"),
        ([0, -1, 2], {}, "is -1 in row 1"),
        ([0, 1.5, 2], {}, "is 1.5 in row 1"),
        (np.eye(3), {}, "one whole number a row"),
        ([0, 1, 2], {"gamma": 2}, "gamma must lie in"),
        ([0, 1, 2], {"ridge": -1}, "ridge must lie in"),
        ([0, 1, 2], {"max_iterations": 0}, "max_iterations must be"),
        ([0, 1, 2], {"features": lj.features.Tiles(BOUNDS, tiles=40, tilings=4)}, "too many"),
    ],
)
def test_bad_arguments_are_refused(action, options, message):
    states = np.zeros((3, 2))
    data = lj.Transitions(state=states, action=action, reward=np.zeros(3), next_state=states)
    with pytest.raises(ValueError, match=message):
        fit(data=data, **options)


@pytest.mark.slow
def test_scant_data_still_give_a_policy_with_the_default_ridge():
    env = lj.envs.Pendulum()
    for seed in range(5):
        data_key, feature_key, _ = jax.random.split(jax.random.key(seed), 3)
        data = lj.rollout(data_key, env, steps=12_000, lanes=10, episodes=50)
        features = lj.features.ELM.sample(feature_key, env.bounds, 80, scale=5)
        assert lj.Status(lj.control.lspi(features, data, num_actions=3, gamma=0.95).status).usable


@pytest.mark.slow
def test_the_manuals_mountain_car_converges_in_float32_on_every_seed(float32):
    car = lj.envs.MountainCar()
    anywhere = lj.envs.WithStarts.uniform(car, max_steps=10)
    for seed in range(20):
        data_key, feature_key, _ = jax.random.split(jax.random.key(seed), 3)
        data = lj.rollout(data_key, anywhere, steps=20_000, lanes=100)
        features = lj.features.ELM.sample(feature_key, car.bounds, 40, scale=3)
        assert lj.control.lspi(features, data, num_actions=3, gamma=0.99).status == lj.Status.OK


@pytest.mark.slow
def test_default_units_on_gymnasiums_cart_pole_are_never_singular(float32):
    env = pytest.importorskip("gymnasium").make("CartPole-v1")
    for key in jax.random.split(jax.random.key(0), 8):
        data = lj.collect(key, env, steps=10_000)
        features = lj.features.ELM.sample(key, (data.state.min(0), data.state.max(0)), 40)
        assert lj.Status(lj.control.lspi(features, data, num_actions=2, gamma=0.99).status).usable
