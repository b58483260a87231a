"""A policy from a log, which departs from the logged actions only as far as the evidence goes."""

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from lstd_jax.control.action_values import ActionValue
from lstd_jax.control.refit import refit, untrained
from lstd_jax.core.jit import filter_jit
from lstd_jax.core.padding import to_power_of_two
from lstd_jax.core.transitions import Transitions
from lstd_jax.features.adapted import Adapted
from lstd_jax.linalg.devices import per_device
from lstd_jax.selection.families import Table
from lstd_jax.selection.steps import Steps
from lstd_jax.value import raise_unless_ok

MOST_ROWS = 2**17
_CAUTION, _ROUNDS = 1.0, 3
_MOST_STATES, _MOST_SWEEPS = 1023, 200


def cautious_q(
    key: PRNGKeyArray, steps: Steps, action: np.ndarray, num_actions: int, table: Table | None
) -> ActionValue:
    """Q by fitted iteration, with each action's advantage lowered by its standard error.

    So an action that was seldom taken near a state must have earned much more to be chosen there,
    and the values before that state do not count on it either.
    """
    discount = steps.discount
    if steps.horizon:
        # An end that the state does not show would make the states of late steps look short-lived.
        # So every step gets the same chance to be the last, which keeps the mean length.
        discount = np.where(steps.time == steps.horizon - 1, steps.gamma, discount)
        discount = discount * (1 - 1 / steps.horizon)
    gamma = discount.max()
    data = Transitions(
        state=steps.state,
        action=action,
        reward=steps.reward,
        next_state=steps.next_state,
        discount=discount / (gamma or 1),
    )
    features = None
    if table and table.preferred and (table.numbered or len(table.states) <= _MOST_STATES):
        features = Adapted.table(table.states[:_MOST_STATES], table.spacing)
    q = untrained(features, steps.state.shape[1], num_actions, data.state.dtype)
    sweeps = np.int32(5 + 2 / max(1 - gamma, 2 / _MOST_SWEEPS))
    data = to_power_of_two(data)
    for each in jax.random.split(key, _ROUNDS):
        q, status = _refit(each, q, data, gamma, sweeps, features is None)
        raise_unless_ok(status)
    return q


@filter_jit
@per_device
def _refit(
    key: PRNGKeyArray, q: ActionValue, data: Transitions, gamma: Array, sweeps: Array, adapts: bool
) -> tuple[ActionValue, Array]:
    return refit(key, q, data, gamma, sweeps, adapts=adapts, caution=_CAUTION)
