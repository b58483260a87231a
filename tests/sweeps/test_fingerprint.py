import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
import pytest

from lstd_jax.core.fingerprint import calls_untraced_code, fingerprint


def of(fn):
    return fingerprint(jax.make_jaxpr(fn)(1.0))


def one_entry(value):
    data = np.zeros(5000)
    data[2500] = value
    return data


def in_branch(n):
    return lambda x: jax.lax.cond(x > 0, jax.jit(lambda: x * one_entry(n)), lambda: jnp.zeros(5000))


def closing_over(make):
    def with_value(n):
        held = make(n)
        return lambda x: jax.random.uniform(held) if held.ndim == 0 else x * held

    return with_value


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda x: x * (1 + n * 1e-15),
        lambda n: lambda x: [jnp.sin, jnp.cos][n - 1](x),
        lambda n: lambda x: [jnp.sin(x) - x, x - jnp.sin(x)][n - 1],
        lambda n: lambda x: jax.lax.fori_loop(0, n, lambda _, y: jax.nn.relu(y * 2), x),
        closing_over(one_entry),
        closing_over(jax.random.key),
        in_branch,
    ],
)
def test_any_change_shows_and_a_fresh_copy_does_not(make):
    first = of(make(1))
    assert of(make(1)) == first
    assert of(make(2)) != first


def test_names_do_not_count():
    def named(x):
        return x + 1

    assert of(lambda x: jax.jit(named)(x)) == of(lambda y: jax.jit(lambda z: z + 1)(y))


def on_host(x):
    return jax.pure_callback(np.sin, jax.typeof(x), x)


@pytest.mark.parametrize(
    ("fn", "untraced"),
    [
        (on_host, True),
        (lambda x: jax.experimental.io_callback(np.sin, jax.typeof(x), x), True),
        (lambda x: jax.lax.cond(x > 0, jnp.sin, jax.jit(on_host), x), True),
        (lambda x: jax.lax.while_loop(lambda y: y < 1, jax.checkpoint(on_host), x), True),
        (lambda x: jax.debug.callback(print, x), False),
        (in_branch(1), False),
    ],
)
def test_a_callback_is_found_at_any_depth(fn, untraced):
    assert calls_untraced_code(jax.make_jaxpr(fn)(1.0)) == untraced
