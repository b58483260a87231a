"""The form that one LS-SVM row takes on an accelerator: what it branches on, and what it gives."""

import collections
import contextlib
import copy
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.learners.least_squares.online_ridge import OnlineRidge, most_top_ups
from tests.learners.figure_one import episodes, figure_one, gaussian
from tests.learners.test_lssvm import POINTS, dictionary, lssvm
from tests.learners.test_lstd import awkward_rows

ROW = lj.Transitions(**episodes(1))
KEY = jax.random.key(0)
slow = pytest.mark.slow


def branches(function, *arguments):
    """How many loops and conditionals test the data, in the program as it is lowered for CUDA."""
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    found = collections.Counter()
    for op in operations(lowered.compiler_ir().operation):
        if op.name == "stablehlo.while" and not is_counted(op):
            found["while"] += 1
        if op.name in ("stablehlo.case", "stablehlo.if") and not is_constant(op.operands[0]):
            found["case"] += 1
    return dict(found)


def operations(parent):
    for region in parent.regions:
        for block in region.blocks:
            for op in block.operations:
                yield op.operation
                yield from operations(op.operation)


def maker(value):
    """The operation that gives a value, or `None` for an argument."""
    return getattr(value.owner, "operation", None)


def returned(region):
    return list(region.blocks[0].operations)[-1].operands


def is_constant(value):
    op = maker(value)
    if op is None or op.name == "func.call":
        return False
    inputs = [*op.operands, *(each for region in op.regions for each in returned(region))]
    return all(map(is_constant, inputs))


def is_counted(loop):
    """Whether a loop adds a constant to a counter, from one constant up to another."""
    condition, body = loop.regions
    test, carried = maker(returned(condition)[0]), list(condition.blocks[0].arguments)
    if test is None or test.name != "stablehlo.compare" or test.operands[0] not in carried:
        return False
    place = carried.index(test.operands[0])
    step = maker(returned(body)[place])
    return (
        step is not None
        and step.name == "stablehlo.add"
        and step.operands[0] == body.blocks[0].arguments[place]
        and all(map(is_constant, [loop.operands[place], step.operands[1], test.operands[1]]))
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.cos, x), {"case": 1}),
        (lambda x: jax.lax.while_loop(lambda x: x < 9, lambda x: x + 1, x), {"while": 1}),
        (lambda x: jax.lax.fori_loop(0, x.astype(int), lambda _, x: x / 2, x), {"while": 1}),
        (lambda x: jax.lax.fori_loop(0, 9, lambda _, x: x / 2, x), {}),
        (lambda x: jax.lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), {}),
    ],
)
def test_only_branches_on_the_data_are_counted(function, expected):
    assert branches(function, 1.0) == expected


def one_step(learner, row):
    state = learner.update(learner.init(row), row)
    return state, learner.predict(state, row.next_state)


@pytest.mark.parametrize("forgetting", [1.0, 0.99, 0.5])
def test_a_row_and_a_prediction_do_not_branch(forgetting):
    learner = lssvm(forgetting=forgetting)
    state = learner.init(ROW)
    assert branches(learner.update, state, ROW) == {}
    assert branches(learner.predict, state, POINTS) == {}


def test_mapped_rows_do_not_branch():
    def step(row, lengthscale, novelty, ridge):
        return one_step(lssvm(lengthscale, novelty=novelty, ridge=ridge, forgetting=0.99), row)

    rows = jax.tree.map(lambda x: jnp.stack([x, x]), ROW)
    assert branches(jax.vmap(step), rows, *np.full((3, 2), 0.1)) == {}


def test_traced_forgetting_leaves_one_loop_and_a_forgotten_ridge_one_conditional():
    assert branches(one_step, lssvm(), ROW) == {"while": 1}
    assert branches(one_step, lssvm(forget_ridge=True), ROW) == {"case": 1}


def control(learner):
    return lj.control.opi(KEY, lj.envs.PuddleGrid(size=11), learner, episodes=3)


def test_opi_tests_only_whether_the_run_is_over():
    assert branches(lambda: control(lssvm(forgetting=0.99))) == {"while": 1}


def test_a_learner_keeps_nothing_of_its_plan():
    learner = lssvm(forgetting=0.99)
    before = copy.copy(vars(learner))
    jax.eval_shape(learner.update, learner.init(ROW), ROW)
    assert vars(learner) == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_more_top_ups_are_due_than_were_planned(dtype):
    # Where the half-life is a whole number, rounding decides the period.
    m, half_lives = 64, np.outer([0.3, 1, 2, 4, 16, 32, 64, 2000], [1 - 1e-7, 1, 1 + 1e-7]).ravel()
    forgetting = 0.5 ** (1 / half_lives)

    def period(forgetting):
        def clock(steps):
            given = steps, jnp.ones(m, bool), jnp.ones((), dtype), forgetting
            return OnlineRidge.empty(m, dtype).upkeep(*given, forget_ridge=False).clock

        return jax.vmap(clock)(jnp.arange(1024, dtype=jnp.int32)).max() + 1

    periods = np.asarray(jax.jit(jax.vmap(period))(dtype(forgetting)))
    for each, length in zip(forgetting, periods, strict=True):
        assert most_top_ups(m, each) >= math.ceil(m / length)


@contextlib.contextmanager
def as_on_an_accelerator(learner):
    """The learner in a class of its own, which shares no trace with the CPU's form."""
    fresh = object.__new__(type("Fresh", (lj.LSSVM,), {}))
    vars(fresh).update(vars(learner))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", lambda *args, default, cpu: default(*args))
        yield fresh


def row_by_row(learner, data):
    """With the learner's settings concrete, as the plan needs them."""
    rows = jax.tree.map(lambda x: x[:, None], data)
    return jax.lax.scan(lambda s, row: (learner.update(s, row), None), learner.init(data), rows)[0]


def on_both(learner, data, learn=row_by_row):
    with as_on_an_accelerator(learner) as fresh:
        result = learn(fresh, data)
    return result, learn(learner, data)


def assert_same(tree, expected, atol):
    for leaf, other in zip(*map(jax.tree.leaves, (tree, expected)), strict=True):
        assert leaf.dtype == other.dtype
        np.testing.assert_allclose(leaf, other, rtol=0, atol=atol)


@pytest.mark.parametrize(
    "settings",
    [
        {"forgetting": 0.9},
        pytest.param({"forgetting": 1.0}, marks=slow),
        pytest.param({"forgetting": 0.4}, marks=slow),
        pytest.param({"forgetting": 0.99, "admit_starts": False}, marks=slow),
        pytest.param({"forgetting": 0.99, "forget_ridge": True}, marks=slow),
    ],
    ids=str,
)
def test_it_equals_the_cpu_form_through_padding_and_a_full_dictionary(settings):
    rows = awkward_rows(rows=300)
    rows["weight"][:2] = 0
    state, expected = on_both(lssvm(capacity=16, **settings), lj.Transitions(**rows))
    assert state.dictionary.fault == lj.Status.DICTIONARY_FULL
    assert_same(state, expected, atol=1e-10)


@slow
def test_mapped_runs_equal_the_cpu_form():
    data = [lj.Transitions(**awkward_rows(seed, rows=200)) for seed in range(3)]
    batch = jax.tree.map(lambda *fields: jnp.stack(fields), *data)

    def mapped(learner, batch):
        return jax.vmap(lambda data: row_by_row(learner, data))(batch)

    assert_same(*on_both(lssvm(forgetting=0.97), batch, mapped), atol=1e-10)


@pytest.mark.parametrize("ridge", [1e-3, pytest.param(1e-30, marks=slow)])
def test_float32_matches_figure_one(ridge):
    rows, settings = episodes(1000), {"gamma": 0.9, "novelty": 0.1, "forgetting": 1.0}
    data = lj.Transitions(**{n: x if x.dtype == bool else np.float32(x) for n, x in rows.items()})
    learner = lssvm(0.3, admit_starts=False, capacity=32, ridge=ridge, **settings)
    with as_on_an_accelerator(learner) as fresh:
        value = learner.solve(row_by_row(fresh, data)).check()
    # The figure cannot take a ridge near 0, and one of 1e-9 is below float32's rounding.
    centers, alpha = figure_one(rows, lengthscale=0.3, ridge=max(ridge, 1e-9), **settings)
    expected = gaussian(POINTS[:, None], centers, 0.3) @ alpha
    assert value.weights.dtype == np.float32
    np.testing.assert_array_equal(dictionary(value), np.float32(centers))
    a_rounding_a_row = len(data) * np.finfo(np.float32).eps * np.abs(expected).max()
    np.testing.assert_allclose(value(POINTS), expected, rtol=0, atol=a_rounding_a_row)


@slow
@pytest.mark.parametrize("forget_ridge", [False, True])
def test_float32_recovers_from_a_long_stay_at_one_state(forget_ridge):
    rows = episodes(9000)
    rows["state"][200:8000] = rows["next_state"][200:8000] = 0.5
    data = lj.Transitions(**{n: x if x.dtype == bool else np.float32(x) for n, x in rows.items()})
    learner = lssvm(0.4, forgetting=0.98, capacity=16, forget_ridge=forget_ridge)
    value, expected = (learner.solve(state).check()(POINTS) for state in on_both(learner, data))
    a_rounding_a_row = 1000 * np.finfo(np.float32).eps * np.abs(expected).max()
    np.testing.assert_allclose(value, expected, rtol=0, atol=a_rounding_a_row)


@slow
def test_a_number_that_is_not_one_is_reported():
    learner = lssvm(capacity=16, forgetting=0.99)
    with as_on_an_accelerator(learner) as fresh:
        learn = jax.jit(lambda data: row_by_row(fresh, data))
        for column in ("state", "next_state", "reward"):
            rows = episodes(20)
            rows[column][7] = np.nan
            assert learner.solve(learn(lj.Transitions(**rows))).status == lj.Status.NONFINITE


@slow
def test_the_spare_steps_of_opi_change_nothing():
    runs = on_both(lssvm(forgetting=0.99), None, lambda learner, _: control(learner).check())
    assert_same(*runs, atol=1e-8)
