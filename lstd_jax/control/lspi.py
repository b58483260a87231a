"""Least-squares policy iteration: control from a fixed set of transitions, with no model."""

from collections.abc import Callable
from typing import Any

from lstd_jax.control.grouping import check_capacity
from lstd_jax.control.offline import LSPIFit, learn
from lstd_jax.control.policy_iteration import iterate
from lstd_jax.core.arguments import Numbers, count
from lstd_jax.core.transitions import Transitions, require_rows
from lstd_jax.features.custom import Features, as_features


def lspi(
    features: Features,
    data: Transitions,
    *,
    num_actions: int,
    gamma: Numbers,
    ridge: Numbers | None = None,
    allowed: Callable[..., Any] | None = None,
    max_iterations: int = 20,
) -> LSPIFit:
    """Learn a policy from a fixed set of transitions, by least-squares policy iteration (LSPI).

    LSPI starts from the uniform random policy. It fits Q(x, a) = features(x)·βₐ by LSTD-Q, takes
    the greedy policy, and repeats on the same transitions until no action changes. If the policies
    cycle, or still change after `max_iterations`, the status is `NOT_CONVERGED`. It then returns
    the Q with the least mean square of r + γ·max Q(s′, ·) − Q(s, a) on the data.

    The transitions may come from any policy and be in any order, and their `ratio` is not used.
    Truncated transitions bootstrap. At each state, the policy keeps to the actions that the data
    speak of there, if there are any. It is only as good as the data's coverage of the states that
    matter: use `lj.envs.WithStarts` to choose where episodes start.

    Args:
        features: A feature map, or a plain function of one observation.
        data: Transitions, with their `action`.
        num_actions: The number of actions. Each must occur in `data`, unless it is never allowed.
        gamma: The discount factor γ.
        ridge: The L2 regularisation, added to the summed (not averaged) system. `None` chooses it
            as `LSTD` does, but nearly dependent features of a built-in map get more: 1e-8 of
            Σ w·|φ|² in float32. With less, the greedy policy seeks out poorly determined values.
        allowed: A function of one observation, in `jax.numpy`, that gives a flag for each action.
            The iteration and the policy keep to the flagged ones.
        max_iterations: The largest number of policies to evaluate.

    Returns:
        The action values `q`, their greedy `policy`, and a `status`.

    Raises:
        ValueError: If an action is out of range or never occurs, or if none is allowed at a next
            state. Under `jit` the status is `INVALID` or `NO_DATA` instead, and the values are NaN.

    Example:
        >>> import jax
        >>> import lstd_jax as lj
        >>> env = lj.envs.ChainWalk(4)
        >>> data = lj.rollout(jax.random.key(0), env, steps=1000)
        >>> features = lj.features.Polynomial(env.bounds, degree=2)
        >>> fit = lj.control.lspi(features, data, num_actions=2, gamma=0.9).check()
        >>> print(fit.q(env.all_states()).argmax(-1))  # Right, right, left, left.
        [1 1 0 0]

    References:
        Lagoudakis and Parr, *Least-Squares Policy Iteration*, 2003.
    """
    num_actions, data = count("num_actions", num_actions), require_rows(data)
    features = as_features(features).for_dimension(data.state.shape[1])
    check_capacity(features, num_actions)
    return learn(
        iterate,
        features,
        data,
        num_actions=num_actions,
        gamma=gamma,
        ridge=ridge,
        allowed=allowed,
        most=max_iterations,
    )
