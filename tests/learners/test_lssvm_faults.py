"""LS-SVM where recursive filters blow up, dictionaries overflow and settings are wrong."""

import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.figure_one import episodes
from tests.learners.test_lssvm import (
    POINTS,
    ROWS,
    both_ways,
    dictionary,
    in_blocks,
    lssvm,
    row_by_row,
)


@pytest.mark.slow
# Row by row is slow, and 30,000 steps are already 300 times the learner's memory.
@pytest.mark.parametrize(("learn", "steps"), [(in_blocks, 1_000_000), (row_by_row, 30_000)])
def test_a_long_stay_at_one_state_in_float32(learn, steps):
    state, next_state = np.full((2, steps, 2), 0.5, np.float32)
    wander = episodes(200)
    state[:200], next_state[:200] = wander["state"], wander["next_state"]
    data = lj.Transitions(state=state, reward=np.ones(steps), next_state=next_state)
    learner = lssvm(0.4, forgetting=0.99, capacity=16)
    value = learner.solve(learn(learner, data)).check()
    assert value.features.size > 5
    assert value.weights.dtype == np.float32
    # The rows weigh (1 − γ)²/(1 − f) = 1 against a ridge within √2 of 0.001.
    assert 10 / 1.0015 < value(np.array([0.5, 0.5])) < 10 / 1.0007
    assert np.abs(value(POINTS)).max() < 10.5


def test_a_forgotten_ridge_ends_singular_and_not_as_nonsense():
    rows = {name: column.copy() for name, column in ROWS.items()}
    rows["state"][200:] = rows["next_state"][200:] = 0.5
    learner = lssvm(forgetting=0.9, admit_starts=False, forget_ridge=True)
    assert learner.solve(in_blocks(learner, lj.Transitions(**rows))).status == lj.Status.SINGULAR


@both_ways
def test_a_full_dictionary_goes_on_learning(learn):
    learner = lssvm(0.1)
    data = lj.Transitions(**ROWS)
    value = learner.solve(learn(learner, data))
    assert value.status == lj.Status.DICTIONARY_FULL
    assert value.features.size == 64

    # It is ridge regression on the rows as the dictionary stood when each came.
    states = np.stack([ROWS["state"], ROWS["next_state"]], 1)
    joined = [(states == center).all(-1).any(-1).argmax() for center in dictionary(value)]
    assert max(joined) < 1500
    here, there = np.asarray(value.features(states)).swapaxes(0, 1)
    h = (here - 0.9 * ~ROWS["terminated"][:, None] * there) * (np.arange(2500)[:, None] >= joined)
    expected = np.linalg.solve(h.T @ h + 1e-3 * np.eye(64), h.T @ ROWS["reward"])
    np.testing.assert_allclose(value.weights, expected, atol=1e-8)


@both_ways
def test_a_repeated_state_is_never_admitted_twice(learn):
    path = np.random.default_rng(0).permutation(np.resize(POINTS, (2501, 2)))
    data = lj.Transitions(state=path[:-1], reward=ROWS["reward"], next_state=path[1:])
    learner = lssvm(0.5, novelty=0.0)
    centers = dictionary(learner.solve(learn(learner, data)).check())
    assert len(centers) == len(np.unique(centers, axis=0)) == len(POINTS)


@both_ways
def test_a_terminal_state_is_admitted_only_if_it_is_known(learn):
    def centers(last):
        state, next_state = np.zeros((2, 2500, 2))
        next_state[-1] = last
        ends = np.arange(2500) == 2499
        data = lj.Transitions(
            **ROWS | {"state": state, "next_state": next_state, "terminated": ends}
        )
        return dictionary(lssvm().solve(learn(lssvm(), data)).check()).tolist()

    assert centers(1.0) == [[0, 0], [1, 1]]
    assert centers(np.nan) == [[0, 0]]


@both_ways
@pytest.mark.parametrize("column", ["state", "next_state", "reward"])
def test_a_number_that_is_not_one_is_reported(learn, column):
    rows = ROWS | {column: ROWS[column].copy()}
    rows[column][1234] = np.nan
    value = lssvm().solve(learn(lssvm(), lj.Transitions(**rows)))
    assert value.status == lj.Status.NONFINITE
    assert np.isnan(value(POINTS)).all()


@pytest.mark.parametrize(
    ("setting", "wrong"),
    [
        ("lengthscale", -0.2),
        ("novelty", -0.1),
        ("novelty", 1.0),
        ("ridge", 0.0),
        ("forgetting", 1.1),
    ],
)
def test_a_wrong_setting_is_refused_or_under_jit_invalid(setting, wrong):
    with pytest.raises(ValueError, match=setting):
        lssvm(**{setting: wrong})
    marked = lssvm(**{setting: 0.123})
    learner = jax.tree.map(lambda leaf: np.float64(wrong) if leaf == 0.123 else leaf, marked)
    for learn in (row_by_row, in_blocks):
        assert learner.solve(learn(learner, lj.Transitions(**ROWS))).status == lj.Status.INVALID


def test_a_state_belongs_to_its_ridge_and_capacity():
    data = lj.Transitions(**ROWS)
    other = lssvm(ridge=0.1)
    assert other.solve(other.update(lssvm().init(data), data)).status == lj.Status.OK
    state = in_blocks(lssvm(), data)
    assert other.solve(state).status == lj.Status.INVALID
    assert lssvm().solve(other.update(state, data)).status == lj.Status.INVALID
    with pytest.raises(ValueError, match="made for capacity 64"):
        lssvm(capacity=32).update(state, data)


@both_ways
def test_a_state_belongs_to_its_kernel(learn):
    state = learn(lssvm(0.2), lj.Transitions(**ROWS))
    lssvm(0.2).solve(state).check()
    for lengthscale in 0.198, 0.22:
        with pytest.raises(ValueError, match="other features"):
            lssvm(lengthscale).solve(state)
    assert lssvm().solve(lssvm(0.5).init(POINTS)).status == lj.Status.NO_DATA


@pytest.mark.parametrize("setting", [{"capacity": 0}, {"capacity": 10**6}, {"admit_starts": "no"}])
def test_a_wrong_shape_setting_is_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        lssvm(**setting)


def test_a_ridge_that_the_sums_of_a_block_cannot_hold_is_singular_and_erases_nothing():
    def stay(at, rows):
        states = np.resize(at, rows + 1)
        return lj.Transitions(state=states[:-1], next_state=states[1:], reward=np.ones(rows))

    kernel, settings = lj.kernels.Gaussian(0.3), {"forgetting": 0.9, "forget_ridge": True}
    learner = lj.LSSVM(kernel, gamma=0.5, capacity=4, **settings)
    everywhere = stay([0.0, 0.5, 1.0], 99)
    state = learner.update(learner.init(everywhere), everywhere)
    state = learner.update(state, stay([1.0], 999))
    assert learner.solve(state).status == lj.Status.SINGULAR
    value = learner.solve(learner.update(state, everywhere)).check()
    np.testing.assert_allclose(value([0.0, 0.5, 1.0]), 2, rtol=1e-6)
