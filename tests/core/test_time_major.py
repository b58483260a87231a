import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES

TIME, ENVS = 12, 8
LEARNER = lj.LSTD(SINES, gamma=0.9, trace_decay=0.8, ridge=0.1)


def batch():
    rng = np.random.default_rng(0)
    path = rng.random((TIME + 1, ENVS, 2))
    fields = {
        "state": path[:-1],
        "reward": rng.normal(size=(TIME, ENVS)),
        "terminated": rng.random((TIME, ENVS)) < 0.1,
        "truncated": rng.random((TIME, ENVS)) < 0.1,
        "discount": rng.uniform(0.5, 1, (TIME, ENVS)),
        "action": rng.integers(3, size=(TIME, ENVS)),
    }
    return fields, path


def by_loop(fields, path, given):
    phi, matrix, vector = np.asarray(SINES(path))[..., :4], 0.1 * np.eye(4), 0
    for env in range(ENVS):
        trace = 0
        for t in range(TIME):
            ends, cut = fields["terminated"][t, env], fields["truncated"][t, env]
            gamma = 0.9 * fields["discount"][t, env] * (not ends)
            trace = trace + phi[t, env]
            if ends or given == "next_state" or not (cut or (t == TIME - 1 and not given)):
                matrix = matrix + np.outer(trace, phi[t, env] - gamma * phi[t + 1, env])
                vector = vector + trace * fields["reward"][t, env]
            trace = trace * gamma * 0.8 * (not cut)
    return np.linalg.solve(matrix, vector)


@pytest.mark.parametrize("given", ["next_state", "last_state", None])
def test_a_fit_equals_a_loop_over_each_environment(given):
    fields, path = batch()
    ending = {"next_state": path[1:], "last_state": path[-1]}
    arguments = fields | ({given: ending[given]} if given else {})
    data = lj.Transitions.from_time_major(**arguments)
    weights = LEARNER.fit(data).check().weights[:4]
    np.testing.assert_allclose(weights, by_loop(fields, path, given), rtol=0, atol=1e-10)
    np.testing.assert_array_equal(data.action[:TIME], fields["action"][:, 0])
    traced = jax.jit(lambda arguments: lj.Transitions.from_time_major(**arguments))(arguments)
    jax.tree.map(np.testing.assert_array_equal, traced, data)


def test_no_trace_crosses_a_dropped_step_or_runs_into_the_next_environment():
    """All states are equal, so only the flags can cut a trace."""
    zeros, truncated = np.zeros((4, 2)), np.zeros((4, 2), bool)
    truncated[1, 0] = True
    data = lj.Transitions.from_time_major(state=zeros, reward=zeros, truncated=truncated)
    assert data.weight.tolist() == [1, 0, 1, 0, 1, 1, 1, 0]
    assert data.truncated[data.weight > 0].tolist() == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros(TIME)}, r"reward must have shape \(time, envs\)"),
        ({"state": np.zeros((ENVS, TIME, 2))}, "state must begin with the shape"),
        ({"weight": np.ones(TIME * ENVS)}, "weight must begin with the shape"),
        ({"last_state": np.zeros(2)}, "last_state must have the shape of one time step"),
        ({"last_state": np.zeros((ENVS, 2)), "next_state": batch()[1][1:]}, "not both"),
        ({"discount": 1.5}, r"discount must lie in \[0, 1\]"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        lj.Transitions.from_time_major(**batch()[0] | change)


def test_short_batches_without_a_last_state_are_refused():
    zeros, terminated = np.zeros((3, 200)), np.random.default_rng(0).random((3, 200)) < 0.2

    def status(terminated, **ending):
        fields = {"state": zeros, "reward": zeros, "terminated": terminated} | ending
        data = lj.Transitions.from_time_major(**fields)
        return lj.LSTD(lj.features.Constant(), gamma=0.9).fit(data).status

    with pytest.raises(ValueError, match=r"seem to end too soon\. Give last_state"):
        status(terminated)
    assert jax.jit(status)(terminated) == lj.Status.INVALID
    assert jax.jit(status)(terminated, last_state=zeros[0]) == lj.Status.OK
    assert jax.jit(status)(np.indices((3, 200))[0] == 2) == lj.Status.OK


@pytest.mark.parametrize("run", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
def test_replace_revives_no_row_whose_successor_is_unknown(run):
    x = np.array([0, 0, 0, 1, 1, 1.0])[:, None]
    data = lj.Transitions.from_time_major(
        state=x, last_state=x[-1], reward=1 - x, truncated=np.arange(6)[:, None] == 2
    )
    heavier = run(lambda data: data.replace(weight=2.0))(data)
    assert heavier.weight.tolist() == [2, 2, 0, 2, 2, 2]
    value = lj.LSTD(lj.features.OneHot(2), gamma=0.9).fit(heavier).check()
    assert value([0.0]) == pytest.approx(10)
    assert data.replace(weight=2.0, next_state=x).weight.tolist() == [2] * 6


def test_replace_checks_as_the_constructor_does():
    data = lj.Transitions.from_time_major(**batch()[0])
    changed = data.replace(reward=np.arange(len(data)), discount=None)
    assert (changed.reward[5], changed.reward.dtype, changed.discount) == (5, np.float64, None)
    np.testing.assert_array_equal(changed.truncated, data.truncated)
    for fields, message in [
        ({"ratio": -1}, "ratio must lie in"),
        ({"reward": np.zeros(3)}, "state has 96 rows, but reward has 3"),
        ({"rewards": 0}, "no field rewards"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.replace(**fields)


def test_replace_gives_one_reward_to_every_transition():
    data = lj.Transitions.from_time_major(**batch()[0])
    for some in data, data[0]:
        for changed in some.replace(reward=2), jax.jit(lambda x, r: x.replace(reward=r))(some, 2):
            assert changed.reward.tolist() == [2] * len(some)
            assert changed.action.shape == some.action.shape


def test_shapes_with_an_axis_too_many_are_refused_with_a_remedy():
    fields, path = batch()
    with pytest.raises(ValueError, match=r"from_time_major; for several rewards, use jax.vmap"):
        lj.Transitions(**fields, next_state=path[1:])
    with pytest.raises(ValueError, match=r"\(12, 8, 5, 5\); flatten each observation"):
        lj.Transitions.from_time_major(**fields | {"state": np.zeros((TIME, ENVS, 5, 5))})
    several = jax.tree.map(lambda x: np.stack([x, x]), lj.Transitions.from_time_major(**fields))
    with pytest.raises(ValueError, match=r"use jax.vmap for a batch"):
        several.replace(weight=2)


def test_an_environment_that_ends_in_padding_ends_truncated():
    zeros, weight = np.zeros((3, 2)), np.array([[1, 1], [1, 0], [0, 0]])

    def build(weight):
        return lj.Transitions.from_time_major(
            state=zeros, reward=zeros, next_state=zeros, weight=weight
        )

    for data in build(weight), jax.jit(build)(weight):
        assert data.truncated[data.weight > 0].tolist() == [False, True, True]
