"""What to measure a learned value against."""

from lstd_jax.truth.exact import Exact
from lstd_jax.truth.simulation import monte_carlo

__all__ = ["Exact", "monte_carlo"]
