"""Data out of time order are refused, or are `INVALID`, by everything that reads along episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.core.episodes import Path
from lstd_jax.core.order import is_shuffled

FEATURES, KEY = lj.features.Polynomial(([0], [1]), 1), jax.random.key(0)
OK, INVALID = lj.Status.OK, lj.Status.INVALID


def lanes(seed, time, envs, states=None, *, interleaved=False):
    """Paths with no flags, end to end or as a plain reshape of `(time, envs)` leaves them."""
    random = np.random.default_rng(seed)
    path = random.random((time + 1, envs))
    path = path if states is None else np.floor(path * states) / states
    state, next_state = (x.ravel("C" if interleaved else "F") for x in (path[:-1], path[1:]))
    return lj.Transitions(state=state, next_state=next_state, reward=state + next_state)


def traces(trace_decay=0.5):
    return lj.LSTD(FEATURES, gamma=0.9, trace_decay=trace_decay)


def fitted(learner):
    return lambda data: learner.fit(data).weights


def weights(value):
    return value.weights


USES = {
    "LSTD": fitted(traces()),
    "emphatic LSTD": fitted(lj.LSTD(FEATURES, gamma=0.9, emphatic=True)),
    "TD": fitted(lj.TD(FEATURES, gamma=0.9, trace_decay=0.5, step_size=0.01)),
    "EmphaticTD": fitted(lj.EmphaticTD(FEATURES, gamma=0.9, step_size=0.01)),
    "RecursiveLSTD": fitted(lj.RecursiveLSTD(FEATURES, gamma=0.9, trace_decay=0.5)),
    "LARSTD": fitted(lj.LARSTD(FEATURES, gamma=0.9, trace_decay=0.5, penalty=1e-3)),
    "GPTD": fitted(lj.GPTD(FEATURES, gamma=0.9, noise=1)),
    "KTD": fitted(lj.KTD(FEATURES, gamma=0.9, noise=1, drift=0.01)),
    "average_reward": lambda data: lj.average_reward(FEATURES, data, trace_decay=0.5).gain,
    "score": lambda data: lj.score(jnp.sum, data, gamma=0.9),
    "cross_validate's score": lambda data: lj.cross_validate(traces(0), data),
    "cross_validate's learner": lambda data: lj.cross_validate(traces(), data, trace_decay=0),
    "bootstrap": lambda data: lj.bootstrap(KEY, traces(), data, weights, resamples=3),
    "learning_curve": lambda data: lj.learning_curve(traces(), data, weights, at=range(8, 97, 8)),
    "tune_features": lambda data: (
        lj.tune_features(
            lj.LSTD(lj.features.RBF.grid(([0], [1]), 2), gamma=0.9), data, data, steps=1
        ).losses
    ),
    "importance_sampling": lambda data: lj.ope.importance_sampling(data, gamma=0.5).value,
}
QUICK = "LSTD", "TD", "score", "learning_curve"


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in USES]
)
def test_results_are_equal_eagerly_and_traced_or_else_refused_and_nan(name):
    use, ordered, interleaved = USES[name], lanes(0, 8, 12), lanes(0, 8, 12, interleaved=True)
    with pytest.raises(ValueError, match=r"not in time order.*from_time_major"):
        use(interleaved)
    both = jax.tree.map(lambda *x: jnp.stack(x), ordered, interleaved)
    good, bad = jax.jit(jax.vmap(use))(both)
    np.testing.assert_allclose(good, use(ordered), rtol=1e-6, equal_nan=False)
    assert np.isnan(bad).all()


def test_time_major_data_do_not_turn_lambda_off_under_jit_or_in_a_sweep():
    """0 → 1 → end pays 1, 2 → end pays 0, and 1 and 2 look alike. V(0) is 0.5 at λ = 0."""
    rows = np.tile([[0, 1, 0, 0], [1, 3, 1, 1], [2, 3, 0, 1]], (64, 1))
    data = lj.Transitions(
        state=rows[:, 0], next_state=rows[:, 1], reward=rows[:, 2], terminated=rows[:, 3]
    )
    interleaved = data[np.arange(192).reshape(64, 3).T.ravel()]

    def aliased(x):
        return jnp.append(x == 0, x > 0).astype(x.dtype)

    def fit(data, trace_decay=1.0):
        value = lj.LSTD(aliased, gamma=1, trace_decay=trace_decay).fit(data)
        return {"value": value([0.0]), "status": value.status}

    assert jax.jit(fit)(interleaved)["status"] == INVALID
    assert jax.jit(fit)(data) == {"value": pytest.approx(1), "status": OK}
    with pytest.warns(RuntimeWarning, match="INVALID"):
        swept = lj.sweep(
            lambda key, trace_decay: fit(interleaved, trace_decay),
            seeds=1,
            grid={"trace_decay": [0.0, 1.0]},
            progress=False,
        )
    assert swept.status.values.ravel().tolist() == [OK, INVALID]
    assert swept.value.values.ravel()[0] == pytest.approx(0.5)


@pytest.mark.parametrize("states", [None, 2, 5])
@pytest.mark.parametrize("time", [2, 3, 64])
def test_short_episodes_and_few_states_are_told_from_a_shuffle(states, time):
    check = jax.jit(lambda data: is_shuffled(Path.of(data)))
    for seed in range(20):
        random, data = np.random.default_rng(seed), lanes(seed, time, 768 // time, states)
        masked = data.replace(weight=random.random(768) < random.uniform(0.05, 1))
        shuffled = data[random.permutation(768)]
        for rows, expected in [
            (data, False),
            (masked, False),
            (shuffled, True),
            (lanes(seed, time, 768 // time, states, interleaved=True), True),
            (shuffled.replace(truncated=True), False),
        ]:
            assert is_shuffled(Path.of(rows)) == check(rows) == expected


def test_one_step_of_a_vector_environment_is_refused():
    step, learner = lanes(0, 1, 8), traces()
    state = learner.init(step)
    with pytest.raises(ValueError, match="not in time order"):
        learner.update(state, step)
    assert learner.solve(jax.jit(learner.update)(state, step)).status == INVALID
    assert learner.fit(step.replace(truncated=True)).status == OK


def test_a_shuffle_is_found_in_a_buffer_that_is_mostly_padding():
    data = lanes(0, 8, 2000, interleaved=True)
    path = Path.of(data.replace(weight=np.arange(16_000) < 50))
    assert is_shuffled(path)
    assert jax.jit(is_shuffled)(path)


def test_a_part_of_honest_data_is_not_judged_by_itself():
    """A fifth of the rows are episodes of one step, and they fill one fold and one piece."""
    parts = lanes(0, 20, 20), lanes(1, 1, 100)
    data = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    assert np.isfinite(lj.cross_validate(traces(), data, folds=3)).all()
    assert np.isfinite(lj.learning_curve(traces(), data, weights, at=[400, 450, 500])).all()
