"""Data in shards that are unlike one another. As a script, it reduces them over three devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

import lstd_jax as lj
from tests.learners.test_td import BOUNDS, TILES

ROWS = 400
SIGMOIDS = lj.features.ELM.sample(jax.random.key(0), BOUNDS, 10, capacity=12)
LEARNERS = {
    "smooth": lj.LSTD(SIGMOIDS, gamma=0.9, trace_decay=0.7),
    "forgetting": lj.LSTD(SIGMOIDS, gamma=0.9, ridge=0.1, forgetting=0.999, prior=1.0),
    "sparse": lj.LSTD(TILES, gamma=0.9, trace_decay=0.7, ridge=0.1, emphatic=True),
    "brm": lj.BRM(SIGMOIDS, gamma=0.9, forgetting=0.999),
}


def corners(dtype=np.float64, rows=ROWS):
    """A small corner of the space, nothing, and the far half, along a leading axis."""
    rng = np.random.default_rng(0)
    paths = rng.random((3, rows + 1, 2)) * [[[0.1]], [[np.nan]], [[0.6]]] + [[[0]], [[0]], [[0.4]]]
    shards = [
        lj.Transitions(
            state=path[:-1].astype(dtype),
            next_state=path[1:],
            reward=np.sin(3 * path[1:].sum(1)),
            terminated=rng.random(rows) < 0.05,
            weight=np.isfinite(path[1:, 0]),
        )
        for path in paths
    ]
    return jax.tree.map(lambda *parts: np.stack(parts), *shards)


def joined(shards):
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), shards)


def state_of(learner, data):
    return learner.update(learner.init(data), data)


def reduced(learner, shard, axis_name="shards"):
    return learner.solve(learner.all_reduce(state_of(learner, shard), axis_name))


def assert_is_one_fit(value, learner, shards):
    """To 1e-8 of the values, or 1e-6 with the least ridge. In float32, to the 1% of `OK`."""
    data = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, joined(shards))
    points = data.state[data.weight > 0]
    expected = np.asarray(learner.fit(data).check()(points))
    share = 1e-2 if value.weights.dtype == np.float32 else 1e-6 if learner.ridge is None else 1e-8
    atol = share * abs(expected).max()
    np.testing.assert_allclose(value.check()(points), expected, rtol=0, atol=atol)


def numbers_sent(jaxpr):
    """The size of everything that a collective in the program takes."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith(("psum", "pmax", "all_", "ppermute")):
            total += sum(each.aval.size for each in equation.invars)
        for part in jax.tree.leaves(list(equation.params.values())):
            inner = getattr(part, "jaxpr", part)
            if hasattr(inner, "eqns") and (sent := numbers_sent(inner)):
                assert equation.primitive.name not in ("scan", "while"), "a collective in a loop"
                total += sent
    return total


def on_three_devices():
    mesh = jax.sharding.Mesh(jax.devices(), "shards")
    assert mesh.size == 3
    split, whole = PartitionSpec("shards"), PartitionSpec()

    def spread(fit, out=whole):
        return jax.jit(jax.shard_map(fit, mesh=mesh, in_specs=(whole, split), out_specs=out))

    fit = spread(reduced)
    for learner in LEARNERS.values():
        assert_is_one_fit(fit(learner, joined(corners())), learner, corners())
        m = learner.features.capacity
        programs = [fit.trace(learner, joined(corners(rows=n))).jaxpr for n in (ROWS, 50_000)]
        few, many = (numbers_sent(program.jaxpr) for program in programs)
        assert m * m < few == many < 6 * m * m, (few, many)

    learner, single = LEARNERS["smooth"], corners(np.float32)
    assert_is_one_fit(fit(learner, joined(single)), learner, single)
    single.reward[2, 7] = np.nan
    assert fit(learner, joined(single)).status == lj.Status.NONFINITE

    # A fit on each device by itself needs only to trace, as nothing new is computed.
    from tests.learners.test_conformance import LEARNERS as EVERY_LEARNER

    apart = spread(lambda learner, shard: jnp.atleast_1d(learner.fit(shard).status), split)
    for learner in [*LEARNERS.values(), *(make(gamma=0.9) for make in EVERY_LEARNER.values())]:
        assert apart.eval_shape(learner, joined(corners())).shape == (3,)


if __name__ == "__main__":
    on_three_devices()
