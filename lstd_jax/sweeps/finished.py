"""`results.nc`, the finished result of a sweep, which a rerun may add to but never take from."""

import hashlib
import json
from pathlib import Path

import numpy as np
import xarray as xr

# Which of these a damaged file raises depends on where it is damaged.
UNREADABLE = (OSError, KeyError, RuntimeError, TypeError, ValueError)
_NUMBERS_AT_A_TIME = 2**20


def write(dataset: xr.Dataset, path: Path) -> None:
    """Write a dataset with its checksum."""
    dataset.assign_attrs(checksum=checksum(dataset)).to_netcdf(path, engine="h5netcdf")


def read(path: Path) -> xr.Dataset | None:
    """The dataset as it was written, or `None` if the file is missing, damaged or edited."""
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
        return dataset if dataset.attrs.pop("checksum") == checksum(dataset) else None
    except UNREADABLE:
        return None


def checksum(dataset: xr.Dataset) -> str:
    """A digest of the names, axes and values. It is part of the format, so it may never change."""
    digest = hashlib.sha256()
    for name in sorted(map(str, dataset.variables)):
        variable = dataset.variables[name]
        digest.update(json.dumps([name, variable.dims, variable.shape]).encode())
        if variable.dtype.kind not in "biuf":
            digest.update(json.dumps(variable.values.tolist()).encode())
            continue
        parts = 1 + variable.size // _NUMBERS_AT_A_TIME
        for part in np.array_split(np.atleast_1d(variable.values), parts):
            # A NaN has many bit patterns, and a reader need not keep them apart.
            digest.update(np.where(np.isnan(part), np.nan, part).astype("<f8").tobytes())
    return digest.hexdigest()


def joined(earlier: xr.Dataset, dataset: xr.Dataset) -> xr.Dataset:
    """`dataset` with the seeds that only `earlier` has. Outputs' axes keep their new names."""
    others = earlier.drop_sel(seed=dataset["seed"].values, errors="ignore")
    if not others.sizes["seed"]:
        return dataset
    outputs = {k: (v.dims, np.concatenate([others[k], v])) for k, v in dataset.data_vars.items()}
    labels = {name: dataset[name].values for name in dataset.coords}
    labels["seed"] = np.concatenate([others["seed"], dataset["seed"]])
    return xr.Dataset(outputs, labels, dataset.attrs).sortby("seed")


def covers(earlier: xr.Dataset, dataset: xr.Dataset) -> bool:
    """Whether `earlier` has all the seeds of `dataset`, and the same names for its axes."""
    named_alike = all(earlier[name].dims == dataset[name].dims for name in dataset.data_vars)
    return named_alike and bool(np.isin(dataset["seed"], earlier["seed"]).all())
