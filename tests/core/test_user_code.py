"""A user's code is followed from call to call, and programs are found by its trace."""

import contextlib
import copy
import pickle
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lstd_jax as lj
from lstd_jax.core.user_code import has_user_code

KEY, CHAIN, X = jax.random.key(0), lj.envs.ChainWalk(4), np.array([1.0, 2.0, 3.0])
SQUARES = lj.Transitions(state=X, next_state=X, reward=X**2, terminated=True)


@pytest.fixture(scope="module")
def walk():
    return lj.rollout(KEY, lj.envs.WithStarts.uniform(CHAIN, max_steps=10), steps=200)


@contextlib.contextmanager
def compilations():
    events = []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def code_that_reads(outer):
    """Each kind of code that a user may give, all reading `outer.p`."""

    class Bumps(lj.features.FeatureMap):
        dim, capacity = 1, 2

        def encode(self, observation):
            return jnp.append(jnp.sin(outer.p * observation), 1)

    class Still(Bumps):
        @staticmethod
        def encode(observation):
            return jnp.append(jnp.sin(outer.p * observation), 1)

    class Near(lj.kernels.Kernel):
        def between(self, x, y):
            return jnp.exp(-((x - y) ** 2).sum() * outer.p)

    class Coin(lj.policies.Policy):
        def probabilities(self, observation):
            return jnp.array([1 - outer.p, outer.p])

    class Duck:
        def __call__(self, key, observation):
            return jax.random.bernoulli(key, outer.p).astype(int)

        def probabilities(self, observation):
            return jnp.array([1 - outer.p, outer.p])

        def log_prob(self, observation, action):
            return jnp.log(self.probabilities(observation)[action])

    class Line(lj.envs.Env):
        num_actions, bounds, max_steps = 2, ([0.0], [9.0]), 5

        def reset(self, key):
            return jnp.zeros(1)

        def step(self, key, state, action):
            return state + action, outer.p * action, False

    class Scaled(lj.Learner):
        inner: lj.LSTD
        gamma = property(lambda self: self.inner.gamma)

        def init(self, data):
            return self.inner.init(data)

        def update(self, state, data):
            return self.inner.update(state, data.replace(reward=outer.p * data.reward))

        def solve(self, state):
            return self.inner.solve(state)

    class Damped(lj.TD):
        def _directions(self, step, weights):
            return (outer.p * step.error * step.trace,)

    def features(x):
        return jnp.append(jnp.sin(outer.p * x), 1)

    def kernel(x, y):
        return jnp.exp(-((x - y) ** 2).sum() * outer.p)

    def optimizer(size):
        return optax.sgd(outer.p * size)

    def starts(key):
        return jnp.round(3 * outer.p) * jnp.ones(1)

    return types.SimpleNamespace(**locals())


def lstd(features):
    return lj.LSTD(features, gamma=0.9)


def td(kind, **options):
    return kind(lj.features.RBF([0.0, 2.0, 4.0], 1.0), gamma=0.9, step_size=0.1, **options)


def greedy(features):
    return lj.policies.EpsilonGreedy(lambda x: features(x + 2) * jnp.array([2, 1]), 0)


def collected(policy):
    gymnasium = pytest.importorskip("gymnasium")
    return lj.collect(KEY, gymnasium.make("CartPole-v1"), policy, steps=50).action


def estimated(features, target, data):
    return lj.ope.direct(lj.ope.lstdq(features, data, target, gamma=0.9, num_actions=2), data).value


QUICK = {
    "features": lambda c, data: lstd(c.features).fit(data)(X),
    "policy": lambda c, _: lj.rollout(KEY, CHAIN, c.Duck(), steps=50).action,
    "environment": lambda c, _: lj.rollout(KEY, c.Line(), steps=50).reward,
    "by hand": lambda c, _: lj.ValueFunction(c.features, [1, 2])(X[:, None]),
    "optimizer": lambda c, data: td(lj.TD, optimizer=c.optimizer).fit(data).weights,
}
SLOW = {
    "feature map": lambda c, data: lstd(c.Bumps()).fit(data)(X),
    "static method": lambda c, data: lstd(c.Still()).fit(data)(X),
    "joined": lambda c, data: lstd(lj.features.Join(c.features)).fit(data)(X),
    "td": lambda c, data: lj.TD(c.features, gamma=0.9, step_size=0.1).fit(data)(X),
    "gptd": lambda c, data: lj.GPTD(c.features, gamma=0.9, noise=1).fit(data)(X),
    "recursive": lambda c, data: lj.RecursiveLSTD(c.features, gamma=0.9).fit(data)(X),
    "kernel": lambda c, data: lj.LSSVM(c.kernel, gamma=0.9, capacity=4).fit(data)(X),
    "kernel class": lambda c, data: lj.LSSVM(c.Near(), gamma=0.9, capacity=4).fit(data)(X),
    "nystrom": lambda c, _: lj.features.Nystrom.select(c.kernel, X, novelty=0, capacity=3)(X),
    "policy class": lambda c, _: lj.rollout(KEY, CHAIN, c.Coin(), steps=50).action,
    "target": lambda c, _: lj.rollout(KEY, CHAIN, steps=50, target=c.Duck()).ratio,
    "q": lambda c, _: lj.rollout(KEY, CHAIN, greedy(c.features), steps=20).action,
    "exact": lambda c, _: lj.truth.Exact(CHAIN, gamma=0.9, policy=c.Duck()).values,
    "starts": lambda c, _: lj.rollout(KEY, lj.envs.WithStarts(CHAIN, c.starts), steps=9).state,
    "collect": lambda c, _: collected(c.Coin()),
    "monte carlo": lambda c, _: lj.truth.monte_carlo(
        KEY, CHAIN, c.Duck(), [[1.0]], gamma=0.5, episodes=9
    )[0],
    "fixed point": lambda c, _: lj.truth.Exact(CHAIN, gamma=0.9).fixed_point(c.features)(X),
    "score": lambda c, data: lj.score(lambda x: c.features(x)[0], data, gamma=0.9),
    "folds": lambda c, data: lj.cross_validate(lstd(c.features), data, folds=2),
    "average": lambda c, data: lj.average_reward(c.features, data, ridge=1).value(X),
    "lspi": lambda c, data: lj.control.lspi(c.features, data, num_actions=2, gamma=0.9).q(X),
    "opi": lambda c, _: lj.control.opi(KEY, c.Line(), td(lj.TD), episodes=3).returns,
    "ope features": lambda c, data: estimated(c.features, lj.policies.Uniform(2), data),
    "ope target": lambda c, data: estimated(lj.features.OneHot(5), c.Duck(), data),
    "learner": lambda c, data: c.Scaled(lstd(lj.features.OneHot(5))).fit(data).weights,
    "learner on code": lambda c, data: c.Scaled(lstd(c.features)).fit(data)(X),
    "subclass": lambda c, data: td(c.Damped).fit(data).weights,
    "tuning": lambda c, data: (
        lj.tune_features(
            lstd(lj.features.RBF([0.0, 3.0], 1.0)), data, data, steps=1, optimizer=c.optimizer
        ).losses
    ),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_a_changed_variable_counts_and_compiles_nothing(name, walk):
    use, outer = (QUICK | SLOW)[name], types.SimpleNamespace(p=0.2)
    code = code_that_reads(outer)
    before = use(code, walk)
    outer.p = 0.9
    with compilations() as compiled:
        after = use(code, walk)
    assert not compiled
    assert not np.allclose(before, after)
    # With nothing cached, no earlier value can have a part in it.
    jax.clear_caches()
    np.testing.assert_allclose(after, use(code, walk), rtol=1e-9, equal_nan=False)


def test_what_a_class_declares_may_change_too():
    class Short(lj.envs.ChainWalk):
        max_steps = property(lambda _: limit)

    class Powers(lj.features.FeatureMap):
        dim, capacity, size = 1, 2, property(lambda _: limit // 3)

        def encode(self, observation):
            return jnp.append(observation, observation**2)

    for limit in 3, 6:
        assert lj.rollout(KEY, Short(4), steps=12).truncated.sum() == 12 // limit
        assert lstd(Powers()).fit(SQUARES).weights[1] == pytest.approx(limit / 3 - 1)


def test_a_sweep_follows_a_policy():
    def policy(key, state):
        return jax.random.bernoulli(key, p).astype(int)

    def run(key):
        return {"share": lj.rollout(key, CHAIN, policy, steps=4000).action.mean()}

    for p in (0.1, 0.9):
        swept = lj.sweep(run, seeds=2, progress=False).share
        np.testing.assert_allclose([run(KEY)["share"], *swept], p, atol=0.02)


def test_a_fresh_lambda_with_the_same_text_compiles_nothing():
    def fitted(table):
        return lstd(lambda x: jax.nn.relu(x) * table).fit(SQUARES).weights

    first = fitted(np.ones(1))
    with compilations() as compiled:
        second = fitted(np.full(1, 2.0))
    assert not compiled
    np.testing.assert_allclose(second, first / 2)


def test_a_numpy_array_may_change_in_place(float32):
    table, data = np.ones(1), jax.tree.map(jnp.asarray, jax.device_get(SQUARES))
    learner = lstd(lambda x: x * x * table)
    first = learner.fit(data)
    table *= 4
    np.testing.assert_allclose([first.weights, learner.fit(data).weights], [[1], [0.25]], 1e-6)
    np.testing.assert_allclose(first(X), X**2, rtol=1e-6)


def test_each_fit_keeps_the_features_that_it_was_fitted_with():
    def features(x):
        return x**power

    values = []
    for power in (1.0, 2.0):  # noqa: B007
        values.append(lstd(features).fit(SQUARES))
    power = 3.0
    call = jax.jit(lambda value: value(X))
    for value, expected in zip(values, [36 / 14 * X, X**2], strict=True):
        for found in value(X), call(value), jax.jit(value)(X), copy.deepcopy(value)(X):
            np.testing.assert_allclose(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Coin", "Duck"])
def test_action_values_keep_the_target_and_features_that_they_were_fitted_with(kind, walk):
    code = code_that_reads(outer := types.SimpleNamespace(p=0.2))
    q = lj.ope.lstdq(code.features, walk, getattr(code, kind)(), gamma=0.9, num_actions=2)
    before = np.append(q.value(X), lj.ope.direct(q, walk).value)
    outer.p = 0.9
    np.testing.assert_array_equal(np.append(q.value(X), lj.ope.direct(q, walk).value), before)


def test_a_fit_is_refused_another_dtype_once_its_function_has_changed():
    scale, data = 1.0, jax.tree.map(lambda x: x.astype("f4") if x.dtype == float else x, SQUARES)
    value = lstd(lj.features.Custom(lambda x: scale * x * x, dim=1)).fit(data)
    np.testing.assert_allclose(value(X), X**2, rtol=1e-6)
    scale = 2.0
    np.testing.assert_allclose(value(np.float32(X)), X**2, rtol=1e-6)
    with pytest.raises(ValueError, match="has changed since this was fitted"):
        value(X)


def test_a_fit_has_the_structure_and_leaves_of_one_made_by_hand():
    learner = lstd(lj.features.Custom(jnp.square, dim=1))
    value, blank = learner.fit(SQUARES), lj.ValueFunction(learner.features, [0.0])
    assert jax.tree.structure(value) == jax.tree.structure(blank)


def square(x):
    return x * x


def test_a_fit_can_be_pickled():
    np.testing.assert_allclose(pickle.loads(pickle.dumps(lstd(square).fit(SQUARES)))(X), X**2)


def test_outer_variables_may_be_traced():
    def weight(scale):
        return lstd(lambda x: scale * x * x).fit(SQUARES).weights[0]

    np.testing.assert_allclose(jax.vmap(weight)(X), 1 / X)
    np.testing.assert_allclose(jax.jit(jax.grad(weight))(2.0), -0.25)


def test_a_division_rounds_alike_inside_and_outside_jit(float32):
    points = np.arange(200, dtype=np.float32)[:, None] * np.float32(0.07)
    value = lj.ValueFunction(lambda x: jnp.floor(x / 0.07), [1.0])
    exact = np.floor(points / np.float32(0.07))[:, 0]
    np.testing.assert_array_equal([value(points), jax.jit(lambda x: value(x))(points)], [exact] * 2)


def test_functions_with_one_trace_differ_by_their_callbacks_and_derivatives():
    def through(host):
        return lambda x: jax.pure_callback(host, x, x, vmap_method="sequential")

    for host in (np.sin, np.cos):
        np.testing.assert_allclose(lj.ValueFunction(through(host), [1.0])([1.0]), host(1.0))

    steep, flat = jax.custom_jvp(lambda x: x + x), jax.custom_jvp(lambda x: x + x)
    steep.defjvp(lambda x, dx: (steep(*x), 5 * dx[0]))
    flat.defjvp(lambda x, dx: (flat(*x), 0 * dx[0]))
    slopes = [jax.grad(lj.ValueFunction(fn, [1.0]))(jnp.ones(1))[0] for fn in (steep, flat)]
    assert slopes == [5, 0]


def test_a_wrapped_map_keeps_to_its_size(walk):
    units = lj.features.ELM.sample(KEY, CHAIN.bounds, 2, capacity=16, scale=3)
    wrapped = lstd(lambda x: units(x)).fit(walk).check()
    assert np.count_nonzero(wrapped.weights) == 2
    np.testing.assert_allclose(wrapped(X), lstd(units).fit(walk)(X), rtol=1e-6)


def test_a_network_is_known_by_its_trace():
    first, second = (eqx.nn.MLP(1, 2, 3, 1, key=jax.random.key(i)) for i in range(2))
    lj.ValueFunction(lambda x: first(x), [1.0, 1.0])([1.0])
    with compilations() as compiled:
        found = lj.ValueFunction(lambda x: second(x), [1.0, 1.0])([1.0])
    assert not compiled
    np.testing.assert_allclose(found, second(jnp.ones(1)).sum())


def test_a_network_is_followed_only_if_it_holds_a_users_code():
    def activation(x):
        return scale * x

    stock, own = (eqx.nn.MLP(1, 1, 2, 1, x, key=KEY) for x in (jax.nn.relu, activation))
    assert not has_user_code(lj.features.Custom(stock))
    values = []
    for scale in 1.0, 2.0:  # noqa: B007
        values.append(lj.ValueFunction(eqx.nn.Sequential([eqx.nn.Lambda(own)]), [1.0])([1.0]))
        np.testing.assert_allclose(values[-1], own(jnp.ones(1))[0])
    assert values[0] != values[1]
