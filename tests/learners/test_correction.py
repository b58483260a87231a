"""GTD2, TDC and TDRC."""

import jax
import numpy as np
import pytest

import lstd_jax as lj
from tests.learners.plain import SINES, USED, assert_weights, terms
from tests.learners.test_td import wander

NAMES = ["GTD2", "TDC", "TDRC"]


def plain(name, data, trace_decay, alpha, eta, kappa=1.0):
    w, h = np.full(USED, 0.3), np.zeros(USED)
    for phi, successor, z, reward, weight in terms(data, 0.9, trace_decay):
        delta = reward + successor @ w - phi @ w
        if name == "GTD2":
            dw = (z @ h) * (phi - successor)
        else:
            dw = delta * z - (1 - trace_decay) * (z @ h) * successor
        dh = delta * z - (phi @ h) * phi - (name == "TDRC") * kappa * h
        w, h = w + alpha * weight * dw, h + eta * weight * dh
    return w


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("trace_decay", [0.0, 0.6, 1.0])
def test_matches_a_plain_loop(name, trace_decay):
    settings = {"step_size": 0.02, "secondary_step_size": 0.05, "initial_weights": 0.3}
    settings |= {"regularization": 0.4} if name == "TDRC" else {}
    value = getattr(lj, name)(SINES, gamma=0.9, trace_decay=trace_decay, **settings).fit(wander())
    assert_weights(value, plain(name, wander(), trace_decay, 0.02, 0.05, 0.4), 1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_that_overflows_fails_alone(name):
    def fit(step_size):
        learner = getattr(lj, name)(SINES, gamma=0.9, step_size=step_size, initial_weights=0.3)
        return learner.fit(wander())

    values = jax.jit(jax.vmap(fit))(np.array([0.02, 1e6, -1]))
    assert values.status.tolist() == [lj.Status.OK, lj.Status.NONFINITE, lj.Status.INVALID]
    expected = plain(name, wander(), 0.0, 0.02, 0.02)
    np.testing.assert_allclose(values.weights[0, :USED], expected, atol=1e-12)
    assert np.isnan(values.weights[1:]).all()


@pytest.mark.parametrize("setting", ["secondary_step_size", "regularization"])
def test_a_bad_setting_is_refused_or_invalid(setting):
    def learner(number):
        return lj.TDRC(SINES, gamma=0.9, step_size=0.1, **{setting: number})

    assert not jax.jit(lambda number: learner(number).valid())(-1.0)
    with pytest.raises(ValueError, match=f"{setting} must lie in"):
        learner(-1.0)
