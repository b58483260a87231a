"""`evaluate` for a target policy, mostly on a small task whose values are exact."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax import cli

GAMMA, ENDING = 0.9, 0.2
_RANDOM = np.random.default_rng(0)
MOVES, PAY = _RANDOM.dirichlet(np.ones(5), (5, 3)), _RANDOM.normal(size=(5, 3))
LOGGED, TARGET = (_RANDOM.dirichlet(np.full(3, x), 5) for x in (8, 2))


class Target(lj.policies.Policy):
    def probabilities(self, observation):
        return jnp.asarray(TARGET)[observation[0].astype(int)]


def exact(policy, moves=(1 - ENDING) * MOVES, pay=PAY):
    chain = np.einsum("sa,sat->st", policy, moves)
    return np.linalg.solve(np.eye(5) - GAMMA * chain, (policy * pay).sum(1))


def log(seed=0, logged=LOGGED, rows=4000):
    random, steps = np.random.default_rng(seed), []
    state, draws = random.integers(5), random.random((rows, 3))
    for choose, move, end in draws:
        action = np.searchsorted(logged[state].cumsum(), choose)
        after = np.searchsorted(MOVES[state, action].cumsum(), move)
        steps.append((state, action, after, end < ENDING))
        state = random.integers(5) if end < ENDING else after
    frame = pd.DataFrame(steps, columns=["state", "action", "next_state", "done"])
    frame["reward"] = PAY[frame.state, frame.action] + random.normal(size=rows)
    frame["mu"] = logged[frame.state, frame.action]
    frame[["pi_0", "pi_1", "pi_2"]] = TARGET[frame.state]
    return frame


@pytest.fixture(scope="module")
def direct():
    return lj.evaluate(log(), gamma=GAMMA, target="pi")


@pytest.fixture(scope="module")
def robust():
    return lj.evaluate(log(), gamma=GAMMA, target="pi", behaviour="mu")


@pytest.mark.slow
def test_on_a_table_the_direct_estimate_is_the_value_in_the_counted_model(direct):
    frame, counts, moves, pay = log(), np.zeros((5, 3)), np.zeros((5, 3, 5)), np.zeros((5, 3))
    np.add.at(counts, (frame.state, frame.action), 1)
    np.add.at(pay, (frame.state, frame.action), frame.reward)
    np.add.at(moves, (frame.state, frame.action, frame.next_state), ~frame.done)
    values = exact(TARGET, moves / counts[..., None], pay / counts)
    starts = frame.state[frame.done.shift(fill_value=True)]
    assert direct.start_value == pytest.approx(values[starts].mean(), abs=1e-8)
    np.testing.assert_allclose(direct.values["value"], values[frame.state], atol=1e-8)
    np.testing.assert_allclose(direct.value(np.arange(5)), values, atol=1e-8)
    assert direct.off_policy.trusted
    assert direct.off_policy.estimator == "direct"
    assert "so they were estimated" in direct.summary
    assert direct.results["chosen"].sum() == 1
    assert direct.error < direct.constant_error


@pytest.mark.slow
def test_where_the_model_holds_probabilities_leave_the_interval_as_tight(direct, robust):
    estimates = robust.off_policy.estimates.set_index("estimator")
    assert robust.interval == direct.interval == tuple(estimates.loc["direct", ["low", "high"]])
    assert estimates.index.tolist() == ["direct", "importance sampling", "doubly robust"]
    assert "were estimated" not in robust.summary
    assert robust.summary.splitlines()[2].startswith(f"**Estimate: {robust.start_value:.5g}")


@pytest.mark.slow
def test_a_policy_and_columns_in_any_order_or_numbering_agree(robust):
    names = {f"pi_{i}": f"pi_{i + 1}" for i in range(3)}
    from_one = log().rename(columns=names).assign(action=lambda x: x.action + 1)
    for frame, target in [(log(), Target()), (log(), ["pi_2", "pi_0", "pi_1"]), (from_one, "pi")]:
        found = lj.evaluate(frame, gamma=GAMMA, target=target, behaviour="mu")
        np.testing.assert_allclose(found.interval, robust.interval, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"target": "pi"}, {"target": "pi", "behaviour": "mu"}, {"ratio": "rho"}]
)
def test_intervals_cover_the_value_and_the_gain(given):
    value, logged = exact(TARGET).mean(), exact(LOGGED).mean()
    errors = []
    for seed in range(80):
        frame = log(seed).assign(rho=lambda x: TARGET[x.state, x.action] / x.mu)
        found = lj.evaluate(frame, gamma=GAMMA, **given)
        intervals = np.array([found.interval, found.off_policy.gain_interval])
        errors.append((intervals.mean(1) - [value, value - logged]) / (np.ptp(intervals, 1) / 2))
    # In units of its half-width, a 95% interval's error has a root mean square of 0.51.
    assert (np.abs(errors) <= 1).mean(0).min() >= 0.85
    np.testing.assert_allclose(np.sqrt(np.square(errors).mean(0)), 0.51, atol=0.2)


@pytest.mark.slow
def test_it_says_where_the_target_goes_that_the_log_does_not(tmp_path):
    logged = LOGGED.copy()
    logged[2] = [0.5, 0.5, 0]
    frame = log(logged=logged)
    frame.loc[frame.state == 2, ["pi_0", "pi_1", "pi_2"]] = [0, 0, 1]
    with pytest.warns(UserWarning, match="does not cover|must average 1") as caught:
        found = lj.evaluate(frame, gamma=GAMMA, target="pi", behaviour="mu")
    assert len(caught) == 2
    assert not found.off_policy.trusted
    assert "these data cannot tell" in found.summary.splitlines()[2]
    found.write(tmp_path)
    gaps = pd.read_csv(tmp_path / "gaps.csv").to_dict("records")
    assert gaps == [{"state": 2, "action": 2, "share": pytest.approx(1)}]


@pytest.mark.slow
def test_the_command_writes_the_report_and_keeps_names_as_text(robust, tmp_path, monkeypatch):
    log().rename(columns={"mu": "=mu", "state": "<b>s"}).to_csv(tmp_path / "log.csv", index=False)
    options = f"--gamma {GAMMA} --target pi --behavior =mu --state <b>s --out {tmp_path}".split()
    monkeypatch.setattr(sys, "argv", ["lstd-jax", "evaluate", str(tmp_path / "log.csv"), *options])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert not stop.value.code
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "estimates.csv"), robust.off_policy.estimates
    )
    assert {x.stem for x in tmp_path.glob("*.png")} == {"estimates", "coverage", "values"}
    assert "<b>" not in re.sub("`.+?`", "", (tmp_path / "summary.md").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_continuous_actions_with_the_users_features():
    env = lj.envs.LinearQuadratic([[0.9]], [[1]], Q=1, R=0.5, noise=0.1, max_steps=20)
    logged, target = (lj.policies.LinearGaussian([[x]], y) for x, y in [(-0.3, 0.5), (-0.6, 0)])
    data = lj.rollout(jax.random.key(0), env, logged, steps=4000, lanes=10)
    quadratic = lj.features.Polynomial(([-1, -1], [1, 1]), 2)
    found = lj.evaluate(data, gamma=0.8, target=target, features=quadratic)
    truth = np.asarray(env.true_value(data.state, 0.8, target))
    assert found.start_value == pytest.approx(truth[::20].mean(), rel=0.05)
    assert np.abs(found.value(data.state) - truth).mean() < 0.05 * np.abs(truth).mean()
    assert found.results.query("chosen")["features"].tolist() == ["your features"]
    assert found.off_policy.gain_interval[0] > 0


@pytest.mark.slow
def test_the_logged_policy_takes_the_users_features_too():
    maps = [lambda x: jnp.ones(1), lj.features.OneHot(5)]
    found = lj.evaluate(log(rows=20_000), gamma=GAMMA, features=maps)
    assert found.off_policy is None
    assert found.results.query("chosen")["features"].tolist() == ["your features [1]"]
    np.testing.assert_allclose(found.value(np.arange(5)), exact(LOGGED), atol=0.15)


@pytest.mark.slow
def test_a_target_that_acts_on_more_than_the_state_is_not_trusted():
    frame = log()
    frame[["pi_0", "pi_1", "pi_2"]] = np.eye(3)[frame.index % 3]
    with pytest.warns(UserWarning, match="something that the state lacks"):
        assert not lj.evaluate(frame, gamma=GAMMA, target="pi").off_policy.trusted


def test_an_action_that_is_never_logged_gets_a_warning():
    frame = changed(action=lambda x: 2 * (x.action > 0), pi_0=0.98, pi_1=0.01, pi_2=0.01)
    with pytest.warns(UserWarning, match="takes action 1, and the log never does"):
        lj.read_transitions(frame, target="pi", behaviour="mu")


@pytest.mark.slow
def test_an_action_that_is_never_logged_is_low_support_however_thinly_the_target_spreads_it():
    random = np.random.default_rng(0)
    state, action = random.integers(200, size=4000), random.choice([0, 2], 4000)
    data = lj.Transitions(
        state=state,
        action=action,
        reward=random.random(4000),
        next_state=state,
        terminated=state >= 0,
    )
    target = lj.policies.EpsilonGreedy(lambda _: jnp.array([1.0, 0, 0]), 0.3)
    q = lj.ope.lstdq(lj.features.OneHot(200), data, target, gamma=GAMMA, num_actions=3)
    assert lj.ope.direct(q, data).status == lj.Status.LOW_SUPPORT


@pytest.mark.parametrize(
    ("names", "target"),
    [
        (["p0_hat", "p1_hat", "p2_hat"], ["p2_hat", "p0_hat", "p1_hat"]),
        (["pi_0_v7", "pi_1_v7", "pi_2_v7"], ["pi_2_v7", "pi_1_v7", "pi_0_v7"]),
        (["p_0.0", "p_0.2", "p_1.1"], ["p_0.0", "p_0.2", "p_1.1"]),
        (["pi_left", "pi_right", "pi_fire"], "pi"),
    ],
)
def test_columns_find_their_actions(names, target):
    frame = changed()
    named = frame.rename(columns=dict(zip(["pi_0", "pi_1", "pi_2"], names, strict=True)))
    ratio = lj.read_transitions(named, target=target, behaviour="mu").ratio
    np.testing.assert_allclose(ratio, TARGET[frame.state, frame.action] / frame.mu)


def test_many_probabilities_may_be_rounded_to_two_decimals():
    frame = changed(action=np.arange(50) % 12, mu=1 / 12, **{f"pi_{i}": 0.08 for i in range(12)})
    np.testing.assert_allclose(lj.read_transitions(frame, target="pi", behaviour="mu").ratio, 1)


def changed(**columns):
    return log(rows=50).assign(**columns)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed(pi_0=-0.1, pi_1=0.6, pi_2=0.5), {}, "row 0.*negative probability -0.1"),
        (changed(pi_0=0.2, pi_1=0.2, pi_2=0.2), {}, "row 0.*sums to 0.6"),
        (changed(pi_1=np.nan), {}, "pi_1"),
        (changed(mu=0.0), {"behaviour": "mu"}, "row 0.*must be above 0"),
        (changed(mu=-0.7), {"behaviour": "mu"}, "logarithm"),
        (changed(mu=40.0), {"behaviour": "mu"}, "above 1"),
        (changed(action=lambda x: x.action + 1), {}, "from 1 to 3.*subtract 1"),
        (changed(action=lambda x: x.action + 1), {"target": Target()}, "from 1 to 3.*subtract 1"),
        (changed(action=lambda x: x.action % 2 + 1), {"target": lj.policies.Uniform(2)}, "1 to 2"),
        (changed(action=lambda x: x.action / 2), {}, "whole number"),
        (changed(action=lambda x: x.action.where(x.index != 7)), {}, "action"),
        (changed(action="left"), {}, "a column named after each"),
        (changed().drop(columns="action"), {}, "needs the logged action"),
        (changed(), {"target": lj.policies.Uniform(2)}, "has 2 actions"),
        (changed(), {"target": lj.policies.Uniform(4)}, "has 4 actions"),
        (changed(), {"target": "pi_0"}, "a probability for each action"),
        (changed(), {"target": TARGET}, "a policy or the names of columns"),
        (changed(), {"target": None, "behaviour": "mu"}, "only with a target"),
        (changed(), {"behaviour": "mu", "ratio": "pi_0"}, "not both|two roles|both"),
    ],
)
def test_refusals(frame, options, message):
    with pytest.raises(ValueError, match=message):
        lj.evaluate(frame, gamma=GAMMA, **{"target": "pi"} | options)
