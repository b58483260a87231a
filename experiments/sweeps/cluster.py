"""One sweep over every GPU of a Slurm job: `sbatch cluster.sbatch`. It also runs on its own."""

import os

import jax
import jax.numpy as jnp

import lstd_jax as lj

# This must come before JAX computes anything. It reads the job's layout from Slurm.
if int(os.environ.get("SLURM_NTASKS", "1")) > 1:
    jax.distributed.initialize()

env = lj.envs.HopWorld(dim=4)
points = env.evaluation_states()
truth = env.true_value(points, gamma=0.85)


def run(key, size, ridge):
    data_key, feature_key = jax.random.split(key)
    data = lj.rollout(data_key, env, steps=131_072, lanes=128)
    features = lj.features.ELM.sample(feature_key, env.bounds, size, capacity=256)
    value = lj.LSTD(features, gamma=0.85, ridge=ridge).fit(data)
    return {"mae": jnp.abs(value(points) - truth).mean(), "status": value.status}


grid = {"size": range(16, 257, 16), "ridge": [1e-6, 1e-4, 1e-2]}
result = lj.sweep(run, seeds=2_000, grid=grid, out="results/cluster")
if jax.process_index() == 0:
    print(lj.stats.median(lj.stats.held_out(result.mae, "ridge")).to_dataframe())
