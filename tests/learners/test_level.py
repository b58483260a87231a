"""By default, values on the data do not hang on what the ridge makes of states that they lack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax import Status
from lstd_jax.linalg.devices import variant

pytestmark = pytest.mark.usefixtures("float32")

F, BOX = lj.features, ([0, 0], [1, 1])
STATES = np.float32([[0], [1], [2]])
TABLE, TILES = F.OneHot(3), F.Tiles((0, 2), tiles=2, tilings=4)


def stream(path, reward, **more):
    return lj.Transitions(state=path[:-1], next_state=path[1:], reward=reward, **more)


def ends_in_a_new_state(**more):
    """Every step costs 1, so at γ = 0.99 every state is worth −100."""
    return stream(np.float32(np.append(np.arange(20) % 2, 2)), -np.ones(20), **more)


def own_table(x):
    return jax.nn.one_hot(x[0].astype(int), 3, dtype=x.dtype)


WITH_A_CONSTANT = {
    "table": TABLE,
    "tiles": TILES,
    "function": own_table,
    "polynomial": F.Polynomial((0, 2), 2),
    "no indicators": lambda x: own_table(x) / 3,
    "constant and flag": lambda x: jnp.append(x == 2, 1),
    "constant and bump": F.Join(F.Constant(), F.RBF([2.0], 0.05)),
    "table and far bump": F.Join(TABLE, F.RBF([9.0], 0.05)),
}


@pytest.mark.parametrize("name", WITH_A_CONSTANT)
def test_a_stream_may_end_in_a_new_state(name):
    value = lj.LSTD(WITH_A_CONSTANT[name], gamma=0.99).fit(ends_in_a_new_state()).check()
    np.testing.assert_allclose(value(STATES), -100, rtol=1e-4)


@pytest.mark.parametrize("features", [TABLE, TILES], ids=["table", "tiles"])
@pytest.mark.parametrize(
    "make",
    [
        lambda features: lj.RecursiveLSTD(features, gamma=0.99),
        lambda features: lj.LARSTD(features, gamma=0.99, penalty=0),
    ],
    ids=["RecursiveLSTD", "LARSTD"],
)
def test_so_may_it_for_the_learners_that_equal_lstd(make, features):
    value = make(features).fit(ends_in_a_new_state()).check()
    np.testing.assert_allclose(value(STATES), -100, rtol=1e-4)


def test_features_that_no_state_has_do_not_carry_the_level():
    path = np.float32(np.random.default_rng(0).uniform(0, 0.3, 201))
    learner = lj.LSTD(F.Join(F.Constant(), F.RBF.grid((0, 3), 30)), gamma=0.9)
    for last in 0.1, 2.0:
        value = learner.fit(stream(np.append(path[:-1], np.float32(last)), -np.ones(200))).check()
        np.testing.assert_allclose(value([0.1, 2.0, 3.0]), -10, rtol=1e-3)


def test_a_table_of_ones_own_may_have_seen_one_state():
    value = lj.LSTD(own_table, gamma=0.9).fit(stream(STATES[[0, 0, 1]], -np.ones(2))).check()
    np.testing.assert_allclose(value(STATES[:2]), -10, rtol=1e-4)


def test_brm_on_a_path_with_no_cycle():
    value = lj.BRM(TILES, gamma=0.9).fit(stream(STATES, -np.ones(2))).check()
    np.testing.assert_allclose(value(STATES), -10, rtol=1e-4)


@pytest.mark.parametrize("name", ["table", "tiles", "function", "constant and flag"])
def test_lstdq_fills_in_what_was_never_tried(name):
    features, data = WITH_A_CONSTANT[name], ends_in_a_new_state(action=np.arange(20) % 2)
    q = lj.ope.lstdq(features, data, lj.policies.Uniform(2), gamma=0.99, num_actions=2).check()
    np.testing.assert_allclose(q.value(STATES), -100, rtol=1e-3)
    assert lj.ope.direct(q, data).status == Status.LOW_SUPPORT


@pytest.mark.parametrize("joined", [False, True])
def test_a_walk_may_end_in_a_new_combination_of_tiles(joined):
    tiles = F.Tiles(BOX, tiles=6, tilings=4)
    learner = lj.LSTD(F.Join(tiles, F.Identity(2)) if joined else tiles, gamma=0.99)
    for seed in range(10):
        moves = np.random.default_rng(seed).normal(0, 0.1, (31, 2))
        path = np.float32(np.abs(np.cumsum(moves, 0) % 2 - 1))
        with variant("cpu"):  # An accelerator rounds joined tiles, and may have to flag them.
            value = learner.fit(stream(path, -np.ones(30))).check()
        np.testing.assert_allclose(value(path), -100, rtol=0.01)


def test_a_new_state_is_worth_the_mean_of_the_others():
    data = ends_in_a_new_state().replace(reward=np.arange(20.0) % 2)
    first, second, new = lj.LSTD(TABLE, gamma=0.5).fit(data).check()(STATES)
    assert new == pytest.approx((first + second) / 2)
    assert first == pytest.approx(0.5 * second)
    assert second == pytest.approx(1 + 0.5 * (0.9 * first + 0.1 * new))


@pytest.mark.parametrize("given", [{"ridge": 1e-9}, {"prior": 0.0}], ids=str)
def test_a_ridge_or_prior_of_ones_own_pulls_to_zero(given):
    value = lj.LSTD(TABLE, gamma=0.99, **given).fit(ends_in_a_new_state()).check()
    np.testing.assert_allclose(value(STATES), [-16.877, -16.038, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "features"),
    [
        (lj.LSTD, F.ELM.sample(jax.random.key(0), (0, 2), 10, scale=3)),
        (lj.LSTD, lambda x: own_table(x) * jnp.arange(1, 4)),
        (lj.RecursiveLSTD, lambda x: own_table(x) * jnp.arange(1, 4)),
        (lj.LSTD, lambda x: jnp.append(own_table(x), 3 * (x == 2))),
    ],
    ids=["sigmoids", "uneven", "recursive", "table and more"],
)
def test_without_a_known_constant_values_that_hang_on_the_ridge_are_singular(kind, features):
    learner, data = kind(features, gamma=0.99), ends_in_a_new_state()
    assert learner.fit(data).status == Status.SINGULAR
    np.testing.assert_allclose(learner.fit(data[:-1]).check()(STATES[:2]), -100, rtol=1e-3)


def test_with_no_discount_and_no_end_a_new_state_fixes_no_level():
    assert lj.LSTD(TABLE, gamma=1).fit(ends_in_a_new_state()).status == Status.SINGULAR


def test_lspe_leaves_a_new_state_at_its_initial_weight():
    data = stream(np.float32(np.arange(3001) % 2), -np.ones(3000))
    value = lj.LSPE(TABLE, gamma=0.9, initial_weights=-10).fit(data).check()
    np.testing.assert_allclose(value(STATES), -10, rtol=1e-5)


def test_the_average_reward_has_no_level_to_lose():
    fit = lj.average_reward(TABLE, ends_in_a_new_state()).check()
    np.testing.assert_allclose([fit.gain, *fit.value(STATES)], [-1, 0, 0, 0], atol=1e-6)


INCOMPLETE = {
    "table": F.OneHot(8, BOX),
    "tiles": F.Tiles(BOX, tiles=5, tilings=4),
    "sigmoids": F.ELM.sample(jax.random.key(0), BOX, 30, scale=3),
}


def wander(seed, steps=1200):
    """Short walks that never end, and that leave much of the box and many actions untried."""
    random = np.random.default_rng(seed)
    action = random.choice(3, (12, steps // 12), p=[0.6, 0.3, 0.1])
    moves = 0.07 * np.array([[1, 0], [0, 1], [-1, -1]])[action]
    moves = np.concatenate([0.6 * random.random((12, 1, 2)), moves], 1)
    path = np.abs((np.cumsum(moves + random.normal(0, 0.03, moves.shape), 1) + 1) % 2 - 1)
    state, next_state = (np.float32(x.reshape(-1, 2)) for x in (path[:, :-1], path[:, 1:]))
    reward = np.sin(3 * next_state).sum(1) + 0.1 * random.normal(size=steps)
    return lj.Transitions(state=state, action=action.ravel(), reward=reward, next_state=next_state)


@pytest.mark.parametrize("name", INCOMPLETE)
def test_a_constant_added_to_the_rewards_only_moves_the_values(name):
    learner = lj.LSTD(INCOMPLETE[name], gamma=0.9, trace_decay=0.5)
    for seed in range(8):
        data, constant = wander(seed), [-10, 10][seed % 2]
        plain, moved = (
            learner.fit(data.replace(reward=data.reward + c)).check()(data.state)
            for c in (0, constant)
        )
        np.testing.assert_allclose(moved - plain, constant / (1 - 0.9), rtol=0.01)


@pytest.mark.parametrize("name", INCOMPLETE)
def test_a_constant_added_to_the_rewards_changes_no_greedy_policy(name):
    for seed in range(8):
        data, constant = wander(seed), [-10, 10][seed % 2]
        plain, moved = (
            lj.control.lspi(
                INCOMPLETE[name], data.replace(reward=data.reward + c), num_actions=3, gamma=0.9
            )
            for c in (0, constant)
        )
        points = np.concatenate([data.state, data.next_state])
        before, after = (np.asarray(fit.q(points)) for fit in (plain, moved))
        np.testing.assert_allclose(after - before, constant / (1 - 0.9), rtol=1e-3)
        # What the second policy chooses must be best for the first, up to rounding.
        best = np.where(plain.q.supported(points), before, -np.inf)
        chosen = jax.vmap(moved.policy.probabilities)(points) > 0
        assert (best.max(1, keepdims=True) - best)[chosen].max() < 1e-3
