"""Tasks, one to a file, and the base class for your own."""

from lstd_jax.envs.base import Env

__all__ = ["Env"]
