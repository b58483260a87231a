"""MushroomRL's side of `lspi.py`. It runs in MushroomRL's own venv, and prints its result."""

import json
import sys
import time

import numpy as np
from mushroom_rl.algorithms.value import LSPI
from mushroom_rl.core import MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.basis import GaussianRBF
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete


class Counting(Parameter):
    """The tolerance is read once an iteration, so it can count them and end a cycle."""

    def __init__(self, most):
        super().__init__(1e-2)
        self.most, self.iterations = most, -1

    def __call__(self):
        self.iterations += 1
        return 1e-2 if self.iterations < self.most else np.inf


def fit(given, weights, most):
    # MushroomRL bootstraps from terminal states. Moved far away, they have no features to do it
    # with, provided that the constant is a very wide Gaussian.
    basis = [GaussianRBF(np.zeros(2), np.full(2, 1e30))]
    basis += [GaussianRBF(center, np.full(2, 2.0)) for center in given["centers"]]
    ends = given["terminated"]
    next_state = np.where(ends[:, None], 1e20, given["next_state"])
    columns = (given["state"], given["action"][:, None], given["reward"], next_state, ends, ends)
    dataset, tolerance = list(zip(*columns, strict=True)), Counting(most)

    agent = LSPI(
        MDPInfo(Box(-np.inf, np.inf, (2,)), Discrete(3), float(given["gamma"]), 3000),
        EpsGreedy(0.0),
        {"input_shape": (len(basis),), "output_shape": (3,), "n_actions": 3},
        epsilon=tolerance,
        features=Features(basis_list=basis),
    )
    agent.approximator.set_weights(weights.ravel())
    start = time.perf_counter()
    agent.fit(dataset)
    return time.perf_counter() - start, tolerance.iterations, agent.approximator.get_weights()


def main():
    given = dict(np.load(sys.argv[1]))
    seconds, iterations, _ = min(fit(given, 0 * given["weights"], 20) for _ in range(3))
    _, _, onward = fit(given, given["weights"], 1)
    print(json.dumps({"seconds": seconds, "iterations": iterations, "onward": onward.tolist()}))


if __name__ == "__main__":
    main()
