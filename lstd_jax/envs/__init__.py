"""Tasks, one to a file, and the base class for your own."""

from lstd_jax.envs.base import Env
from lstd_jax.envs.conformance import check
from lstd_jax.envs.hop_world import HopWorld
from lstd_jax.envs.puddle_grid import PuddleGrid
from lstd_jax.envs.standard import standard_policies

__all__ = ["Env", "HopWorld", "PuddleGrid", "check", "standard_policies"]
