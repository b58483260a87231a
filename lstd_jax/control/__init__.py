"""Learning to act: online with a model (`opi`), or from stored rows without one (`lspi`)."""

from lstd_jax.control.least_squares import lspi
from lstd_jax.control.optimistic import opi

__all__ = ["lspi", "opi"]
