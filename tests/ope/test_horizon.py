"""Evaluation over the first few steps of each episode."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lstd_jax as lj
from lstd_jax.ope.problem import Episodes
from tests.ope import plain
from tests.ope.plain import ACTIONS, MOVES, REWARDS, STATES, TARGET
from tests.ope.test_estimators import DENSE_AND_TABLE, NARROW
from tests.ope.test_lstdq import ALL, CUBIC, POLICY, TABLE

H = 5
slow = pytest.mark.slow


def fit(features, data, target=POLICY, gamma=1.0, horizon=H, ridge=None):
    return lj.ope.lstdq(
        features, data, target, gamma=gamma, num_actions=ACTIONS, horizon=horizon, ridge=ridge
    )


def all_three(data, features=CUBIC, target=POLICY, gamma=1.0, horizon=H):
    q = fit(features, data, target, gamma, horizon)
    sampled = lj.ope.importance_sampling(data, gamma=gamma, horizon=horizon)
    return lj.ope.direct(q, data), sampled, lj.ope.doubly_robust(q, data)


def exact(gamma, horizon=H, ending=plain.ENDING):
    """Q with the whole horizon ahead."""
    q = np.zeros((STATES, ACTIONS))
    for _ in range(horizon):
        q = REWARDS + gamma * (1 - ending) * MOVES @ (TARGET * q).sum(1)
    return q


def times_of(data):
    return np.concatenate([np.arange(len(rows)) for rows in plain.episodes_of(data)])


def backward(encoded, data, gamma, horizon=H, ridge=0.0, weight=None):
    """The weights of each stage and then 0, by a fresh regression for each."""
    taken, following = plain.lstdq(encoded, data, TARGET, gamma, 1)[:2]
    time, weight = times_of(data), np.asarray(data.weight if weight is None else weight)

    def regression(targets, steps):
        weighted = (weight * (time < steps))[:, None] * taken
        gram = weighted.T @ taken + ridge * np.eye(taken.shape[1])
        return np.linalg.solve(gram, weighted.T @ targets)

    paid = regression(np.asarray(data.reward), horizon)
    stages = [paid, 0 * paid]
    while len(stages) <= horizon:
        stages.insert(0, paid + regression(following @ stages[0], horizon - 1))
    return np.array(stages)


def mean_features(encoded):
    return np.array([np.kron(TARGET[s], encoded[s]) for s in range(STATES)])


def first_steps(columns):
    """Episodes that were stopped at the horizon, and say that they terminated there."""
    time = times_of(lj.Transitions(**columns))
    ended = columns | {"terminated": columns["terminated"] | (time == H - 1)}
    return lj.Transitions(**{name: x[time < H] for name, x in ended.items()})


@pytest.mark.parametrize("horizon", [pytest.param(1, marks=slow), pytest.param(2, marks=slow), H])
@pytest.mark.parametrize("features", DENSE_AND_TABLE)
def test_it_steps_back_as_plain_regressions_do(features, horizon):
    weight = np.random.default_rng(1).choice([0, 0.5, 2], 1000)
    columns, encoded = plain.columns(0, limit=9), np.asarray(features(ALL))
    # An episode whose first or last row is masked can look like a part of its neighbour.
    ends = columns["terminated"] | columns["truncated"]
    data = lj.Transitions(**columns, weight=np.where(ends | np.roll(ends, 1), 1, weight))
    for gamma in 0.9, 1.0:
        q = fit(features, data, gamma=gamma, horizon=horizon, ridge=0.5).check()
        expected = backward(encoded, data, gamma, horizon, 0.5)[0].reshape(ACTIONS, -1)
        assert_allclose(q.weights, expected, rtol=1e-9)
        assert_allclose(q(2, 1), expected[1] @ encoded[2], rtol=1e-9)
        assert_allclose(q.value(ALL), mean_features(encoded) @ expected.ravel(), rtol=1e-9)


def test_masked_rows_are_steps_and_padding_is_not():
    # Each row is (state, next state, weight, terminated, step).
    rows = [(0, 1, 1, 0, 0), (1, 1, 0, 0, 1), (1, 2, 1, 0, 2), (9, 9, 0, 0, -1), (2, 3, 1, 1, 3)]
    rows += [(4, 5, 0, 0, 0), (5, 6, 1, 0, 1), (6, 7, 0, 0, 2), (7, 8, 1, 1, 3), (0, 1, 1, 1, 0)]
    state, after, weight, ends, step = np.transpose(rows)
    data = lj.Transitions(
        state=state, reward=weight, next_state=after, terminated=ends > 0, weight=weight
    )
    found = jax.jit(Episodes.of, static_argnums=2)(data, 1.0, 9).stage
    assert_allclose(found[weight > 0], step[weight > 0])


@slow
@pytest.mark.parametrize("ending", [0, plain.ENDING])
def test_a_table_of_the_exact_model_gives_the_exact_values(ending):
    # Every transition is an episode, weighted by its probability.
    state, action, after, ends = np.indices((STATES, ACTIONS, STATES, 2)).reshape(4, -1)
    data = lj.Transitions(
        state=state,
        action=action,
        reward=REWARDS[state, action],
        next_state=after,
        terminated=ends == 1,
        truncated=ends == 0,
        weight=MOVES[state, action, after] * np.where(ends, ending, 1 - ending),
    )
    for gamma in 0.9, 1.0:
        q = fit(TABLE, data, gamma=gamma).check()
        assert_allclose(q.weights.T, exact(gamma, ending=ending), rtol=1e-9)


def test_nothing_after_the_last_reward_counts():
    columns = plain.columns(0, limit=9)
    late = times_of(lj.Transitions(**columns)) >= H
    data = lj.Transitions(**columns | {"reward": np.where(late, np.nan, columns["reward"])})
    assert_allclose(fit(CUBIC, data).check().weights, fit(CUBIC, first_steps(columns)).weights)


@slow
@pytest.mark.parametrize("features", [CUBIC, TABLE], ids=["dense", "table"])
def test_direct_has_the_error_that_reweighting_each_episode_shows(features):
    data, encoded = plain.logged(0, limit=9), np.asarray(features(ALL))
    start, episodes = mean_features(encoded).mean(0), plain.episodes_of(data)
    found = lj.ope.direct(fit(features, data, gamma=0.9), data, starts=ALL).check()

    def value(rows, change):
        weight = 1 + change * np.isin(np.arange(len(data)), rows)
        return start @ backward(encoded, data, 0.9, weight=weight)[0]

    influences = [(value(rows, 1e-4) - value(rows, -1e-4)) / 2e-4 for rows in episodes]
    assert_allclose(found.value, value([], 0), rtol=1e-8)
    assert_allclose(found.support, 1, rtol=1e-8)
    # The allowance for leverage adds about the share of unknowns among the rows, 18 in 700 at most.
    assert 1 < found.standard_error**2 / np.square(influences).sum() < 1.06


@slow
def test_the_weighted_estimators_match_plain_loops():
    columns, other, encoded = plain.columns(0, limit=9), plain.logged(1), np.asarray(CUBIC(ALL))
    data, cut = lj.Transitions(**columns), first_steps(columns)
    sampled = lj.ope.importance_sampling(data, gamma=0.9, horizon=H).check()
    assert_allclose(sampled.value, plain.per_decision(cut, 0.9, cut.reward), rtol=1e-9)

    stages, time = backward(encoded, other, 0.9), times_of(cut)
    taken, following = plain.lstdq(encoded, cut, TARGET, 0.9, 1)[:2]
    errors = cut.reward + (following * stages[time + 1] - taken * stages[time]).sum(1)
    starts = mean_features(encoded)[np.asarray(cut.state[time == 0, 0], int)]
    expected = (starts @ stages[0]).mean() + plain.per_decision(cut, 0.9, errors)
    robust = lj.ope.doubly_robust(fit(CUBIC, other, gamma=0.9), data).check()
    assert_allclose(robust.value, expected, rtol=1e-8)


@slow
@pytest.mark.parametrize(("horizon", "ending"), [(1, 0), (H, 0), (H, plain.ENDING)])
def test_intervals_cover_the_exact_value(horizon, ending):
    truth = (TARGET * exact(1, horizon, ending)).sum(1).mean()
    logs = (plain.logged(seed, 2000, ending=ending, limit=7) for seed in range(200))
    found = [[x.check().interval for x in all_three(data, TABLE, horizon=horizon)] for data in logs]
    low, high = np.transpose(found)
    # Three standard errors either side of 0.95.
    assert (abs(((low < truth) & (truth < high)).mean(1) - 0.95) < 0.046).all()


@slow
def test_what_was_never_tried_lowers_the_support_and_is_valued_like_the_rest():
    columns = plain.columns(0, behaviour=NARROW, ending=0, limit=H)
    data = lj.Transitions(**columns | {"reward": np.ones(1000)})
    q = fit(TABLE, data)
    found = lj.ope.direct(q, data)
    assert found.status == lj.Status.LOW_SUPPORT
    assert_allclose(found.value, H, rtol=1e-6)
    assert_allclose(q(ALL, 2), H, rtol=1e-6)
    # With a reward of 1, the plain fit counts the steps before a path leaves the data.
    covered = mean_features(np.eye(STATES)) @ backward(np.eye(STATES), data, 1, ridge=1e-9)[0]
    assert_allclose(found.support, covered[columns["state"][::H]].mean() / H, rtol=1e-6)
    assert_allclose(lj.ope.doubly_robust(q, data).value, H, rtol=1e-6)


@slow
def test_dependent_features_stay_stable_over_many_steps():
    data = plain.logged(0, 4000, ending=0, limit=200)

    def repeated(x):
        return jnp.concatenate([CUBIC(x).ravel(), 0.3 * CUBIC(x).ravel(), jnp.full(1, 0.7)])

    expected = fit(CUBIC, data, horizon=200).value(ALL)
    assert_allclose(fit(repeated, data, horizon=200).check().value(ALL), expected, rtol=1e-6)


@slow
def test_continuous_actions():
    # x′ = x + a + noise, and the target's a = −x / 2 makes the variance v′ = v / 4 + 0.01.
    random, episodes = np.random.default_rng(0), 1000
    action, noise = random.normal(size=(2, episodes, H))
    path = np.column_stack([random.normal(size=episodes), action + 0.1 * noise]).cumsum(1)
    data = lj.Transitions(
        state=path[:, :-1].ravel(),
        action=action.reshape(-1, 1),
        reward=-(path[:, :-1] ** 2).ravel(),
        next_state=path[:, 1:].ravel(),
        terminated=np.tile(np.arange(H) == H - 1, episodes),
    )
    quadratic = lj.features.Polynomial((-np.ones(2), np.ones(2)), 2)
    q = lj.ope.lstdq(quadratic, data, lambda key, x: -x / 2, gamma=1, horizon=H).check()
    found = lj.ope.direct(q, data, starts=np.array([[1.0]])).check()
    truth = -sum(0.25**t + 0.01 * (1 - 0.25**t) / 0.75 for t in range(H))
    assert abs(found.value - truth) < 3 * found.standard_error < 0.5


@slow
def test_under_jit_and_vmap():
    logs, gammas = [plain.logged(seed, limit=9) for seed in range(2)], jnp.array([0.9, 1])
    batch = jax.tree.map(lambda *x: jnp.stack(x), *logs)
    found = jax.jit(jax.vmap(lambda data, gamma: all_three(data, gamma=gamma)))(batch, gammas)
    for run, data in enumerate(logs):
        expected = jax.tree.leaves(all_three(data, gamma=gammas[run]))
        assert_allclose([x[run] for x in jax.tree.leaves(found)], expected, rtol=1e-8)


@slow
@pytest.mark.parametrize("features", [CUBIC, TABLE], ids=["dense", "table"])
def test_float32_holds_over_many_steps_and_can_be_saved(features, tmp_path):
    columns = plain.columns(0, 4000, target=np.full_like(TARGET, 1 / 3), ending=0, limit=100)
    target = lj.policies.Uniform(ACTIONS)
    expected = all_three(lj.Transitions(**columns), features, target, horizon=100)
    with jax.enable_x64(False):
        data = lj.Transitions(**columns)
        found = all_three(data, features, target, horizon=100)
        lj.save(tmp_path / "q.npz", fit(features, data, target, horizon=100))
        assert eqx.tree_equal(lj.ope.direct(lj.load(tmp_path / "q.npz"), data), found[0])
    for rounded, exactly in zip(found, expected, strict=True):
        assert rounded.value.dtype == np.float32
        assert_allclose(rounded.value, exactly.value, rtol=1e-4)
        assert_allclose(rounded.standard_error, exactly.standard_error, rtol=1e-2)


@pytest.mark.parametrize("horizon", [0, -1, 2.5, True, np.inf, [3, 4], "long"])
def test_a_bad_horizon_is_refused(horizon):
    data = plain.logged(0, 50)
    with pytest.raises(ValueError, match="horizon must"):
        fit(CUBIC, data, horizon=horizon)
    with pytest.raises(ValueError, match="horizon must"):
        lj.ope.importance_sampling(data, gamma=1, horizon=horizon)


def test_a_horizon_cannot_be_traced():
    with pytest.raises(ValueError, match=r"horizon .* cannot be traced"):
        jax.jit(lambda horizon: fit(CUBIC, plain.logged(0, 50), horizon=horizon))(H)


@slow
def test_rows_must_be_in_time_order():
    order = np.random.default_rng(0).permutation(1000)
    data = lj.Transitions(**{name: x[order] for name, x in plain.columns(0).items()})
    with pytest.raises(ValueError, match=r"horizon .* not in time order"):
        fit(CUBIC, data)
    assert jax.jit(lambda data: fit(CUBIC, data))(data).status == lj.Status.INVALID
