"""Least-squares temporal-difference learning in JAX.

Names load on first use, so importing the package is instant, sets no JAX flag and starts no
backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lstd_jax import control, envs, features, kernels, linalg, plots, policies, stats, truth
    from lstd_jax.collection import collect
    from lstd_jax.curves import learning_curve
    from lstd_jax.evaluation import evaluate
    from lstd_jax.experience import rollout
    from lstd_jax.io.logs import read_transitions
    from lstd_jax.io.storage import load, save
    from lstd_jax.learners.base import Learner
    from lstd_jax.learners.brm import BRM
    from lstd_jax.learners.conformance import check_learner
    from lstd_jax.learners.gtd2 import GTD2
    from lstd_jax.learners.lspe import LSPE
    from lstd_jax.learners.lssvm import LSSVM
    from lstd_jax.learners.lstd import LSTD
    from lstd_jax.learners.recursive_lstd import RecursiveLSTD
    from lstd_jax.learners.td import TD
    from lstd_jax.learners.tdc import TDC
    from lstd_jax.learners.tdrc import TDRC
    from lstd_jax.status import Status
    from lstd_jax.sweeps import sweep
    from lstd_jax.transitions import Transitions
    from lstd_jax.tuning import tune_features
    from lstd_jax.value import ValueFunction

__version__ = "0.1.0"

_HOMES = {
    "BRM": "learners.brm",
    "GTD2": "learners.gtd2",
    "LSPE": "learners.lspe",
    "LSSVM": "learners.lssvm",
    "LSTD": "learners.lstd",
    "TD": "learners.td",
    "TDC": "learners.tdc",
    "TDRC": "learners.tdrc",
    "Learner": "learners.base",
    "RecursiveLSTD": "learners.recursive_lstd",
    "Status": "status",
    "Transitions": "transitions",
    "ValueFunction": "value",
    "check_learner": "learners.conformance",
    "collect": "collection",
    "evaluate": "evaluation",
    "learning_curve": "curves",
    "load": "io.storage",
    "read_transitions": "io.logs",
    "rollout": "experience",
    "save": "io.storage",
    "sweep": "sweeps",
    "tune_features": "tuning",
}

__all__ = [
    "BRM",
    "GTD2",
    "LSPE",
    "LSSVM",
    "LSTD",
    "TD",
    "TDC",
    "TDRC",
    "Learner",
    "RecursiveLSTD",
    "Status",
    "Transitions",
    "ValueFunction",
    "check_learner",
    "collect",
    "control",
    "envs",
    "evaluate",
    "features",
    "kernels",
    "learning_curve",
    "linalg",
    "load",
    "plots",
    "policies",
    "read_transitions",
    "rollout",
    "save",
    "stats",
    "sweep",
    "truth",
    "tune_features",
]


def __dir__() -> list[str]:
    return __all__


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
