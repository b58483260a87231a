"""A state is refused by any learner but one with the features and settings that made it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.stored.make import BOUNDS, HERE, LEARNERS, POINTS, halves

FIRST, REST = halves()
QUICK = "lstd", "td_sparse"
NAMES = [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in LEARNERS]


def changed(learner, **fields):
    for name, value in fields.items():
        value = np.float64(value) if isinstance(value, float) else value
        learner = eqx.tree_at(lambda x, name=name: getattr(x, name), learner, value)
    return learner


def with_other_features(learner):
    if isinstance(learner, lj.LSSVM):
        return changed(learner, kernel=lj.kernels.Gaussian(0.31))
    if isinstance(learner.features, lj.features.Tiles):
        return changed(learner, features=lj.features.Tiles((0, 1.3), tiles=2, tilings=2))
    return changed(learner, features=lj.features.RBF([0.1, 0.51, 0.9], 0.3))


def learned(learner, data=FIRST):
    return learner.update(learner.init(data), data)


def step_by_step(learner, state, data):
    return jax.lax.scan(lambda state, row: (learner.update(state, row), None), state, data)[0]


@pytest.mark.parametrize("name", NAMES)
def test_other_features_or_another_gamma_are_refused(name):
    learner = LEARNERS[name]
    state = learned(learner)

    @jax.jit
    def outcomes(other):
        stepped = step_by_step(other, step_by_step(learner, learner.init(FIRST), FIRST), REST)
        both = other.update(state, REST)
        statuses = [other.solve(x).status for x in (state, both, stepped)]
        return jnp.stack([*statuses, learner.solve(both).status])

    assert not outcomes(learner).any()
    others = {"features": with_other_features(learner), "gamma": changed(learner, gamma=0.91)}
    calls = [("solve",), ("update", REST), ("predict", POINTS), ("variance", POINTS)]
    for word, other in others.items():
        for method, *rest in calls:
            if hasattr(other, method):
                with pytest.raises(ValueError, match=f"state was made with other {word} than"):
                    getattr(other, method)(state, *rest)
        assert (outcomes(other) == lj.Status.INVALID).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "setting"),
    [("lstd", "trace_decay"), ("brm", "forgetting"), ("ktd", "noise"), ("lspe", "ridge")],
)
def test_any_other_setting_that_is_in_the_state_is_refused(name, setting):
    with pytest.raises(ValueError, match=f"other {setting} than"):
        changed(LEARNERS[name], **{setting: 0.3}).solve(learned(LEARNERS[name]))


@pytest.mark.parametrize("kind", [lj.LSTD, pytest.param(lj.RecursiveLSTD, marks=pytest.mark.slow)])
def test_size_and_ridge_may_change(kind):
    def make(size, ridge):
        features = lj.features.ELM.sample(jax.random.key(0), BOUNDS, size, capacity=4, scale=3)
        return kind(features, gamma=0.9, ridge=ridge)

    for new in make(3, 0.1), make(2, 1.0):
        found = new.solve(learned(make(2, 0.1))).check()
        np.testing.assert_allclose(found(POINTS), new.fit(FIRST)(POINTS), rtol=1e-6)


def test_a_step_size_may_change_and_an_empty_state_suits_any_learner():
    learner = LEARNERS["td_sparse"]
    state = learner.update(with_other_features(learner).init(FIRST), FIRST)
    quicker = changed(learner, step_size=0.2)
    assert quicker.solve(quicker.update(state, REST)).status == lj.Status.OK


def test_features_that_agree_at_the_last_state_do_not_merge():
    x = np.linspace(0.999, 0, 400)[:, None]
    data = lj.Transitions(state=x, next_state=x, reward=np.floor(4 * x[:, 0]), terminated=True)
    ours, theirs = (lj.LSTD(lj.features.OneHot(4, ([0], [top])), gamma=0.9) for top in (1.0, 2.0))
    with pytest.raises(ValueError, match="other was made with other features"):
        ours.merge(learned(ours, data), learned(theirs, data))


def test_features_that_are_zero_between_whole_numbers_are_told_apart():
    def learner(order):
        return lj.LSTD(lambda x: x == np.array(order, float), gamma=0.9)

    data = lj.Transitions(state=[0, 1, 2], reward=[1, 2, 3], next_state=[1, 2, 0])
    with pytest.raises(ValueError, match="other features"):
        learner([2, 0, 1]).solve(learned(learner([0, 1, 2]), data))


def test_a_variable_that_features_read_may_not_change_between_updates():
    gain = 1.0
    learner = lj.LSTD(lambda x: gain * x, gamma=0.9)
    state = learned(learner)
    gain = 1.1
    with pytest.raises(ValueError, match="other features"):
        learner.update(state, REST)


def test_a_reduced_state_is_not_counted_twice():
    learner = lj.LSTD(lj.features.Constant(), gamma=0.9)

    def device(x):
        first, second = (
            lj.Transitions(state=x, next_state=x, reward=r, terminated=True) for r in (0.0, 1.0)
        )
        once = learner.all_reduce(learned(learner, first), "a")
        empty = learner.all_reduce(learner.init(first), "a")
        states = [(once, "a"), (once, ("b", "a")), (once, "b"), (empty, "a")]
        return [learner.solve(learner.all_reduce(learner.update(s, second), a)) for s, a in states]

    values = jax.vmap(jax.vmap(device, axis_name="a"), axis_name="b")(jnp.zeros((2, 2)))
    assert [int(x.status[0, 0]) for x in values] == [lj.Status.INVALID] * 2 + [lj.Status.OK] * 2
    np.testing.assert_allclose([x.weights[0, 0, 0] for x in values[2:]], [1 / 3, 1])


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_state_keeps_what_it_had_recorded(version):
    run, _ = lj.load(HERE / f"version{version}" / "lstd.npz")
    for other in (
        changed(run["learner"], gamma=0.5),
        changed(run["learner"], features=lj.features.RBF([0.1, 0.5, 0.9], 0.5)),
    ):
        with pytest.raises(ValueError, match="state was made with other"):
            other.solve(run["state"])
