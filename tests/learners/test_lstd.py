"""LSTD against its definition, row by row in NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj

ROWS = 2500
BOUNDS = ([0, 0], [1, 1])
SINES = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 8, activation="sine", scale=6)
TILES = lj.features.Tiles(BOUNDS, tiles=3, tilings=2)
POINTS = np.random.default_rng(1).random((20, 2))
both_kinds = pytest.mark.parametrize("features", [SINES, TILES], ids=["dense", "sparse"])


def awkward_rows(seed=0, rows=ROWS):
    """A stream with terminations, marked and unmarked breaks, weights, ratios and NaN padding."""
    random = np.random.default_rng(seed)
    path = random.random((rows + 1, 2))
    state, next_state = path[:-1].copy(), path[1:].copy()
    jumps, terminated, truncated, padding = random.random((4, rows)) < 0.08
    next_state[jumps] = random.random((jumps.sum(), 2))
    next_state[terminated] = np.nan
    reward, ratio = random.normal(size=rows), random.uniform(0.5, 1.3, rows)
    # Some padding lies inside a trajectory, and must not break it.
    inside = np.flatnonzero(padding[:-1])[::2]
    state[inside + 1] = state[inside]
    for column in (state, next_state, reward, ratio):
        column[padding] = np.nan
    padding[inside + 1] |= np.isnan(state[inside + 1, 0])
    return {
        "state": state,
        "next_state": next_state,
        "reward": reward,
        "terminated": terminated,
        "truncated": truncated,
        "weight": np.where(padding, 0, random.uniform(0.2, 2, rows)),
        "ratio": ratio,
    }


def by_the_book(features, rows, gamma, trace_decay, ridge, forgetting):
    here, there = (np.asarray(features(rows[name])) for name in ("state", "next_state"))
    m = here.shape[1]
    matrix, vector, trace, last = np.zeros((m, m)), np.zeros(m), np.zeros(m), None
    for i in np.flatnonzero(rows["weight"]):
        if last is None or not np.array_equal(last, rows["state"][i]):
            trace = np.zeros(m)
        trace = rows["ratio"][i] * (gamma * trace_decay * trace + here[i])
        change = here[i] if rows["terminated"][i] else here[i] - gamma * there[i]
        matrix = forgetting * matrix + rows["weight"][i] * np.outer(trace, change)
        vector = forgetting * vector + rows["weight"][i] * trace * rows["reward"][i]
        last = None if rows["terminated"][i] or rows["truncated"][i] else rows["next_state"][i]
    return np.linalg.solve(matrix + ridge * np.eye(m), vector)


def learner(features, gamma=0.9, trace_decay=0.7, ridge=0.1, forgetting=0.999):
    return lj.LSTD(
        features, gamma=gamma, trace_decay=trace_decay, ridge=ridge, forgetting=forgetting
    )


@both_kinds
@pytest.mark.parametrize("trace_decay", [0, 0.4, 0.95, 1])
@pytest.mark.parametrize(("gamma", "forgetting"), [(0.9, 1), (1, 0.99), (0, 1)])
def test_matches_the_definition(features, gamma, trace_decay, forgetting):
    rows = awkward_rows()
    value = learner(features, gamma, trace_decay, 0.1, forgetting).fit(lj.Transitions(**rows))
    expected = by_the_book(features, rows, gamma, trace_decay, 0.1, forgetting)
    np.testing.assert_allclose(value.check().weights, expected, rtol=0, atol=1e-8)


def test_matches_the_definition_on_many_blocks():
    rows = awkward_rows(2, 20_000)
    value = learner(SINES, forgetting=1).fit(lj.Transitions(**rows))
    expected = by_the_book(SINES, rows, 0.9, 0.7, 0.1, 1)
    np.testing.assert_allclose(value.weights, expected, rtol=0, atol=1e-8)


def test_matches_the_definition_on_shuffled_transitions_that_are_flagged():
    shuffle = np.random.default_rng(0).permutation(ROWS)
    rows = {name: column[shuffle] for name, column in awkward_rows(2).items()}
    with pytest.raises(ValueError, match="not in time order"):
        learner(SINES, forgetting=1).fit(lj.Transitions(**rows))
    rows["truncated"] = np.ones(ROWS, bool)
    value = learner(SINES, forgetting=1).fit(lj.Transitions(**rows))
    expected = by_the_book(SINES, rows, 0.9, 0.7, 0.1, 1)
    np.testing.assert_allclose(value.weights, expected, rtol=0, atol=1e-8)


@both_kinds
def test_pieces_equal_the_whole(features):
    rows = awkward_rows()
    lstd = learner(features)
    state = lstd.init(POINTS[:1])
    cuts = np.cumsum([0, *[1] * 50, 1200, 0, *[1] * 50, 1200])
    for start, stop in itertools.pairwise(cuts):
        piece = jax.tree.map(lambda x, a=start, b=stop: np.asarray(x)[a:b], lj.Transitions(**rows))
        state = lstd.update(state, piece)
    expected = by_the_book(features, rows, 0.9, 0.7, 0.1, 0.999)
    np.testing.assert_allclose(lstd.solve(state).weights, expected, rtol=0, atol=1e-8)


@both_kinds
def test_whole_blocks_of_padding_change_nothing(features):
    rows = awkward_rows()
    rows["weight"][100:2300] = 0
    value = learner(features).fit(lj.Transitions(**rows))
    expected = by_the_book(features, rows, 0.9, 0.7, 0.1, 0.999)
    np.testing.assert_allclose(value.weights, expected, rtol=0, atol=1e-8)


def sized(size):
    return lj.features.ELM(SINES.weights, SINES.biases, BOUNDS, size=size, activation="sine")


def over_sizes_and_ridges(data, sizes, ridges):
    def fit(size, ridge):
        return learner(sized(size), ridge=ridge).fit(data).weights

    return jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(sizes, ridges)


def test_each_size_and_ridge_equals_a_fit_of_its_own():
    rows, sizes, ridges = awkward_rows(), np.array([1, 5, 8]), np.array([0, 30.0])
    weights = jax.jit(over_sizes_and_ridges)(lj.Transitions(**rows), sizes, ridges)
    for (i, size), (j, ridge) in itertools.product(enumerate(sizes), enumerate(ridges)):
        expected = by_the_book(lambda x, m=size: SINES(x)[:, :m], rows, 0.9, 0.7, ridge, 0.999)
        np.testing.assert_allclose(weights[i, j], np.pad(expected, (0, 8 - size)), atol=1e-8)


def shapes_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from (variable.aval.shape for variable in equation.outvars)
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from shapes_in(inner)


def test_the_pass_is_not_batched_over_sizes_and_ridges():
    def batched_blocks(fn, *axes):
        shapes = shapes_in(jax.make_jaxpr(fn)(lj.Transitions(**awkward_rows()), *axes).jaxpr)
        return {shape for shape in shapes if {7, 11} & set(shape) and max(shape) > 800}

    def over_gammas(data, gammas):
        return jax.vmap(lambda gamma: learner(SINES, gamma).fit(data).weights)(gammas)

    assert not batched_blocks(over_sizes_and_ridges, np.arange(1, 8), np.ones(11))
    assert batched_blocks(over_gammas, np.ones(7))


def in_the_pass(jaxpr, inside=False):
    for equation in jaxpr.eqns:
        yield from [equation] * inside
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from in_the_pass(inner, inside or equation.primitive.name == "scan")


def work_in_the_pass(fn, *arguments):
    """How many 20 × 20 products a block takes, and what it factorises."""
    found = list(in_the_pass(jax.make_jaxpr(fn)(*arguments).jaxpr))
    shapes = [x.outvars[0].aval.shape for x in found if x.primitive.name == "dot_general"]
    names = {x.primitive.name for x in found} & {"qr", "lu", "cholesky", "triangular_solve"}
    return sum(np.prod(x) // 400 for x in shapes if x.count(20) == 2), names


UNITS = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 20, activation="sine", scale=6)


@pytest.mark.parametrize(
    "learner",
    [
        lj.LSTD(UNITS, gamma=0.9),
        lj.BRM(UNITS, gamma=0.9),
        lj.GPTD(UNITS, gamma=0.9, noise=1),
        lj.LSSVM(lj.kernels.Gaussian(0.3), gamma=0.9, capacity=20),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_block_takes_one_product_and_no_factorisation(learner):
    data = lj.Transitions(**awkward_rows())
    assert work_in_the_pass(learner.update, learner.init(data), data) == (1, set())


def test_two_products_serve_all_discounts_and_each_equals_a_fit_of_its_own():
    rows, gammas = awkward_rows(), np.array([0, 0.3, 0.9, 0.99, 1])

    @jax.vmap
    def weights(gamma):
        return learner(UNITS, gamma, trace_decay=0).fit(lj.Transitions(**rows)).weights

    assert work_in_the_pass(weights, gammas) == (2, set())
    expected = [by_the_book(UNITS, rows, gamma, 0, 0.1, 0.999) for gamma in gammas]
    np.testing.assert_allclose(jax.jit(weights)(gammas), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("outermost", [0, 1], ids=["gamma outside", "gamma inside"])
def test_discounts_share_their_products_beside_mapped_data(outermost):
    def weights(gamma, scale):
        data = lj.Transitions(**awkward_rows())
        return learner(UNITS, gamma, 0).fit(data.replace(weight=scale * data.weight)).weights

    for axes in [(None, 0), (0, None)][:: -1 if outermost else 1]:
        weights = jax.vmap(weights, axes)
    assert work_in_the_pass(weights, np.full(5, 0.9), np.ones(3)) == (2 * 3, set())


def test_no_array_has_features_for_every_row():
    rows = 1_000_000
    data = jax.eval_shape(lambda: lj.Transitions(**awkward_rows(rows=4)))
    data = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), data)
    shapes = shapes_in(jax.make_jaxpr(learner(SINES).fit)(data).jaxpr)
    assert max(np.prod(shape) for shape in shapes) <= 2 * rows


@pytest.mark.slow
def test_gradients_match_finite_differences_with_masked_features_and_padding():
    rows = awkward_rows()
    data = lj.Transitions(**rows)

    def features(scale):
        return lj.features.ELM(
            scale * SINES.weights, SINES.biases, BOUNDS, size=6, activation="sine"
        )

    def loss(numbers):
        return learner(features(numbers[0]), *numbers[1:]).fit(data)(POINTS).sum()

    def plain_loss(numbers):
        def used(x):
            return features(numbers[0])(x)[:, :6]

        return (used(POINTS) @ by_the_book(used, rows, *numbers[1:])).sum()

    gradient = jax.jit(jax.grad(loss))
    # At a trace decay of 0 the pass takes a shortcut, which must not hide that derivative.
    for at in np.array([[1, 0.9, 0.6, 2, 0.999], [1, 0.9, 0, 2, 0.999]]):
        expected = [(plain_loss(at + h) - plain_loss(at - h)) / 2e-7 for h in 1e-7 * np.eye(5)]
        np.testing.assert_allclose(gradient(jnp.asarray(at)), expected, rtol=1e-5, atol=1e-7)
