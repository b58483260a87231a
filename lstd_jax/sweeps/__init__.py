"""Running one function for many seeds and settings, within a memory limit and without loss."""

from lstd_jax.sweeps.run import sweep

__all__ = ["sweep"]
