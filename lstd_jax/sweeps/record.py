"""What a sweep says about itself, so that a rerun can tell whether it is the same one."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

import lstd_jax
from lstd_jax.sweeps.axes import Axes
from lstd_jax.sweeps.fingerprint import fingerprint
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
    """

    dtype: str
    settings: dict[str, Any]
    versions: dict[str, str]

    @classmethod
    def of(cls, axes: Axes, runs: Sequence[Run]) -> Self:
        # This option changes what a key draws, and leaves no mark on a jaxpr.
        draws = jax.config.values["jax_threefry_partitionable"]
        settings = {
            "grid": {name: axes.labels[name].tolist() for name in axes.grid},
            "static": {name: axes.labels[name].tolist() for name in axes.static},
            "function": fingerprint([draws, [run.fingerprint for run in runs]]),
        }
        versions = {package.__name__: package.__version__ for package in (lstd_jax, jax, np)}
        return cls(str(jax.dtypes.canonicalize_dtype(float)), settings, versions)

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
            return cls(attributes["dtype"], settings, versions)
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
        }

    @property
    def identity(self) -> str:
        """A digest that two records share if, and only if, their results may be mixed."""
        return hashlib.sha256(json.dumps([self.dtype, self.settings]).encode()).hexdigest()

    def difference(self, stored: "Record") -> str:
        """In words, how a stored record with another identity differs."""
        if stored.dtype != self.dtype:
            return f"its dtype is {stored.dtype}, not {self.dtype}"
        for kind in ("grid", "static"):
            theirs, ours = stored.settings[kind], self.settings[kind]
            if list(theirs) != list(ours):
                return f"its {kind} axes are {list(theirs)}, not {list(ours)}"
            for name in ours:
                if repr(theirs[name]) != repr(ours[name]):
                    return f"its {kind} axis {name} is {theirs[name]!r:.80}, not {ours[name]!r:.80}"
        changed = [f"{k} {v}" for k, v in stored.versions.items() if self.versions.get(k) != v]
        hint = f" (it ran on {' and '.join(changed)}, which may be why)" if changed else ""
        return f"its function, or the data that this closes over, differs{hint}"
