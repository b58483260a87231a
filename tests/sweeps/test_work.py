import jax
import jax.numpy as jnp

from lstd_jax.sweeps.work import seeds_per_chunk, work


def repeated(x, times):
    return jax.lax.scan(lambda x, _: (jnp.sin(x), None), x, length=times)[0]


def chunk(fn, seeds, platform="cpu"):
    return seeds_per_chunk(lambda n: jax.make_jaxpr(jax.vmap(fn))(jnp.zeros(n)), seeds, platform)


def test_a_loop_counts_once_for_each_trip():
    assert work(jax.make_jaxpr(lambda x: repeated(x, 1000))(jnp.zeros(7))) == (1000, 7000)


def test_long_runs_get_short_chunks_whatever_the_number_of_seeds():
    def run(seed):
        return repeated(seed + jnp.zeros(10**6), 1000)

    assert chunk(run, 100) == chunk(run, 10_000) == 3
    assert chunk(run, 100, "gpu") == 100


def test_work_that_all_seeds_share_is_not_repeated_for_each():
    assert chunk(lambda seed: seed + repeated(jnp.zeros(10**6), 10**5).sum(), 8) == 8
