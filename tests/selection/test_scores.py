import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES
from tests.learners.test_td import TILES, wander
from tests.selection.plain import episodes, plain_score

VALUE = lj.ValueFunction(SINES, np.arange(6.0))
DATA = episodes([20] * 10)[0]


@pytest.mark.parametrize("trace_decay", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("score", [lj.score, jax.jit(lj.score)], ids=["eager", "jit"])
def test_it_matches_a_plain_loop(score, trace_decay):
    found = score(VALUE, wander(), gamma=0.9, trace_decay=trace_decay)
    np.testing.assert_allclose(found, plain_score(VALUE, wander(), 0.9, trace_decay), rtol=1e-12)


@pytest.mark.parametrize(
    "value",
    [lj.ValueFunction(TILES, np.sin(np.arange(TILES.capacity))), lambda x: x[..., 0] * x[..., 1]],
    ids=["tiles", "function"],
)
def test_any_kind_of_value(value):
    found = lj.score(value, DATA, gamma=0.9)
    np.testing.assert_allclose(found, plain_score(value, DATA, 0.9, 1.0), rtol=1e-12)


def test_float32_on_one_long_episode_whose_td_errors_cancel():
    """The hardest case for the backward view: each error is tiny beside the traces."""
    path = np.random.default_rng(0).random((40_001, 2), np.float32)
    data = lj.Transitions(state=path[:-1], reward=np.zeros(40_000), next_state=path[1:])
    found = lj.score(VALUE, data, gamma=1.0)
    assert found.dtype == np.float32
    exact = data.replace(state=path[:-1].astype(float))
    np.testing.assert_allclose(found, plain_score(VALUE, exact, 1.0, 1.0), rtol=1e-3)


def test_its_gradient_is_that_of_the_plain_loop():
    def score(weights, how):
        return how(lj.ValueFunction(SINES, weights), DATA, gamma=0.9, trace_decay=0.7)

    slopes = [
        (score(VALUE.weights + x, plain_score) - score(VALUE.weights - x, plain_score)) / 2
        for x in np.eye(6)
    ]
    np.testing.assert_allclose(jax.grad(score)(VALUE.weights, lj.score), slopes, atol=1e-9)


def test_shuffled_transitions_are_refused_unless_the_score_looks_one_step_ahead():
    shuffled = DATA[np.random.default_rng(0).permutation(len(DATA))]
    with pytest.raises(ValueError, match="the score's returns need trajectories"):
        lj.score(VALUE, shuffled, gamma=0.9)
    lj.score(VALUE, shuffled, gamma=0.9, trace_decay=0)
    lj.score(VALUE, shuffled, gamma=0)


def test_what_cannot_be_scored_is_nan():
    failed = lj.ValueFunction(SINES, np.zeros(6), status=lj.Status.SINGULAR)
    assert np.isnan(lj.score(failed, DATA, gamma=0.9))
    for fields in [{"weight": 0}, {"ratio": 0}, {"reward": np.full(256, np.inf)}]:
        assert np.isnan(lj.score(VALUE, DATA.replace(**fields), gamma=0.9))
    scores = jax.vmap(lambda gamma: lj.score(VALUE, DATA, gamma=gamma))(jnp.array([0.9, 1.1]))
    assert np.isnan(scores).tolist() == [False, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": 2}, "gamma must lie in"),
        ({"trace_decay": -1}, "trace_decay must lie in"),
        ({"held_out": DATA[:0]}, "held_out has no rows"),
        ({"held_out": np.zeros(3)}, "must be lj.Transitions"),
        ({"held_out": lj.Transitions(state=1.0, reward=1, next_state=1)}, "dimension 1"),
        ({"value": lj.LSTD(SINES, gamma=0.9)}, "must be callable.*score learner.fit"),
        ({"value": SINES}, "one number for an observation"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        lj.score(**{"value": VALUE, "held_out": DATA, "gamma": 0.9} | changes)
