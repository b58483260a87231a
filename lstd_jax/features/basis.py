"""What the classical bases share: a box, and a table of terms that can be too large to hold."""

from jaxtyping import Array, Bool, Int

from lstd_jax import arguments
from lstd_jax.arguments import MAX_FEATURES, Bounds, Numbers
from lstd_jax.features.base import FeatureMap


class Basis(FeatureMap):
    """Fixed functions on a box, the simplest first, so that `size` picks a smaller basis."""

    bounds: Bounds
    size: Int[Array, ""]

    @property
    def dim(self) -> int:
        return self.bounds[0].shape[-1]

    def valid(self) -> Bool[Array, ""]:
        return arguments.box_holds(self.bounds)

    def _checked_size(self, size: Numbers | None, *, numbers_each: int, cause: str) -> Array:
        """`size` as a leaf, after refusing a basis whose table of terms cannot be held."""
        remedy = "lower it, or use ELM or RandomFourier features, whose number you choose"
        capacity = arguments.feature_count(self.capacity, cause, remedy)
        if capacity * numbers_each > MAX_FEATURES:
            raise ValueError(
                f"{cause} makes {capacity:,} features of {numbers_each} factors each, too many "
                f"to hold (the limit is {MAX_FEATURES:,} factors); {remedy}"
            )
        return arguments.size_and_capacity(capacity if size is None else size, capacity)[0]
