"""LSPI on the pendulum, beside MushroomRL, which `make bench-peers` puts in a venv of its own."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from timing import Compiled, report, side_by_side

import lstd_jax as lj

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", min(os.cpu_count(), 2))
HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parents[1] / ".venv-mushroom" / "bin" / "python"
SEEDS, GAMMA = 32, 0.95
BUMPS = lj.features.RBF.grid(([-np.pi / 4, -1], [np.pi / 4, 1]), 3, lengthscale=1)
FEATURES = lj.features.Join(lj.features.Constant(), BUMPS)


def gather(key):
    return lj.rollout(key, lj.envs.Pendulum(), steps=11_000, lanes=4, episodes=1000)


def fit(data):
    return lj.control.lspi(FEATURES, data, num_actions=3, gamma=GAMMA, ridge=0)


def mushroom(data, weights):
    """Its time from zero weights, and where one of its iterations takes ours."""
    names = ["state", "action", "reward", "next_state", "terminated"]
    columns = {name: getattr(data, name)[data.weight > 0] for name in names}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "given.npz")
        np.savez(path, **columns, weights=weights, centers=BUMPS.centers, gamma=GAMMA)
        output = subprocess.check_output([PEER_PYTHON, HERE / "mushroom_peer.py", path])
    return json.loads(output.splitlines()[-1])


def main():
    if not PEER_PYTHON.exists():
        print("| Pendulum LSPI | MushroomRL is absent, so this is skipped: `make bench-peers` |")
        return
    batch = jax.jit(jax.vmap(gather))(jax.random.split(jax.random.key(0), SEEDS))
    # A CPU device takes its runs in turn, so a second core needs a second device, as in `lj.sweep`.
    mesh, seeds = jax.sharding.Mesh(jax.devices(), "seed"), jax.P("seed")
    shared = jax.shard_map(
        jax.vmap(fit), mesh=mesh, in_specs=seeds, out_specs=seeds, check_vma=False
    )
    programs = {
        "one device": Compiled(jax.vmap(fit), batch),
        "a device a core": Compiled(shared, jax.device_put(batch, jax.NamedSharding(mesh, seeds))),
    }
    fits, samples = programs["one device"](), batch.weight.sum(1)
    np.testing.assert_allclose(programs["a device a core"]().q.weights, fits.q.weights, atol=1e-6)
    times = side_by_side(programs, repeats=9)

    seed = np.flatnonzero(fits.status == lj.Status.OK)[0]
    weights = fits.q.weights[seed]
    theirs = mushroom(jax.tree.map(lambda x: np.asarray(x[seed]), batch), weights)
    np.testing.assert_allclose(theirs["onward"], weights.ravel(), rtol=1e-6, atol=1e-6)
    for name, program in programs.items():
        report(
            f"Pendulum LSPI, 1,000 episodes, {SEEDS} seeds, {name}, per iteration and sample",
            "MushroomRL",
            times[name] / (samples * fits.iterations).sum(),
            theirs["seconds"] / theirs["iterations"] / samples[seed],
            target=200,
            program=program,
        )


if __name__ == "__main__":
    main()
