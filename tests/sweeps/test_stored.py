"""`load_sweep`, and the folders that release 0.1.0 wrote."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import lstd_jax as lj
from lstd_jax.sweeps import finished
from tests.stored import make_sweep
from tests.sweeps.functions import seeds_of, snapshot

STORED = Path(__file__).parents[1] / "stored" / "sweep_v1"


def sweep_stored(out, seeds=(4, 9), **options):
    """The call that wrote the stored folder."""

    def run(key, ridge, kind):
        seed = jax.random.key_data(key)[-1]
        return {"curve": seed + ridge * jnp.arange(3.0) * len(kind), "large": seed > 5, "status": 0}

    options |= {"grid": {"ridge": [0.5, 2.0]}, "static": {"kind": ["a", "bb"]}}
    return lj.sweep(run, seeds=seeds, dims={"curve": "step"}, out=out, progress=False, **options)


def test_a_folder_loads_as_the_sweep_returned_it_and_with_nan_for_missing_runs(tmp_path):
    result = sweep_stored(tmp_path, [9, 2, 4])
    before = snapshot(tmp_path)
    xr.testing.assert_identical(lj.load_sweep(tmp_path), result)
    assert snapshot(tmp_path) == before

    (tmp_path / "results.nc").unlink()
    xr.testing.assert_identical(lj.load_sweep(tmp_path), result.sortby("seed"))
    for path in tmp_path.glob("chunks/*"):
        with np.load(path) as chunk:
            lost = (chunk["seeds"].item(), chunk["case"].item()) in [(9, 0), (9, 1), (4, 1)]
        if lost:
            path.unlink()
    kept = (result.seed == 2) | ((result.seed == 4) & (result.kind == "a"))
    xr.testing.assert_identical(lj.load_sweep(str(tmp_path)), result.where(kept).sortby("seed"))


def test_what_holds_no_runs_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        lj.load_sweep(tmp_path / "none")
    with pytest.raises(ValueError, match="holds no sweep"):
        lj.load_sweep(tmp_path)
    shutil.copy(STORED / "sweep.json", tmp_path)
    with pytest.raises(ValueError, match="holds no finished run"):
        lj.load_sweep(tmp_path)
    shutil.copytree(make_sweep.FOLDER / "chunks", tmp_path / "chunks")
    with pytest.raises(ValueError, match="has another function, grid or dtype"):
        lj.load_sweep(tmp_path)


@pytest.mark.parametrize("lost", [pytest.param("chunks", marks=pytest.mark.slow), "results.nc"])
def test_a_folder_of_format_1_opens_and_resumes_for_good(tmp_path, computed, lost):
    stored = xr.load_dataset(STORED / "results.nc")
    assert stored.format_version == 1
    assert stored.curve.sel(seed=9, ridge=2.0, kind="bb").values.tolist() == [9, 13, 17]
    assert stored.large.dtype == bool

    copy = shutil.copytree(STORED, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    # Only results.nc has the names of the outputs' own axes.
    named = stored if lost == "chunks" else stored.rename(step="curve_dim_0")
    xr.testing.assert_equal(lj.load_sweep(copy), named)
    resumed = sweep_stored(copy, seeds=[4, 9, 1], recheck=1)
    xr.testing.assert_equal(resumed.sel(seed=[4, 9]), stored)
    assert seeds_of(computed) == [1, 1, 4, 4]
    xr.testing.assert_identical(lj.load_sweep(copy), resumed)


def test_an_unfinished_fit_of_release_0_1_0_goes_on(tmp_path, computed, caplog):
    copy = shutil.copytree(make_sweep.FOLDER, tmp_path / "copy")
    before = lj.load_sweep(copy).rename(values_dim_0="point")
    assert before.status.isnull().sum(["ridge", "seed"]).values.tolist() == [0, 16]

    # No release traces as another does, and this one may not have changed yet.
    result = make_sweep.sweep(copy, lambda key, **given: make_sweep.run(key.reshape(1)[0], **given))
    assert seeds_of(computed) == sorted([0, 8, 15, 0, 4, 7, *range(8, 16)])
    assert "6 of its 24 finished seeds" in caplog.text
    xr.testing.assert_equal(result.where(before.status.notnull()), before)
    assert (result.status == 0).all()
    assert result["values"].notnull().all()


@pytest.mark.slow
def test_a_file_without_a_digest_that_hangs_hdf5_is_set_aside(tmp_path, monkeypatch, caplog):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    content = bytearray((copy / "results.nc").read_bytes())
    content[content.index(b"GCOL") + 25] ^= 8
    (copy / "results.nc").write_bytes(content)
    monkeypatch.setattr(finished, "_TRIAL_SECONDS", 1)
    xr.testing.assert_equal(sweep_stored(copy), xr.load_dataset(STORED / "results.nc"))
    assert "damaged or edited, and is kept" in caplog.text
