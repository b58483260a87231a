"""The search for features, and the least squares on a whole log beneath it."""

import numpy as np
import pytest
from scipy import sparse

import lstd_jax as lj
from lstd_jax.selection import design, search
from lstd_jax.selection.design import Design, Encoded, Regression
from lstd_jax.selection.families import smooth_families
from lstd_jax.selection.steps import Steps
from lstd_jax.selection.thresholds import thresholds


def wandering(rows=300, seed=0):
    random = np.random.default_rng(seed)
    terminated, truncated = random.random((2, rows)) < 0.03
    ends, state = terminated | truncated | (np.arange(rows) == rows - 1), random.random((rows, 2))
    discount = random.uniform(0.5, 1, rows) * ~terminated
    after = np.where(ends[:, None], random.random((rows, 2)), np.roll(state, -1, axis=0))
    reward = state[:, 0] + random.normal(size=rows)
    return Steps(state, after, reward, discount, np.roll(ends, 1), ends)


def test_returns_and_carried_sums_against_loops():
    steps, (tail, factor) = wandering(), np.random.default_rng(1).random((2, 300))
    returns, carried = np.zeros(301), np.zeros(300)
    for row in reversed(range(300)):
        ahead = tail[row] if steps.ends[row] else returns[row + 1]
        returns[row] = steps.reward[row] + steps.discount[row] * ahead
    for row in range(300):
        carried[row] = tail[row] + (not steps.first[row]) * factor[row] * carried[row - 1]
    np.testing.assert_allclose(steps.completed(tail), returns[:-1])
    np.testing.assert_allclose(search.lambda_returns(steps, tail, 1), returns[:-1])
    np.testing.assert_allclose(steps.carried(tail, factor), carried)


@pytest.mark.parametrize("kept", [0, 10**6], ids=["encoded again", "kept"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_design_acts_as_its_matrix(form, kept, monkeypatch):
    monkeypatch.setattr(design, "_BLOCK", 16)
    monkeypatch.setattr(design, "_MOST_KEPT", kept)
    random = np.random.default_rng(0)
    phi, onward = random.normal(size=(2, 70, 4))
    taken, policy = np.eye(3)[random.integers(3, size=70)], random.dirichlet(np.ones(3), 70)
    policy[::2] = taken[1::2]
    here, there = (Design(Encoded(form, x), y) for x, y in [(phi, taken), (onward, policy)])
    xi, later = (
        np.einsum("na,nm->nam", y, x).reshape(70, 12) for x, y in [(phi, taken), (onward, policy)]
    )
    weight, weights, columns = random.random(70), random.random((12, 2)), random.random((70, 2))
    np.testing.assert_allclose(there @ weights, later @ weights)
    np.testing.assert_allclose(there.inner(columns), later.T @ columns)
    np.testing.assert_allclose(design.dense(here.cross(weight, there)), (xi.T * weight) @ later)

    regression, hat = (
        Regression(here, weight, 1e-14),
        np.linalg.solve((xi.T * weight) @ xi, xi.T * weight),
    )
    np.testing.assert_allclose(regression.fit(columns), hat @ columns)
    np.testing.assert_allclose(regression.spread(weights), hat.T @ weights)
    if form is np.asarray:
        np.testing.assert_allclose(regression.leverage, np.diag(xi @ hat))


@pytest.mark.parametrize("lengths", [[7] * 50, [1000], [1] * 4, [10**5] * 3, [500, 3, 3]])
def test_held_out_rows_are_whole_pieces(lengths):
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    piece = search.pieces(first)
    fitted, held = search.split(piece, np.random.default_rng(0))
    assert not set(piece[fitted]) & set(piece[held])
    assert min(len(set(piece[fitted])), len(set(piece[held]))) >= 2
    assert 0.95 <= (len(fitted) + len(held)) / min(len(first), search.SEARCH_ROWS) <= 1
    assert (np.diff(piece, prepend=-1)[first] == 1).all()


def test_the_error_of_choosing_is_not_flattered_by_luck():
    squares = np.random.default_rng(0).normal(size=(100, 2000)) ** 2
    assert squares.mean(0).min() < 0.65
    assert search.errors_of_choosing(squares).mean() > 0.65


@pytest.mark.parametrize("which", [1, -2], ids=["ELM", "RBF"])
def test_a_candidates_error_is_that_of_lstd_on_the_features_that_the_user_gets(which):
    steps = wandering(2000)
    family, goal = smooth_families(steps.state, np.random.default_rng(0))[which], steps.observed
    table = search.search([family], steps, goal, np.random.default_rng(1)).table
    fitted, held = search.split(search.pieces(steps.first), np.random.default_rng(1))
    columns = ("state", "next_state", "reward", "discount")
    data = lj.Transitions(**{name: getattr(steps, name)[fitted] for name in columns})
    value = lj.LSTD(family.exported(np.zeros(8)).features, gamma=1).fit(data).check()
    ours = table.query("size == 8 and trace_decay == 0 and ridge_per_row == 1e-10")
    error = np.sqrt(np.mean((value(steps.state[held]) - goal[held]) ** 2))
    assert ours["held_out_rmse"].item() == pytest.approx(error, rel=1e-5)


def test_thresholds_are_found_where_they_are_and_only_there():
    random = np.random.default_rng(0)
    states, noise = random.random((5000, 6)), random.normal(size=(5000, 1))
    smooth = np.column_stack([np.ones(5000), states, states**2])
    outputs = 3 * states[:, :1] ** 2 + 0.3 * noise
    assert thresholds(states, smooth, outputs) == []
    ((dimension, at),) = thresholds(states, smooth, outputs + (states[:, 4:5] > 0.3))
    assert (dimension, at) == (4, pytest.approx(0.3, abs=0.002))
