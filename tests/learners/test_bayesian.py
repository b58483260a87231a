"""GPTD and KTD against the dense posterior and a plain Kalman filter, and what they promise."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax import Status
from lstd_jax.sweeps.files.experiment import Experiment
from lstd_jax.sweeps.files.tables import Tables
from tests.learners import hard_cases, posteriors
from tests.learners.plain import SINES, USED
from tests.learners.test_conformance import Mean
from tests.learners.test_td import BOUNDS, TILES, wander

POINTS = np.random.default_rng(1).random((7, 2))
MAKERS = {"GPTD": lj.GPTD, "KTD": functools.partial(lj.KTD, drift=0.05)}
each_learner = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def on_policy(seed=0):
    """Weights, padding, ends, jumps and a discount for each step, but no ratios."""
    data = wander(seed)
    discount = np.random.default_rng(seed).choice([0, 0.5, 1], len(data), p=[0.02, 0.1, 0.88])
    return data.replace(ratio=1.0, discount=discount)


def sines(states):
    return np.sin(states @ SINES.weights.T + SINES.biases)[:, :USED]


def posterior(learner, data, points=POINTS):
    state = learner.update(learner.init(data), data)
    return learner.solve(state)(points), learner.variance(state, points)


def at_points(mean, covariance, encode=sines):
    features = np.asarray(encode(POINTS))
    return features @ mean, ((features @ covariance) * features).sum(1)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, equal_nan=False)


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_gptd_is_the_dense_posterior(gamma):
    data = on_policy()
    expected = posteriors.dense_posterior(posteriors.steps_of(sines, data, gamma), 0.7)
    assert_same(posterior(lj.GPTD(SINES, gamma=gamma, noise=0.7), data), at_points(*expected))


@pytest.mark.parametrize(("gamma", "drift"), [(0.0, 0.1), (0.9, 0.01), (1.0, 0.1), (0.9, 3.0)])
def test_ktd_is_a_plain_kalman_filter(gamma, drift):
    data = on_policy()
    expected = posteriors.kalman_filter(posteriors.steps_of(sines, data, gamma), 0.7, drift)
    learner = lj.KTD(SINES, gamma=gamma, noise=0.7, drift=drift)
    assert_same(posterior(learner, data), at_points(*expected))


@pytest.mark.parametrize("drift", [0, 0.1])
def test_the_oracle_for_long_runs_agrees_with_the_plain_one(drift):
    steps = posteriors.steps_of(sines, on_policy(), 0.9)
    expected, _ = posteriors.kalman_filter(steps, 0.7, drift)
    assert_same(posteriors.long_run_mean(steps, 0.7, drift), expected)


def test_ktd_with_no_drift_is_gptd():
    ktd, gptd = lj.KTD(SINES, gamma=0.9, noise=0.7, drift=0), lj.GPTD(SINES, gamma=0.9, noise=0.7)
    assert_same(posterior(ktd, on_policy()), posterior(gptd, on_policy()))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "drift"), [("GPTD", 0), ("KTD", 0.05)])
def test_tiles_one_step_at_a_time(name, drift):
    data, learner = on_policy(), MAKERS[name](TILES, gamma=0.9, noise=0.7)
    calls = jax.tree.map(lambda x: x[:, None], data)
    state, _ = jax.lax.scan(
        lambda s, row: (learner.update(s, row), None), learner.init(data), calls
    )
    expected = posteriors.kalman_filter(posteriors.steps_of(TILES, data, 0.9), 0.7, drift)
    found = learner.predict(state, POINTS), learner.variance(state, POINTS)
    assert_same(found, at_points(*expected, TILES))


def test_on_whole_episodes_gptd_is_weighted_ridge_regression_on_the_returns():
    rng = np.random.default_rng(0)
    path, reward, weight = rng.random((301, 2)), rng.normal(size=300), rng.uniform(0.1, 3, 300)
    ends = np.arange(300) % 10 == 9
    data = lj.Transitions(
        state=path[:-1], reward=reward, next_state=path[1:], terminated=ends, weight=weight
    )
    ahead = np.arange(10) - np.arange(10)[:, None]
    returns = (reward.reshape(-1, 10) @ np.triu(0.9**ahead).T).ravel()
    weighted = weight * sines(path[:-1]).T
    weights = np.linalg.solve(weighted @ sines(path[:-1]) + 4 * np.eye(USED), weighted @ returns)
    value = lj.GPTD(SINES, gamma=0.9, noise=2).fit(data)
    assert_same(value.weights[:USED], weights)
    assert value.ridge == 4


def coverage(learner, drift, runs=2000, length=64):
    """The share of true values within the 95% bands, on data drawn from the learner's own model."""
    rng, gamma, noise = np.random.default_rng(0), float(learner.gamma), float(learner.noise)
    path, ends = rng.random((runs, length + 1, 2)), rng.random((runs, length)) < 0.05
    features = sines(path.reshape(-1, 2)).reshape(runs, -1, USED)
    weights = rng.normal(size=(runs, 1, USED))
    weights = weights + drift * rng.normal(size=(runs, length, USED)).cumsum(1)
    luck, discount = noise * rng.normal(size=(runs, length + 1)), gamma * ~ends
    reward = ((features[:, :-1] - discount[..., None] * features[:, 1:]) * weights).sum(-1)
    reward += luck[:, :-1] - discount * luck[:, 1:]

    def run(path, reward, ends):
        data = lj.Transitions(state=path[:-1], reward=reward, next_state=path[1:], terminated=ends)
        return posterior(learner, data)

    mean, variance = jax.jit(jax.vmap(run))(path, reward, ends)
    return np.mean(np.abs(mean - weights[:, -1] @ sines(POINTS).T) < 1.96 * np.sqrt(variance))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "drift"), [("GPTD", 0), ("KTD", 0.05)])
def test_the_bands_cover_the_values_of_the_learners_own_model(name, drift):
    assert 0.93 < coverage(MAKERS[name](SINES, gamma=0.9, noise=0.5), drift) < 0.97


@pytest.mark.slow
def test_on_the_hop_world_gptd_has_none_of_the_bias_of_lssvm():
    env, kernel = lj.envs.HopWorld(2), lj.kernels.Gaussian(0.25)
    data, states = lj.rollout(jax.random.key(0), env, steps=100_000), env.evaluation_states()
    features = lj.features.Nystrom.select(kernel, data, novelty=0.01, capacity=64)

    def errors(learner):
        values = (learner.fit(data[:n]).check()(states) for n in (3000, len(data)))
        return [np.abs(each - env.true_value(states, 0.85)).mean() for each in values]

    early, late = errors(lj.GPTD(features, gamma=0.85, noise=1))
    assert late < min(early / 2, 0.06)
    assert min(errors(lj.LSSVM(kernel, gamma=0.85, novelty=0.01, capacity=64))) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "piece"), [("GPTD", 1), ("KTD", 4096)])
def test_hard_cases_in_float32(name, piece):
    verdicts = [hard_cases.outcome(name, "function", piece, seed, 4096)[0] for seed in range(30)]
    assert "wrong" not in verdicts
    assert verdicts.count("right") >= 25


@pytest.mark.slow
def test_ktd_in_float32_stays_right_over_a_million_updates():
    zeros = np.zeros(2**20 + 2**18, np.float32)
    data = lj.Transitions(state=zeros, next_state=zeros, reward=1 + zeros, terminated=True)
    learner = lj.KTD(lj.features.Constant(), gamma=0.9, noise=1000.0, drift=0.0)
    state, _ = jax.lax.scan(lambda s, row: (learner.update(s, row), None), learner.init(data), data)
    assert learner.solve(state).check()(0.0) == pytest.approx(len(data) / (len(data) + 1e6), 1e-6)


@each_learner
def test_ratios_are_refused_or_flagged_but_not_those_of_padding(make):
    learner, data = make(SINES, gamma=0.9, noise=0.7), on_policy()
    with pytest.raises(ValueError, match="on-policy only"):
        learner.fit(wander())

    def run(ratio):
        state = learner.update(learner.init(data), data.replace(ratio=ratio))
        return learner.solve(state).status, learner.variance(state, POINTS)

    spoilt = [np.where(data.weight == 0, 5.0, 1), data.ratio.at[data.weight.argmax()].set(1.01)]
    status, variance = jax.vmap(run)(np.stack(spoilt))
    assert status.tolist() == [Status.OK, Status.INVALID]
    assert np.isnan(variance).tolist() == [[False] * 7, [True] * 7]


def test_check_learner_catches_an_on_policy_learner_that_ignores_ratios():
    class OnPolicyMean(Mean):
        on_policy_only = True

    with pytest.raises(ValueError, match="a ratio of 2 gives OK, not INVALID"):
        lj.check_learner(lambda gamma: OnPolicyMean(jnp.asarray(gamma), ()), BOUNDS)


def test_bad_settings_and_foreign_states_are_refused():
    with pytest.raises(ValueError, match="noise must lie in"):
        lj.GPTD(SINES, gamma=0.9, noise=0)
    with pytest.raises(ValueError, match="drift must lie in"):
        lj.KTD(SINES, gamma=0.9, noise=1, drift=-1)
    gptd, ktd = (make(SINES, gamma=0.9, noise=1) for make in MAKERS.values())
    with pytest.raises(ValueError, match="state must come from this learner's init"):
        ktd.solve(gptd.init(POINTS))
    with pytest.raises(ValueError, match="the states have dimension 3"):
        gptd.variance(gptd.init(POINTS), np.zeros((4, 3)))


@pytest.mark.slow
def test_traced_settings_out_of_range_are_invalid():
    def status(noise, drift):
        return lj.KTD(SINES, gamma=0.9, noise=noise, drift=drift).fit(on_policy()).status

    found = jax.vmap(status)(np.array([1.0, -1, 1]), np.array([0.1, 0.1, -0.1]))
    assert found.tolist() == [Status.OK, Status.INVALID, Status.INVALID]


def test_one_gptd_state_serves_every_noise_and_size():
    data = on_policy()
    learner = lj.GPTD(dataclasses.replace(SINES, size=2), gamma=0.9, noise=5)
    state = learner.update(learner.init(data), data)
    other = lj.GPTD(SINES, gamma=0.9, noise=0.7)
    found = other.predict(state, POINTS), other.variance(state, POINTS)
    assert_same(found, posterior(other, data))


@pytest.mark.slow
@each_learner
def test_gradients_match_finite_differences(make):
    data = on_policy()

    @jax.jit
    def summary(settings):
        gamma, noise, drift = settings
        extra = {} if make is lj.GPTD else {"drift": drift}
        mean, variance = posterior(make(SINES, gamma=gamma, noise=noise, **extra), data)
        return mean.sum() + jnp.log(variance).sum()

    at = np.array([0.9, 0.7, 0.05])
    slopes = [(summary(at + step) - summary(at - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(jax.grad(summary)(at), slopes, rtol=1e-5)


@each_learner
def test_a_saved_learner_carries_on(make, tmp_path):
    learner, data = make(SINES, gamma=0.9, noise=0.7), on_policy()
    lj.save(tmp_path / "run.npz", (learner, learner.update(learner.init(data), data[:150])))
    loaded, state = lj.load(tmp_path / "run.npz")
    state = loaded.update(state, data[150:])
    found = loaded.predict(state, POINTS), loaded.variance(state, POINTS)
    assert_same(found, posterior(learner, data))


@pytest.mark.slow
def test_both_work_in_a_sweep_file(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        """
        seeds = 2
        env = {name = "BoyanChain"}
        features = {name = "task"}
        learner = {name = ["GPTD", "KTD"], gamma = 1.0, noise = [1.0, 100.0], drift = 0.001}
        rollout = {steps = 1000}
        """
    )
    mae = Experiment(Tables.read(tmp_path / "sweep.toml")).sweep(progress=False).mae
    # The values reach −24. With so much noise, the prior holds them near 0.
    assert (mae.sel(noise=1) < 1).all()
    assert (mae.sel(noise=100) > 10).all()
