"""Learning curves against a separate fit to each prefix of the rows."""

import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.test_lstd import POINTS, TILES, awkward_rows

DATA = lj.Transitions(**awkward_rows(rows=300))
LEARNERS = {
    "traces": lj.LSTD(TILES, gamma=0.9, trace_decay=0.7, ridge=0.1, forgetting=0.99),
    "dictionary": lj.LSSVM(lj.kernels.Gaussian(0.3), gamma=0.9, forgetting=0.99, capacity=32),
}


def measure(value):
    return {"values": value(POINTS), "status": value.status}


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_each_point_is_the_fit_to_that_many_rows(learner):
    at = [300, 0, 7, 8, 140, 7]
    curve = lj.learning_curve(learner, DATA, measure, at=at)
    assert curve["status"].tolist() == [0, lj.Status.NO_DATA, 0, 0, 0, 0]
    for rows, values in zip(at, np.asarray(curve["values"]), strict=True):
        prefix = awkward_rows(rows=300)
        prefix["weight"][rows:] = 0
        expected = learner.fit(lj.Transitions(**prefix))(POINTS)
        np.testing.assert_allclose(values, expected, atol=1e-9)


def test_the_program_does_not_grow_with_the_counts():
    def length(at):
        trace = jax.make_jaxpr(lambda: lj.learning_curve(LEARNERS["traces"], DATA, measure, at=at))
        return len(trace().eqns)

    assert length([10, 300]) == length(np.unique(np.geomspace(1, 300, 40).round()))


@pytest.mark.parametrize("at", [[301], [-1], [2.5], [np.nan], [], 10, [[1, 2]], [True]])
def test_counts_that_are_not_counts_of_these_rows_are_refused(at):
    with pytest.raises(ValueError, match="at must"):
        lj.learning_curve(LEARNERS["traces"], DATA, measure, at=at)


def test_traced_counts_are_refused():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda at: lj.learning_curve(LEARNERS["traces"], DATA, measure, at=at))(np.ones(2))


@pytest.mark.parametrize(
    "learner",
    [
        lj.TD(lj.features.Constant(), gamma=0.9, step_size=0.1, initial_weights=[3.0]),
        lj.TD(lj.features.OneHot(2), gamma=0.9, step_size=0.1, initial_weights=3),
        lj.TDRC(lj.features.OneHot(2), gamma=0.9, step_size=0.1, initial_weights=3),
        lj.LSPE(lj.features.OneHot(2), gamma=0.9, initial_weights=3),
        lj.FPKF(lj.features.OneHot(2), gamma=0.9, step_size=1, initial_weights=3),
    ],
    ids=["TD", "TD on a table", "TDRC", "LSPE", "FPKF"],
)
def test_a_curve_starts_at_the_initial_weights(learner):
    data = lj.Transitions(state=[0, 1], reward=[0, 1], next_state=[1, 0])
    values, status = lj.learning_curve(learner, data, lambda v: (v([0.0]), v.status), at=[0, 2])
    assert (values[0], status.tolist()) == (pytest.approx(3), [0, 0])
    assert learner.predict(learner.init(data), [0.0]) == pytest.approx(3)
