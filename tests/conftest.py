"""Tests run with float64 available. One that is about float32 casts its data, or asks for it."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

jax.config.update("jax_enable_x64", True)
# Tests spend most of their time compiling, and this makes that several times quicker.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def float32():
    """JAX as it comes, with no float64 at all."""
    with jax.enable_x64(False):
        yield
