"""From format version 3, in which only LSTD and BRM recorded their settings, and one point."""

import jax
import numpy as np

from lstd_jax.features.witness import witness_of
from lstd_jax.io.migrations.records import Record, on_host, stored_like

_STATES = {f"{x} state" for x in ["lstd", "brm", "gptd", "ktd", "lssvm", "recursive", "gradient"]}
_SETTINGS, _POINTS, _NUDGE = 7, 16, 0.00137


def upgraded(record: Record) -> Record:
    """A record as version 4 has it."""
    if record.name not in _STATES:
        return record
    stream, old = record.fields["stream"].fields, record.fields.get("provenance")
    like, started = stream["position"], np.asarray(stream["started"])
    position, zeros = on_host(like), jax.device_put(np.zeros(started.shape, np.int32))
    settings = np.full((*started.shape, _SETTINGS), np.nan)
    features = np.full((*started.shape, _POINTS, 2), np.nan)
    counts = {}
    if old is not None:
        settings[..., :3] = np.where(started[..., None], old.fields["settings"], np.nan)
        known = started & ~np.isnan(old.fields["features"]).any(-1)
        features[..., 0, :] = np.where(known[..., None], witness_of(old.fields["features"]), np.nan)
        counts = {"steps": old.fields["steps"], "shared": zeros}
    points = np.repeat((position + _NUDGE * (1 + position / 1000))[..., None, :], _POINTS, -2)
    arrays = {"settings": settings, "points": points, "features": features}
    fields = {name: stored_like(like, x) for name, x in arrays.items()} | {"turn": zeros} | counts
    return Record(record.name, record.fields | {"provenance": Record("provenance", fields)})
