import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lstd_jax as lj
from lstd_jax.studies.ope import cart_pole
from tests.ope import plain
from tests.ope.plain import ACTIONS, STATES, TARGET, TablePolicy

ALL = np.arange(STATES, dtype=float)
CUBIC, TABLE = lj.features.Polynomial((0, STATES - 1), 3), lj.features.OneHot(STATES)
LARGE_TABLE = lj.features.OneHot(1500)
POLICY = TablePolicy(TARGET)


def fit(features, data, target=POLICY, gamma=0.9, ridge=0.5):
    return lj.ope.lstdq(features, data, target, gamma=gamma, num_actions=ACTIONS, ridge=ridge)


def weighted(rows=1000):
    weight = np.random.default_rng(1).choice([0, 0.5, 2], rows)
    return lj.Transitions(**plain.columns(0, rows, limit=9), weight=weight)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize(
    "features",
    [CUBIC, *(pytest.param(x, marks=pytest.mark.slow) for x in (TABLE, LARGE_TABLE))],
    ids=["dense", "table", "large"],
)
def test_it_solves_the_equations(features, gamma):
    data, encoded = weighted(), np.asarray(features(ALL))[:, :STATES]
    q = fit(features, data, gamma=gamma).check()
    expected = plain.lstdq(encoded, data, TARGET, gamma, 0.5)[-1].reshape(ACTIONS, -1) @ encoded.T
    assert_allclose(q(ALL[None, :, None], np.arange(ACTIONS)[:, None]), expected, rtol=1e-9)
    assert_allclose(q.value(ALL), (TARGET * expected.T).sum(1), rtol=1e-9)
    assert_allclose(q(2, 1), expected[1, 2], rtol=1e-9)
    assert np.isnan(q(2, ACTIONS))


@pytest.mark.slow
def test_a_large_table_is_not_reduced_if_the_target_splits_its_cells():
    # The first cell holds the states 0 and 1, and so on.
    features, data = lj.features.OneHot(200, (0.5, 398.5)), weighted()
    encoded = np.asarray(features(ALL))[:, :3]
    expected = plain.lstdq(encoded, data, TARGET, 0.9, 0.5)[-1].reshape(ACTIONS, -1)
    assert_allclose(fit(features, data).weights[:, :3], expected, rtol=1e-9)


@pytest.mark.slow
def test_a_traced_large_table_says_so_if_the_target_splits_its_cells():
    features = lj.features.OneHot(1500, (0.5, 2998.5))
    assert jax.jit(fit)(features, weighted()).status == lj.Status.INVALID


@pytest.mark.slow
def test_features_may_map_a_numbered_action_too():
    data, pairs = weighted(), lj.features.OneHot((STATES, ACTIONS))
    joint = lj.ope.lstdq(pairs, data, POLICY, gamma=0.9, ridge=0.5)
    assert_allclose(joint.weights.reshape(STATES, -1).T, fit(TABLE, data).weights, rtol=1e-9)
    assert_allclose(joint.value(ALL), fit(TABLE, data).value(ALL), rtol=1e-9)


@pytest.mark.slow
def test_a_plain_function_is_drawn_from():
    data, best = weighted(), TARGET.argmax(1)
    drawn = fit(CUBIC, data, lambda key, observation: jnp.asarray(best)[observation[0].astype(int)])
    assert_allclose(drawn.weights, fit(CUBIC, data, TablePolicy(np.eye(3)[best])).weights)


@pytest.mark.slow
def test_padding_changes_no_draw():
    def target(key, observation):
        return POLICY(key, observation)

    data = weighted()
    assert_allclose(
        fit(CUBIC, data, target).weights,
        fit(CUBIC, data[np.flatnonzero(data.weight)], target).weights,
    )


@pytest.mark.slow
@pytest.mark.parametrize("features", [CUBIC, TABLE, LARGE_TABLE], ids=["dense", "table", "large"])
def test_float32_holds_on_millions_of_transitions(features):
    columns = plain.columns(0, 2000)
    exact = lj.ope.direct(
        fit(features, lj.Transitions(**columns), ridge=None), lj.Transitions(**columns)
    )
    with jax.enable_x64(False):
        data = lj.Transitions(**{name: np.tile(x, 1000) for name, x in columns.items()})
        target = TablePolicy(TARGET.astype(np.float32))
        found = lj.ope.direct(fit(features, data, target, ridge=None), data).check()
    assert found.value.dtype == np.float32
    assert_allclose(found.value, exact.value, rtol=1e-4)
    assert_allclose(found.standard_error, exact.standard_error / 1000**0.5, rtol=0.03)


@pytest.mark.parametrize(
    "features",
    [CUBIC, *(pytest.param(x, marks=pytest.mark.slow) for x in (TABLE, LARGE_TABLE))],
    ids=["dense", "table", "large"],
)
def test_a_fit_and_an_estimate_can_be_saved(features, tmp_path):
    data = weighted()
    q = fit(features, data, lj.policies.Uniform(ACTIONS))
    found = lj.ope.direct(q, data)
    lj.save(tmp_path / "q.npz", (q, found))
    again, estimate = lj.load(tmp_path / "q.npz")
    assert eqx.tree_equal(estimate, found)
    assert eqx.tree_equal(lj.ope.direct(again, data), found)


@pytest.mark.slow
def test_a_process_that_has_not_used_ope_can_load_a_fit(tmp_path):
    lj.save(tmp_path / "q.npz", fit(CUBIC, weighted(), lj.policies.Uniform(ACTIONS)))
    script = "import sys, lstd_jax as lj; lj.load(sys.argv[1]).check()"
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "q.npz"], check=True, env=environment)


def changed(**fields):
    return lj.Transitions(**plain.columns(0) | fields)


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        (lambda: changed(action=None), POLICY, "no action"),
        (lambda: changed(action=plain.columns(0)["action"] + 1), POLICY, "from 0 to 2.*is 3"),
        (lambda: changed(action=np.full(1000, np.nan)), POLICY, "is nan in row 0"),
        (changed, TablePolicy(0.9 * TARGET), "sum to 0.9"),
        (changed, TablePolicy(np.tile([1.2, -0.2, 0], (STATES, 1))), "negative probability -0.2"),
        (changed, lj.policies.Uniform(4), r"shape \(4,\).*num_actions is 3"),
        (changed, lambda key, observation: 3, "none of the actions from 0 to 2"),
        (changed, lambda key, observation: jnp.ones(2), "one whole number"),
        (changed, lambda observation: jnp.ones(3) / 3, "subclass lj.policies.Policy"),
        (changed, TARGET, "target must be callable"),
    ],
)
def test_refusals(data, target, message):
    with pytest.raises(ValueError, match=message):
        fit(CUBIC, data(), target)


def test_actions_from_one_have_low_support_if_the_last_one_never_occurs():
    data = changed(action=plain.columns(0)["action"] % 2 + 1)
    with pytest.warns(UserWarning, match="subtract 1") as caught:
        assert fit(CUBIC, data).status == lj.Status.LOW_SUPPORT
    assert caught[0].filename == __file__
    assert jax.jit(fit)(CUBIC, data).status == lj.Status.LOW_SUPPORT
    fit(CUBIC, data, plain.TablePolicy(np.tile([0, 0.5, 0.5], (plain.STATES, 1)))).check()


@pytest.mark.slow
def test_actions_from_one_are_refused_without_num_actions_too():
    def joint(data):
        return lj.ope.lstdq(lj.features.Polynomial(([0, 0], [5, 3]), 2), data, POLICY, gamma=0.9)

    data = changed(action=plain.columns(0)["action"] + 1)
    with pytest.raises(ValueError, match="from 0 to 2, as target gives 3 probabilities, but is 3"):
        joint(data)
    assert jax.jit(joint)(data).status == lj.Status.INVALID


@pytest.mark.slow
def test_features_that_ignore_the_action_are_refused():
    def blind(data):
        return lj.ope.lstdq(lambda x: x[0] ** jnp.arange(4), data, POLICY, gamma=0.9)

    with pytest.raises(ValueError, match="Give num_actions"):
        blind(changed())
    q = jax.jit(blind)(changed())
    assert (q.status, np.isnan(q.weights).all()) == (lj.Status.INVALID, True)


def test_continuous_actions_must_suit_the_features_and_the_data():
    with pytest.raises(ValueError, match="end to end, which have dimension 2"):
        lj.ope.lstdq(CUBIC, changed(), lambda key, x: 0.5, gamma=0.9)
    with pytest.raises(ValueError, match="dimension 2, but those in data have 1"):
        lj.ope.lstdq(CUBIC, changed(), lambda key, x: jnp.ones(2), gamma=0.9)


@pytest.mark.slow
def test_a_traced_fault_spoils_only_its_own_run():
    data, tables = weighted(), np.stack([TARGET, 0.9 * TARGET, TARGET])

    def run(table, gamma):
        return fit(CUBIC, data, TablePolicy(table), gamma)

    q = jax.jit(jax.vmap(run))(tables, np.array([0.9, 0.9, 1.5]))
    assert q.status.tolist() == [lj.Status.OK, lj.Status.INVALID, lj.Status.INVALID]
    assert_allclose(q.weights[0], fit(CUBIC, data).weights, rtol=1e-9)
    assert np.isnan(q.weights[1:]).all()


@pytest.mark.slow
def test_float64_sums_that_need_a_larger_default_ridge_get_only_a_little():
    log, target = cart_pole.log(0.6, 1), cart_pole.controller(cart_pole.TARGET_EPSILON)
    bounds = tuple(np.quantile(log.state, [0.002, 0.998], axis=0))
    units = lj.features.ELM.sample(jax.random.key(0), bounds, 256, scale=3)

    def fitted(ridge):
        q = lj.ope.lstdq(units, log, target, gamma=cart_pole.GAMMA, num_actions=2, ridge=ridge)
        return q.check().ridge, abs(lj.ope.direct(q, log).value - cart_pole.TRUTH)

    ridge, error = fitted(None)
    assert 1e-15 < ridge / (units(log.state) ** 2).sum() < 1e-12
    assert error < fitted(100 * ridge)[1]
