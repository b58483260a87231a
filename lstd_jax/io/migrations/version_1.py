"""From format version 1, which whitened both sides of A, and the trace, and kept no audit apart."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lstd_jax.io.migrations.records import Record, on_host, stored_like, unwhitened

_SINCE_VERSION_1 = ("compensation", "discount")


def upgraded(record: Record) -> Record:
    """A record as version 2 has it."""
    name, old = record.name, dict(record.fields)
    match name:
        case "whitening":
            return Record(
                name,
                old
                | {"log_weight": stored_like(old["factor"], np.zeros(old["factor"].shape[:-2]))},
            )
        case "stream":
            old["discount"] = stored_like(old["position"], np.ones(old["position"].shape[:-1]))
        case "system":
            statistics = _statistics(**old)
            if old["whitening"]:
                return statistics
            examples = np.zeros((*old["vector"].shape, 0), np.int32)
            return Record("sparse statistics", statistics.fields | {"examples": examples})
        case "factored equations":
            factor, zero = old["factor"], np.zeros(old["energy"].shape[:-1])
            earlier = (
                stored_like(factor, np.zeros(factor.shape)) if factor.dtype == np.float32 else None
            )
            since = {
                "earlier": earlier,
                "log_decay": stored_like(factor, zero),
                "updates": zero.astype(np.int32),
                "totals": stored_like(factor, np.zeros(factor.shape[:-1])),
            }
            return Record("qr statistics", {"factor": factor, "sum_squares": old["energy"]} | since)
        case "online ridge":
            old["sum_squares"] = old.pop("energy")
        case "brm state":
            old["statistics"] = old.pop("equations")
        case "lstd state":
            old["statistics"] = statistics = old.pop("system")
            if whitening := statistics.fields.get("whitening"):
                trace = unwhitened(whitening, on_host(old["trace"])[..., None])[..., 0]
                old["trace"] = stored_like(old["trace"], trace)
        case "recursive state":
            old["compensation"] = lost = old.pop("lost")
            if old["memory"].name == "recursive lstd memory":
                sums = old["memory"].fields
                old["memory"], old["compensation"] = (
                    sums["inverse"],
                    lost and lost.fields["inverse"],
                )
                # The squares were not kept. The diagonal of A is of their order.
                squares = stored_like(
                    sums["vector"], abs(np.einsum("...ii->...i", on_host(sums["matrix"])))
                )
                statistics = _statistics(
                    None, sums["matrix"], sums["vector"], squares, squares, None
                )
                audit = {"statistics": statistics, "trace": old["trace"], "stream": old["stream"]}
                old["audit"] = Record("lstd state", audit)
    return Record(name, old)


def _statistics(
    whitening: Any, matrix: Any, vector: Any, energy: Any, raw_energy: Any, lost: Any
) -> Record:
    def summed(like: Any, total: np.ndarray) -> Record:
        compensation = (
            stored_like(like, total - total.astype(np.float32))
            if like.dtype == np.float32
            else None
        )
        return Record("sum", {"total": stored_like(like, total), "compensation": compensation})

    left_out = (0, 0) if lost is None else tuple(map(on_host, lost))
    transposed = np.swapaxes(on_host(matrix) + left_out[0], -1, -2)
    fields = {
        "transposed": summed(
            matrix, unwhitened(whitening, transposed) if whitening else transposed
        ),
        "vector": summed(vector, on_host(vector) + left_out[1]),
        "trace_squares": energy,
        "sum_squares": raw_energy,
    }
    if whitening:
        return Record("whitened statistics", fields | {"whitening": whitening})
    return Record("lstd statistics", fields)


def state(like: Record, numbers: Iterator[Any]) -> Record:
    """A learner's state inside a user's own object, where version 1 kept its arrays alone.

    `like` is such a state of today, which tells how those arrays were arranged. But a join of
    tilings was dense then and is sparse now, so the shapes of the first two arrays tell which.
    """
    first, second = next(numbers), next(numbers)
    numbers = itertools.chain([first, second], numbers)
    dense = np.shape(first) == np.shape(second)

    def taken(name: str, fields: str, **parts: Any) -> Record:
        return Record(
            name, {x: parts[x]() if x in parts else next(numbers) for x in fields.split()}
        )

    def as_today(part: Any) -> Any:
        if isinstance(part, Record) and part.name != "wide":
            return Record(
                part.name,
                {
                    name: as_today(x)
                    for name, x in part.fields.items()
                    if name not in _SINCE_VERSION_1
                },
            )
        return (
            tuple(map(as_today, part))
            if type(part) is tuple
            else None
            if part is None
            else next(numbers)
        )

    fields = like.fields
    single = fields["stream"].fields["position"].dtype == np.float32
    parts: dict[str, Any] = {name: lambda x=x: as_today(x) for name, x in fields.items()}

    def statistics() -> Record:
        # A QR factor has a column for the rewards too.
        if np.shape(first)[-1:] != np.shape(second)[-1:]:
            return taken("factored equations", "factor energy")
        return taken(
            "system",
            "whitening matrix vector energy raw_energy lost",
            whitening=lambda: taken("whitening", "factor inverse") if dense else None,
            lost=lambda: (next(numbers), next(numbers)) if single else None,
        )

    def memory() -> Any:
        if fields["audit"] is None:
            return parts["memory"]()
        return taken(
            "recursive lstd memory", "inverse matrix vector magnitude", inverse=parts["memory"]
        )

    def iterate() -> Record:
        if dense and fields["iterate"].name == "deferred iterate":
            plain = {"vectors": (next(numbers),), "trace": next(numbers), "moments": ((),)}
            return Record("iterate", plain)
        return parts["iterate"]()

    layouts = {
        "lstd state": "system trace stream",
        "brm state": "equations anchored stream",
        "lssvm state": "dictionary regression ridge stream",
        "recursive state": "memory lost ridge trace stream",
        "gradient state": "iterate stream",
    }
    changed = {
        "system": statistics,
        "equations": statistics,
        "regression": lambda: taken("online ridge", "factor energy clock"),
        "memory": memory,
        "iterate": iterate,
        "lost": lambda: memory() if single else None,
    }
    return taken(like.name, layouts[like.name], **parts | changed)
