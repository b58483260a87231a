"""A greedy policy keeps to the actions that the data speak of."""

import jax
import numpy as np
import pytest

import lstd_jax as lj

pytestmark = pytest.mark.usefixtures("float32")

F, STATES = lj.features, np.float32([[0], [1], [2], [3]])


def own_table(x):
    return jax.nn.one_hot(x[0].astype(int), 4, dtype=x.dtype)


FEATURES = {
    "table": F.OneHot(4),
    "tiles": F.Tiles((0, 3), tiles=5, tilings=2),
    "function": own_table,
    "bumps": F.RBF.grid((0, 3), 4, lengthscale=0.3),
    "sigmoids": F.ELM.sample(jax.random.key(0), (0, 3), 12, scale=3),
    "table and constant": F.Join(F.Constant(), F.OneHot(4)),
}


def corridor(features, costs=(1, 1, 1, 3), **options):
    """Action 0 leads 0 → 1 → 2 → end. Action 1 was tried only in 0, from which it leads to 2."""
    rows = np.tile([[0, 0, 1, 0], [1, 0, 2, 0], [2, 0, 3, 1], [0, 1, 2, 0]], (5, 1))
    columns = dict(zip(["state", "action", "next_state", "terminated"], rows.T, strict=True))
    data = lj.Transitions(**columns, reward=-np.tile(costs, 5))
    return lj.control.lspi(features, data, num_actions=2, gamma=0.9, **options).check()


def choices(policy):
    return np.asarray(jax.vmap(policy.probabilities)(STATES[:3]))


@pytest.mark.parametrize("name", FEATURES)
def test_an_action_that_was_never_tried_is_not_chosen(name):
    np.testing.assert_allclose(corridor(FEATURES[name]).q(STATES[0]), [-2.71, -3.9], rtol=1e-3)
    # Here the only way on from 1 is far worse than the mean, and than the other action in 0.
    fit = corridor(FEATURES[name], costs=(1, 10, 1, 1))
    np.testing.assert_allclose(fit.q(STATES[0]), [-10.81, -1.9], rtol=1e-3)
    np.testing.assert_array_equal(choices(fit.policy), [[0, 1], [1, 0], [1, 0]])


@pytest.mark.parametrize("name", ["table", "tiles", "function", "bumps"])
def test_nor_is_it_with_a_ridge_that_makes_it_look_best(name):
    fit = corridor(FEATURES[name], ridge=0.1)
    assert (fit.q(STATES[1:3]).argmax(1) == 1).all()
    np.testing.assert_array_equal(choices(fit.policy), [[1, 0]] * 3)
    assert fit.q(STATES[0])[0] == pytest.approx(-2.71, rel=0.05)


def test_where_no_action_was_tried_all_are_supported():
    supported = corridor(FEATURES["table"]).q.supported(STATES)
    np.testing.assert_array_equal(supported, [[1, 1], [1, 0], [1, 0], [1, 1]])


def test_action_values_of_ones_own_may_say_what_is_supported():
    class Values:
        def __call__(self, x):
            return x * np.array([1.0, 2.0])

        def supported(self, x):
            return x * np.array([0, 1]) < 2

    greedy = lj.policies.EpsilonGreedy(Values(), 0.0)
    np.testing.assert_array_equal(choices(greedy), [[0.5, 0.5], [0, 1], [1, 0]])


def test_one_light_row_supports_an_action():
    action, weight = np.arange(200) == 0, np.where(np.arange(200) == 0, 1e-4, 1)
    zeros = np.zeros(200)
    data = lj.Transitions(
        state=zeros, action=1 * action, reward=1.0 * action, next_state=zeros, weight=weight
    )
    fit = lj.control.lspi(FEATURES["table"], data, num_actions=2, gamma=0.9).check()
    np.testing.assert_array_equal(fit.policy.probabilities(STATES[0]), [0, 1])


def test_a_loaded_policy_keeps_to_them_and_exploring_does_not(tmp_path):
    fit = corridor(FEATURES["table"], ridge=0.1)
    lj.save(tmp_path / "policy.npz", fit.policy)
    np.testing.assert_array_equal(choices(lj.load(tmp_path / "policy.npz")), [[1, 0]] * 3)
    np.testing.assert_allclose(choices(lj.policies.EpsilonGreedy(fit.q, 0.2)), [[0.9, 0.1]] * 3)
