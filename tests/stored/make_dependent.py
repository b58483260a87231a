"""What release 0.2.0 wrote version2/dependent.npz from: float32 states of dependent features."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import lstd_jax as lj

BOX = ([-3, -3], [3, 3])


def with_dead_units(x):
    return jax.nn.relu(jnp.concatenate([x, -x, x - 10, jnp.ones(1)]))


def bins_and_a_constant(x):
    return jnp.append(jax.nn.one_hot(jnp.digitize(x[0], jnp.linspace(-1, 1, 5)), 6), 1)


def learners():
    tiles = lj.features.Tiles(BOX, tiles=4, tilings=4)
    maps = {
        "dead units": with_dead_units,
        "bins and a constant": bins_and_a_constant,
        "unvisited tiles": lj.features.Join(tiles, lj.features.Identity(2)),
        "sigmoids": lj.features.ELM.sample(jax.random.key(0), BOX, 40),
    }
    return {name: lj.LSTD(features, gamma=0.95) for name, features in maps.items()}


def halves():
    random, path = np.random.default_rng(0), np.zeros((4097, 2), np.float32)
    for t in range(4096):
        path[t + 1] = 0.9 * path[t] + 0.4 * random.normal(size=2)
    reward = np.sin(path[:-1, 0]) + 0.3 * path[:-1, 1] ** 2
    data = lj.Transitions(state=path[:-1], next_state=path[1:], reward=reward)
    return data[:2048], data[2048:]


if __name__ == "__main__":
    first, _ = halves()
    stored = {}
    for name, learner in learners().items():
        state = learner.update(learner.init(first), first)
        stored[name] = state, learner.solve(state).check()(first.state[::40])
    lj.save(sys.argv[1], stored)
