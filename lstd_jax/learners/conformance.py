"""`check_learner`: whether a learner keeps the promises that sweeps and control rely on."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from lstd_jax.core.arguments import Bounds, box
from lstd_jax.core.status import Status, is_usable
from lstd_jax.core.transitions import Transitions
from lstd_jax.learners.base import Learner
from lstd_jax.learners.stream_learner import has_initial_weights

__all__ = ["check_learner"]

Make = Callable[[Any], Learner[Any]]

_GAMMA, _OTHER_GAMMA = 0.8, 0.3
_ROWS = 48
_CUTS = (0, 1, 14, 30, _ROWS)
_TRACING_ERRORS = (AttributeError, IndexError, TypeError, ValueError)


def check_learner(make: Make, bounds: Any) -> None:
    """Test that a learner of your own behaves as the rest of the library expects.

    The learner is run on a short random walk with terminations, truncations, weights and importance
    ratios. This does not test whether its values are accurate. It must:

    - run under `jit` and `vmap`, and accept new settings without recompiling;
    - keep the shapes of its state, and the dtype of the data;
    - give the same result however the transitions are split into batches;
    - ignore transitions of weight 0, and terminal states;
    - report bad data or settings in its status, without affecting other runs under `vmap`.

    A learner that is `on_policy_only` is given ratios of 1, and must report others as `INVALID`.

    Args:
        make: Builds the learner from γ. Choose its other settings so that a few dozen transitions
            give a numerically stable fit.
        bounds: `(low, high)` around the observations that the learner takes.

    Raises:
        ValueError: With a list of everything that was found wrong.

    Example:
        >>> import lstd_jax as lj
        >>> features = lj.features.Identity(1)
        >>> lj.check_learner(lambda gamma: lj.TD(features, gamma=gamma, step_size=0.1), (0, 1))
    """
    if not callable(make) or not isinstance(learner := make(_GAMMA), Learner):
        raise ValueError(
            "make must be a function from gamma to an lj.Learner, "
            "such as lambda gamma: lj.LSTD(features, gamma=gamma)"
        )
    rows = _random_walk(box(bounds))
    if learner.on_policy_only:
        rows = eqx.tree_at(lambda x: x.ratio, rows, np.ones_like(rows.ratio))
    # Each stage needs the one before it to have passed.
    for stage in (_structure, _shapes, _behaviour):
        if faults := list(stage(make, rows)):
            listed = "".join(f"\n- {fault}" for fault in faults)
            raise ValueError(f"{type(learner).__name__} is not a sound learner:{listed}")


def _structure(make: Make, rows: Transitions) -> Iterator[str]:
    learner = make(_GAMMA)
    leaves = {jax.tree_util.keystr(at)[1:]: x for at, x in jax.tree.leaves_with_path(learner)}
    for name, leaf in leaves.items():
        if not eqx.is_array_like(leaf):
            yield f"{name} cannot pass through jax.jit; declare it with eqx.field(static=True)"
    for name, value in vars(learner).items():
        if isinstance(value, float) and not (name in leaves and eqx.is_array(value)):
            yield f"each new {name} retraces; keep it as an array, in a field that is not static"
    structure: Any = jax.tree.structure(learner)
    if structure != jax.tree.structure(make(_OTHER_GAMMA)):
        yield (
            "each new learner retraces, since a static field differs between two of them; "
            "keep numbers as arrays, and define functions once, outside make"
        )


def _shapes(make: Make, rows: Transitions) -> Iterator[str]:
    def stages(gamma: Any, rows: Transitions) -> tuple[Any, ...]:
        learner = make(gamma)
        before = learner.init(rows)
        after = learner.update(learner.update(before, rows[:0]), rows)
        value = learner.solve(after)
        return before, after, value.weights, value(rows.state)

    # With float64 at hand, one stray constant is enough to promote float32.
    with jax.enable_x64(True):
        rows = jax.tree.map(lambda x: x.astype(np.float32) if eqx.is_inexact_array(x) else x, rows)
        try:
            before, after, *results = jax.eval_shape(stages, np.float64(_GAMMA), rows)
        except _TRACING_ERRORS as error:
            cause = str(error).partition("\n")[0]
            yield f"it fails under jit, on float32 rows, with {type(error).__name__}: {cause}"
            return
        try:
            observed = jax.eval_shape(lambda x: make(_GAMMA).init(x), rows.state)
        except _TRACING_ERRORS:
            observed = None
    if _layout(observed) != _layout(before):
        yield "init must take bare observations as well as rows, and give a state of one shape"
    if _layout(before) != _layout(after):
        yield "update changes the structure, a shape or a dtype of the state"
    if any(result.dtype != np.float32 for result in results):
        yield "float32 rows give weights or values that are not float32; cast settings to the data"


class _Outcome(NamedTuple):
    values: Any
    predicted: Any
    status: Any


def _behaviour(make: Make, rows: Transitions) -> Iterator[str]:
    points = rows.state[::3]

    def run(learner: Learner[Any], calls: Transitions) -> _Outcome:
        def update(state: Any, data: Transitions) -> tuple[Any, None]:
            return learner.update(state, data), None

        state, _ = jax.lax.scan(update, learner.init(rows), calls)
        value = learner.solve(state)
        return _Outcome(value(points), learner.predict(state, points), value.status)

    # Compiling is the cost, so there are just two programs: one row a call, and a batch of runs.
    learner, trials = make(_GAMMA), _trials(rows)
    alone = jax.device_get(jax.jit(run)(learner, jax.tree.map(lambda x: x[:, None], rows)))
    batched = jax.jit(jax.vmap(lambda gamma, calls: run(make(gamma), calls)))
    batch = jax.device_get(batched(*_stack(list(trials.values()))))
    values, statuses = (dict(zip(trials, x, strict=True)) for x in (batch.values, batch.status))
    if not is_usable(alone.status):
        yield f"sound rows give {Status(alone.status).name}: {Status(alone.status).message}"
        return

    whole = values["whole"]
    tolerance = 10 * np.finfo(whole.dtype).eps ** 0.5 * np.abs(alone.values).max()

    def differ(first: Any, second: Any) -> bool:
        return not np.allclose(first, second, rtol=0, atol=tolerance)

    for result, fault in [
        (alone.values, "one row a call gives another result than the padded whole under vmap"),
        (values["pieces"], "rows given in pieces give another result than the whole"),
        (values["padded"], "rows of weight 0 between the others change the result"),
        (values["terminal"], "the next_state of a terminated row changes the result"),
    ]:
        if differ(result, whole):
            yield fault
    if type(learner).fit is not Learner.fit and differ(learner.fit(rows)(points), whole):
        yield "fit differs from init, update and solve in a row"
    if differ(alone.predicted, alone.values):
        yield "predict differs from the value function that solve gives"
    if not differ(values["another gamma"], whole):
        yield "gamma makes no difference"
    has_start = has_initial_weights(learner)
    for name, wanted in [
        ("a NaN reward", Status.NONFINITE),
        ("a traced gamma of 2", Status.INVALID),
        ("nothing but padding", Status.OK if has_start else Status.NO_DATA),
        *[("a ratio of 2", Status.INVALID)] * learner.on_policy_only,
    ]:
        if statuses[name] != wanted:
            yield f"{name} gives {Status(statuses[name]).name}, not {wanted.name}"


def _random_walk(bounds: Bounds) -> Transitions:
    """Rows as NumPy arrays. Traces run on across every one of `_CUTS`."""
    rng = np.random.default_rng(0)
    path = rng.uniform(*bounds, (_ROWS + 1, len(bounds[0])))
    terminated = np.arange(_ROWS) % 11 == 10
    rows = Transitions(
        state=path[:-1],
        reward=rng.normal(1, 1, _ROWS),
        # A kernel method may take a terminal state that it has not seen as a centre.
        next_state=np.where(terminated[:, None], path[:-1], path[1:]),
        terminated=terminated,
        truncated=np.arange(_ROWS) % 18 == 17,
        weight=rng.uniform(0.5, 1.5, _ROWS),
        ratio=rng.uniform(0.8, 1.2, _ROWS),
    )
    return jax.device_get(rows)


def _trials(rows: Transitions) -> dict[str, tuple[float, Transitions]]:
    """For each run of the batch, γ and the rows of each call, all padded to one shape."""
    index = np.arange(_ROWS)
    whole, padding = _padded(rows, index), _padded(rows, index[:0])
    pieces = [_padded(rows, index[a:b]) for a, b in itertools.pairwise(_CUTS)]
    unseen = np.where(whole.terminated[:, None], np.nan, whole.next_state)
    spoilt = np.where(np.arange(len(whole)) == 5, np.nan, whole.reward)

    def once(data: Transitions) -> Transitions:
        return _stack([data] + [padding] * (len(pieces) - 1))

    return {
        "whole": (_GAMMA, once(whole)),
        "pieces": (_GAMMA, _stack(pieces)),
        "padded": (_GAMMA, once(_padded(rows, index, every=2))),
        "terminal": (_GAMMA, once(eqx.tree_at(lambda x: x.next_state, whole, unseen))),
        "another gamma": (_OTHER_GAMMA, once(whole)),
        "a NaN reward": (_GAMMA, once(eqx.tree_at(lambda x: x.reward, whole, spoilt))),
        "a ratio of 2": (_GAMMA, once(eqx.tree_at(lambda x: x.ratio, whole, 2 * whole.ratio))),
        "a traced gamma of 2": (2.0, once(whole)),
        "nothing but padding": (_GAMMA, once(padding)),
    }


def _padded(rows: Transitions, picked: Any, *, every: int = 1) -> Transitions:
    """The picked rows, evenly spaced among rows of NaN that have weight 0."""

    def spread(column: Any, filler: float) -> Any:
        padded = np.full((2 * _ROWS, *column.shape[1:]), filler, column.dtype)
        padded[every * np.arange(len(picked))] = column[picked]
        return padded

    padded = jax.tree.map(lambda x: spread(x, True if x.dtype == bool else np.nan), rows)
    return eqx.tree_at(lambda x: x.weight, padded, spread(rows.weight, 0))


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _layout(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]
