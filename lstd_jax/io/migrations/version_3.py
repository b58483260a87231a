"""From format version 3, in which only LSTD and BRM recorded their settings, and one point."""

from typing import Any

import jax
import numpy as np

from lstd_jax.features.witness import witness_of
from lstd_jax.io.migrations.records import Record, on_host, stored_like

_STATES = ("lstd", "brm", "gptd", "ktd", "lssvm", "recursive", "gradient")
_SETTINGS, _POINTS, _NUDGE = 7, 16, 0.00137


def upgraded(record: Record) -> Record:
    """A record as version 4 has it."""
    if record.name == "sketch":
        # No constant function agrees with 0, so the values may not hang on what the data lack.
        return Record(record.name, record.fields | {"level": _zeros(record.fields["squares"])})
    if record.name not in [f"{kind} state" for kind in _STATES]:
        return record
    fields = dict(record.fields)
    like = fields["stream"].fields["position"]
    position, runs = on_host(like), like.shape[:-1]
    settings, features = np.full((*runs, _SETTINGS), np.nan), np.full((*runs, _POINTS, 2), np.nan)
    if old := fields.get("provenance"):
        settings[..., :3] = old.fields["settings"]
        known = ~np.isnan(old.fields["features"]).any(-1, keepdims=True)
        features[..., 0, :] = np.where(known, witness_of(old.fields["features"]), np.nan)
        fields |= {"steps": old.fields["steps"], "shared": jax.device_put(np.zeros(runs, np.int32))}
    points = np.repeat((position + _NUDGE * (1 + position / 1000))[..., None, :], _POINTS, -2)
    arrays = {"settings": settings, "points": points, "features": features}
    fields["provenance"] = Record("provenance", {x: stored_like(like, arrays[x]) for x in arrays})
    if audit := fields.get("audit"):
        fields["provenance"] = audit.fields["provenance"]
        fields["audit"] = Record(audit.name, audit.fields | {"provenance": None})
    return Record(record.name, fields)


def _zeros(like: Any) -> Any:
    if isinstance(like, Record):
        return Record(like.name, {"parts": _zeros(like.fields["parts"])})
    return stored_like(like, np.zeros(like.shape))
