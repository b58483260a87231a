import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.selection.units import units_of
from tests.learners.plain import SINES
from tests.learners.test_td import BOUNDS, TILES
from tests.selection.plain import episodes, plain_score

DATA, EPISODE = episodes([30, 1, 12, 25, 40, 7, 19, 22, 9, 33, 14])
FOLDS = [np.isin(EPISODE, each) for each in np.array_split(np.arange(11), 3)]
LSTD = lj.LSTD(SINES, gamma=0.9, trace_decay=0.5, ridge=0.1)
LEARNERS = {
    "LSTD": LSTD,
    "forgetting": lj.LSTD(SINES, gamma=0.9, trace_decay=0.5, ridge=0.1, forgetting=0.98),
    "tiles": lj.LSTD(TILES, gamma=0.9, ridge=0.1),
    "BRM": lj.BRM(SINES, gamma=0.9, ridge=0.1),
    "TD": lj.TD(SINES, gamma=0.9, step_size=0.05),
    "LSSVM": lj.LSSVM(lj.kernels.Gaussian(0.5), gamma=0.9, ridge=0.1, novelty=0.1, capacity=16),
}
JITTED = jax.jit(lj.cross_validate, static_argnames=["folds", "stretch"])


def by_hand(learner, data, folds, trace_decay=1.0):
    return [plain_score(learner.fit(data[~x]), data[x], 0.9, trace_decay) for x in folds]


@pytest.mark.parametrize(
    ("name", "run"),
    [
        *((name, lj.cross_validate) for name in ("LSTD", "forgetting", "TD")),
        *((name, JITTED) for name in ("LSTD", "forgetting")),
        *(
            pytest.param(name, run, marks=pytest.mark.slow)
            for name in ("tiles", "BRM", "LSSVM")
            for run in (lj.cross_validate, JITTED)
        ),
    ],
)
def test_a_score_is_that_of_a_fit_to_the_other_episodes(name, run):
    found = run(LEARNERS[name], DATA, folds=3, trace_decay=0.8)
    np.testing.assert_allclose(found, by_hand(LEARNERS[name], DATA, FOLDS, 0.8), rtol=1e-9)


def test_a_stream_is_cut_into_stretches_that_no_trace_or_return_leaves():
    """Its two states take turns, so the stretches on both sides of a fold would seem to meet."""
    path = np.array([[0.2, 0.3], [0.7, 0.9]])[np.arange(145) % 2]
    reward = np.random.default_rng(0).normal(size=144)
    stream = lj.Transitions(state=path[:-1], reward=reward, next_state=path[1:])
    cut = stream.replace(truncated=np.arange(144) % 48 == 47)
    expected = by_hand(LSTD, cut, [np.arange(144) // 48 == each for each in range(3)])
    np.testing.assert_allclose(lj.cross_validate(LSTD, stream, folds=3), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("lengths", "terminated", "stretch", "expected"),
    [
        ([60, 100, 1], True, None, [60, 100, 1]),
        ([49, 49], False, None, [49, 49]),
        ([50] * 5, False, None, [50] * 5),
        ([60, 40], False, None, [10] * 6 + [40]),
        ([60, 100, 1], True, 45, [45, 15, 45, 45, 10, 1]),
    ],
)
def test_units_are_whole_episodes_but_for_streams(lengths, terminated, stretch, expected):
    data, episode = episodes(lengths, terminated=terminated)
    for numbering in (units_of, jax.jit(units_of, static_argnums=(1, 2))):
        unit, units = numbering(data, stretch, 5)
        assert (np.bincount(unit[episode >= 0]).tolist(), units) == (expected, len(expected))


def test_a_jump_ends_an_episode_without_a_flag():
    data = lj.Transitions(state=[0, 1, 5, 6], reward=[0] * 4, next_state=[1, 2, 6, 7], truncated=0)
    assert units_of(data, None, 2)[0].tolist() == [0, 0, 1, 1]


def test_a_grid_under_vmap_in_float32_with_failures_as_nan(float32):
    data = episodes([30, 1, 12, 25, 40, 7, 19, 22, 9, 33, 14], dtype=np.float32)[0]

    def learner(size, ridge):
        features = lj.features.ELM.sample(jax.random.key(0), BOUNDS, size, capacity=6, scale=4)
        return lj.LSTD(features, gamma=0.9, ridge=ridge)

    def scores(size, ridge):
        return lj.cross_validate(learner(size, ridge), data, folds=3)

    grid = jax.jit(jax.vmap(jax.vmap(scores, (None, 0)), (0, None)))
    found = grid(jnp.array([2, 6]), jnp.array([0.01, 10, -1]))
    assert (found.shape, found.dtype) == ((2, 3, 3), np.float32)
    expected = [[by_hand(learner(s, r), data, FOLDS) for r in (0.01, 10)] for s in (2, 6)]
    np.testing.assert_allclose(found[:, :2], expected, rtol=1e-3)
    assert np.isnan(found[:, 2]).all()


def test_only_the_fold_whose_fit_fails_is_nan():
    """State 1 occurs in the last episode alone, so nothing else says what it is worth."""
    state = np.array([0.0, 0, 0, 1])
    data = lj.Transitions(state=state, reward=[1, 2, 3, 4], next_state=state, terminated=True)
    learner = lj.LSTD(lj.features.OneHot(2), gamma=0.9, ridge=0.0)
    np.testing.assert_allclose(lj.cross_validate(learner, data, folds=4), [2.25, 0, 2.25, np.nan])


def test_more_folds_than_episodes():
    few = episodes([80, 80])[0]
    message = "3 folds need at least 3 episodes, but data has only 2"
    with pytest.raises(ValueError, match=message):
        lj.cross_validate(LSTD, few, folds=3)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda learner: lj.cross_validate(learner, few, folds=3))(LSTD)
    assert np.isnan(JITTED(LSTD, few, folds=3, trace_decay=0.8)).all()
    assert np.isfinite(lj.cross_validate(LSTD, few, folds=3, stretch=40)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"stretch": 0}, "stretch must be a whole number"),
        ({"trace_decay": 2}, "trace_decay must lie in"),
        ({"learner": lj.LSTD}, "learner must be a learner"),
        ({"data": DATA[:0]}, "no rows"),
        ({"data": DATA.replace(weight=0)}, "data has only 0"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        lj.cross_validate(**{"learner": LSTD, "data": DATA} | changes)


def test_concrete_shuffled_transitions_are_refused_even_under_jit():
    shuffled = DATA[np.random.default_rng(0).permutation(len(DATA))]
    with pytest.raises(ValueError, match="the score's returns need trajectories"):
        jax.eval_shape(lambda: lj.cross_validate(LEARNERS["BRM"], shuffled))


def test_a_class_is_no_learner():
    with pytest.raises(ValueError, match=r"lj.LSTD\(...\), but is a class"):
        lj.cross_validate(lj.LSTD, DATA)
