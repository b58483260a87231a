"""Writes the stored files that are missing. A released file must never be written again.

Each file holds objects together with their inputs and the results that they gave.
"""

import json
from pathlib import Path

import jax
import numpy as np
import optax

import lstd_jax as lj
from lstd_jax.control.action_values import ActionValue, LookAhead
from lstd_jax.core.stored import CLASSES
from lstd_jax.io.encoding import field_names
from lstd_jax.io.migrations import VERSION

HERE = Path(__file__).parent
BOUNDS = (np.zeros(1), np.ones(1))
POINTS = np.array([[0.0], [0.5], [1.0]])
BUMPS = lj.features.RBF([0.1, 0.5, 0.9], 0.3)
TILES = lj.features.Tiles(BOUNDS, tiles=2, tilings=2)

VERSION_1 = {
    "lstd": lj.LSTD(BUMPS, gamma=0.9, trace_decay=0.5, ridge=1e-3),
    "lstd_sparse": lj.LSTD(TILES, gamma=0.9, ridge=1e-3),
    "brm": lj.BRM(BUMPS, gamma=0.9, ridge=1e-3),
    "lssvm": lj.LSSVM(lj.kernels.Gaussian(0.3), gamma=0.9, capacity=8, forgetting=0.99),
    "recursive_lstd": lj.RecursiveLSTD(BUMPS, gamma=0.9, ridge=0.1),
    "lspe": lj.LSPE(BUMPS, gamma=0.9, ridge=0.1),
    "td": lj.TD(BUMPS, gamma=0.9, step_size=0.1, trace_decay=0.5, optimizer=optax.adam),
    "td_sparse": lj.TD(TILES, gamma=0.9, step_size=0.1, trace_decay=0.5),
    "gtd2": lj.GTD2(BUMPS, gamma=0.9, step_size=0.1),
    "tdc": lj.TDC(BUMPS, gamma=0.9, step_size=0.1),
    "tdrc": lj.TDRC(BUMPS, gamma=0.9, step_size=0.1),
}
LEARNERS = VERSION_1 | {
    "lstd_emphatic": lj.LSTD(BUMPS, gamma=0.9, ridge=0.1, prior=[1, 2, 3], emphatic=True),
    "omptd": lj.OMPTD(BUMPS, gamma=0.9, nonzero=2),
    "larstd": lj.LARSTD(BUMPS, gamma=0.9, penalty=0.1),
    "gptd": lj.GPTD(BUMPS, gamma=0.9, noise=0.5),
    "ktd": lj.KTD(BUMPS, gamma=0.9, noise=0.5, drift=0.1),
    "fpkf": lj.FPKF(BUMPS, gamma=0.9, step_size=0.1, trace_decay=0.5, ridge=0.1),
    "residual_gradient": lj.ResidualGradient(BUMPS, gamma=0.9, step_size=0.1),
    "true_online": lj.TrueOnlineTD(BUMPS, gamma=0.9, step_size=0.1, trace_decay=0.5),
    "emphatic": lj.EmphaticTD(BUMPS, gamma=0.9, step_size=0.1, trace_decay=0.5),
}


def halves():
    """One trajectory, cut in the middle."""
    path = np.random.default_rng(0).random(17)
    return [
        lj.Transitions(state=part[:-1], reward=np.sin(5 * part[1:]), next_state=part[1:])
        for part in (path[:9], path[8:])
    ]


def carry_on(learner, state, rest):
    return learner.solve(learner.update(state, rest))(POINTS)


def paused(learner):
    first, rest = halves()
    run = {"learner": learner, "state": learner.update(learner.init(first), first), "rest": rest}
    return run, carry_on(**run)


def value_functions():
    key, kernel = jax.random.key(0), lj.kernels.Matern(0.3)
    maps = [
        BUMPS,
        TILES,
        lj.features.ELM.sample(key, BOUNDS, 2, capacity=3),
        lj.features.Join(lj.features.Constant(), BUMPS),
        lj.features.Fourier(BOUNDS, 2),
        lj.features.Polynomial(BOUNDS, 2),
        lj.features.RandomFourier.sample(key, BOUNDS, 3, lengthscale=0.3),
        lj.features.OneHot(3, BOUNDS),
        lj.features.Identity(1),
        lj.features.Nystrom.select(kernel, POINTS, novelty=0.1, capacity=3),
    ]
    return [lj.ValueFunction(each, np.arange(each.capacity) + 1.0) for each in maps]


def policies():
    look_ahead = LookAhead(
        lj.envs.HopWorld(1), lj.ValueFunction(BUMPS, [1, 2, 3]), np.float64(0.9), 2
    )
    table = lj.envs.ChainWalk(4).table_policy(np.array([[0.2, 0.8]] * 4))
    # Action 1 would look best everywhere, but was tried only at 0.
    tried = lj.Transitions(
        state=[0, 0, 1], action=[0, 1, 0], reward=[-1, -1, -1], next_state=[1, 1, 0]
    )
    cells = lj.features.OneHot(2, BOUNDS)
    return [
        lj.policies.Uniform(3),
        lj.policies.EpsilonGreedy(ActionValue(BUMPS, np.eye(3)), 0.3),
        lj.policies.EpsilonGreedy(look_ahead, 0.1),
        table,
        lj.control.lspi(cells, tried, num_actions=2, gamma=0.5, ridge=0.1).policy,
    ]


def values_and_results():
    return [(value, value(POINTS)) for value in value_functions()]


def policies_and_results():
    return [(policy, policy.probabilities(POINTS[2])) for policy in policies()]


def layout():
    assert lj.ope  # Its classes are known once it is imported.
    return {name: field_names(cls) for name, cls in CLASSES.items()}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    makers = {"values": values_and_results, "policies": policies_and_results}
    makers |= {name: lambda each=each: paused(each) for name, each in LEARNERS.items()}
    for name, make in makers.items():
        if not (path := HERE / f"version{VERSION}" / f"{name}.npz").exists():
            lj.save(path, make())
    pinned = HERE / f"version{VERSION}" / "classes.json"
    classes = layout() | (json.loads(pinned.read_text()) if pinned.exists() else {})
    lines = (f"  {json.dumps(name)}: {json.dumps(fields)}" for name, fields in classes.items())
    pinned.write_text("{\n" + ",\n".join(lines) + "\n}\n")
