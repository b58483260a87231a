"""Sums that release 0.2.0 kept in float32 load, keep their values and go on learning."""

import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.stored import make, make_dependent, make_float32
from tests.stored.make_float32 import Own, halves

pytestmark = pytest.mark.usefixtures("float32")

QUICK = "whitened", "tiles"


@pytest.fixture(scope="module")
def stored():
    with jax.enable_x64(False):
        like = Own(make_float32.fits(halves()[0]))
        return lj.load(make.HERE / "version2" / "float32.npz", like=like)


def assert_within_a_hundredth(found, expected):
    """That is what `OK` promised then, and promises now."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow)
        for x in make_float32.learners()
    ],
)
def test_a_state_keeps_its_values_and_goes_on_learning(name, stored):
    (learner, state, then, later), (first, rest) = stored["states"][name], halves()
    points = rest.state[::40]
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, learner.init(first))
    assert_within_a_hundredth(learner.solve(state).check()(points), then)
    assert_within_a_hundredth(learner.solve(learner.update(state, rest)).check()(points), later)


@pytest.mark.slow
@pytest.mark.parametrize("name", make_dependent.learners())
def test_a_state_of_dependent_features_stays_ok(name):
    learner, (first, rest) = make_dependent.learners()[name], make_dependent.halves()
    state, then = lj.load(make.HERE / "version2" / "dependent.npz")[name]
    new, points = learner.update(learner.init(first), first), first.state[::40]
    now, later = (learner.solve(x).check() for x in (state, learner.update(state, rest)))
    if name == "sigmoids":
        # Among these the default ridge chooses, so both sides get the same one.
        learner = lj.LSTD(learner.features, gamma=learner.gamma, ridge=later.ridge)
    else:
        assert_within_a_hundredth(now(points), then)
    assert_within_a_hundredth(later(points), learner.solve(learner.update(new, rest))(points))


def test_old_tiles_get_no_huge_weights_where_their_tilings_cancel(stored):
    learner, state, then, _ = stored["states"]["tiles"]
    assert np.abs(learner.solve(state).weights).max() < np.abs(then).max()


@pytest.mark.slow
def test_an_old_state_merges_with_a_new_one_under_forgetting(stored):
    (learner, old, *_), (first, rest) = stored["states"]["brm on tiles"], halves()
    new = learner.update(learner.init(rest), rest)
    expected = learner.solve(learner.update(new, first))(rest.state)
    np.testing.assert_allclose(learner.solve(learner.merge(new, old))(rest.state), expected, 1e-3)


@pytest.mark.slow
def test_a_batch_of_states_loads(stored):
    learner = lj.LSTD(
        stored["states"]["whitened"][0].features, gamma=0.9, trace_decay=0.5, ridge=1e-4
    )
    for index, data in enumerate(halves()):
        value = learner.solve(jax.tree.map(lambda x, at=index: x[at], stored["batch"])).check()
        assert_within_a_hundredth(value(data.state), learner.fit(data)(data.state))


def test_an_action_value_fit_gives_the_same_estimate_also_from_inside_ones_own_object(stored):
    for (q, then), inside in zip(stored["fits"], stored["own"].part, strict=True):
        jax.tree.map(np.testing.assert_array_equal, inside.sums, q.sums)
        now = lj.ope.direct(q, halves()[0])
        np.testing.assert_allclose(now.interval, then.interval, rtol=1e-3)
        assert (now.status, now.support) == (
            then.status,
            pytest.approx(float(then.support), abs=1e-3),
        )


@pytest.mark.slow
def test_a_fit_from_float64_keeps_the_digits_of_its_sums_in_float32(tmp_path):
    with jax.enable_x64(True):
        data = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, halves()[0])
        lj.save(tmp_path / "q.npz", q := make_float32.fits(data)[1])
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        parts = lj.load(tmp_path / "q.npz").sums.transposed.parts
    np.testing.assert_array_equal(np.float64(parts).sum(-1), q.sums.transposed)
