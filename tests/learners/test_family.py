"""FPKF, the residual gradient, true online TD and emphatic TD, against their definitions."""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest

import lstd_jax as lj
from lstd_jax.sweeps.files.experiment import Experiment
from lstd_jax.sweeps.files.tables import Tables
from tests.learners.plain import SINES, USED, assert_weights
from tests.learners.test_td import ROWS, TILES, wander

GAMMA, START = 0.9, 0.3
NAMES = ["FPKF", "ResidualGradient", "TrueOnlineTD", "EmphaticTD"]


class Row(NamedTuple):
    here: np.ndarray
    there: np.ndarray
    discount: float
    reward: float
    weight: float
    ratio: float


@functools.cache
def walk():
    """`wander`, with discounts of its own and some ratios of 0."""
    data, random = wander(), np.random.default_rng(1)
    ratio = data.ratio * (random.random(ROWS) > 0.03)
    return data.replace(ratio=ratio, discount=random.uniform(0.8, 1, ROWS))


def stretches(features=SINES):
    """The weighted rows of `walk`, in a list for each unbroken stretch."""
    data, found, position = jax.device_get(walk()), [], None
    here, there = (
        np.asarray(features(x))[:, : features.size] for x in (data.state, data.next_state)
    )
    for t in np.flatnonzero(data.weight):
        if not np.array_equal(position, data.state[t]):
            found.append([])
        onward = (0 * here[t], 0) if data.terminated[t] else (there[t], GAMMA * data.discount[t])
        found[-1].append(Row(here[t], *onward, data.reward[t], data.weight[t], data.ratio[t]))
        position = None if data.terminated[t] or data.truncated[t] else data.next_state[t]
    return found


def error(row, weights):
    return row.reward + (row.discount * row.there - row.here) @ weights


def fit(learner, features=SINES, **settings):
    return learner(features, gamma=GAMMA, initial_weights=START, **settings).fit(walk())


def test_the_residual_gradient_descends_the_squared_td_error():
    weights = np.full(USED, START)
    for row in itertools.chain(*stretches()):
        # Central differences are exact on a quadratic.
        slope = [error(row, weights + e) ** 2 - error(row, weights - e) ** 2 for e in np.eye(USED)]
        weights = weights - 0.05 * row.weight * row.ratio * np.array(slope) / 4
    assert_weights(fit(lj.ResidualGradient, step_size=0.05), weights, 1e-12)


def online_lambda_return(features, step_size, trace_decay):
    """At each step, learn the stretch again from its start, towards the returns known by then."""
    weights = np.full(features.size, START)
    for rows in stretches(features):
        history = [weights]
        for horizon in range(1, len(rows) + 1):
            returns = np.zeros(horizon)
            for t in reversed(range(horizon)):
                onward = rows[t].there @ history[t]
                if t + 1 < horizon:
                    onward += trace_decay * rows[t + 1].ratio * (returns[t + 1] - onward)
                returns[t] = rows[t].reward + rows[t].discount * onward
            weights = history[0]
            for row, target in zip(rows[:horizon], returns, strict=True):
                size = step_size * row.weight * row.ratio
                weights = weights + size * (target - row.here @ weights) * row.here
            history.append(weights)
    return weights


@pytest.mark.parametrize("features", [SINES, TILES], ids=["dense", "tiles"])
@pytest.mark.parametrize("trace_decay", [0.0, 0.7, 1.0])
def test_true_online_td_is_the_online_lambda_return(features, trace_decay):
    value = fit(lj.TrueOnlineTD, features, step_size=0.2, trace_decay=trace_decay).check()
    expected = online_lambda_return(features, 0.2, trace_decay)
    np.testing.assert_allclose(value.weights[: features.size], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("trace_decay", [0.0, 0.7])
def test_emphatic_td_matches_a_plain_loop(trace_decay):
    weights = np.full(USED, START)
    for rows in stretches():
        follow_on = trace = discount = ratio = 0
        for row in rows:
            follow_on = discount * ratio * follow_on + 1
            emphasis = trace_decay + (1 - trace_decay) * follow_on
            trace = row.ratio * (discount * trace_decay * trace + emphasis * row.here)
            weights = weights + 0.01 * row.weight * error(row, weights) * trace
            discount, ratio = row.discount, row.ratio
    assert_weights(fit(lj.EmphaticTD, step_size=0.01, trace_decay=trace_decay), weights, 1e-12)


@pytest.mark.parametrize(("trace_decay", "step_size"), [(0.0, 1.0), (0.7, 2.0)])
def test_fpkf_judges_each_state_of_a_trace_by_the_weights_that_it_met(trace_decay, step_size):
    gram, weights = 0.5 * np.eye(USED), np.full(USED, START)
    for rows in stretches():
        visits = []
        for row in rows:
            visits = [(row.ratio * z, then) for z, then in [*visits, (row.here, weights)]]
            gram = gram + row.weight * np.outer(row.here, row.here)
            errors = sum(z * error(row, then) for z, then in visits)
            weights = weights + step_size * row.weight * np.linalg.solve(gram, errors)
            visits = [(row.discount * trace_decay * z, then) for z, then in visits]
    value = fit(lj.FPKF, step_size=step_size, trace_decay=trace_decay, ridge=0.5)
    assert_weights(value, weights, 1e-10)


@pytest.mark.parametrize("step_size", [1.0, 10.0, 100.0])
def test_the_default_start_of_fpkf_ignores_units_and_does_not_overshoot(step_size):
    path = np.random.default_rng(0).random(201)

    def errors(scale):
        data = lj.Transitions(
            state=scale * path[:-1], reward=path[:-1], next_state=scale * path[1:]
        )
        learner = lj.FPKF(affine, gamma=0, step_size=step_size)
        return lj.learning_curve(
            learner, data, lambda value: abs(value(scale * path) - path).max(), at=[3, 10, 30, 200]
        )

    found = jax.jit(jax.vmap(errors))(np.array([1, 1e4]))
    np.testing.assert_allclose(found[0], found[1], atol=1e-8)
    assert found.max() < 1
    assert found[0, -1] < 0.01


def affine(x):
    return jax.numpy.append(1, x)


def test_fpkf_flags_a_ridge_that_rounding_swamps():
    data = wander(dtype=np.float32)
    fits = jax.vmap(lambda ridge: lj.FPKF(SINES, gamma=0.9, step_size=1, ridge=ridge).fit(data))
    statuses = fits(np.array([1, 1e-30, -1])).status
    assert statuses.tolist() == [lj.Status.OK, lj.Status.SINGULAR, lj.Status.INVALID]


@pytest.mark.parametrize(
    ("learner", "setting"),
    [(lj.ResidualGradient, {"trace_decay": 0.5}), (lj.TrueOnlineTD, {"optimizer": optax.adam})],
)
def test_a_setting_that_cannot_be_honoured_is_refused(learner, setting):
    with pytest.raises(TypeError, match=next(iter(setting))):
        learner(SINES, gamma=0.9, step_size=0.1, **setting)


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_learner_carries_on_in_the_middle_of_a_trace(name, tmp_path):
    traces = {} if name == "ResidualGradient" else {"trace_decay": 0.7}
    learner = getattr(lj, name)(SINES, gamma=GAMMA, step_size=0.05, **traces)
    lj.save(tmp_path / "run.npz", (learner, learner.update(learner.init(walk()), walk()[:150])))
    loaded, state = lj.load(tmp_path / "run.npz")
    found = loaded.solve(loaded.update(state, walk()[150:])).check()
    np.testing.assert_allclose(found.weights, learner.fit(walk()).weights, atol=1e-13)


@pytest.mark.slow
def test_a_sweep_file_can_name_them_and_their_tasks(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'seeds = 2\n[env]\nname = "Collision"\n[features]\nname = "task"\n[learner]\n'
        f"name = {NAMES}\ngamma = 0.9\nstep_size = [0.0001, 0.002]\n[rollout]\nsteps = 1000"
    )
    runs = Experiment(Tables.read(tmp_path / "sweep.toml")).sweep(progress=False)
    assert runs.mae.size == 16
    assert not runs.status.any()
    assert (runs.mae.diff("step_size") < 0).all()


def test_the_state_of_another_kind_of_gradient_learner_is_refused():
    kinds = lj.TD, lj.TrueOnlineTD, lj.EmphaticTD
    td, true_online, emphatic = (kind(SINES, gamma=GAMMA, step_size=0.1) for kind in kinds)
    for learner, other in [(true_online, td), (emphatic, true_online), (td, emphatic)]:
        with pytest.raises(ValueError, match="state must come from this learner"):
            learner.update(other.init(walk()), walk())
