import jax
import numpy as np
import pytest

import lstd_jax as lj

pytestmark = pytest.mark.usefixtures("float32")

RANDOM, STEPS = np.random.default_rng(0), np.arange(3000)
LOST = {
    "timestamps": 1.8e9 + STEPS % 100,
    "fractions of a second": 1.8e9 + RANDOM.random(3000) * 1000,
    "and a 0 for a missing one": np.where(STEPS == 7, 0, 1.8e9 + 0.37 * STEPS),
    "nanoseconds": 1_800_000_000 * 10**9 + STEPS,
    "ids": 2**24 + STEPS,
    "int32 ids": np.int32(2**24 + STEPS),
    "two rare ids": np.where(np.isin(STEPS, [1001, 1002]), 2**24 + STEPS % 2, STEPS % 7),
    "a small ripple": 1 + 1e-7 * RANDOM.normal(size=3000),
}
KEPT = {
    "a million draws": RANDOM.random(10**6),
    "a large scale": 1e9 * RANDOM.normal(size=10**6),
    "temperatures": 300 + RANDOM.normal(size=10**6),
    "a constant": np.full(3000, 1.8e9 + 1),
    "a constant but for rounding": np.sin(STEPS) ** 2 + np.cos(STEPS) ** 2,
    "a few rows at rest": np.pi + 1e-9 * np.arange(4),
    "a decay": 1 + 0.9**STEPS,
    "ids that stay apart": 1_000_003 * STEPS,
}


def log(states):
    return {"obs": states, "reward": STEPS % 3, "terminated": STEPS[-1] == STEPS}


WAYS_IN = {
    "constructor": lambda x: lj.Transitions(state=x[:-1], next_state=x[1:], reward=0.0 * x[1:]),
    "time-major": lambda x: lj.Transitions.from_time_major(state=x[:, None], reward=0 * x[:, None]),
    "reader": lambda x: lj.read_transitions(log(x)),
    "evaluate": lambda x: lj.evaluate(log(x), gamma=0.9),
}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("name", LOST)
def test_states_that_would_merge_are_refused(name, way_in):
    with pytest.raises(ValueError, match=r"Subtract the offset.*jax_enable_x64"):
        WAYS_IN[way_in](LOST[name])


def test_replace_refuses_them_too():
    with pytest.raises(ValueError, match="as float32 would lose differences"):
        WAYS_IN["constructor"](STEPS).replace(next_state=LOST["ids"][1:])


@pytest.mark.parametrize("name", KEPT)
def test_harmless_rounding_goes_through(name):
    data = WAYS_IN["constructor"](KEPT[name])
    np.testing.assert_array_equal(data.state[:, 0], np.float32(KEPT[name][:-1]))


def test_either_remedy_gives_the_values_of_timestamps():
    def values(offset):
        t = offset + STEPS % 100
        data = lj.Transitions(state=t, next_state=t + 1, reward=0 * t + 1, terminated=t == t.max())
        value = lj.LSTD(lj.features.Polynomial(([offset], [offset + 100]), 1), gamma=1).fit(data)
        return value(offset + np.array([[0.0], [50], [99]]))

    np.testing.assert_allclose(values(0.0), [100, 50, 1], atol=1e-2)
    with jax.enable_x64(True):
        np.testing.assert_allclose(values(1.8e9), [100, 50, 1], atol=1e-2)


def test_padding_and_terminal_states_neither_hide_a_loss_nor_make_one():
    times, padding = LOST["fractions of a second"], STEPS % 10 == 0
    hidden = np.where(padding, 0, times)
    with pytest.raises(ValueError, match="dimension 0"):
        lj.Transitions(state=hidden, next_state=hidden, reward=STEPS, weight=~padding)
    filled = np.where(padding, 2**24 + STEPS // 10, STEPS)
    lj.Transitions(state=STEPS, next_state=filled, reward=STEPS, terminated=padding)
    lj.Transitions(state=filled, next_state=filled, reward=STEPS, weight=~padding)


@pytest.mark.parametrize("action", [2**32 + STEPS % 2, -(2**31) - STEPS, LOST["timestamps"]])
def test_actions_that_would_wrap_around_or_merge_are_refused(action):
    with pytest.raises(ValueError, match="action runs from"):
        lj.Transitions(state=STEPS, next_state=STEPS, reward=STEPS, action=action)


def test_whole_states_follow_float32_rewards_even_where_float64_is_on():
    ids = LOST["ids"]
    with jax.enable_x64(True), pytest.raises(ValueError, match="rewards as float64"):
        lj.Transitions(state=ids, next_state=ids, reward=np.float32(STEPS))


def test_the_reader_refuses_ids_that_even_float64_would_merge():
    with jax.enable_x64(True), pytest.raises(ValueError, match="as float64 would lose"):
        lj.read_transitions(log(2**60 + STEPS % 50))


def test_traced_ids_that_float32_cannot_hold_are_not_ok():
    @jax.jit
    def status(ids):
        data = lj.Transitions(state=ids, next_state=ids, reward=STEPS, terminated=True)
        return lj.LSTD(lj.features.Constant(), gamma=0.9).fit(data).status

    assert [status(STEPS), status(LOST["int32 ids"])] == [lj.Status.OK, lj.Status.NONFINITE]
