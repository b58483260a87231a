"""Sweeps in processes of their own: killed, interrupted, and spread over devices and hosts."""

import contextlib
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import lstd_jax as lj
from tests.sweeps.functions import (
    FIT_GRID,
    GRID,
    assert_plain,
    cheap,
    fit,
    results_in,
    seeds_of,
    sweep_cheap,
)

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def child(*arguments):
    command = [sys.executable, "-m", "tests.sweeps.child", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process):
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    return out


def seeds_on(devices, output):
    lines = [line for line in output.splitlines() if line.startswith(f"on {devices} devices:")]
    return [int(seed) for line in lines for seed in line.split(":")[1].split()]


@pytest.fixture(scope="module")
def undisturbed():
    return sweep_cheap()


def test_a_kill_during_any_write_loses_at_most_one_chunk(tmp_path, computed, monkeypatch):
    monkeypatch.setattr("lstd_jax.io.lock.LEASE_SECONDS", 0.1)
    # On one core, the files are sweep.json, eight chunks of one seed, and results.nc.
    saved_before, undisturbed = [0, *range(9)], sweep_cheap(8)
    with child("killed_writing", tmp_path, len(saved_before)) as process:
        output_of(process)
    for write, saved in enumerate(saved_before):
        folder = tmp_path / str(write)
        assert len(list(folder.rglob("*.part"))) == 1
        assert not (folder / "results.nc").exists()
        computed.clear()
        xr.testing.assert_identical(sweep_cheap(8, out=folder), undisturbed)
        xr.testing.assert_identical(results_in(folder), undisturbed)
        assert seeds_of(computed) == list(range(saved, 8))
        assert not list(folder.glob(".*"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_running_sweep_holds_its_folder_until_a_signal(tmp_path, undisturbed, computed, ending):
    with child("stalled", tmp_path) as process:
        assert process.stdout.readline() == "stalled\n"
        with pytest.raises(ValueError, match="in use by another sweep"):
            sweep_cheap(out=tmp_path)
        process.send_signal(ending)
        assert process.wait() == -ending
    xr.testing.assert_identical(sweep_cheap(out=tmp_path), undisturbed)
    assert seeds_of(computed) == list(range(16, 32))


def test_a_full_disk_is_an_os_error_and_keeps_the_chunks(tmp_path, undisturbed, computed):
    with child("full_disk", tmp_path) as process:
        output_of(process)
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("*.nc")]
    xr.testing.assert_identical(sweep_cheap(out=tmp_path), undisturbed)
    assert not computed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU affinity")
def test_only_the_cores_that_the_process_may_use_count(tmp_path):
    with child("one_core", tmp_path) as process:
        assert output_of(process) == "1\n"


def test_three_devices_go_on_from_one_and_hand_back(tmp_path, computed):
    sweep_cheap(3, out=tmp_path / "cheap")
    with child("three_devices", tmp_path) as process:
        assert sorted(seeds_on(3, output_of(process))) == sorted([*range(3, 11), *range(4)])
    computed.clear()
    assert_plain(sweep_cheap(12, out=tmp_path / "cheap"), cheap, GRID)
    fitted = lj.sweep(fit, seeds=5, grid=FIT_GRID, out=tmp_path / "fit", progress=False)
    assert_plain(fitted, fit, FIT_GRID)
    assert [chunk[1].tolist() for chunk in computed] == [[11], [4]]


def test_two_hosts_share_a_sweep_and_both_get_all_of_it(tmp_path):
    sweep_cheap(2, out=tmp_path / "shared")
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    with child("two_hosts", tmp_path, port, 0) as one, child("two_hosts", tmp_path, port, 1) as two:
        for process in (one, two):
            assert seeds_on(2, output_of(process)) == [*range(2, 9), 0, 4]
    for name in ("0.nc", "1.nc", "shared/results.nc"):
        result = xr.load_dataset(tmp_path / name)
        assert result.seed.values.tolist() == list(range(9))
        assert_plain(result, cheap, GRID)
