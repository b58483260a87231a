import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lstd_jax.sweeps.fingerprint import fingerprint


def of(fn):
    return fingerprint(jax.make_jaxpr(fn)(1.0))


def one_entry(value):
    data = np.zeros(5000)
    data[2500] = value
    return data


def in_branch(n):
    return lambda x: jax.lax.cond(x > 0, jax.jit(lambda: x * one_entry(n)), lambda: jnp.zeros(5000))


def on_host(make):
    return lambda n: lambda x: jax.pure_callback(make(n), jax.typeof(x), x)


def with_global(n):
    return eval("lambda y: sum(y * scale for _ in range(2))", {"scale": n})


def with_helper(n):
    def helper(y, depth=2):
        return helper(y, depth - 1) if depth else y * n

    return lambda y: helper(y)


@dataclasses.dataclass(frozen=True)
class Scaled:
    scale: float

    def __call__(self, y):
        return self.scale * y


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
        on_host(lambda n: [lambda y: y + 1, lambda y: y + 2][n - 1]),
        on_host(lambda n: functools.partial(lambda y, data: y * data.sum(), data=one_entry(n))),
        on_host(lambda n: functools.partial(np.add, n)),
        on_host(lambda n: [np.sin, np.cos][n - 1]),
        on_host(lambda n: np.vectorize(lambda y: y * n)),
        on_host(with_global),
        on_host(with_helper),
        on_host(Scaled),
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
