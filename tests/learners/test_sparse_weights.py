"""OMP-TD and LARS-TD against plain NumPy, scikit-learn and their own optimality conditions."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Lasso, orthogonal_mp

import lstd_jax as lj
from lstd_jax.sweeps.files.experiment import Experiment
from lstd_jax.sweeps.files.tables import Tables

ROWS, M, GAMMA = 200, 24, 0.9
BOX = ([0, 0], [1, 1])
SHARES = np.array([1.5, 0.9, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-5])
SETTINGS = {lj.OMPTD: "nonzero", lj.LARSTD: "penalty"}
both = pytest.mark.parametrize(("learner", "setting"), [(lj.OMPTD, 5), (lj.LARSTD, 20.0)])


def identity(x):
    return x


def walk(seed, m=M, *, plain=False, rows=ROWS):
    """Correlated features as states. Unless `plain`, with all that a row can carry."""
    random = np.random.default_rng(seed)
    mixing = np.eye(m) + random.normal(size=(m, m)) / m**0.5
    path = random.normal(size=(rows + 1, m)) @ mixing
    extras = {
        "terminated": random.random(rows) < 0.05,
        "truncated": random.random(rows) < 0.05,
        "weight": random.uniform(0.5, 1.5, rows) * (np.arange(rows) < rows - 7),
        "ratio": random.uniform(0.8, 1.2, rows),
        "discount": random.uniform(0.8, 1, rows),
    }
    reward = path[:-1, :3] @ [2, -1, 1] + random.normal(size=rows)
    rows = {"state": path[:-1], "reward": reward, "next_state": path[1:]}
    return lj.Transitions(**rows, **({} if plain else extras))


def square(seed):
    """A walk in the unit square."""
    path = np.abs(np.random.default_rng(seed).normal(0, 0.2, (1001, 2)).cumsum(0) % 2 - 1)
    return lj.Transitions(state=path[:-1], reward=np.sin(5 * path[:-1]).sum(1), next_state=path[1:])


def sums(data, features=identity, gamma=GAMMA, trace_decay=0.0):
    """A, b and Σ w·φ², one transition at a time."""
    data = jax.device_get(data)
    here, there = np.asarray(features(data.state)), np.asarray(features(data.next_state))
    a = b = trace = 0
    for t, weight in enumerate(data.weight):
        discount = gamma * ~data.terminated[t] * (1 if data.discount is None else data.discount[t])
        trace = data.ratio[t] * (trace + here[t])
        a = a + weight * np.outer(trace, here[t] - discount * there[t])
        b = b + weight * trace * data.reward[t]
        trace = trace * discount * trace_decay * ~data.truncated[t]
    return a, b, data.weight @ here**2


def pursuit(a, b, squares, nonzero):
    """OMP-TD as its paper has it, with a new solve at every step."""
    chosen, weights = [], np.zeros_like(b)
    for _ in range(nonzero):
        scores = np.abs(b - a @ weights) / np.sqrt(squares)
        scores[chosen] = -1
        chosen.append(scores.argmax())
        weights[chosen] = np.linalg.solve(a[np.ix_(chosen, chosen)], b[chosen])
    return weights


def violation(a, b, weights, penalty):
    """How far the optimality conditions of LARS-TD are from holding."""
    c = b - a @ weights
    return np.where(weights == 0, np.abs(c) - penalty, np.abs(c - penalty * np.sign(weights))).max()


@functools.partial(jax.jit, static_argnums=0)
def _fits(learner, data, values, features, settings):
    def fit(value):
        found = learner(features, **settings, **{SETTINGS[learner]: value}).fit(data)
        return found.weights, found.status

    return jax.vmap(fit)(values)


def fits(learner, data, values, features=None, **settings):
    """The weights and status at each value of the learner's own setting."""
    features = lj.features.Custom(identity) if features is None else features
    settings = {"gamma": GAMMA, "trace_decay": 0.0, "ridge": 0.0} | settings
    return jax.device_get(_fits(learner, data, np.asarray(values, float), features, settings))


@pytest.mark.parametrize(("trace_decay", "ridge"), [(0.0, 0.0), (0.6, 0.0), (0.6, 30.0)])
def test_omptd_is_the_greedy_search(trace_decay, ridge):
    data, counts = walk(0), [1, 2, 3, 5, 8, 13, 23, M]
    a, b, squares = sums(data, trace_decay=trace_decay)
    weights, status = fits(lj.OMPTD, data, counts, trace_decay=trace_decay, ridge=ridge)
    assert not status.any()
    assert np.count_nonzero(weights, axis=1).tolist() == counts
    expected = [pursuit(a + ridge * np.eye(M), b, squares, count) for count in counts]
    np.testing.assert_allclose(weights, expected, atol=1e-9)


def test_omptd_without_a_discount_is_scikit_learns_pursuit_in_any_units():
    data, units = jax.device_get(walk(1, plain=True)), 10.0 ** np.linspace(-6, 6, M)
    lengths = np.linalg.norm(data.state, axis=0)
    path = orthogonal_mp(data.state / lengths, data.reward, n_nonzero_coefs=8, return_path=True)
    scaled = lj.Transitions(
        state=units * data.state, reward=data.reward, next_state=units * data.next_state
    )
    weights, _ = fits(lj.OMPTD, scaled, range(1, 9), gamma=0.0)
    np.testing.assert_allclose(weights * units, path.T / lengths, atol=1e-9)


@pytest.mark.parametrize(("trace_decay", "ridge"), [(0.0, 0.0), (0.6, 0.0), (0.6, 30.0)])
def test_larstd_meets_its_optimality_conditions(trace_decay, ridge):
    left = 0
    for seed in range(10):
        data = walk(seed)
        a, b, _ = sums(data, trace_decay=trace_decay)
        penalties = SHARES * np.abs(b).max()
        weights, status = fits(lj.LARSTD, data, penalties, trace_decay=trace_decay, ridge=ridge)
        assert not status.any()
        assert not weights[0].any()
        for each, penalty in zip(weights, penalties, strict=True):
            assert violation(a + ridge * np.eye(M), b, each, penalty) < 1e-9
        left += ((weights[:-1] != 0) & (weights[:-1] * weights[1:] <= 0)).sum()
    assert left, "no path had a feature that leaves"


@pytest.mark.parametrize("ridge", [0.0, 30.0])
def test_larstd_without_a_discount_is_scikit_learns_lasso_or_elastic_net(ridge):
    data, penalties = walk(2, plain=True), 2.0 ** np.arange(1, 9)
    weights, _ = fits(lj.LARSTD, data, penalties, gamma=0.0, ridge=ridge)
    for found, penalty in zip(weights, penalties, strict=True):
        kind = functools.partial(ElasticNet, l1_ratio=penalty / (penalty + ridge))
        model = (kind if ridge else Lasso)(
            (penalty + ridge) / ROWS, fit_intercept=False, tol=1e-14, max_iter=10**6
        )
        np.testing.assert_allclose(found, model.fit(data.state, data.reward).coef_, atol=1e-9)


def test_larstd_is_lstd_at_penalty_zero_and_tends_to_it():
    data = walk(3)
    expected = lj.LSTD(identity, gamma=GAMMA, trace_decay=0.6).fit(data).weights
    weights, _ = fits(lj.LARSTD, data, [0] + [1e-10] * 7, trace_decay=0.6)
    np.testing.assert_allclose(weights, np.tile(expected, (8, 1)), atol=1e-9)


def test_a_path_that_does_not_exist_is_a_status():
    # The second feature doubles at each step, so A = diag(0.1, −0.8) and b = (4, 1).
    data = lj.Transitions(state=np.eye(2), reward=[4.0, 1.0], next_state=np.diag([1.0, 2.0]))
    weights, status = fits(lj.LARSTD, data, [5, 2, 0.999, 0.5, 0])
    assert [lj.Status(x).name for x in status] == ["OK", "OK", "SINGULAR", "SINGULAR", "OK"]
    nothing = [np.nan, np.nan]
    np.testing.assert_allclose(weights, [[0, 0], [20, 0], nothing, nothing, [40, -1.25]])
    assert "LARSTD" in lj.Status.SINGULAR.message


@pytest.mark.parametrize("few", [True, False])
def test_more_features_than_transitions(few):
    """Also both sizes of the last solve: with few features chosen, and with many."""
    data = walk(4, 160, plain=True, rows=100)
    a, b, squares = sums(data, gamma=0.5)
    penalties = np.array([0.5, 0.1 if few else 0.003]) * np.abs(b).max()
    weights, status = fits(lj.LARSTD, data, penalties, gamma=0.5)
    assert not status.any()
    assert (np.count_nonzero(weights[1]) <= 40) == few
    assert max(map(functools.partial(violation, a, b), weights, penalties)) < 1e-9
    counts = [3, 40 if few else 41]
    weights, _ = fits(lj.OMPTD, data, counts, gamma=0.5)
    np.testing.assert_allclose(weights, [pursuit(a, b, squares, x) for x in counts], atol=1e-9)


def test_dependent_and_tied_features_are_passed_over():
    tiles = lj.features.Tiles(BOX, tiles=4, tilings=3)
    for seed in range(5):
        data = square(seed)
        (a, b, _), lstd = sums(data, tiles), lj.LSTD(tiles, gamma=GAMMA).fit(data)
        penalties = np.append(SHARES * np.abs(b).max(), 0)
        weights, status = fits(lj.LARSTD, data, penalties, tiles, ridge=None)
        assert not status.any()
        assert max(map(functools.partial(violation, a, b), weights[:-1], penalties)) < 1e-8
        # With no penalty it has LSTD's default ridge, which pulls towards the mean weight.
        ridge = float(lstd.ridge) * (np.eye(len(b)) - 1 / len(b))
        assert violation(a + ridge, b, weights[-1], 0) < 1e-8
        value = lj.OMPTD(tiles, gamma=GAMMA, nonzero=tiles.capacity).fit(data).check()
        assert np.count_nonzero(value.weights) == np.linalg.matrix_rank(a) < tiles.capacity
        np.testing.assert_allclose(value(data.state), lstd(data.state), atol=1e-7)


@both
def test_values_without_a_bound_are_singular(learner, setting):
    data = lj.Transitions(state=np.ones((50, 5)), reward=np.ones(50), next_state=np.ones((50, 5)))
    assert fits(learner, data, [setting], gamma=1.0)[1] == lj.Status.SINGULAR


@both
def test_only_features_in_use_are_chosen(learner, setting):
    data, centers = square(0), np.random.default_rng(0).random((12, 2))
    some, _ = fits(learner, data, [setting], lj.features.RBF(centers, 0.2, size=7))
    alone, _ = fits(learner, data, [setting], lj.features.RBF(centers[:7], 0.2))
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(some, np.pad(alone, [(0, 0), (0, 5)]), atol=1e-9)


@both
def test_a_feature_that_is_not_a_number_is_not_just_left_out(learner, setting):
    features = lj.features.Custom(lambda x: jnp.append(x, jnp.log(x[0])))
    assert fits(learner, walk(0), [setting], features)[1] == lj.Status.NONFINITE


def shapes(jaxpr, inside=()):
    """The shape of every result in a program, with the primitives that it is nested in."""
    for equation in jaxpr.eqns:
        here = (*inside, equation.primitive.name)
        yield from ((here, result.aval.shape) for result in equation.outvars)
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner := getattr(inner, "jaxpr", inner), "eqns"):
                yield from shapes(inner, here)


@pytest.mark.parametrize("learner", SETTINGS)
def test_all_settings_share_one_pass_and_one_search(learner):
    data, runs = walk(0), 7

    def fit(value):
        return learner(identity, gamma=GAMMA, **{SETTINGS[learner]: value}).fit(data).weights

    found = list(shapes(jax.make_jaxpr(jax.vmap(fit))(jnp.arange(1, runs + 1)).jaxpr))
    assert {runs in shape for _, shape in found if ROWS in shape} == {False}
    in_loops = {shape for inside, shape in found if "while" in inside and shape.count(M) == 2}
    assert (M, M) in in_loops
    assert not any(runs in shape for shape in in_loops)


@both
def test_runs_on_different_data_do_not_disturb_each_other(learner, setting):
    sets = [walk(0), walk(1), jax.tree.map(jnp.zeros_like, walk(2))]
    made = learner(identity, gamma=GAMMA, **{SETTINGS[learner]: setting})
    values = jax.jit(jax.vmap(made.fit))(jax.tree.map(lambda *x: jnp.stack(x), *sets))
    assert values.status.tolist() == [0, 0, lj.Status.NO_DATA]
    alone = [fits(learner, data, [setting] * 8)[0][0] for data in sets]
    np.testing.assert_allclose(values.weights, alone, atol=1e-9)


@pytest.mark.slow
@both
def test_gradients_hold_the_chosen_features_fixed(learner, setting):
    data = walk(0)

    @jax.jit
    def total(x):
        own = {SETTINGS[learner]: setting if learner is lj.OMPTD else setting * x}
        return learner(identity, gamma=GAMMA * x, ridge=x, **own).fit(data).weights.sum()

    np.testing.assert_allclose(
        jax.grad(total)(1.0), (total(1 + 1e-6) - total(1 - 1e-6)) / 2e-6, 1e-5
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda f: lj.OMPTD(f, gamma=0.9, nonzero=8),
            "at most the number of features, 7, but is 8",
        ),
        (lambda f: lj.OMPTD(identity, gamma=0.9, nonzero=25).fit(walk(0)), "features, 24, but"),
        (lambda f: lj.OMPTD(f, gamma=0.9, nonzero=0), "nonzero must be a whole number"),
        (lambda f: lj.OMPTD(f, gamma=0.9, nonzero=2.5), "nonzero must be a whole number"),
        (lambda f: lj.LARSTD(f, gamma=0.9, penalty=-1), "penalty must lie in"),
        (lambda f: lj.LARSTD(f, gamma=0.9, penalty=[1, 2]), "penalty must be one number"),
        (lambda f: lj.LARSTD(f, gamma=2, penalty=1), "gamma must lie in"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(lj.features.RBF(np.arange(12), 1.0, size=7))


@pytest.mark.parametrize(
    ("learner", "values"),
    [
        (lj.OMPTD, [1, 0, -1, 2.5, M + 1, 1e9, np.inf, np.nan]),
        (lj.LARSTD, [1, -1, -1e-9, -np.inf, np.inf, np.nan, np.nan, np.nan]),
    ],
)
def test_a_traced_setting_out_of_range_spoils_its_own_run(learner, values):
    assert fits(learner, walk(0), values)[1].tolist() == [0] + 7 * [lj.Status.INVALID]


@both
def test_saving_and_loading(learner, setting, tmp_path):
    data, features = square(0), lj.features.RBF.grid(BOX, 3)
    made = learner(features, gamma=GAMMA, **{SETTINGS[learner]: setting})
    state = made.update(made.init(data), data)
    lj.save(tmp_path / "fit.npz", (made, state))
    again, loaded = lj.load(tmp_path / "fit.npz")
    assert again == made
    np.testing.assert_array_equal(again.solve(loaded).check().weights, made.solve(state).weights)


@both
def test_merged_states_give_the_fit_to_both_sets(learner, setting):
    data, made = walk(0), learner(identity, gamma=GAMMA, **{SETTINGS[learner]: setting})
    halves = [made.update(made.init(data), half) for half in (data[:100], data[100:])]
    merged = made.solve(made.merge(*halves)).check()
    np.testing.assert_allclose(merged.weights, fits(learner, data, [setting] * 8)[0][0], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "values"), [(lj.OMPTD, [1, 3]), (lj.LARSTD, [0.1, 5])])
def test_a_sweep_file_maps_the_setting(learner, values, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        f"""
        seeds = 1
        env = {{name = "BoyanChain"}}
        features = {{name = "task"}}
        learner = {{name = "{learner.__name__}", gamma = 1.0, {SETTINGS[learner]} = {values}}}
        rollout = {{steps = 100}}
        """
    )
    experiment = Experiment(Tables.read(tmp_path / "sweep.toml"))
    assert list(experiment.grid) == [SETTINGS[learner]]
    env = lj.envs.BoyanChain()
    data = lj.rollout(jax.random.split(jax.random.key(0))[0], env, steps=100)
    weights, _ = fits(learner, data, values, env.features(), gamma=1.0)
    states = env.evaluation_states()
    errors = np.abs(weights @ env.features()(states).T - env.true_value(states, 1.0)).mean(1)
    np.testing.assert_allclose(experiment.sweep(progress=False)["mae"][0], errors)


@pytest.mark.parametrize(("kind", "setting"), [(lj.OMPTD, "nonzero"), (lj.LARSTD, "penalty")])
def test_a_prior_is_refused_and_not_ignored(kind, setting):
    learner = kind(lj.features.Identity(2), gamma=0.9, ridge=1.0, **{setting: 1})
    learner = eqx.tree_at(lambda x: x.prior, learner, np.ones(2), is_leaf=lambda x: x is None)
    with pytest.raises(ValueError, match="takes no prior"):
        learner.solve(learner.init(np.eye(2)))
