"""From format version 2, which summed in the data's dtype: whitened, compensated or by QR.

Any array may have leading axes, if the state was made under `vmap`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lstd_jax.core.float64 import float32_parts
from lstd_jax.io.migrations.records import Record, on_host, stored_like, unwhitened

_ROWS, _PROBES = 12, 4


def upgraded(record: Record) -> Record:
    """A record as version 3 has it."""
    name, old = record.name, dict(record.fields)
    match name:
        case "lstd" | "larstd" | "omptd":
            old.pop("whiten", None)
        case "lstd statistics" | "sparse statistics" | "whitened statistics":
            return _lstd_sums(**old)
        case "pending equation":
            old = {field: _wide(x) for field, x in old.items()}
        case "lstd state":
            old["trace"] = _wide(old["trace"])
            old["follow_on"] = None if old.get("follow_on") is None else _wide(old["follow_on"])
        case "ktd state":
            factor = old.pop("statistics").fields["factor"]
            old["factor"] = _wide(factor, on_host(factor)[..., :-1, :])
        case "recursive state":
            memory, lost = old["memory"], old.pop("compensation")
            fields = {
                field: _wide(x, on_host(x) + (on_host(lost.fields[field]) if lost else 0))
                for field, x in memory.fields.items()
            }
            old |= {field: _wide(old[field]) for field in ("ridge", "trace")}
            old["memory"] = Record(memory.name, fields)
    if name in ("lstd state", "brm state", "gptd state", "action-value fit"):
        old["sums"] = _as_sums(old.pop("statistics"))
    if name in ("lstd state", "brm state"):
        old["provenance"] = _provenance(old.get("provenance"), old["sums"], old["stream"])
    return Record(name, old)


def statistics(numbers: Iterator[Any]) -> Record:
    """Those of a fit by `lstdq`, from the arrays that were stored for them in a user's object."""

    def taken(name: str, fields: str, **given: Any) -> Record:
        return Record(name, given | {field: next(numbers) for field in fields.split()})

    def summed() -> Record:
        total = next(numbers)
        lost = next(numbers) if total.dtype == np.float32 else None
        return Record("sum", {"total": total, "compensation": lost})

    sums = taken("", "trace_squares sum_squares", transposed=summed(), vector=summed()).fields
    if (last := next(numbers)).dtype.kind == "i":
        return Record("sparse statistics", sums | {"examples": last})
    whitening = taken("whitening", "inverse log_weight", factor=last)
    return Record("whitened statistics", sums | {"whitening": whitening})


def _wide(like: Any, values: Any = None) -> Any:
    """`values`, or else `like`, as float64 is kept for data of the dtype of `like`."""
    values = on_host(like if values is None else values)
    if like.dtype == np.float64:
        return stored_like(like, values)
    return Record("wide", {"parts": stored_like(like, float32_parts(values))})


def _provenance(old: Record | None, sums: Record, stream: Record) -> Record:
    """Version 1 recorded none, which version 2 passed on. NaN stands for what is not known."""
    like, vector = stream.fields["position"], sums.fields["vector"]
    if old is None:
        shape = vector.fields["parts"].shape[:-1] if isinstance(vector, Record) else vector.shape
        settings, features, steps = (
            np.full(x, np.nan) for x in [(*shape[:-1], 3), shape, shape[:-1]]
        )
    else:
        settings, features, log_decay = (
            on_host(old.fields[x]) for x in ("settings", "features", "log_decay")
        )
        forgets = (settings[..., 2] > 0) & (settings[..., 2] < 1)
        steps = forgets * log_decay / np.log(np.where(forgets, settings[..., 2], 0.5))
        features = np.nan_to_num(features)
    fields = {"settings": stored_like(like, settings), "features": stored_like(like, features)}
    return Record("provenance", fields | {"steps": _wide(like, steps)})


def _as_sums(statistics: Record) -> Record:
    if statistics.name == "sums":
        return statistics
    old = statistics.fields
    rows = on_host(old["factor"])
    if old["earlier"] is not None:
        kept = np.exp(on_host(old["log_decay"]) / 2)[..., None, None]
        rows = np.concatenate([kept * on_host(old["earlier"]), rows], -2)
    both, totals = rows.mT @ rows, on_host(old["totals"])
    system = both[..., :-1, :-1], both[..., :-1, -1]
    return _sums(*system, old["sum_squares"], rows[..., :-1], totals[..., :-1], totals[..., -1:])


def _lstd_sums(
    transposed: Record,
    vector: Record,
    trace_squares: Any,
    sum_squares: Any,
    whitening: Record | None = None,
    examples: Any = None,
) -> Record:
    matrix, b, squares = _total(transposed).mT, _total(vector), on_host(sum_squares)
    if whitening:
        matrix, b = unwhitened(whitening, matrix), unwhitened(whitening, b[..., None])[..., 0]
        # The whitening had a floor, even for features that were always 0.
        sample = unwhitened(whitening, np.eye(len(squares.T))).mT * (squares > 0)[..., None, :]
        scale = np.sqrt(squares.sum(-1) / (sample**2).sum((-2, -1)))[..., None, None]
        return _sums(matrix, b, sum_squares, scale * sample)
    if examples is None:
        sizes, directions = np.linalg.eigh(
            np.nan_to_num(matrix + matrix.mT, posinf=0, neginf=0) / 2
        )
        return _sums(matrix, b, sum_squares, np.sqrt(abs(sizes))[..., None] * directions.mT)
    if sum_squares.dtype == np.float32:
        b = _consistent(matrix, b, squares)
    weight = squares.sum(-1, keepdims=True) / max(examples.shape[-1], 1)
    rows = matrix / np.sqrt(np.where(squares > 0, squares, 1))[..., None]
    return _sums(matrix, b, sum_squares, rows, squares, weight, rounded=False)


def _total(summed: Record) -> np.ndarray:
    lost = summed.fields["compensation"]
    return on_host(summed.fields["total"]) + (0 if lost is None else on_host(lost))


def _consistent(matrix: np.ndarray, b: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """b without the float32 rounding by which the equations of overlapping tilings disagree.

    The ridge of version 2 outweighed that. A float64 ridge would turn it into huge weights.
    """
    ridges = np.where(squares > 0, 1e-7 * squares, 1)
    factors = np.linalg.inv(matrix + ridges[..., None] * np.eye(len(squares.T)))
    rest = b
    for _ in range(4):
        rest = ridges * (factors @ rest[..., None])[..., 0]
    means = abs(b / np.where(squares > 0, squares, 1)).max(-1, keepdims=True)
    is_rounding = (abs(rest) <= 1e-4 * means * squares).all(-1, keepdims=True)
    return np.where(is_rounding, b - rest, b)


def _sums(
    matrix: np.ndarray,
    b: np.ndarray,
    squares: Any,
    rows: np.ndarray,
    sums: Any = 0,
    weight: Any = 0,
    *,
    rounded: bool = True,
) -> Record:
    """Sums whose sketch is drawn from `rows` that stand for the features, and from Σ w·[φ | 1].

    Where no weight was recorded, the largest Σ w·φ² stands for it.
    """
    weight = np.where(weight > 0, weight, on_host(squares).max(-1, keepdims=True))[..., None]
    sums, root = (sums + np.zeros(b.shape))[..., None, :], np.sqrt(weight)
    signs = np.random.RandomState(0).choice([-1, 1], (_ROWS - 1, rows.shape[-2]))
    random = signs @ rows + sums / np.where(root > 0, root, 1)
    probes, batch = random[..., -_PROBES:, :], b.shape[:-1]
    sketch = {
        "squares": squares,
        "features": np.concatenate([sums, random], -2),
        "totals": np.concatenate([weight, *[root] * (_ROWS - 1)], -2),
        "rewards": np.zeros((*batch, _PROBES)),
        "successors": probes,
        # These sums were rounded in float32, as if each value had had an error of that size.
        "noise": rounded * (squares.dtype == np.float32) * root * probes / _ROWS,
        "additions": np.ones(batch),
    }
    fields = {"transposed": _wide(squares, matrix.mT), "vector": _wide(squares, b)}
    widened = {name: _wide(squares, x) for name, x in sketch.items()}
    return Record("sums", fields | {"sketch": Record("sketch", widened)})
