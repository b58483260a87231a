import subprocess
import sys

import jax
import jax.numpy as jnp

import lstd_jax as lj


def test_importing_every_public_name_sets_no_flag_and_starts_no_backend():
    program = """
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
from lstd_jax import *
assert {name: jax.config.values[name] for name in before} == before
assert not xla_bridge.backends_are_initialized()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def test_a_sweep_over_sizes_and_ridges_from_end_to_end(float32):
    env = lj.envs.HopWorld(dim=3)
    points = env.evaluation_states()
    truth = env.true_value(points, gamma=0.85)

    def run(key, size, ridge):
        data_key, feature_key = jax.random.split(key)
        data = lj.rollout(data_key, env, steps=65_536, lanes=256)
        features = lj.features.ELM.sample(feature_key, env.bounds, size, capacity=64)
        value = lj.LSTD(features, gamma=0.85, ridge=ridge).fit(data)
        return {"mae": jnp.abs(value(points) - truth).mean(), "status": value.status}

    result = lj.sweep(run, seeds=2, grid={"size": range(8, 65, 8), "ridge": [1e-6, 1e-3]})
    assert (result.status == lj.Status.OK).all()
    assert (result.mae.sel(size=64, ridge=1e-6) < 0.04).all()
    assert (result.mae.sel(size=8) > 0.1).all()
