"""Learning to act: by trial (`train`), from data (`fqi`, `lspi`), or with a model (`opi`)."""

from lstd_jax.control.fqi import fqi
from lstd_jax.control.lspi import lspi
from lstd_jax.control.opi import opi
from lstd_jax.control.train import train

__all__ = ["fqi", "lspi", "opi", "train"]
