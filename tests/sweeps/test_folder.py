import errno
import json
import shutil
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import lstd_jax as lj
from lstd_jax.io import lock
from lstd_jax.sweeps import finished
from lstd_jax.sweeps.program import Program
from tests.sweeps import functions
from tests.sweeps.functions import (
    GRID,
    assert_plain,
    cheap,
    results_in,
    seeds_of,
    snapshot,
    sweep_cheap,
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, sweep_cheap(40, out=folder)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy")


def test_results_hold_the_settings_versions_dtype_and_format(original):
    folder, result = original
    stored = results_in(folder)
    xr.testing.assert_identical(stored, result)
    assert (stored.format_version, stored.attrs["dtype"]) == (1, "float64")
    assert json.loads(stored.settings)["grid"] == GRID
    assert json.loads(stored.versions)["jax"] == jax.__version__


def test_a_finished_sweep_computes_nothing_even_for_some_of_its_seeds(original, folder, computed):
    xr.testing.assert_identical(sweep_cheap([30, 2], out=folder), original[1].sel(seed=[30, 2]))
    xr.testing.assert_identical(sweep_cheap(40, out=folder), original[1])
    assert not computed


def test_a_rerun_that_adds_nothing_changes_no_file(original, folder, monkeypatch):
    before = {path: state for path, state in snapshot(folder).items() if path.is_file()}
    monkeypatch.setattr(lj, "__version__", "99")
    assert sweep_cheap(3, out=folder).versions == original[1].versions
    assert before.items() <= snapshot(folder).items()


def test_results_alone_are_gone_on_from_and_lose_no_seed(original, folder, computed):
    shutil.rmtree(folder / "chunks")
    (folder / "sweep.json").unlink()
    result = sweep_cheap([41, 3], out=folder, dims={"top": "rank"})
    assert [chunk[1].tolist() for chunk in computed] == [[41]]
    assert_plain(result, cheap, GRID)
    wanted = xr.concat([original[1].rename(top_dim_0="rank"), result.sel(seed=[41])], "seed")
    xr.testing.assert_identical(results_in(folder), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("edit", [lambda d: d.assign(top=2 * d.top), lambda d: d.assign(mine=1)])
def test_edited_results_are_neither_trusted_nor_overwritten(original, folder, edit):
    shutil.rmtree(folder / "chunks")
    edited = edit(xr.load_dataset(folder / "results.nc"))
    edited.to_netcdf(folder / "results.nc", engine="h5netcdf")
    xr.testing.assert_identical(sweep_cheap(2, out=folder), original[1].sel(seed=[0, 1]))
    (aside,) = folder.glob("results-changed-*.nc")
    xr.testing.assert_identical(xr.load_dataset(aside), edited)


def test_every_kind_of_label_and_output_is_read_back(tmp_path, computed):
    def run(key, on, kind, flag):
        return {"x": jnp.float32(-jnp.nan if flag else len(kind)), "y": on, "no": jnp.zeros(0)}

    axes = {"grid": {"on": [True, False]}, "static": {"kind": ["é", (1, 2)], "flag": [False, True]}}
    with pytest.warns(RuntimeWarning, match="In 4 of 8 runs"):
        first = lj.sweep(run, seeds=1, out=tmp_path, progress=False, **axes)
    shutil.rmtree(tmp_path / "chunks")
    computed.clear()
    with pytest.warns(RuntimeWarning, match="In 4 of 8 runs"):
        again = lj.sweep(run, seeds=1, out=tmp_path, progress=False, **axes)
    xr.testing.assert_identical(again, first)
    xr.testing.assert_identical(lj.load_sweep(tmp_path), first)
    assert not computed
    with pytest.warns(RuntimeWarning, match="In 4 of 8 runs"):
        lj.sweep(run, seeds=1, out=tmp_path, progress=False, recheck=1, **axes)
    assert seeds_of(computed) == [0] * 4


def test_more_seeds_and_other_limits_compute_only_what_is_missing(folder, computed):
    sweep_cheap(42, out=folder, max_memory=200_000)
    assert {int(chunk[1][0]) for chunk in computed} == {40, 41}
    assert len(computed) > 2
    next(p for p in folder.glob("chunks/*") if np.load(p)["seeds"].tolist() == [41]).unlink()
    (folder / "results.nc").unlink()
    computed.clear()
    assert_plain(sweep_cheap(43, out=folder), cheap, GRID)
    assert seeds_of(computed) == [41, 42]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:1500] + bytes([b[1500] ^ 1]) + b[1501:]],
)
def test_a_damaged_chunk_is_computed_again(original, folder, computed, caplog, damage):
    (folder / "results.nc").unlink()
    path = next(folder.glob("chunks/*"))
    seeds = np.load(path)["seeds"].tolist()
    path.write_bytes(damage(path.read_bytes()))
    xr.testing.assert_identical(sweep_cheap(40, out=folder), original[1])
    assert [chunk[1].tolist() for chunk in computed] == [seeds]
    assert "is damaged" in caplog.text


@pytest.mark.slow
def test_a_damaged_record_is_restored_from_the_chunks(original, folder, computed):
    for name in ("sweep.json", "results.nc"):
        (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(ValueError, match="has another function, grid or dtype"):
        lj.sweep(cheap, seeds=1, grid=GRID | {"shift": [0]}, out=folder)
    xr.testing.assert_identical(sweep_cheap(40, out=folder), original[1])
    assert (folder / "sweep.json").read_bytes() == (original[0] / "sweep.json").read_bytes()
    assert not computed


@pytest.mark.parametrize("lost", [[], ["sweep.json"]])
def test_a_different_sweep_is_refused_and_touches_nothing(folder, monkeypatch, lost):
    for name in lost:
        (folder / name).unlink(missing_ok=True)
    before = snapshot(folder)

    def refused(cause, fn=cheap, grid=GRID):
        with pytest.raises(ValueError, match=cause):
            lj.sweep(fn, seeds=40, grid=grid, out=folder)

    refused("its function", fn=lambda key, scale, shift: cheap(key, scale, shift + 1))
    refused(r"its grid axis shift is \[3, 1\], not \[1, 3\]", grid=GRID | {"shift": [1, 3]})
    refused("its grid axes are", grid=dict(reversed(GRID.items())))
    with jax.enable_x64(False):
        refused("its dtype is float64, not float32", fn=lambda key, scale, shift: {"x": scale})
    with jax.threefry_partitionable(False):
        refused("its function")
    monkeypatch.setattr(functions, "TABLE", np.append(functions.TABLE[:-1], 2))
    refused("the data that this closes over")
    assert snapshot(folder) == before


@pytest.mark.parametrize("length", [5, 50_000])
def test_data_changed_in_place_is_noticed(tmp_path, float32, length):
    data = np.ones(length)

    def run(key):
        return {"total": (jax.random.uniform(key) * data).sum()}

    lj.sweep(run, seeds=1, out=tmp_path, progress=False)
    data[1] = 7
    with pytest.raises(ValueError, match="the data that this closes over"):
        lj.sweep(run, seeds=1, out=tmp_path, progress=False)


@pytest.mark.slow
def test_what_is_not_a_sweeps_is_never_overwritten(tmp_path):
    (tmp_path / "chunks").mkdir()
    xr.Dataset({"precious": 1}).to_netcdf(tmp_path / "results.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not written by lj\.sweep"):
        sweep_cheap(out=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        sweep_cheap(out=tmp_path / "results.nc")
    assert xr.load_dataset(tmp_path / "results.nc").precious == 1


def test_a_newer_format_is_refused(folder):
    attributes = json.loads((folder / "sweep.json").read_text()) | {"format_version": 2}
    (folder / "sweep.json").write_text(json.dumps(attributes))
    with pytest.raises(ValueError, match="upgrade lstd_jax"):
        sweep_cheap(out=folder)


@pytest.mark.parametrize("code", [errno.ENOLCK, 524, errno.ENOSYS, errno.EOPNOTSUPP, errno.EAGAIN])
def test_a_sweep_runs_where_the_file_system_has_no_locks(original, folder, monkeypatch, code):
    def no_locks(*arguments):
        raise OSError(code, "no locks")

    for name in ("fcntl.flock", "fcntl.lockf", "os.link"):
        monkeypatch.setattr(name, no_locks)
    # As earlier releases left it.
    (folder / ".lock").touch()
    xr.testing.assert_identical(sweep_cheap(41, out=folder).isel(seed=slice(40)), original[1])


def test_a_second_sweep_is_refused_for_as_long_as_the_first_runs(folder):
    with lock.locked(folder, "sweep", wait=False), pytest.raises(ValueError, match="in use by"):
        sweep_cheap(41, out=folder)
    assert sweep_cheap(41, out=folder).sizes["seed"] == 41


def test_a_sweep_that_wakes_leaves_the_results_of_the_one_that_took_over(folder, monkeypatch):
    def write_and_sleep(dataset, path):
        monkeypatch.undo()
        finished.write(dataset, path)
        shutil.rmtree(path.parent)
        sweep_cheap(42, out=folder)
        taken_over.update(snapshot(folder))

    taken_over = {}
    monkeypatch.setattr(finished, "write", write_and_sleep)
    with pytest.raises(OSError, match="took it over"):
        sweep_cheap(41, out=folder)
    assert snapshot(folder) == taken_over


def test_files_that_look_like_a_sweeps_own_stay(folder):
    names = [".lock", ".sweep-mine.part", f"chunks/{'0' * 32}.npz", "chunks/notes.npz"]
    for name in names:
        (folder / name).write_text("mine")
    sweep_cheap(41, out=folder)
    assert [(folder / name).read_text() for name in names] == ["mine"] * 4


def with_a_remark(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"remark": "mine"}))


def with_units(path):
    dataset = xr.load_dataset(path)
    dataset.top.attrs["units"] = "metres"
    dataset.to_netcdf(path, engine="h5netcdf")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sweep.json", lambda path: path.write_text('{"mine": 1}')),
        ("sweep.json", with_a_remark),
        pytest.param("results.nc", with_units, marks=pytest.mark.slow),
    ],
)
def test_a_changed_file_is_kept_beside_the_new_one(folder, name, change):
    change(folder / name)
    mine = (folder / name).read_bytes()
    for seeds in (41, 42):
        sweep_cheap(seeds, out=folder)
    assert [path.read_bytes() for path in folder.glob("*-changed-*")] == [mine]


def test_files_that_come_while_the_sweep_runs_are_kept(tmp_path, monkeypatch):
    compute = Program.__call__

    def meanwhile(program, *axes, data):
        for name in ("sweep.json", "results.nc"):
            (tmp_path / name).write_text("mine")
        return compute(program, *axes, data=data)

    monkeypatch.setattr(Program, "__call__", meanwhile)
    result = sweep_cheap(1, out=tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*-changed-*")] == ["mine"] * 2
    xr.testing.assert_identical(results_in(tmp_path), result)


@pytest.mark.parametrize(
    "static",
    [
        *({"a": {x: 1}} for x in ["a\0b", "a\0", "caf\udce9", 2**70, np.complex64(1j)]),
        *({name: [1]} for name in ["__values__", "_nc4_non_coord_a", "a" * 70_000]),
    ],
)
def test_what_cannot_be_stored_is_refused_before_the_runs(tmp_path, computed, static):
    with pytest.raises(ValueError, match="a NetCDF file cannot store"):
        lj.sweep(lambda key, **_: {"x": 1.0}, seeds=1, static=static, out=tmp_path / "out")
    assert not computed
    assert not (tmp_path / "out").exists()


def test_a_flipped_bit_anywhere_keeps_results_from_hdf5(original, folder, monkeypatch):
    path, opened = folder / "results.nc", []
    content = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(xr, "open_dataset", lambda *given, **options: opened.append(given))
        for place in [*range(0, len(content) - 48, 97), len(content) - 1]:
            path.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
            with finished.opened(path) as dataset:
                assert (dataset, opened) == (None, [])
    xr.testing.assert_identical(sweep_cheap(40, out=folder), original[1])
    assert path.read_bytes() == content


def test_writing_and_resuming_hold_the_results_once(tmp_path):
    def run(key, scale):
        return {"curve": jnp.full(2**15, scale * jax.random.uniform(key))}

    for _ in ("written", "read back"):
        tracemalloc.start()
        result = lj.sweep(run, seeds=64, static={"scale": [1, 2]}, out=tmp_path, progress=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.curve.nbytes < peak < 1.4 * result.curve.nbytes
