"""Figure 1 of Jung and Polani (2006), line by line in NumPy, and streams to try it on."""

import numpy as np
from scipy.linalg import solve_triangular


def gaussian(x, y, lengthscale):
    return np.exp(-((x - y) ** 2).sum(-1) / (2 * lengthscale**2))


def figure_one(rows, *, lengthscale, gamma, novelty, ridge, forgetting):
    """The dictionary and α. Terminal states, on which the paper is silent, have γ = 0."""

    def k(x, y):
        return gaussian(x, y, lengthscale)

    def below(lower, vector, trans="N"):
        return solve_triangular(lower, vector, lower=True, trans=trans) if len(vector) else vector

    def bordered(lower, row, corner):
        return np.block([[lower, np.zeros((len(row), 1))], [row, corner]])

    dictionary = np.zeros((0, rows["state"].shape[1]))
    root_k, root_phi, q = np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0)
    stream = zip(*(rows[n] for n in ("state", "next_state", "reward", "terminated")), strict=True)
    for t, (before, x, r, terminal) in enumerate(stream, start=1):
        # 1. Sparse approximation
        discount = 0 if terminal else gamma
        k_t, k_tt = k(dictionary, x), k(x, x)
        h, h_tt = k(dictionary, before) - discount * k_t, k(before, x) - discount * k_tt
        p = below(root_k, k_t)
        a = below(root_k, p, "T")

        # 2. Add the data point
        m, root = len(q), np.sqrt(forgetting)
        array = np.block([[root * root_phi, h[:, None]], [root * q, r]])
        array = np.linalg.qr(array.T, mode="r").T
        new_phi, new_q = array[:m, :m], array[m, :m]

        # 3. Augment the basis
        if k_tt - a @ k_t > novelty:
            c = root_phi.T @ a
            d = c @ q
            u = below(new_phi, forgetting * root_phi @ c + h_tt * h)
            penalty = ridge * forgetting**t * (k_tt - a @ k_t)
            beta = np.sqrt(forgetting * c @ c + h_tt**2 + penalty - u @ u)
            new_phi = bordered(new_phi, u, beta)
            new_q = np.append(new_q, (forgetting * d + h_tt * r - u @ new_q) / beta)
            dictionary = np.vstack([dictionary, x])
            root_k = bordered(root_k, p, np.sqrt(k_tt - p @ p))
        root_phi, q = new_phi, new_q
    return dictionary, below(root_phi, q, "T")


def episodes(rows, *, seed=0, stride=0.05, length=25):
    """Random walks in the unit square, of which every other one terminates."""
    random = np.random.default_rng(seed)
    state, next_state = np.zeros((2, rows, 2))
    for t in range(rows):
        state[t] = next_state[t - 1] if t % length else random.random(2)
        next_state[t] = (state[t] + stride * random.normal(size=2)).clip(0, 1)
    return {
        "state": state,
        "next_state": next_state,
        "reward": np.sin(4 * state).sum(1),
        "terminated": np.arange(1, rows + 1) % (2 * length) == 0,
    }
