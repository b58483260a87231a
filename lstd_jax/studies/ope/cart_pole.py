"""The cart-pole, logged by noisier controllers than the target."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import lstd_jax as lj
from lstd_jax.studies.ope.estimates import Case, Outcome

TASK, GAMMA, STEPS = "cart-pole", 0.99, 50_000
TARGET_EPSILON = 0.5
TRUTH = 70.64
"""The target's mean return in 400,000 episodes. Its standard error is 0.04."""
_MOST_UNCOVERED_LOGS = 3  # No error is asked of these, and each is slow.


def controller(epsilon: float) -> lj.policies.Policy:
    """Push right if θ + 0.3·θ̇ > 0, but with probability `epsilon` act uniformly."""
    return lj.policies.EpsilonGreedy(_preferences, epsilon)


def _preferences(observation: Any) -> Float[Array, " 2"]:
    lean = observation[2] + 0.3 * observation[3]
    return jnp.stack([-lean, lean])


def cases(logs: int) -> list[Case]:
    """Each behaviour's logs, with the probabilities of their actions and without."""
    found = []
    few = min(logs, _MOST_UNCOVERED_LOGS)
    for epsilon, number, most_errors in [(0.6, logs, (0.6, 1.0)), (0.8, few, (None, None))]:
        outcomes = zip(*(estimates(log(epsilon, seed)) for seed in range(number)), strict=True)
        found += [
            Case(
                TASK,
                f"ε = {epsilon}, {kind} probabilities",
                TRUTH,
                list(each),
                well_covered=most_error is not None,
                most_error=most_error,
            )
            for kind, each, most_error in zip(
                ["with", "without"], outcomes, most_errors, strict=True
            )
        ]
    return found


def log(epsilon: float, seed: int) -> lj.Transitions:
    """What the controller with this `epsilon` does, with the target's ratios."""
    env, target = lj.envs.CartPole(), controller(TARGET_EPSILON)
    key = jax.random.key(seed)
    return lj.rollout(key, env, controller(epsilon), target=target, steps=STEPS, lanes=10)


def estimates(data: lj.Transitions) -> tuple[Outcome, Outcome]:
    """What `evaluate` reports with the importance ratios, and without them."""
    target = controller(TARGET_EPSILON)
    with_ratios = lj.evaluate(data, gamma=GAMMA, target=target)
    without = lj.evaluate(data.replace(ratio=jnp.ones_like(data.ratio)), gamma=GAMMA, target=target)
    return Outcome.reported(with_ratios), Outcome.reported(without)
