"""The model of a whole log against the compiled estimators, and its parts against slow oracles."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.evaluation.reading import Reading
from lstd_jax.ope import ladder, model
from lstd_jax.ope.choices import Choices
from lstd_jax.ope.fitted import Fitted
from lstd_jax.ope.linearised import Linearised
from lstd_jax.ope.probes import Probe
from lstd_jax.ope.question import Question, estimated_behaviour
from lstd_jax.selection.families import given
from lstd_jax.selection.search import Candidate

ENV = lj.envs.Switching(max_steps=10)
TARGET, LINES = ENV.target_policy(), lj.features.Polynomial(ENV.bounds, 1)


@pytest.fixture(scope="module")
def data():
    return lj.rollout(jax.random.key(0), ENV, target=TARGET, steps=2000, lanes=10)


def fitted(data, features=LINES, horizon=None):
    read = Reading.of(data, 0.8, horizon, {})
    steps, fields, (family,) = read.steps, read.log.fields, given(features, 2)
    asked = (np.asarray(jax.vmap(TARGET.probabilities)(x)) for x in (steps.state, steps.next_state))
    candidate, taken = Candidate(family, family.sizes[0], 1e-14), np.eye(2)[fields["action"]]
    return Fitted(steps, candidate, Choices(taken)), Question(*map(Choices, asked), fields["ratio"])


@pytest.mark.parametrize("horizon", [None, 2, 7])
def test_the_direct_estimate_is_lstdqs_and_its_error_the_jackknifes(data, horizon, monkeypatch):
    monkeypatch.setattr(model, "_MOST_NUMBERS", 6000)  # A few stages at a time.
    fit, question = fitted(data, horizon=horizon)
    ours = fit.model(question).direct
    q = lj.ope.lstdq(LINES, data, TARGET, gamma=0.8, num_actions=2, horizon=horizon)
    assert ours.value == pytest.approx(float(lj.ope.direct(q, data).value), abs=1e-7)

    def without(episode):
        kept, steps = fit.steps.episode != episode, fit.steps
        fields = {name: getattr(steps, name)[kept] for name in [*steps.__annotations__][:-1]}
        taken, rest = jax.tree.map(lambda x: x[kept], (fit.taken, question))
        return Fitted(replace(steps, **fields), fit.candidate, taken).model(rest).direct.value

    jackknife = np.sqrt(199 * np.var([without(episode) for episode in range(200)]))
    assert ours.standard_error == pytest.approx(jackknife, rel=0.05)


def test_each_rung_is_the_direct_estimate_plus_its_weighted_errors(data):
    fit, question = fitted(data)
    found, steps, ratio = fit.model(question), fit.steps, question.ratio
    weights, values = found.visits, []
    for _ in range(10):
        before = [1 / 200 if steps.first[i] else 0.8 * weights[i - 1] for i in range(len(steps))]
        weights = ratio * before
        values.append(found.direct.value + weights @ (found.errors * fit.regression.held_out))
    rungs = [*ladder.rungs(found, ratio), ladder.doubly_robust(found, ratio)]
    np.testing.assert_allclose([x.estimate.value for x in rungs], [*values[:4], values[-1]])


def test_a_probes_shift_is_what_adding_its_columns_does(data, monkeypatch):
    fit, question = fitted(data)
    steps, squares = fit.steps, lambda x: np.hstack([x**2, x[:, :1] * x[:, 1:]])
    under = lambda _: (squares(steps.state[steps.first]), squares(steps.next_state))  # noqa: E731
    probe = Probe("", squares(steps.state), under, fit.regression, steps)
    found, chance = fit.model(question), (question.here[0] * fit.taken[0]).sum(1)

    def features(states, shares, chance):
        lines = np.einsum("na,nm->nam", shares, np.insert(states, 0, 1, axis=1))
        own = squares(states)
        return np.column_stack([lines.reshape(len(states), -1), own, chance, own * chance[:, None]])

    xi = features(steps.state, fit.taken[0], chance)
    here, later = (
        features(states, x[0], (x[0] ** 2).sum(1))
        for states, x in [(steps.state, question.here), (steps.next_state, question.following)]
    )
    weights = np.linalg.solve(xi.T @ (xi - 0.8 * later), xi.T @ steps.reward)
    shift = (here[steps.first] @ weights).mean() - found.direct.value
    monkeypatch.setattr(type(steps), "by_unit", lambda *_: 0.0)  # Nothing is put down to chance.
    assert probe.shift(found, question, chance) == pytest.approx(shift, rel=1e-6)


def test_the_behaviour_is_estimated_from_other_episodes(data):
    fit, _ = fitted(data)
    random, steps = np.random.default_rng(0), fit.steps
    chance = 0.5 + 0.08 * steps.state[:, 0].clip(-5, 5)
    taken = np.eye(2)[1 * (random.random(2000) < chance)]
    found, avoided = estimated_behaviour(steps, fit.phi, taken)
    assert avoided.mean() < 0.01
    assert np.abs(found - np.where(taken[:, 1], chance, 1 - chance)).mean() < 0.03
    # Turning over the other actions of its own episode must not move a row's estimate.
    others = (steps.episode == 0) & (steps.time > 0)
    again, _ = estimated_behaviour(steps, fit.phi, np.where(others[:, None], 1 - taken, taken))
    assert again[0] == pytest.approx(found[0], abs=1e-12)
    assert again[10] != pytest.approx(found[10], abs=1e-6)


def test_a_difference_is_paired():
    shared, own = np.random.default_rng(0).normal(size=(2, 400))
    first, second = Linearised.mean_of(10 * shared + own), Linearised.mean_of(10 * shared)
    np.testing.assert_allclose((first - second).interval(), Linearised.mean_of(own).interval())
    slack = replace(first, slack=3.0) - replace(second, slack=4.0)
    assert slack.half_width == pytest.approx(5, rel=0.001)
