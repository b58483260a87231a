"""The only things that loading a file can build, under the names that files know them by.

These names, and the names of the classes' fields, are part of format version 1. A class may move
or be renamed, but its entry here must stay. Entries may be added.
"""

import optax

from lstd_jax import envs, features, kernels, policies
from lstd_jax.control.action_values import ActionValue, LookAhead
from lstd_jax.control.least_squares import LSPIFit
from lstd_jax.control.optimistic import OPIRun
from lstd_jax.envs.lattice import Lattice, TableFeatures, TablePolicy
from lstd_jax.envs.puck_on_hill import GridPolicy
from lstd_jax.features.dictionary import Dictionary
from lstd_jax.learners import brm, gradient, lspe, lssvm, lstd, recursive, recursive_lstd
from lstd_jax.learners.base import Stream
from lstd_jax.learners.deferred import DeferredIterate
from lstd_jax.learners.gtd2 import GTD2
from lstd_jax.learners.online_ridge import OnlineRidge
from lstd_jax.learners.system import System
from lstd_jax.learners.td import TD
from lstd_jax.learners.tdc import TDC
from lstd_jax.learners.tdrc import TDRC
from lstd_jax.linalg.whitening import Whitening
from lstd_jax.transitions import Transitions
from lstd_jax.value import ValueFunction

CLASSES: dict[str, type] = {
    "transitions": Transitions,
    "value function": ValueFunction,
    "action value": ActionValue,
    "lspi fit": LSPIFit,
    "opi run": OPIRun,
    "look-ahead": LookAhead,
    "uniform policy": policies.Uniform,
    "epsilon-greedy policy": policies.EpsilonGreedy,
    "table policy": TablePolicy,
    "puck-on-hill policy": GridPolicy,
    "constant features": features.Constant,
    "custom features": features.Custom,
    "elm features": features.ELM,
    "fourier features": features.Fourier,
    "joined features": features.Join,
    "nystrom features": features.Nystrom,
    "one-hot features": features.OneHot,
    "polynomial features": features.Polynomial,
    "random fourier features": features.RandomFourier,
    "rbf features": features.RBF,
    "table features": TableFeatures,
    "tile features": features.Tiles,
    "custom kernel": kernels.Custom,
    "gaussian kernel": kernels.Gaussian,
    "matern kernel": kernels.Matern,
    "brm": brm.BRM,
    "gtd2": GTD2,
    "lspe": lspe.LSPE,
    "lssvm": lssvm.LSSVM,
    "lstd": lstd.LSTD,
    "recursive lstd": recursive_lstd.RecursiveLSTD,
    "td": TD,
    "tdc": TDC,
    "tdrc": TDRC,
    "brm state": brm.BRMState,
    "gradient state": gradient.GradientState,
    "lssvm state": lssvm.LSSVMState,
    "lstd state": lstd.LSTDState,
    "recursive state": recursive.RecursiveState,
    "deferred iterate": DeferredIterate,
    "dictionary": Dictionary,
    "factored equations": brm.Factored,
    "iterate": gradient.Iterate,
    "lattice": Lattice,
    "lspe memory": lspe.Whitened,
    "online ridge": OnlineRidge,
    "recursive lstd inverse": recursive_lstd.Inverse,
    "recursive lstd memory": recursive_lstd.Memory,
    "stream": Stream,
    "system": System,
    "whitening": Whitening,
    "acrobot": envs.Acrobot,
    "baird": envs.Baird,
    "boyan chain": envs.BoyanChain,
    "cart-pole": envs.CartPole,
    "chain walk": envs.ChainWalk,
    "finite mdp": envs.FiniteMDP,
    "hop-world": envs.HopWorld,
    "mountain car": envs.MountainCar,
    "pendulum": envs.Pendulum,
    "puck on hill": envs.PuckOnHill,
    "puddle grid": envs.PuddleGrid,
    "random walk": envs.RandomWalk,
    "with starts": envs.WithStarts,
}

OPTIMIZERS = {
    "sgd": optax.sgd,
    "adam": optax.adam,
    "adagrad": optax.adagrad,
    "rmsprop": optax.rmsprop,
}
