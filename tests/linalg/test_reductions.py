import numpy as np
import pytest
from jax import numpy as jnp

from lstd_jax.linalg.reductions import all_of, any_of, largest


@pytest.mark.parametrize("odd", [0.0, 5.0, -np.inf, np.inf, np.nan])
def test_reductions_agree_with_numpy_wherever_the_odd_entry_is(odd):
    for place in np.ndindex(2, 3):
        values = np.ones((2, 3))
        values[place] = odd
        np.testing.assert_array_equal(largest(jnp.asarray(values)), values.max())
        for flags in (values > 1, values >= 1, values == 7):
            assert any_of(jnp.asarray(flags)) == flags.any()
            assert all_of(jnp.asarray(flags)) == flags.all()
