import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.core.episodes import Boundaries, Path, stretch_length

TABLE = lj.features.OneHot(5)


def chains(masked):
    """Episodes 0 → 1 → 2 → 3 → end, whose first step pays 10. `masked` gets each row's state."""
    state = np.tile(np.arange(4.0), 100)
    return lj.Transitions(
        state=state,
        next_state=state + 1,
        reward=10.0 * (state == 0),
        terminated=state == 3,
        action=np.zeros(400, int),
        weight=~masked(state),
    )


def estimates(data):
    q = lj.ope.lstdq(TABLE, data, lj.policies.Uniform(1), gamma=1.0, num_actions=1)
    sampled = lj.ope.importance_sampling(data, gamma=1.0)
    return lj.ope.direct(q, data), lj.ope.doubly_robust(q, data), sampled


@pytest.mark.parametrize("seed", range(10))
def test_boundaries_are_those_of_the_episodes_that_made_the_rows(seed):
    """Episodes end in each of four ways, have masked steps, and lie among NaN padding."""
    random = np.random.default_rng(seed)
    lengths = random.multinomial(60, np.ones(40) / 40) + 1
    episode, (state, elsewhere) = np.repeat(np.arange(40), lengths), random.random((2, 100))
    start, end = np.diff(episode, prepend=-1) > 0, np.diff(episode, append=40) > 0
    way, live = random.integers(4, size=100), random.random(100) < 0.7
    columns = {
        "state": state,
        "next_state": np.where(end, elsewhere, np.roll(state, -1)),
        "reward": state,
        "terminated": end & (way == 0),
        "truncated": end & (way == 1),
        "discount": np.where(end & (way == 2), 0, 0.5),
        "weight": live * 1.0,
    }
    places = random.choice(np.flatnonzero(start), 20)
    columns = {
        name: np.insert(x, places, 0 if name == "weight" or x.dtype == bool else np.nan)
        for name, x in columns.items()
    }
    data = lj.Transitions(**columns)
    counted = np.asarray(data.weight) > 0
    for found in Boundaries.of(Path.of(data)), jax.jit(lambda x: Boundaries.of(Path.of(x)))(data):
        assert not np.array(found)[:, ~counted].any()
        np.testing.assert_array_equal(found.starts[counted], start[live])
        np.testing.assert_array_equal(found.first[counted], np.diff(episode[live], prepend=-1) > 0)
        np.testing.assert_array_equal(found.continues[counted], (np.roll(live, 1) & ~start)[live])


@pytest.mark.parametrize("step", [0, 1])
def test_a_masked_row_starts_no_episode(step):
    data = chains(lambda state: (state == step) & (np.arange(400) % 8 < 4))
    assert data.num_episodes == 100
    for found in estimates(data):
        assert found.check().value == pytest.approx(10)


def test_evaluate_takes_masks_and_discounts_as_the_estimators_do():
    data = chains(lambda state: state == np.arange(400) // 4 % 3)
    data = data.replace(terminated=False, discount=~data.terminated, action=None)
    found = lj.evaluate(data, gamma=1.0, features=TABLE)
    assert found.start_value == pytest.approx(10, abs=1e-3)


def test_episodes_whose_starts_are_all_masked_are_refused():
    data = chains(lambda state: state == 0)

    def estimate(data):
        return lj.ope.importance_sampling(data, gamma=1.0)

    for refusing in estimate, lambda data: lj.evaluate(data, gamma=1.0):
        with pytest.raises(ValueError, match="first transition of every episode has weight 0"):
            refusing(data)
    assert jax.jit(estimate)(data).status == lj.Status.INVALID
    assert estimate(data[data.weight > 0]).check().value == 0


def test_neither_a_step_that_only_resets_nor_padding_of_zeros_hides_a_start():
    rows = np.array([[0, 1, 1, 1], [1, 0, 0, 0], [0, 2, 1, 1], [0, 0, 0, 0], [0, 1, 1, 1]]).T
    data = lj.Transitions(
        state=rows[0], next_state=rows[1], reward=rows[0], terminated=rows[2], weight=rows[3]
    )
    assert Boundaries.of(Path.of(data)).starts.tolist() == [True, False, True, False, True]


def test_a_discount_of_zero_ends_an_episode():
    x = (np.arange(201.0)[:, None] + np.arange(64)) % 2
    data = lj.Transitions.from_time_major(
        state=x[:-1], last_state=x[-1], reward=1 - x[:-1], discount=1 - x[:-1]
    )
    found = lj.ope.importance_sampling(data, gamma=0.9).check()
    assert (found.value, data.num_episodes) == (pytest.approx(6400 / 6432), 6432)


@pytest.mark.parametrize(
    "learner", [lj.LSTD(TABLE, gamma=1), lj.LSSVM(lj.kernels.Gaussian(0.1), gamma=1, ridge=1e-9)]
)
def test_a_row_with_a_discount_of_zero_needs_no_successor(learner):
    data = lj.Transitions.from_time_major(state=[[0], [1]], reward=[[1], [2]], discount=[[1], [0]])
    np.testing.assert_allclose(learner.fit(data).check()([[0], [1]]), [3, 2], rtol=1e-5)


@pytest.mark.parametrize("way_in", [lj.Transitions, lambda **x: lj.read_transitions(x)])
@pytest.mark.parametrize("seed", range(3))
def test_a_reordering_that_is_undone_changes_nothing(way_in, seed):
    random = np.random.default_rng(seed)
    path, (terminated, jumps) = random.random(201), random.random((2, 200)) < 0.1
    rows = {"state": path[:-1], "next_state": path[1:] + jumps, "reward": random.normal(size=200)}
    rows["terminated"] = terminated
    order = random.permutation(200)
    restored = way_in(**{name: x[order] for name, x in rows.items()})[np.argsort(order)]
    jax.tree.map(np.testing.assert_array_equal, restored, lj.Transitions(**rows))
    assert restored.num_episodes == (terminated | jumps)[:-1].sum() + terminated[-1]


def test_a_resample_joins_no_episodes_whose_states_happen_to_meet():
    """Episodes 0 → 1 → 2 take turns with 3 → 4 → 0, and with 2 → 2 → 2, which pays."""
    state, next_state = np.tile([[0, 1, 3, 4, 2, 2], [1, 2, 4, 0, 2, 2]], 10)
    data = lj.Transitions(state=state, next_state=next_state, reward=state == 2)
    learner = lj.LSTD(lj.features.Constant(), gamma=0.5, trace_decay=1)

    def resampled(data):
        return lj.bootstrap(jax.random.key(0), learner, data, lambda v: v.weights, resamples=5)

    flagged = data.replace(truncated=np.arange(60) % 2)
    np.testing.assert_array_equal(resampled(data), resampled(flagged))


def test_episodes_are_counted_in_a_batch_and_in_no_rows():
    data = chains(lambda state: state < 0)
    assert jax.tree.map(lambda x: jnp.stack([x[:8], x[2:10]]), data).num_episodes.tolist() == [2, 2]
    assert data[:0].num_episodes == data.replace(weight=0).num_episodes == 0


@pytest.mark.parametrize(
    ("rows", "gamma", "length"),
    [(10_000, 0, 100), (10_000, 0.99, 500), (10_000, 1, 1250), (3, 0, 1)],
)
def test_a_stretch_is_five_horizons_or_the_root_of_the_rows_but_at_most_a_share(
    rows, gamma, length
):
    assert stretch_length(rows, 8, gamma) == jax.jit(stretch_length)(rows, 8, gamma) == length
