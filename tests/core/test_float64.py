"""`in_float64` in a float32 program gives what plain JAX gives in a float64 one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lstd_jax.core.float64 import Wide, callers_precision, float32_parts, in_float64, unrounded

# Powers of these are exact in float32, and so near to dependent that float32 sums lose them.
POINTS = np.float32(1 + np.arange(16).reshape(2, 8) / 32)
ROWS = POINTS[..., None] ** np.arange(4, dtype=np.float32)
TARGETS = np.float32(np.sin(5 * POINTS))
ONE, RIDGE = np.float32(1), np.float32(2**-30)


def fit(wrap, scale, ridge, axis_name=None):
    """Ridge regression, with its sums carried from one call to the next by a scan outside."""

    def add(sums, rows, targets):
        rows = jnp.float64(rows) * jnp.float64(scale) ** jnp.arange(4)
        return sums[0] + rows.T @ rows, sums[1] + jnp.float64(targets) @ rows

    def solve(sums):
        matrix, vector = jax.lax.psum(sums, axis_name) if axis_name else sums
        return jnp.float32(jnp.linalg.solve(matrix + ridge * jnp.eye(4), vector)[0])

    first = wrap(lambda: add((0, 0), ROWS[0], TARGETS[0]))()
    sums, _ = jax.lax.scan(lambda sums, x: (wrap(add)(sums, *x), None), first, (ROWS, TARGETS))
    return wrap(solve)(sums)


def sharded(fn, out=None):
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P("x")
    return jax.shard_map(fn, mesh=mesh, in_specs=split, out_specs=split if out is None else out)


SCALES, RIDGES = np.float32([1, 2]), np.float32([2**-30, 2**-20])
TRANSFORMED = {
    "eager": lambda f: f(ONE, RIDGE),
    "jit": lambda f: jax.jit(f)(ONE, RIDGE),
    "vmap of jit": lambda f: jax.vmap(jax.jit(f), (0, None))(SCALES, RIDGE),
    "vmap of vmap": lambda f: jax.jit(jax.vmap(jax.vmap(f, (0, None)), (None, 0)))(SCALES, RIDGES),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f, (0, 1)))(ONE, RIDGES[1]),
    "grad of jit": lambda f: jax.grad(jax.jit(f), (0, 1))(ONE, RIDGES[1]),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(f, 1)))(SCALES, RIDGES),
    "grad of vmap": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f)(SCALES, x).sum()))(RIDGES),
    "hessian": lambda f: jax.jit(jax.hessian(f, 1))(ONE, RIDGES[1]),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f), 1))(ONE, RIDGE),
    "psum under vmap": lambda f: jax.jit(jax.vmap(lambda x: f(x, RIDGE, "x"), 0, None, "x"))(
        SCALES
    ),
    "shard_map": lambda f: jax.jit(sharded(lambda x: f(x[0], RIDGE)[None]))(SCALES),
    "psum under shard_map": lambda f: jax.jit(sharded(lambda x: f(x[0], RIDGE, "x"), jax.P()))(
        SCALES
    ),
    "grad of shard_map": lambda f: jax.jit(
        jax.grad(lambda x: sharded(lambda x: f(x[0], RIDGES[1])[None])(x)[0])
    )(SCALES),
}


@pytest.mark.parametrize("transformed", TRANSFORMED.values(), ids=TRANSFORMED)
def test_it_equals_a_float64_program_under(transformed):
    expected = transformed(lambda *x: fit(lambda fn: fn, *x))
    with jax.enable_x64(False):
        found = transformed(lambda *x: fit(lambda fn: in_float64(fn, jnp.float32), *x))
    assert {x.dtype for x in jax.tree.leaves(found)} == {np.dtype(np.float32)}
    np.testing.assert_allclose(found, expected, rtol=1e-5, equal_nan=False)


def test_float32_alone_gets_that_fit_wrong():
    rows, targets = np.vstack([ROWS[0], *ROWS]), np.hstack([TARGETS[0], *TARGETS])
    single = np.linalg.solve(rows.T @ rows + RIDGE * np.eye(4, dtype=np.float32), targets @ rows)
    assert single[0] != pytest.approx(float(fit(lambda fn: fn, ONE, RIDGE)), rel=0.01)


@pytest.mark.parametrize("x64", [False, True])
def test_every_bit_survives_being_stored_between_calls(x64):
    random = np.random.default_rng(0)
    numbers = random.normal(size=999) * 10 ** random.uniform(-18, 37, 999)
    with jax.enable_x64(x64):
        wide = jax.jit(in_float64(lambda: jnp.asarray(numbers), jnp.float32))()
        wide = pickle.loads(pickle.dumps(jax.device_get(wide)))
        assert jax.jit(in_float64(lambda x: (x == numbers).all(), jnp.float32))(wide)
    np.testing.assert_array_equal(wide.parts, float32_parts(numbers))


def test_what_is_not_mapped_is_computed_once(float32):
    both = in_float64(lambda x, y: (jnp.float32(jnp.float64(x) + 1), x + y), jnp.float32)
    alone, mapped = jax.vmap(both, (None, 0), (None, 0))(ONE, SCALES)
    assert (alone, mapped.tolist()) == (2, [2, 3])


def test_integers_and_flags_come_back_in_the_callers_types(float32):
    def measures(x):
        return jnp.float32(x @ x), x.argmax(), x.sum() > 0

    slope, (place, positive) = jax.grad(
        lambda x: (lambda y: (y[0], y[1:]))(in_float64(measures, jnp.float32)(x)), has_aux=True
    )(SCALES)
    assert (slope.tolist(), place, place.dtype, positive) == ([2, 4], 1, np.int32, True)


def test_float64_data_need_no_primitive_and_no_wide_arrays():
    program = jax.make_jaxpr(in_float64(jax.lax.sin, jnp.float64))(1.0)
    assert [x.primitive.name for x in program.eqns] == ["sin"]


@pytest.mark.parametrize("x64", [False, True])
def test_a_users_code_sees_the_users_flags(x64):
    @jax.jit
    def default_is_float64():
        with callers_precision():
            return jnp.zeros(()).dtype == jnp.float64

    with jax.enable_x64(x64):
        assert in_float64(in_float64(default_is_float64, jnp.float32), jnp.float32)() == x64


def test_a_setting_keeps_its_digits_through_jit(float32):
    gap = jax.jit(in_float64(lambda gamma: jnp.float32(1 - gamma), jnp.float32))
    assert isinstance(gamma := unrounded(np.float64(1 - 1e-9)), Wide)
    assert gap(gamma) == pytest.approx(1e-9, rel=1e-6)


def test_a_users_print_still_prints(float32, capsys):
    jax.jit(in_float64(lambda x: jax.debug.print("{}", x), jnp.float32))(ONE)
    jax.effects_barrier()
    assert capsys.readouterr().out == "1.0\n"
