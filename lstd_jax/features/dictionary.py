"""A kernel dictionary: the states that were novel when they came."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from lstd_jax.core.arguments import MAX_CAPACITY, count
from lstd_jax.core.axes import varying_like
from lstd_jax.core.episodes import is_terminal
from lstd_jax.core.settings import NOVELTY
from lstd_jax.core.status import Status, flag, most_severe
from lstd_jax.core.stored import stored_as
from lstd_jax.core.tracing import in_any_run
from lstd_jax.core.transitions import Transitions
from lstd_jax.kernels import Kernel
from lstd_jax.linalg.loops import repeat_while
from lstd_jax.linalg.products import product, rows_product

_BLOCK = 512
_POINTS_PER_ROW = 2


@stored_as("dictionary")
class Dictionary(eqx.Module):
    """Centres c₁, c₂, … and the coordinates ψ(x) = L⁻¹k(x), where LLᵀ is their kernel matrix.

    ψ(x) is k(x, ·) projected on the centres, in an orthonormal basis. L is triangular, so a new
    centre adds a coordinate and changes none.

    Attributes:
        centers: The first `size` are in use.
        lower: L, and the identity beyond `size`.
        inverse: L⁻ᵀ, which takes rows k(x) to rows ψ(x), and 0 beyond `size`.
        size: How many centres there are.
        fault: `DICTIONARY_FULL` if a novel state found no room, or what else went wrong.
    """

    centers: Float[Array, "capacity dim"]
    lower: Float[Array, "capacity capacity"]
    inverse: Float[Array, "capacity capacity"]
    size: Int[Array, ""]
    fault: Int[Array, ""]

    @classmethod
    def empty(cls, states: Float[Array, "rows dim"], capacity: int) -> Self:
        """No centres yet, with room for `capacity` of this dimension and dtype."""
        centers = jnp.zeros((capacity, states.shape[1]), states.dtype)
        lower = jnp.eye(capacity, dtype=states.dtype)
        return cls(centers, lower, jnp.zeros_like(lower), jnp.int32(0), jnp.int32(Status.OK))

    @property
    def in_use(self) -> Bool[Array, " capacity"]:
        """Which places hold a centre."""
        return jnp.arange(len(self.centers)) < self.size

    def similarities(self, kernel: Kernel, x: Float[Array, "... dim"]) -> Float[Array, "... m"]:
        """k(x): the kernel between x and each centre."""
        return jnp.where(self.in_use, kernel(x[..., None, :], self.centers.astype(x.dtype)), 0)

    def coordinates(self, kernel: Kernel, x: Float[Array, "... dim"]) -> Float[Array, "... m"]:
        """ψ(x)."""
        return product(self.similarities(kernel, x), self.inverse.astype(x.dtype))

    def extended(
        self,
        kernel: Kernel,
        points: Float[Array, "points dim"],
        offered: Bool[Array, " points"],
        novelty: Float[Array, ""],
    ) -> tuple["Dictionary", Int[Array, " capacity"]]:
        """Admit, in order, each offered point x for which δ = k(x, x) − |ψ(x)|² exceeds `novelty`.

        Returns:
            The dictionary, and for each centre admitted now the index of its point, or else −1.
        """
        valid = kernel.valid() & NOVELTY.holds(novelty)
        chosen, origin = _choose(*jax.lax.stop_gradient((self, kernel, points, offered, novelty)))
        centers = jnp.where(origin[:, None] >= 0, points[origin], self.centers)
        gram = kernel(centers[:, None], centers)
        inverse = _as_function_of(gram, jax.lax.stop_gradient(chosen.inverse))
        fault = most_severe(chosen.fault, flag(Status.INVALID, ~valid))
        return Dictionary(
            centers, jax.lax.stop_gradient(chosen.lower), inverse, chosen.size, fault
        ), origin


def candidates(
    data: Transitions, *, starts: bool
) -> tuple[Float[Array, "2*rows dim"], Bool[Array, " 2*rows"]]:
    """Each row's state and then its next state, and which of them to offer to a dictionary."""
    live = data.weight != 0
    # A terminal state may be unknown, which is written as NaN.
    arrives = live & (~is_terminal(data) | jnp.isfinite(data.next_state).all(-1))
    just_offered = jnp.append(False, live[:-1] & (data.next_state[:-1] == data.state[1:]).all(-1))
    points = jnp.stack([data.state, data.next_state], axis=1)
    offered = jnp.stack([starts & live & ~just_offered, arrives], axis=1)
    return points.reshape(-1, points.shape[-1]), offered.ravel()


def checked_capacity(capacity: int) -> int:
    """Room for centres, if a square matrix of that order can be held."""
    capacity = count("capacity", capacity)
    if capacity > MAX_CAPACITY:
        raise ValueError(
            f"capacity is {capacity:,}, and a dictionary holds its square; "
            f"the limit is {MAX_CAPACITY:,}"
        )
    return capacity


def _rounding(own: Array) -> Array:
    """How much is added to k(x, x) in LLᵀ, to cover the rounding in the kernel's other entries.

    Centres come in the worst order, each just past the last, so their kernel matrix can be singular
    to working precision while every δ is well above it. ψ would then be nonsense.
    """
    return 16 * jnp.finfo(own.dtype).eps * own


def novelty_threshold(novelty: Array, own: Array) -> Array:
    """`novelty`, unless rounding alone could pass it."""
    return jnp.maximum(novelty, 64 * _rounding(own))


def _indefinite(own: Array, residual: Array) -> Array:
    """Whether k(x, x) or δ is negative beyond rounding: then the kernel is not a kernel."""
    return (own < 0) | (residual < -0.05 * own)


def _offer(
    dictionary: Dictionary, kernel: Kernel, x: Array, offered: Array, novelty: Array
) -> tuple[Dictionary, Int[Array, ""]]:
    """The dictionary after testing one point, and the place it took: `capacity` if none."""
    capacity, own = len(dictionary.centers), kernel(x, x)
    upper = dictionary.lower.T  # LAPACK reads by columns, so this spares a transposition.
    # Solved for, since errors in L⁻ᵀ would feed on themselves if L⁻ᵀ were built from L⁻ᵀ.
    coordinates = solve_triangular(upper, dictionary.similarities(kernel, x), trans="T")
    residual = own - product(coordinates, coordinates)
    repeated = jnp.any(dictionary.in_use & (dictionary.centers == x).all(-1))
    novel = offered & ~repeated & (residual > novelty_threshold(novelty, own))
    place = jnp.where(novel, dictionary.size, capacity)

    # L gains the row [ψ, √δ], and so L⁻ᵀ gains the column [−L⁻ᵀψ, 1]/√δ.
    pivot, new = jnp.sqrt(residual + _rounding(own)), jnp.arange(capacity) == place
    combination = solve_triangular(upper, coordinates)
    row, column = jnp.where(new, pivot, coordinates), jnp.where(new, 1, -combination) / pivot
    fault = most_severe(
        dictionary.fault,
        flag(Status.DICTIONARY_FULL, novel & (place == capacity)),
        flag(Status.NONFINITE, offered & ~jnp.isfinite(residual)),
        flag(Status.INVALID, offered & _indefinite(own, residual)),
    )
    centers = dictionary.centers.at[place].set(x, mode="drop")
    lower = dictionary.lower.at[place].set(row, mode="drop")
    inverse = dictionary.inverse.at[:, place].set(column, mode="drop")
    return Dictionary(centers, lower, inverse, dictionary.size + (place < capacity), fault), place


class _Screening(NamedTuple):
    """A block of points part of the way through, with k(x) and |ψ(x)|² for each."""

    dictionary: Dictionary
    origin: Int[Array, " capacity"]
    similar: Float[Array, "points capacity"]
    explained: Float[Array, " points"]
    pending: Bool[Array, " points"]


def _choose(
    dictionary: Dictionary, kernel: Kernel, points: Array, offered: Array, novelty: Array
) -> tuple[Dictionary, Int[Array, " capacity"]]:
    """`_offer` each point in turn. δ only falls, so a block is first screened by one product."""

    def screen(dictionary: Dictionary, origin: Array, index: Array, pending: Array) -> tuple:
        x = points[index]
        own = kernel(x, x)
        margin = own - novelty_threshold(novelty, own)
        similar = dictionary.similarities(kernel, x)

        def offer_first(now: _Screening) -> _Screening:
            first = now.pending.argmax()
            grown, place = _offer(now.dictionary, kernel, x[first], now.pending[first], novelty)
            # A new centre adds a coordinate to the points behind it, and may explain them too.
            similar = now.similar.at[:, place].set(kernel(x, x[first]), mode="drop")
            column = grown.inverse.at[:, place].get(mode="fill", fill_value=0)
            explained = now.explained + product(similar, column) ** 2
            pending = now.pending & (jnp.arange(len(x)) > first)
            origin = now.origin.at[place].set(index[first], mode="drop")
            return _Screening(
                grown, origin, similar, explained, doubtful(grown, explained, pending)
            )

        def doubtful(dictionary: Dictionary, explained: Array, pending: Array) -> Array:
            suspect = ~(explained >= margin) | _indefinite(own, own - explained)
            return pending & suspect & (dictionary.fault == Status.OK)

        explained = (rows_product(similar, dictionary.inverse) ** 2).sum(-1)
        start = _Screening(
            dictionary, origin, similar, explained, doubtful(dictionary, explained, pending)
        )
        most = len(x) if len(x) <= _POINTS_PER_ROW else None
        return repeat_while(lambda now: jnp.any(now.pending), offer_first, start, at_most=most)[:2]

    origin = varying_like(jnp.full(len(dictionary.centers), -1, jnp.int32), dictionary, points)
    if len(points) <= _BLOCK:
        return screen(dictionary, origin, jnp.arange(len(points), dtype=jnp.int32), offered)

    seen = jnp.cumsum(offered, dtype=jnp.int32)
    places, everyone = jnp.where(offered, seen - 1, len(points)), jnp.arange(len(points))
    queue = jnp.zeros_like(seen).at[places].set(everyone.astype(jnp.int32), mode="drop")

    def screen_block(progress: tuple) -> tuple:
        dictionary, origin, done = progress
        rank = done + jnp.arange(_BLOCK, dtype=jnp.int32)
        return *screen(dictionary, origin, queue[rank], rank < seen[-1]), done + _BLOCK

    def unfinished(progress: tuple) -> Bool[Array, ""]:
        dictionary, _, done = progress
        return in_any_run((done < seen[-1]) & (dictionary.fault == Status.OK))

    return jax.lax.while_loop(unfinished, screen_block, (dictionary, origin, jnp.int32(0)))[:2]


@jax.custom_jvp
def _as_function_of(gram: Array, inverse: Array) -> Array:
    """L⁻ᵀ as it was built, with the derivative that it has if LLᵀ = `gram`."""
    return inverse


@_as_function_of.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    inverse = _as_function_of(*primals)
    change = product(product(inverse.T, tangents[0]), inverse)
    return inverse, product(inverse, jnp.diag(jnp.diag(change)) / 2 - jnp.triu(change))
