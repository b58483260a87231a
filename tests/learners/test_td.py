import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lstd_jax as lj
from lstd_jax.learners.gradient.base import GradientLearner

BOUNDS = ([0, 0], [1, 1])
ROWS = 300
TILES = lj.features.Tiles(BOUNDS, tiles=5, tilings=3)
MAPS = {
    "tiles": lambda: TILES,
    "masked": lambda: lj.features.ELM.sample(jax.random.key(0), BOUNDS, 4, capacity=6),
}
each_map = pytest.mark.parametrize("features", MAPS)


def wander(seed=0, dtype=np.float64):
    """A trajectory with terminations, truncations, jumps, ratios, weights and NaN padding."""
    rng = np.random.default_rng(seed)
    live = np.flatnonzero(rng.random(ROWS) > 0.1)
    path = rng.random((len(live) + 1, 2))
    state, next_state = np.full((2, ROWS, 2), np.nan)
    state[live], next_state[live] = path[:-1], path[1:]
    next_state[live[::97]] = 0.5
    terminated = rng.random(ROWS) < 0.01
    next_state[terminated] = np.nan
    weight = np.zeros(ROWS)
    weight[live] = rng.uniform(0.5, 1.5, len(live))
    return lj.Transitions(
        state=state.astype(dtype),
        next_state=next_state,
        reward=np.where(weight > 0, rng.normal(size=ROWS), np.nan),
        terminated=terminated,
        truncated=rng.random(ROWS) < 0.01,
        weight=weight,
        ratio=rng.uniform(0.8, 1.2, ROWS),
    )


def plain_td(features, data, gamma, trace_decay, step_size, start=0.0, momentum=0.0, fade=0.0):
    used = np.arange(features.capacity) < features.size
    here, there = (np.asarray(features(x)) * used for x in (data.state, data.next_state))
    data = jax.tree.map(np.asarray, data)
    w, z, velocity, position = start * used, 0.0, 0.0, None
    for seen, t in enumerate(np.flatnonzero(data.weight)):
        if not np.array_equal(position, data.state[t]):
            z = 0.0
        z = data.ratio[t] * (gamma * trace_decay * z + here[t])
        future = 0.0 if data.terminated[t] else gamma * there[t] @ w
        error = data.reward[t] + future - here[t] @ w
        velocity = momentum * velocity + data.weight[t] * error * z
        w = w + step_size * (1 - fade * seen) * velocity
        position = None if data.terminated[t] or data.truncated[t] else data.next_state[t]
    return w


@each_map
@pytest.mark.parametrize("trace_decay", [0.0, 0.5, 1.0])
def test_matches_a_plain_loop(features, trace_decay):
    # At λ = 1 the traces outlast the ring of the deferred updates several times over.
    features, data = MAPS[features](), wander()
    learner = lj.TD(
        features, gamma=0.99, step_size=0.01, trace_decay=trace_decay, initial_weights=0.3
    )
    expected = plain_td(features, data, 0.99, trace_decay, 0.01, start=0.3)
    np.testing.assert_allclose(learner.fit(data).check().weights, expected, atol=1e-12)


def test_an_optimizer_keeps_its_momentum_and_schedule_across_calls_and_ignores_padding():
    def heavy_ball(size):
        return optax.sgd(optax.linear_schedule(size, 0, 512), momentum=0.9)

    data = wander()
    learner = lj.TD(TILES, gamma=0.9, step_size=0.01, trace_decay=0.5, optimizer=heavy_ball)
    state = learner.update(learner.update(learner.init(data), data[:150]), data[150:])
    expected = plain_td(TILES, data, 0.9, 0.5, 0.01, momentum=0.9, fade=1 / 512)
    np.testing.assert_allclose(learner.solve(state).weights, expected, atol=1e-12)


@each_map
def test_pieces_equal_the_whole_and_padding_changes_nothing(features):
    data = wander()
    learner = lj.TD(MAPS[features](), gamma=0.9, step_size=0.05, trace_decay=0.9)
    state = learner.init(data)
    for start in range(0, ROWS, 50):
        state = learner.update(state, data[start : start + 50])
    np.testing.assert_allclose(learner.solve(state).weights, learner.fit(data).weights, atol=1e-13)

    padding = data[np.resize(np.flatnonzero(data.weight == 0), 50)]
    chex.assert_trees_all_equal(learner.update(learner.update(state, padding), data[:0]), state)

    points = jnp.array([[0.2, 0.7], [1.0, 0.0], [jnp.nan, 0.5]])
    np.testing.assert_allclose(learner.predict(state, points), learner.solve(state)(points))


@each_map
def test_each_run_has_its_own_status(features):
    data, features = wander(), MAPS[features]()
    fit = jax.vmap(lambda size: lj.TD(features, gamma=0.9, step_size=size).fit(data))
    values = jax.jit(fit)(jnp.array([0.05, 1e30, -1.0]))
    assert values.status.tolist() == [lj.Status.OK, lj.Status.NONFINITE, lj.Status.INVALID]
    np.testing.assert_allclose(values.weights[0], plain_td(features, data, 0.9, 0, 0.05))
    assert np.isnan(values.weights[1:]).all()


@pytest.mark.parametrize("optimizer", [optax.sgd, optax.adam])
def test_float32_stays_float32(optimizer):
    learner = lj.TD(TILES, gamma=0.9, step_size=0.01, trace_decay=0.5, optimizer=optimizer)
    single, double = learner.fit(wander(dtype=np.float32)), learner.fit(wander())
    assert single.weights.dtype == jnp.float32
    np.testing.assert_allclose(single.weights, double.weights, atol=1e-5)


def test_a_subclass_can_learn_a_second_vector():
    class Regression(GradientLearner):
        """The weights chase a second vector, which counts the features."""

        @property
        def _step_sizes(self):
            return self.step_size, 2.0

        def _directions(self, step, weights, counts):
            return counts - weights, step.features

    data = lj.Transitions(state=[1.0, 2.0, 4.0], reward=[0.0] * 3, next_state=[0.0] * 3)
    value = Regression(lambda x: x, gamma=0.5, step_size=1.0).fit(data)
    assert value.weights.tolist() == [2 * (1 + 2)]


def test_rows_learned_under_a_bad_setting_stay_invalid():
    sound, rows = lj.TD(TILES, gamma=0.9, step_size=0.1), wander()[:50]
    start = sound.init(rows)
    learn = jax.jit(lambda size: lj.TD(TILES, gamma=0.9, step_size=size).update(start, rows))
    statuses = [sound.solve(learn(size)).status for size in (0.1, -0.1)]
    assert statuses == [lj.Status.OK, lj.Status.INVALID]


def test_a_fit_to_no_rows_is_no_data():
    learner = lj.TD(TILES, gamma=0.9, step_size=0.1)
    for fit in learner.fit, jax.jit(learner.fit):
        value = fit(wander()[:20].replace(weight=0))
        assert value.status == lj.Status.NO_DATA
        assert np.isnan(value.weights).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_size": 0}, "step_size must lie in"),
        ({"trace_decay": 1.5}, "trace_decay must lie in"),
        ({"optimizer": optax.adam(0.1)}, "function of the step size"),
        ({"optimizer": optax.linear_schedule(1, 0, 9)}, "gives an optax transformation"),
        ({"step_size": optax.linear_schedule(1, 0, 9)}, "A schedule goes in optimizer"),
        ({"initial_weights": [1, 2]}, "one for each of 75 features"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lj.TD(TILES, **{"gamma": 0.9, "step_size": 0.1, **options})


def test_the_state_of_other_features_is_refused():
    other = lj.TD(lj.features.Tiles(BOUNDS, tiles=4, tilings=3), gamma=0.9, step_size=0.1)
    with pytest.raises(ValueError, match="made for 48 features"):
        lj.TD(TILES, gamma=0.9, step_size=0.1).update(other.init(wander()), wander())


def test_predict_takes_what_a_value_function_takes():
    td = lj.TD(TILES, gamma=0.9, step_size=0.1, initial_weights=np.arange(TILES.capacity))
    point = np.mean(TILES.bounds, 0)
    state = td.update(td.init([point]), lj.Transitions(state=point, next_state=point, reward=1))
    for observations in (point.tolist(), np.tile(point, (2, 3, 1))):
        expected = td.solve(state)(observations)
        np.testing.assert_allclose(td.predict(state, observations), expected, strict=True)
