"""The units that folds and resamples are made of: whole episodes, or stretches of a long stream.

Concrete transitions are numbered in NumPy, even inside `jit`, so that too few units can be refused.
"""

from typing import Any

from lstd_jax.core.arguments import count, is_traced
from lstd_jax.core.episodes import (
    Boundaries,
    Path,
    namespace,
    stretch_length,
    stretches,
    totals,
)
from lstd_jax.core.transitions import Transitions

_SHORTEST_STREAM = 50


def units_of(data: Transitions, stretch: int | None, shares: int) -> tuple[Any, Any]:
    """For each row the number of its unit, in time order, and how many units there are.

    Args:
        data: The transitions. Padding joins the unit before it, and makes none of its own.
        stretch: The most transitions in a unit. With `None` only streams are cut, into stretches of
            about √transitions.
        shares: A stream is an episode that does not terminate, is not short, and has more than one
            of this many equal shares of the transitions.
    """
    path = Path.of(data)
    xp, live, first = namespace(path), path.live, Boundaries.of(path).first
    if stretch is None:
        terminates = totals(first, live & path.terminal) > 0
        length, rows = totals(first, live), live.sum()
        stream = ~terminates & (length >= _SHORTEST_STREAM) & (length > rows // shares)
        unit = stretches(first, live, length=stretch_length(rows, shares), only=stream)
    else:
        unit = stretches(first, live, length=min(count("stretch", stretch), len(live)))
    return unit, xp.max(xp.where(live, unit + 1, 0))


def has_enough(units: Any, least: int, need: str) -> Any:
    """Whether there are at least `least` units. If they are known not to be, it says the `need`."""
    if not is_traced(units) and units < least:
        raise ValueError(
            f"{need}, but data has only {units}. Gather more episodes, or give stretch= to cut "
            "long ones into stretches that stand in for episodes"
        )
    return units >= least
