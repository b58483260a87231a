"""How every study words its statuses, intervals and verdicts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import lstd_jax as lj
from lstd_jax.io.report import markdown_table


def status_names(codes: Any) -> list[str]:
    """The name of each status."""
    return [lj.Status(code).name for code in np.ravel(codes)]


def tally(names: Iterable[str]) -> str:
    """How often each name occurs, the commonest first: "18 OK, 2 SINGULAR"."""
    return ", ".join(f"{n:,} {name}" for name, n in pd.Series(names).value_counts().items())


def interval(found: xr.Dataset, digits: str) -> str:
    """A summary from `lj.stats`, with each number in the format `digits`."""
    if np.isnan(found["estimate"]):
        return f"{found['failed'].item()} runs failed"
    estimate, low, high = (format(found[x].item(), digits) for x in ("estimate", "low", "high"))
    return f"{estimate} ({low} to {high})"


def verdict(holds: object) -> str:
    """The verdict of a rule that is either met or not."""
    return "holds" if holds else "fails"


def verdict_on_gap(gap: xr.Dataset, *, better: str) -> str:
    """Whether one method beats another, by a summary of their difference, seed by seed."""
    if gap["failed"]:
        return "undecided: runs failed"
    if gap["low"] > 0 or gap["high"] < 0:
        return verdict(gap["low"] > 0 if better == "higher" else gap["high"] < 0)
    return "undecided: within the noise"


def section(title: str, text: str, header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """A heading, what it is about, and a table."""
    return f"## {title}\n\n{text}\n\n{markdown_table(header, rows)}"
