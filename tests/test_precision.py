"""Compiled for a GPU, every product asks for full precision, or float32 would become TF32."""

import jax
import jax.numpy as jnp
import pytest

import lstd_jax as lj
from tests.learners.test_conformance import LEARNERS

KEY, ENV = jax.random.key(0), lj.envs.HopWorld(2)


def gather(key):
    return lj.rollout(key, ENV, steps=40)


def units(key):
    return lj.features.ELM.sample(key, ENV.bounds, 4)


def fitting(make):
    return lambda key: make(gamma=0.9).fit(gather(key))(jnp.ones(2))


def slope(key):
    def value(scale):
        features = lj.features.ELM.sample(key, ENV.bounds, 4, scale=scale)
        return lj.BRM(features, gamma=0.9, ridge=0.1).fit(gather(key))(jnp.ones(2))

    return jax.grad(value)(1.0)


RUNS = {name: fitting(make) for name, make in LEARNERS.items()} | {
    "gradient": slope,
    "lspi": lambda key: lj.control.lspi(units(key), gather(key), num_actions=4, gamma=0.9).q,
    "opi": lambda key: lj.control.opi(key, ENV, LEARNERS["LSSVM"](gamma=0.9), episodes=2).value,
}


def products_on_a_gpu(run):
    lowered = jax.jit(run).trace(KEY).lower(lowering_platforms=("cuda",))
    return [line for line in lowered.as_text().splitlines() if "stablehlo.dot" in line]


@pytest.mark.parametrize("name", RUNS)
def test_no_product_is_left_to_the_default(name, float32):
    products = products_on_a_gpu(RUNS[name])
    assert products or name in ("TD", "TDRC")  # Tiles are summed, not multiplied.
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []


def test_a_plain_product_would_be_caught():
    (product,) = products_on_a_gpu(lambda _: jnp.eye(2) @ jnp.ones(2))
    assert "HIGHEST" not in product
