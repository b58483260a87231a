"""The score as its definition reads, and small data whose episodes are known."""

import jax
import numpy as np

import lstd_jax as lj


def plain_score(value, data, gamma, trace_decay):
    here, there = np.asarray(value(data.state)), np.asarray(value(data.next_state))
    data = jax.tree.map(np.asarray, data)
    discount = gamma * (np.ones(len(data)) if data.discount is None else data.discount)
    total, error, later = 0.0, 0.0, None
    for t in np.flatnonzero(data.weight)[::-1]:
        ends = data.terminated[t] or data.truncated[t] or later is None
        joined = not ends and np.array_equal(data.next_state[t], data.state[later])
        error = discount[t] * trace_decay * data.ratio[later] * error if joined else 0.0
        error += data.reward[t] + (0 if data.terminated[t] else discount[t] * there[t]) - here[t]
        total, later = total + data.weight[t] * data.ratio[t] * error**2, t
    return total / data.weight.sum()


def episodes(lengths, *, terminated=True, rows=256, seed=0, dtype=np.float64):
    """Paths of these lengths among NaN padding, and each row's episode, which is -1 for padding."""
    rng, steps = np.random.default_rng(seed), sum(lengths)
    live, ends = np.sort(rng.permutation(rows)[:steps]), np.cumsum(lengths) - 1
    state, next_state = np.full((2, rows, 2), np.nan, dtype)
    path = rng.random((steps + 1, 2))
    state[live], next_state[live] = path[:-1], path[1:]
    episode, weight, last = np.full(rows, -1), np.zeros(rows), np.zeros(rows, bool)
    episode[live] = np.repeat(np.arange(len(lengths)), lengths)
    weight[live], last[live[ends]] = rng.uniform(0.5, 1.5, steps), True
    data = lj.Transitions(
        state=state,
        reward=state.sum(1) + rng.normal(size=rows),
        next_state=next_state,
        terminated=last & terminated & (episode % 2 == 1),
        truncated=last & (not terminated),
        weight=weight,
        ratio=rng.uniform(0.8, 1.2, rows),
        discount=rng.choice([0.1, 0.7, 1], rows, p=[0.05, 0.3, 0.65])
        * ~(last & terminated & (episode % 2 == 0)),
    )
    return data, episode
