"""What the tests run in other processes: `python -m tests.sweeps.child SCENE FOLDER ...`."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

import jax
import pytest

import lstd_jax as lj
from lstd_jax.sweeps.program import Program
from tests.sweeps.functions import FIT_GRID, cheap, fit, sweep_cheap


def before_each_chunk(act):
    compute = Program.__call__

    def acting(program, seeds, *values):
        act(program, seeds)
        return compute(program, seeds, *values)

    Program.__call__ = acting


def report(program, seeds):
    devices = program._compiled.output_shardings.popitem()[1].num_devices
    print(f"on {devices} devices:", *seeds)


def killed_writing(folder, writes):
    """For each n, a sweep in folder/n that is killed halfway through its nth file."""
    for fatal in range(int(writes)):
        # JAX has not started yet, so forking is safe, and saves importing it each time.
        if os.fork():
            assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL
            continue
        left = itertools.count(fatal, -1)

        def fsync(file, left=left):
            if not next(left):
                os.ftruncate(file, os.fstat(file).st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync
        sweep_cheap(out=folder / str(fatal))
        os._exit(0)


def stalled(folder):
    """A sweep that waits, in its third chunk, for a signal to end it."""

    def stall(program, seeds):
        if seeds[0] == 16:
            print("stalled", flush=True)
            time.sleep(600)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    before_each_chunk(stall)
    sweep_cheap(out=folder)


def three_devices(folder):
    jax.config.update("jax_num_cpu_devices", 3)
    before_each_chunk(report)
    sweep_cheap(11, out=folder / "cheap", max_memory=400_000 * 3)
    lj.sweep(fit, seeds=4, grid=FIT_GRID, out=folder / "fit", progress=False)


def two_hosts(folder, port, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    assert jax.device_count() == 2
    before_each_chunk(report)
    sweep_cheap(9, out=folder / "shared").to_netcdf(folder / f"{rank}.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="processes were given different sweeps"):
        sweep_cheap(3 + int(rank))
    with pytest.raises(ValueError, match="its grid axis scale is"):
        lj.sweep(cheap, seeds=2, grid={"scale": [1.0], "shift": [1]}, out=folder / "shared")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    scene, folder, *rest = sys.argv[1:]
    globals()[scene](Path(folder), *rest)
