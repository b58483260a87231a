"""Linear algebra: arrays in, arrays out."""

from lstd_jax.linalg.block import block_update
from lstd_jax.linalg.givens import givens_update

__all__ = ["block_update", "givens_update"]
