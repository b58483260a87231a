"""One value function from a log that is split into files, which several hosts share out.

    python fit.py logs/*.parquet --gamma 0.99 --out value.npz

Run it once on each host with the same arguments, as `fit.sbatch` does. A host holds one file at a
time, and sends the others only its sums. Cut the log between episodes.
"""

import argparse
import functools
import os
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import lstd_jax as lj


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="The log's parts, as read_transitions takes them")
    parser.add_argument("--gamma", type=float, required=True)
    parser.add_argument("--trace-decay", type=float, default=0.0)
    parser.add_argument("--size", type=int, default=128, help="How many ELM features")
    parser.add_argument("--ridge", type=float)
    parser.add_argument("--out", required=True, help="Where the first host saves the result")
    reading = parser.add_argument_group("as for read_transitions")
    reading.add_argument("--layout")
    reading.add_argument("--ends")
    reading.add_argument("--axes")
    reading.add_argument("--valid")
    reading.add_argument("--time-limit", type=int)
    hosts = parser.add_argument_group("without Slurm")
    hosts.add_argument("--coordinator", metavar="ADDRESS:PORT", help="Where host 0 listens")
    hosts.add_argument("--hosts", type=int, help="How many there are")
    hosts.add_argument("--host", type=int, help="This one's number, from 0")
    return parser.parse_args()


def connect(options):
    """This must come before JAX computes anything."""
    if (given := (options.coordinator, options.hosts, options.host)) != (None, None, None):
        jax.distributed.initialize(
            *given,
            coordinator_bind_address=options.coordinator,
            cluster_detection_method="deactivate",
        )
    elif int(os.environ.get("SLURM_NTASKS", "1")) > 1:
        jax.distributed.initialize()


def common_bounds(files, read):
    """The box around every host's states, so that all of them draw the same features."""
    states = (np.asarray(read(file).state) for file in files)
    corners = [corner for each in states for corner in (each.min(0), each.max(0))]
    # A host with no file learns the dimension from the others.
    dims = multihost_utils.process_allgather(len(corners[0]) if corners else 0)
    if any(len(corner) != dims.max() for corner in corners):
        raise ValueError(f"the states in {', '.join(files)} do not all have dimension {dims.max()}")
    corners = np.reshape(corners, (-1, dims.max()))
    own = np.stack([corners.min(0, initial=np.inf), corners.max(0, initial=-np.inf)])
    boxes = multihost_utils.process_allgather(own)
    low, high = boxes[:, 0].min(0), boxes[:, 1].max(0)
    return low, np.where(high > low, high, low + 1)


def all_reduce_hosts(learner, state):
    """Every host's state as one, on each of them. One device of each host takes part."""
    devices = [jax.local_devices(process_index=i)[0] for i in range(jax.process_count())]
    mesh, split = Mesh(devices, "hosts"), PartitionSpec("hosts")

    def stacked(leaf):
        sharding = NamedSharding(mesh, split)
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf)[None])

    @jax.jit
    @functools.partial(jax.shard_map, mesh=mesh, in_specs=split, out_specs=PartitionSpec())
    def reduce(states):
        return learner.all_reduce(jax.tree.map(lambda leaf: leaf[0], states), "hosts")

    return jax.device_get(reduce(jax.tree.map(stacked, state)))


def main():
    options = parse()
    jax.config.update("jax_enable_x64", True)
    connect(options)
    files = sorted(set(options.files))
    multihost_utils.assert_equal(
        zlib.crc32(repr(files).encode()), "The hosts were given different files."
    )
    mine = files[jax.process_index() :: jax.process_count()]

    reading = {
        name: getattr(options, name) for name in ("layout", "ends", "axes", "valid", "time_limit")
    }
    read = functools.partial(lj.read_transitions, **reading)
    bounds = common_bounds(mine, read)
    features = lj.features.ELM.sample(jax.random.key(0), bounds, options.size)
    learner = lj.LSTD(
        features, gamma=options.gamma, trace_decay=options.trace_decay, ridge=options.ridge
    )
    state = learner.init(np.stack(bounds))
    for file in mine:
        state = learner.update(state, read(file))
    print(f"Host {jax.process_index()} read {len(mine)} of {len(files)} files.")

    value = learner.solve(all_reduce_hosts(learner, state)).check()
    if jax.process_index() == 0:
        lj.save(options.out, value)
        print(f"Saved the value function in {options.out}. Open it with lj.load.")


if __name__ == "__main__":
    main()
