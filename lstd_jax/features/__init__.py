"""Feature maps. A plain function of one observation is accepted wherever one of these is."""

from lstd_jax.features.base import FeatureMap
from lstd_jax.features.custom import Custom
from lstd_jax.features.elm import ELM
from lstd_jax.features.rbf import RBF
from lstd_jax.features.tiles import Tiles

__all__ = ["ELM", "RBF", "Custom", "FeatureMap", "Tiles"]
