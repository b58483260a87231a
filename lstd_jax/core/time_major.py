"""Batches shaped `(time, envs, ...)`, as vectorised environments give them, in time order."""

from typing import Any

from lstd_jax.core.arguments import numeric
from lstd_jax.core.episodes import namespace

_FEW = 32


def end_to_end(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """One field with each environment's steps together. One value for all steps stays as it is."""
    if value is None or not (array := numeric(name, value)).ndim:
        return value
    if array.shape[:2] != shape:
        raise ValueError(
            f"{name} must begin with the shape (time, envs) of reward, {shape}, "
            f"but has shape {array.shape}"
        )
    if name.endswith("state") and array.ndim > 3:
        raise ValueError(
            f"{name} must have shape (time, envs, dim), but has shape {array.shape}; flatten each "
            "observation, and reshape it again in your features"
        )
    return array.swapaxes(0, 1).reshape(shape[0] * shape[1], *array.shape[2:])


def shape_of(reward: Any) -> tuple[int, ...]:
    """`(time, envs)`."""
    shape = numeric("reward", reward).shape
    if len(shape) < 2 or shape[2:] not in [(), (1,)] or 0 in shape:
        raise ValueError(f"reward must have shape (time, envs), but has shape {shape}")
    return shape[:2]


def following_states(state: Any, last_state: Any) -> Any:
    """The state of each step's following step, and after the last one `last_state`, if any."""
    state = numeric("state", state)
    last = state[-1] if last_state is None else numeric("last_state", last_state)
    if last.shape != state.shape[1:]:
        raise ValueError(
            f"last_state must have the shape of one time step of state, {state.shape[1:]}, "
            f"but has shape {last.shape}"
        )
    return namespace(state, last).concatenate([state[1:], last[None]])


def last_weighted(weight: Any, shape: tuple[int, ...]) -> Any:
    """Each environment's last step that is not padding, given weights that are laid end to end."""
    live = (weight != 0).reshape(shape[::-1])
    return (live & (live.cumsum(1) == live.sum(1, keepdims=True))).ravel()


def favours_endings(live: Any, terminal: Any, is_last: Any) -> Any:
    """Whether it matters that, with no `last_state`, a last step is kept only if it terminates."""
    endings, late = (live & terminal).sum(), (live & terminal & is_last).sum()
    return (endings >= _FEW) & (live & ~terminal & is_last).any() & (20 * late > endings)
