import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lstd_jax.tracing import when


def doubled_if_positive(x):
    return when(x > 0, lambda: 2 * x, x)


@pytest.mark.parametrize("x", [-1.0, 1.0, [-1.0, -2.0], [-1.0, 3.0], [[-1.0, -2.0], [-3.0, 4.0]]])
def test_when_changes_only_the_runs_that_ask(x):
    x = np.array(x)
    value, slope = jnp.vectorize(jax.value_and_grad(doubled_if_positive))(x)
    np.testing.assert_array_equal(value, np.where(x > 0, 2 * x, x))
    np.testing.assert_array_equal(slope, np.where(x > 0, 2, 1))
