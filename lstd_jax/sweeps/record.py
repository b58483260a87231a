"""What a sweep says about itself, so that a rerun can tell whether it is the same one."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import equinox
import jax
import numpy as np
import optax

import lstd_jax
from lstd_jax.core.fingerprint import fingerprint
from lstd_jax.sweeps.axes import Axes
from lstd_jax.sweeps.program import Run

FORMAT = "lstd_jax sweep"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    """Everything that decides the result for a seed, and the versions that computed it.

    Attributes:
        dtype: JAX's default float type.
        settings: The `grid` and `static` axes, and the fingerprint of the `function`.
        versions: Of the packages that a result depends on.
        traces: For each release that has worked on the sweep, the function's fingerprint there.
    """

    dtype: str
    settings: dict[str, Any]
    versions: dict[str, str]
    traces: dict[str, str]

    @classmethod
    def of(cls, axes: Axes, runs: Sequence[Run]) -> Self:
        # This option changes what a key draws, and leaves no mark on a jaxpr.
        draws = jax.config.values["jax_threefry_partitionable"]
        function = fingerprint([draws, [run.fingerprint for run in runs]])
        settings = {
            "grid": {name: axes.labels[name].tolist() for name in axes.grid},
            "static": {name: axes.labels[name].tolist() for name in axes.static},
            "function": function,
        }
        versions = {package.__name__: package.__version__ for package in (lstd_jax, jax, np)}
        return cls(
            str(jax.dtypes.canonicalize_dtype(float)), settings, versions, {release(): function}
        )

    @classmethod
    def from_attributes(cls, attributes: Any) -> Self | None:
        """The record that `attributes` wrote, or `None` if these are not such."""
        try:
            version = attributes["format_version"]
            if attributes["format"] == FORMAT and version > FORMAT_VERSION:
                raise ValueError(
                    f"out holds a sweep in format version {version}, and this lstd_jax reads up "
                    f"to {FORMAT_VERSION}; upgrade lstd_jax"
                )
            settings, versions = (json.loads(attributes[k]) for k in ("settings", "versions"))
            settings = {name: settings[name] for name in ("grid", "static", "function")}
            traces = json.loads(attributes.get("traces", "{}"))
            return cls(attributes["dtype"], settings, versions, traces)
        except (KeyError, TypeError, json.JSONDecodeError):
            return None

    @property
    def attributes(self) -> dict[str, Any]:
        """The record as a NetCDF file can hold it."""
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "dtype": self.dtype,
            "settings": json.dumps(self.settings),
            "versions": json.dumps(self.versions),
            "traces": json.dumps(self.traces),
        }

    @property
    def identity(self) -> str:
        """The digest that marks a chunk as this sweep's."""
        return hashlib.sha256(json.dumps([self.dtype, self.settings]).encode()).hexdigest()

    def axes(self, seeds: np.ndarray) -> Axes:
        """The sweep's axes for these seeds. The static ones have their labels, but no values."""
        grid = {name: np.array(values) for name, values in self.settings["grid"].items()}
        return Axes(seeds, grid, {k: dict.fromkeys(v) for k, v in self.settings["static"].items()})

    def has_trace_of(self, call: "Record") -> bool:
        """Whether a call's function traces just as one that has worked on this sweep."""
        return call.settings["function"] in [self.settings["function"], *self.traces.values()]

    def continued_by(self, call: "Record") -> Self:
        """This record, with a later call's trace."""
        return replace(self, traces=self.traces | call.traces)

    def difference(self, stored: "Record") -> str | None:
        """In words, what proves that a stored record is of another sweep, if anything does."""
        if stored.dtype != self.dtype:
            return f"its dtype is {stored.dtype}, not {self.dtype}"
        for kind in ("grid", "static"):
            theirs, ours = stored.settings[kind], self.settings[kind]
            if list(theirs) != list(ours):
                return f"its {kind} axes are {list(theirs)}, not {list(ours)}"
            for name in ours:
                if repr(theirs[name]) != repr(ours[name]):
                    return f"its {kind} axis {name} is {theirs[name]!r:.80}, not {ours[name]!r:.80}"
        # One release traces one function in one way. Between releases, only results can tell.
        if self.traces.keys() & stored.traces.keys() and not stored.has_trace_of(self):
            return "its function, or the data that this closes over, differs"
        return None


@functools.cache
def release() -> str:
    """A digest of the libraries that decide how a function traces.

    Ours counts by its source, since a copy that is installed from Git changes under one version.
    """
    package = Path(lstd_jax.__file__).parent
    sources = [path.read_bytes() for path in sorted(package.rglob("*.py"))]
    versions = [library.__version__ for library in (jax, np, equinox, optax)]
    return hashlib.sha256(b"".join([*sources, json.dumps(versions).encode()])).hexdigest()[:16]
