"""Tests run with float64 available. One that is about float32 casts its data, or asks for it."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # They are slow to record.

import jax
import pytest

jax.config.update("jax_enable_x64", True)

# Tests spend most of their time compiling, and this makes that several times quicker. Set the
# variable to 0 to test the very code that users run.
if os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1":
    jax.config.update("jax_disable_most_optimizations", True)
    flags = [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version_info__ < (0, 10):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags).strip()


@pytest.fixture
def float32():
    """JAX as it comes, with no float64 at all."""
    with jax.enable_x64(False):
        yield
