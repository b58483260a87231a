"""What release 0.2.0 wrote version2/float32.npz from: states whose sums it kept in float32."""

import sys
from typing import Any, NamedTuple

import jax
import numpy as np

import lstd_jax as lj

BOX = ([0, 0], [1, 1])


class Own(NamedTuple):
    """A user's own object, of which a file holds only the leaves."""

    part: Any


def learners():
    units = lj.features.ELM.sample(jax.random.key(0), BOX, 24)
    bumps, tiles = lj.features.RBF.grid(BOX, 3), lj.features.Tiles(BOX, tiles=3, tilings=3)
    return {
        "whitened": lj.LSTD(units, gamma=0.9, trace_decay=0.5),
        "forgetting": lj.LSTD(bumps, gamma=0.99, forgetting=0.999, emphatic=True),
        "tiles": lj.LSTD(tiles, gamma=0.99, trace_decay=0.5),
        "brm": lj.BRM(units, gamma=0.9),
        "brm on tiles": lj.BRM(tiles, gamma=0.9, forgetting=0.999),
        "omptd": lj.OMPTD(bumps, gamma=0.9, nonzero=5),
        "gptd": lj.GPTD(bumps, gamma=0.9, noise=0.5),
        "ktd": lj.KTD(bumps, gamma=0.9, noise=0.5, drift=0.01),
        "recursive_lstd": lj.RecursiveLSTD(bumps, gamma=0.9),
        "lspe": lj.LSPE(bumps, gamma=0.9),
        "fpkf": lj.FPKF(bumps, gamma=0.9, step_size=2, trace_decay=0.5),
    }


def halves():
    random = np.random.default_rng(0)
    path = np.float32(np.abs(np.cumsum(random.normal(0, 0.2, (2401, 2)), 0) % 2 - 1))
    data = lj.Transitions(
        state=path[:-1],
        next_state=path[1:],
        reward=1 + path[:-1].prod(1),
        action=random.integers(2, size=2400),
    )
    return data[:1200], data[1200:]


def fits(data):
    maps = learners()
    return [
        lj.ope.lstdq(maps[x].features, data, lj.policies.Uniform(2), gamma=0.9, num_actions=2)
        for x in ("gptd", "tiles")
    ]


if __name__ == "__main__":
    first, rest = halves()
    stored = {"states": {}}
    for name, learner in learners().items():
        state = learner.update(learner.init(first), first)
        values = [
            learner.solve(x).check()(rest.state[::40]) for x in (state, learner.update(state, rest))
        ]
        stored["states"][name] = learner, state, *values
    batch = jax.tree.map(lambda *x: np.stack(x), first, rest)
    learner = learners()["whitened"]
    stored["batch"] = jax.vmap(lambda x: learner.update(learner.init(x), x))(batch)
    stored["fits"] = [(q, lj.ope.direct(q, first)) for q in fits(first)]
    stored["own"] = Own(fits(first))
    lj.save(sys.argv[1], stored)
