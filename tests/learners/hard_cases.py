"""Random hard problems, solved in float32 and by float64 NumPy on the same rounded inputs.

    python -m tests.learners.hard_cases

runs some cases of every learner, feature map and size of piece, and prints the counts.
"""

import argparse
import collections
import contextlib
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

import lstd_jax as lj
from lstd_jax.linalg.devices import variant
from tests.learners import posteriors

BOX, SIZE, ACTIONS = ([0, 0], [1, 1]), 12, 2
HARDSHIPS = ["scales", "offsets", "rare", "ratios", "weights", "gamma", "forgetting", "rewards"]


def shifted(params, x):
    scales, offsets = params
    waves = jnp.cos(np.float32([[1, 2, 0, 0, 3, 2, 5], [0, 0, 2, 4, 3, -5, 1]]).T @ x)
    return scales.astype(x.dtype) * jnp.append(waves + offsets.astype(x.dtype), 1)


def mixed_units(random, hard):
    scales = 10 ** random.uniform(-4, 4, 8) if "scales" in hard else np.ones(8)
    offsets = 10 ** random.uniform(0, 3.5) * random.random(7) * ("offsets" in hard)
    return lj.features.Custom(shifted, (np.float32(scales), np.float32(offsets)), dim=2)


def sigmoids(random, hard):
    units = np.float32(random.uniform(-1, 1, (2 * SIZE, 3)) * random.choice([1, 3, 10]))
    return lj.features.ELM(units[:, 1:], units[:, 0], BOX, size=random.integers(4, 2 * SIZE))


def bumps(random, hard):
    return lj.features.RBF.grid(BOX, 4, lengthscale=np.float32(random.uniform(0.15, 0.6)))


FEATURES = {
    "function": mixed_units,
    "sigmoids": sigmoids,
    "bumps": bumps,
    "table": lambda random, hard: lj.features.OneHot(4, BOX),
    "tiles": lambda random, hard: lj.features.Tiles(BOX, tiles=3, tilings=3),
}


class Case(NamedTuple):
    hard: tuple
    features: object
    rows: dict
    settings: dict


def draw(seed, kind, length):
    """A walk with up to three hardships, padded to `length`."""
    random = np.random.default_rng(seed)
    hard = tuple(random.choice(HARDSHIPS, random.integers(4), replace=False).tolist())
    n = length if random.random() < 0.7 else length // 16
    if random.random() < 0.5:
        path = np.abs(
            np.cumsum(random.normal(0, random.choice([0.03, 0.3]), (length + 1, 2)), 0) % 2 - 1
        )
    else:
        # A few states that recur, so that roundings add up and do not cancel.
        stay = random.choice([1, 20])
        path = random.random((40, 2))[
            random.integers(40, size=length + 1).repeat(stay)[: length + 1]
        ]
    terminated = random.random(length) < random.choice([0, 0, 0.01])
    if "rare" in hard:
        path *= 0.55
        rare = random.integers(n - n // 4, n, 3)
        path[rare], terminated[rare] = 0.95, random.random() < 0.5
    reward = np.sin(5 * path[:-1]).sum(1) * random.choice([0, 1, 1]) + random.choice([0.3, 1])
    reward += random.choice([0, 1]) * random.normal(size=length)
    if "rare" in hard:
        reward[rare] = 50
    if "rewards" in hard:
        reward = 10 ** random.uniform(-5, 5) * (reward + random.choice([-reward.mean(), 1000]))
    ratio, weight = np.ones((2, length))
    if "ratios" in hard:
        ratio = random.choice([0.5, 1.5], length)
        start = random.integers(n)
        ratio[start : start + random.integers(25)] = 3
    if "weights" in hard:
        weight = 10 ** random.uniform(-4, 4) * np.exp(
            random.choice([0, 2]) * random.normal(size=length)
        )
    weight[n:] = 0
    settings = {
        "gamma": 1
        - 10 ** (random.uniform(-6, -2.5) if "gamma" in hard else random.uniform(-2, -0.3)),
        "trace_decay": random.choice([0, 0.5, 0.95]),
        "forgetting": 1 - 10 ** random.uniform(-7, -3) * ("forgetting" in hard),
        "ridge": 10 ** random.uniform(-5, -1) * weight.sum(),
        "step_size": 10 ** random.uniform(-4, -1.5),
    }
    rows = {
        "state": path[:-1],
        "next_state": path[1:],
        "reward": reward,
        "weight": weight,
        "ratio": ratio,
    }
    rows = {name: np.float32(column) for name, column in rows.items()}
    rows |= {"terminated": terminated, "action": random.integers(ACTIONS, size=length)}
    settings = {name: np.float32(number) for name, number in settings.items()}
    return Case(hard, FEATURES[kind](random, hard), rows, settings)


def taking(learner, *names, **fixed):
    return lambda features, given: learner(
        features, **{x: given[x] for x in ("gamma", *names)}, **fixed
    )


def bayesian(given, *, drifts):
    drift = {"drift": given["step_size"]} if drifts else {}
    return {"gamma": given["gamma"], "noise": given["ridge"] ** 0.5, **drift}


LEARNERS = {
    "LSTD": taking(lj.LSTD, "trace_decay", "forgetting"),
    "LSTD, ridge": taking(lj.LSTD, "trace_decay", "forgetting", "ridge"),
    "BRM": taking(lj.BRM, "forgetting"),
    "RecursiveLSTD": taking(lj.RecursiveLSTD, "trace_decay", "forgetting"),
    "LSPE, ridge": taking(lj.LSPE, "trace_decay", "ridge"),
    "LSSVM": lambda features, given: taking(
        lj.LSSVM, "forgetting", "ridge", capacity=32, forget_ridge=True
    )(lj.kernels.Gaussian(features.lengthscale + 0.1), given),
    "TD": taking(lj.TD, "trace_decay", "step_size"),
    "TDC": taking(lj.TDC, "trace_decay", "step_size"),
    "lspi": None,
    "GPTD": lambda features, given: lj.GPTD(features, **bayesian(given, drifts=False)),
    "KTD": lambda features, given: lj.KTD(features, **bayesian(given, drifts=True)),
    "FPKF": taking(lj.FPKF, "trace_decay", "ridge", step_size=2.0),
    "ResidualGradient": taking(lj.ResidualGradient, "step_size"),
    "TrueOnlineTD": taking(lj.TrueOnlineTD, "trace_decay", "step_size"),
    "EmphaticTD": lambda features, given: taking(
        lj.EmphaticTD, "trace_decay", step_size=given["step_size"] * (1 - given["gamma"])
    )(features, given),
    "average_reward": None,
}


@functools.partial(jax.jit, static_argnums=[0, 1])
def learned(name, piece, features, rows, settings):
    """The features, weights, ridge and status in float32, from calls of `piece` rows each."""
    if name == "average_reward":
        data = lj.Transitions(**rows | {"terminated": False})
        fit = lj.average_reward(features, data, trace_decay=settings["trace_decay"])
        return fit.gain, fit.value(data.state), fit.value.ridge, fit.status
    data = lj.Transitions(**rows)
    if name == "lspi":
        fit = lj.control.lspi(features, data, num_actions=ACTIONS, gamma=settings["gamma"])
        return features, fit.q(data.state), fit.ridge, fit.status
    learner = LEARNERS[name](features, settings)
    if learner.on_policy_only:
        data = data.replace(ratio=1.0)
    calls = jax.tree.map(lambda x: x.reshape(-1, piece, *x.shape[1:]), data)
    state, _ = jax.lax.scan(
        lambda s, call: (learner.update(s, call), None), learner.init(data), calls
    )
    value = learner.solve(state)
    return value.features, value(data.state), value.ridge, value.status


encoded = jax.jit(lambda features, states: features(states) * features.in_use)


def expected(name, case, fitted, found, ridge, *, uneven=False):
    """The textbook values of the weighted states, and each one's age in spans of memory.

    If `uneven`, the default ridge is 1, 2 or 3 times as large from one feature to the next.
    """
    live = case.rows["weight"] > 0
    rows = {key: np.float64(column[live]) for key, column in case.rows.items()}
    given = {key: float(number) for key, number in case.settings.items()}
    # Which tile a state is in is part of the input.
    dtype = np.float32 if hasattr(case.features, "active") else np.float64
    here, there = (
        np.float64(encoded(case.features, dtype(case.rows[x]))[: live.sum()])
        for x in ("state", "next_state")
    )
    if name == "LSSVM":
        here, there, known = kernel_features(fitted, rows)
    discount = given["gamma"] * (1 - rows["terminated"])
    difference, reward = here - discount[:, None] * there, rows["reward"]
    forgets = name.startswith(("LSTD", "BRM", "Recursive", "LSSVM"))
    ages = np.arange(len(here))[::-1] * forgets
    weight = rows["weight"] * given["forgetting"] ** ages

    if name in ("GPTD", "KTD"):
        continues = np.append(False, discount[:-1] > 0)
        steps = posteriors.Steps(difference, reward, discount, weight, continues)
        drift = given["step_size"] * (name == "KTD")
        return here @ posteriors.long_run_mean(steps, given["ridge"] ** 0.5, drift), ages

    # None to speak of, but for features that can be dependent beyond what float32 resolves.
    smooth = isinstance(case.features, lj.features.ELM | lj.features.RBF)
    squares = weight @ (here - (name == "average_reward") * here.mean(0)) ** 2
    default = np.where(squares > 0, 1e-18 * squares, 1) + smooth * float(ridge)
    default *= 1 + uneven * np.arange(len(default)) % 3

    if name == "average_reward":
        return differential_values(case, here, there, rows, fitted, default), 0 * ages
    if "," in name or name == "FPKF":
        ridges = np.full(here.shape[1], given["ridge"])
    elif name == "LSSVM":
        ridges = np.full(here.shape[1], given["ridge"] * given["forgetting"] ** len(here))
    else:
        ridges = default

    if name == "lspi":
        free = np.tile(constant(here, there[discount > 0]), ACTIONS) if smooth else None
        onward = discount[:, None] * there
        return optimal_values(here, onward, rows, ridges, found[live], free), 0 * ages
    if name in ("BRM", "LSSVM"):
        scale = np.sqrt(weight * rows["ratio"])[:, None]
        system = np.vstack(
            [scale * difference * (known if name == "LSSVM" else 1), np.diag(ridges**0.5)]
        )
        lengths = np.linalg.norm(system, axis=0)
        weights = (
            np.linalg.lstsq(system / lengths, np.append(scale[:, 0] * reward, 0 * ridges), 1e-15)[0]
            / lengths
        )
        return here @ weights, ages * (1 - given["forgetting"])

    if name in ("FPKF", "ResidualGradient", "TrueOnlineTD", "EmphaticTD"):
        columns = (
            here,
            there,
            np.append(0, discount[:-1]),
            difference,
            reward,
            weight,
            rows["ratio"],
        )
        return here @ with_own_traces(name, given, *columns), 0 * ages

    traces = rows["ratio"][:, None] * here
    decays = rows["ratio"][1:] * discount[:-1] * given["trace_decay"]
    for t in np.flatnonzero(decays):
        traces[t + 1] += decays[t] * traces[t]
    if name.startswith(("TD", "LSPE")):
        weights = iterated(name, given, ridges, here, difference, traces, reward, weight)
    else:
        weights = fixed_point(weight[:, None] * traces, difference, reward, ridges)
    return here @ weights, ages * (1 - given["forgetting"])


def constant(here, there):
    """The weights whose value is nearest 1 at all these states, under `lspi`'s ridge for that."""
    penalty = np.sqrt(1e-14 * (here**2).sum()) * np.eye(here.shape[1])
    system = np.vstack([here, there, penalty])
    return np.linalg.lstsq(system, 1.0 * (np.arange(len(system)) < len(here) + len(there)))[0]


def fixed_point(traces, difference, reward, ridges, free=None):
    """(ZᵀD + ridges)β = Zᵀr, by way of an orthonormal basis so that nothing is squared.

    The ridges spare any multiple of the weights `free`.
    """
    root = np.sqrt(np.abs(traces).sum() / np.abs(difference).sum())
    penalty = np.diag(ridges**0.5)
    if free is not None:
        penalty -= np.outer(penalty @ free, ridges * free) / (ridges @ free**2)
    basis = np.linalg.qr(np.vstack([traces / root, penalty]))[0]
    target = basis[: len(reward)].T @ (root * reward)
    return np.linalg.solve(basis.T @ np.vstack([root * difference, penalty]), target)


def iterated(name, given, ridges, *columns):
    weights, second, vector = np.zeros((3, len(ridges)))
    gram, matrix, step = np.diag(ridges), np.diag(ridges), given["step_size"]
    for phi, d, z, r, w in zip(*columns, strict=True):
        if name.startswith("LSPE"):
            gram, matrix, vector = (
                gram + w * np.outer(phi, phi),
                matrix + w * np.outer(z, d),
                vector + w * r * z,
            )
            weights = weights + np.linalg.solve(gram, vector - matrix @ weights)
            continue
        change = (r - d @ weights) * z
        if name == "TDC":
            correction = (1 - given["trace_decay"]) * (z @ second) * (phi - d)
            second = second + step * w * (change - (phi @ second) * phi)
            change = change - correction
        weights = weights + step * w * change
    return weights


def with_own_traces(name, given, *columns):
    weights, z = np.zeros((2, columns[0].shape[1]))
    gram, past = given["ridge"] * np.eye(len(z)), 0
    step, lam, old_value, follow_on = given["step_size"], given["trace_decay"], 0, 0
    for phi, onward, gamma, d, r, w, rho in zip(*columns, strict=True):
        error, z = r - d @ weights, rho * gamma * lam * z
        if name == "ResidualGradient":
            change = step * w * rho * error * d
        elif name == "TrueOnlineTD":
            z = z + step * w * rho * (1 - z @ phi) * phi
            change = error * z + (phi @ weights - old_value) * (z - step * w * rho * phi)
            old_value = onward @ weights
        elif name == "EmphaticTD":
            follow_on = gamma * follow_on + 1
            z, follow_on = z + rho * (lam + (1 - lam) * follow_on) * phi, rho * follow_on
            change = step * (1 - given["gamma"]) * w * error * z
        else:
            z, past = z + rho * phi, rho * (gamma * lam * past + np.outer(phi, weights))
            gram = gram + w * np.outer(phi, phi)
            change = 2 * w * np.linalg.solve(gram, z * r - past @ d)
        weights = weights + change
    return weights


def differential_values(case, here, there, rows, gain, ridges):
    """Those of `average_reward`, or 0 if its `gain` is off by 1% of the mean |reward|."""
    weight, difference = rows["weight"] * rows["ratio"], here - there
    reward = rows["reward"] - rows["reward"][0]
    means = [np.average(x, 0, weight) for x in (here - here[0], difference, reward)]
    here = here - here[0] - means[0]
    traces = rows["ratio"][:, None] * here
    for t in range(1, len(here)):
        traces[t] += rows["ratio"][t] * float(case.settings["trace_decay"]) * traces[t - 1]
    weights = fixed_point(
        rows["weight"][:, None] * traces,
        difference - means[1],
        reward - means[2],
        ridges,
    )
    exact = rows["reward"][0] + means[2] - means[1] @ weights
    off = abs(exact - gain) > 0.01 * abs(rows["reward"]).mean()
    return np.where(off, 0, here @ weights)


def kernel_features(fitted, rows):
    """ψ at both ends of each row on the centres that were chosen, and which it had by then."""
    centers, width = np.float64(fitted.centers)[: fitted.size], float(fitted.kernel.lengthscale)

    def similar(x):
        return np.exp(-0.5 * (((x[:, None] - centers) / width) ** 2).sum(-1))

    lower, ends = np.linalg.cholesky(similar(centers)), (rows["state"], rows["next_state"])
    seen = sum((x[:, None] == centers).all(-1) for x in ends).cumsum(0) > 0
    return *(solve_triangular(lower, similar(x).T, lower=True).T for x in ends), seen


def optimal_values(here, onward, rows, ridges, q, free):
    """LSTD-Q for the greedy policy that was found, and then for each that improves on it."""

    def paired(actions, features):
        return (np.eye(ACTIONS)[actions][:, :, None] * features[:, None]).reshape(len(features), -1)

    taken, policy = paired(rows["action"].astype(int), here), np.roll(q.argmax(1), -1)
    for _ in range(10):
        difference = taken - paired(policy, onward)
        traces = rows["weight"][:, None] * taken
        weights = fixed_point(traces, difference, rows["reward"], np.tile(ridges, ACTIONS), free)
        weights, before = weights.reshape(ACTIONS, -1).T, policy
        if ((policy := (onward @ weights).argmax(1)) == before).all():
            break
    # A pair that was never tried has no value to compare.
    return np.where(np.eye(ACTIONS, dtype=bool)[rows["action"].astype(int)], here @ weights, np.nan)


def outcome(name, kind, piece, seed, length):
    """A verdict, with the case's hardships and its error.

    A fit is "right", "wrong" or "flagged". One that is not right is "open" too if the data leave it
    so: in exact arithmetic, a slightly different default ridge moves its values by over 1%.
    """
    case = draw(seed, kind, length)
    with jax.enable_x64(False):
        result = learned(name, piece, case.features, case.rows, case.settings)
    fitted, found, ridge, status = jax.device_get(result)
    assert found.dtype == np.float32
    if status == lj.Status.NOT_CONVERGED:
        return "not converged", case.hard, np.nan

    with np.errstate(all="ignore"):
        exact, age = expected(name, case, fitted, found, ridge)

        def error(values):
            # States that are long forgotten no longer count.
            gaps, scale = (abs(x)[age < 5] for x in (values[: len(age)] - exact, exact))
            return np.fmax.reduce(gaps, None) / max(np.fmax.reduce(scale, None), 1e-30)

        off = error(found) if status == lj.Status.OK else np.nan
        if off <= 0.01:
            return "right", case.hard, off
        is_open = error(expected(name, case, fitted, found, ridge, uneven=True)[0]) > 0.01
    return "open, " * bool(is_open) + ("flagged" if status else "wrong"), case.hard, off


def programs(length):
    """Each learner with each map that it takes, on the whole data and on single rows or a few."""
    for (i, name), (j, kind) in itertools.product(enumerate(LEARNERS), enumerate(FEATURES)):
        if name != "LSSVM" or kind == "bumps":
            yield name, kind, length
            if name in ("GPTD", "KTD"):
                yield name, kind, 1
            if name.startswith(("LSTD", "BRM", "LSSVM")):
                yield name, kind, 1 if name in ("LSTD", "BRM", "LSSVM") else [1, 32][(i + j) % 2]


def main(cases, names, length, first):
    counts = collections.defaultdict(collections.Counter)
    for number, (name, kind, piece) in enumerate(programs(length)):
        if names and not {name, kind} >= set(names):
            continue
        for seed in range(1000 * number + first, 1000 * number + first + cases):
            verdict, hard, error = outcome(name, kind, piece, seed, length)
            counts[name].update([verdict, *[f"easy, {verdict}"] * (not hard)])
            if verdict.endswith("wrong") or (verdict == "flagged" and len(hard) < 2):
                print(verdict, name, kind, piece, seed, hard, f"{error:.2g}", flush=True)
    counts["all"] = sum(counts.values(), collections.Counter())
    for name, count in counts.items():
        print(name, dict(sorted(count.items())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--only", nargs="*", help="a learner, a feature map or both")
    parser.add_argument("--length", type=int, default=2**15)
    parser.add_argument("--first", type=int, default=0, help="how many cases to skip")
    parser.add_argument("--variant", choices=["cpu", "accelerator"])
    *arguments, name = vars(parser.parse_args()).values()
    jax.config.update("jax_enable_x64", True)
    with variant(name) if name else contextlib.nullcontext():
        main(*arguments)
