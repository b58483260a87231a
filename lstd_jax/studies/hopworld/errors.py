"""One dimension's results, arranged as the figure and the verdicts need them."""

from dataclasses import dataclass
from typing import Self

import pandas as pd
import xarray as xr

import lstd_jax as lj


@dataclass(frozen=True)
class Errors:
    """Mean absolute errors. Summaries count a failed fit as infinitely wrong.

    Attributes:
        constant: That of the best constant.
        elm: Along `size` and `seed`.
        rbf: Along `method`, `size` and `seed`, with the best width first.
    """

    constant: float
    elm: xr.DataArray
    rbf: xr.DataArray

    @classmethod
    def by_dimension(cls, results: pd.DataFrame) -> dict[int, Self]:
        return {dim: cls._of(rows) for dim, rows in results.groupby("dim")}

    @classmethod
    def _of(cls, rows: pd.DataFrame) -> Self:
        mae = rows.set_index(["method", "size", "seed"])["mae"].sort_index()
        rbf = mae.drop(["constant", "elm"]).to_xarray()
        # Widths are ranked by their geometric mean over the sizes.
        ranked = rbf.sortby(xr.ufuncs.log(_median(rbf)).mean("size"))
        return cls(mae["constant"].item(), mae["elm"].to_xarray(), ranked)

    @property
    def elm_median(self) -> xr.DataArray:
        return _median(self.elm)

    @property
    def elm_worst(self) -> xr.DataArray:
        return lj.stats.worst(self.elm, failed="worst")["estimate"]

    @property
    def rbf_best(self) -> xr.DataArray:
        """At each size, the median over data sets of whichever width is best there."""
        return _median(self.rbf).min("method")


def _median(errors: xr.DataArray) -> xr.DataArray:
    return lj.stats.median(errors, failed="worst")["estimate"]
