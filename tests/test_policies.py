import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lstd_jax.policies import EpsilonGreedy, Policy, Uniform

KEYS = jax.random.split(jax.random.key(0), 20_000)


@jax.jit
def draw(policy, observation):
    return jax.vmap(policy, (0, None))(KEYS, observation)


def as_values(observation):
    return observation


class Given(Policy):
    def probabilities(self, observation):
        return observation


@pytest.mark.parametrize(
    ("policy", "values", "expected"),
    [
        (Uniform(4), [0.0] * 4, [0.25] * 4),
        (EpsilonGreedy(as_values, 0.2), [1.0, 3, 2, 0], [0.05, 0.85, 0.05, 0.05]),
        (EpsilonGreedy(as_values, 0.2), [3.0, 1, 2, 3], [0.45, 0.05, 0.05, 0.45]),
        (EpsilonGreedy(as_values, 0), [-np.inf, 1, 1, 0], [0, 0.5, 0.5, 0]),
    ],
)
def test_draws_follow_the_probabilities(policy, values, expected):
    values = jnp.array(values)
    np.testing.assert_allclose(policy.probabilities(values), expected)
    np.testing.assert_allclose(np.exp(policy.log_prob(values, 1)), expected[1])
    shares = np.bincount(draw(policy, values), minlength=4) / len(KEYS)
    np.testing.assert_allclose(shares, expected, atol=0.012)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


def test_an_action_that_does_not_exist_has_probability_zero():
    log_prob = jax.jit(jax.vmap(EpsilonGreedy(as_values, 0.2).log_prob, (None, 0)))
    actions = jnp.array([-1, 0, 0.5, 1, 2])
    np.testing.assert_allclose(np.exp(log_prob(jnp.arange(2.0), actions)), [0, 0.1, 0, 0.9, 0])
    assert np.isnan(log_prob(jnp.array([1, jnp.nan]), actions)).all()


def test_a_nan_value_or_a_traced_epsilon_out_of_range_gives_no_action():
    assert (draw(EpsilonGreedy(as_values, 1), jnp.array([1, jnp.nan, 0, 0])) == -1).all()
    act = jax.jit(lambda epsilon: EpsilonGreedy(as_values, epsilon)(KEYS[0], jnp.ones(4)))
    assert act(1.5) == -1


def test_draws_and_log_prob_agree_on_probabilities_that_do_not_sum_to_one():
    odds = jnp.array([1.0, 3.0])
    assert draw(Given(), odds).mean() == pytest.approx(0.75, abs=0.012)
    assert np.exp(Given().log_prob(odds, 1)) == pytest.approx(0.75)


@pytest.mark.parametrize("odds", [[-0.5, 1.5], [0.0, 0.0]])
def test_what_is_no_distribution_gives_no_action(odds):
    assert (draw(Given(), jnp.array(odds)) == -1).all()
    assert np.isnan(Given().log_prob(jnp.array(odds), 1))


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="epsilon must lie in"):
        EpsilonGreedy(as_values, -0.1)
    with pytest.raises(ValueError, match="q must be callable"):
        EpsilonGreedy(np.zeros(3), 0.1)
    with pytest.raises(ValueError, match="one value for each action"):
        EpsilonGreedy(as_values, 0.1).probabilities(jnp.ones((2, 4)))
