"""Steps a second of optimistic policy iteration on the puddle grid, beside plain NumPy loops.

    python experiments/benchmarks/control.py

Only steps within a run's own episodes count, not those that it idles while its batch finishes.
"""

import jax
import numpy as np
from scipy.linalg import qr_insert, solve_triangular
from timing import side_by_side

import lstd_jax as lj
from lstd_jax.io.report import markdown_table

jax.config.update("jax_enable_x64", True)

ENV = lj.envs.PuddleGrid()
GAMMA, EPSILON = 0.99, 0.05
TILES, STEP_SIZE, TRACE_DECAY = 10, 0.05, 0.5
LENGTHSCALE, NOVELTY, RIDGE, FORGETTING, CAPACITY = 0.1, 0.1, 1e-3, 0.999, 144

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
CELLS = np.stack(np.indices((101, 101)), -1) / 100
REWARD = -0.1 - np.exp(-((CELLS[..., None, :] - ENV.centers) ** 2).sum(-1) / 2 / ENV.widths**2).sum(
    -1
)
REWARD[100, 100] = 0


def numpy_opi(learner, episodes):
    """One run, and how many steps it took."""
    random, steps = np.random.default_rng(0), 0
    for _ in range(episodes):
        cell = np.array(divmod(random.integers(101**2 - 1), 101))
        for age in range(ENV.max_steps):
            reached = (cell + MOVES).clip(0, 100)
            reward, discount = REWARD[*reached.T], GAMMA * (reached.sum(1) < 200)
            q = reward + discount * learner.values(reached / 100)
            options = np.arange(4) if random.random() < EPSILON else np.flatnonzero(q == q.max())
            action = options[random.integers(len(options))]
            points = np.array([cell, reached[action]]) / 100
            learner.learn(points, reward[action], discount[action], age == 0)
            cell, steps = reached[action], steps + 1
            if not discount[action]:
                break
    return steps


class NumpySarsa:
    def __init__(self):
        self.weights, self.trace = np.zeros((2, TILES**3))
        self.shifts = np.outer(np.arange(TILES), [1, 3]) % TILES / TILES
        self.firsts = np.arange(TILES) * TILES**2

    def active(self, points):
        position = points[:, None] * (TILES - 1 + 0.999 / TILES) + self.shifts
        return position.astype(int) @ [1, TILES] + self.firsts

    def values(self, points):
        return self.weights[self.active(points)].sum(1)

    def learn(self, points, reward, discount, first):
        active = self.active(points)
        here, there = self.weights[active].sum(1)
        self.trace *= 0 if first else GAMMA * TRACE_DECAY
        self.trace[active[0]] += 1
        self.weights += STEP_SIZE * (reward + discount * there - here) * self.trace


class NumpyLSSVM:
    """The paper's algorithm, with its rotations in SciPy and its arrays no larger than in use."""

    def __init__(self):
        self.centers, self.inverse = np.zeros((0, 2)), np.zeros((0, 0))
        self.factor, self.alpha, self.ridge = np.zeros((0, 1)), np.zeros(0), RIDGE

    def kernel(self, points):
        return np.exp(-((points[:, None] - self.centers) ** 2).sum(-1) / (2 * LENGTHSCALE**2))

    def values(self, points):
        return self.kernel(points) @ self.alpha

    def learn(self, points, reward, discount, first):
        psi = self.kernel(points) @ self.inverse.T
        if (unexplained := 1 - psi[1] @ psi[1]) > NOVELTY:
            self.admit(points[1], psi[1], unexplained)
            psi = self.kernel(points) @ self.inverse.T
        m, row = len(self.centers), np.append(psi[0] - discount * psi[1], reward)
        self.ridge *= FORGETTING
        faded = np.sqrt(FORGETTING) * self.factor
        self.factor = qr_insert(np.eye(m), faded, row, m, overwrite_qru=True, check_finite=False)[
            1
        ][:m]
        weights = solve_triangular(self.factor[:, :m], self.factor[:, m], check_finite=False)
        self.alpha = weights @ self.inverse

    def admit(self, point, psi, unexplained):
        m, row = len(psi), np.append(-psi @ self.inverse, 1) / np.sqrt(unexplained)
        self.centers = np.vstack([self.centers, point])
        self.inverse = np.vstack([np.pad(self.inverse, [(0, 0), (0, 1)]), row])
        self.factor = np.insert(np.pad(self.factor, [(0, 1), (0, 0)]), m, 0, axis=1)
        self.factor[m, m] = np.sqrt(self.ridge)


def compare(name, learner, plain, *, seeds, episodes):
    def run(key):
        done = lj.control.opi(key, ENV, learner, episodes=episodes, epsilon=EPSILON)
        return done.lengths.sum(), done.value.features.size, done.status

    batch, keys, last = jax.jit(jax.vmap(run)), jax.random.split(jax.random.key(0), seeds), {}
    contenders = {
        "ours": lambda: last.update(ours=jax.block_until_ready(batch(keys))),
        "numpy": lambda: last.update(numpy=numpy_opi(plain(), episodes)),
    }
    seconds = side_by_side(contenders, repeats=2)
    steps, sizes, statuses = last["ours"]
    assert not statuses.any(), statuses
    ours, theirs = steps.sum() / seconds["ours"], last["numpy"] / seconds["numpy"]
    return (
        name,
        f"{sizes.mean():.0f}",
        seeds,
        f"{ours:,.0f}",
        f"{theirs:,.0f}",
        float(ours / theirs),
    )


def main():
    tiles = lj.features.Tiles(ENV.bounds, tiles=TILES, tilings=TILES)
    sarsa = lj.TD(tiles, gamma=GAMMA, step_size=STEP_SIZE, trace_decay=TRACE_DECAY)
    lssvm = lj.LSSVM(
        lj.kernels.Gaussian(LENGTHSCALE),
        gamma=GAMMA,
        novelty=NOVELTY,
        ridge=RIDGE,
        forgetting=FORGETTING,
        capacity=CAPACITY,
        admit_starts=False,
        forget_ridge=True,
    )
    rows = [
        compare("sarsa(0.5)", sarsa, NumpySarsa, seeds=32, episodes=30),
        compare("LS-SVM", lssvm, NumpyLSSVM, seeds=4, episodes=25),
    ]
    print(
        markdown_table(["learner", "weights", "seeds", "steps/s", "NumPy steps/s", "ratio"], rows)
    )


if __name__ == "__main__":
    main()
