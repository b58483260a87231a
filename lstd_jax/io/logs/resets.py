"""Signs that a log came from an environment that resets itself, and records that as a step."""

import numpy as np

from lstd_jax.io.logs.episodes import Fields, Remarks


def warn_of_autoreset(fields: Fields, remarks: Remarks) -> None:
    """Point out resets that have a row of their own, or that hide an episode's last state."""
    lane = fields.get("lane", np.zeros(len(fields["first"]), int))
    opens_lane = np.diff(lane, prepend=-1) != 0
    starts = np.flatnonzero(fields["first"] & ~opens_lane)
    if _are_resets(fields, starts, opens_lane):
        if "weight" not in fields or fields["weight"][starts].any():
            remarks.warnings.append(
                f"The {len(starts):,} rows that follow an episode's end look like resets and not "
                "steps, as Gymnasium's vector environments return them by default: each has "
                "reward 0, and leads from the final observation to the next episode's first. "
                "They were read as steps, which biases the values. Leave them out, or give them "
                "weight 0 (weight= in read_transitions)."
            )
    elif "next_state" in fields:
        after_cut = starts[~fields["terminated"][starts - 1]]
        if len(after_cut) > 1 and _joined(fields, after_cut).all():
            remarks.warnings.append(
                "Every truncated row's next state is the first state of the following episode. If "
                "the environment had already reset, leave the next states out with an empty "
                "--next-state (next_state=False in Python)."
            )


def _are_resets(fields: Fields, starts: np.ndarray, opens_lane: np.ndarray) -> bool:
    """Whether the rows that seem to start episodes only lead from one episode to the next.

    A real first step may have reward 0 too. So that reward must be too rare elsewhere to be chance,
    or the state must jump after these rows and not before them.
    """
    unrewarded = fields["reward"] == 0
    leads_on = ~np.append(fields["first"][1:], True)
    alike = unrewarded[starts] & ~fields["terminated"][starts] & _joined(fields, starts)
    # Not all: logs that were put end to end have a real start at each seam.
    if alike.sum() <= 0.9 * len(starts):
        return False
    share_elsewhere = (unrewarded.sum() - alike.sum() + 1) / (len(unrewarded) - alike.sum() + 1)
    no_chance = share_elsewhere ** alike.sum() < 1e-3 and not unrewarded[opens_lane].all()
    votes = _jumps_late(fields["state"], starts[alike & leads_on[starts]])
    # Were the votes coin flips, their sum would have a standard deviation of √n.
    return bool(votes.sum() > 3 * np.sqrt(len(votes)) or (no_chance and votes.sum() >= 0))


def _joined(fields: Fields, rows: np.ndarray) -> np.ndarray:
    """Whether each row starts at the next state of the row before, as far as the log tells."""
    if "next_state" not in fields:
        return np.ones(len(rows), bool)
    return (fields["state"][rows] == fields["next_state"][rows - 1]).all(1)


def _jumps_late(state: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row, 1 if the state moves further after it than before it, and -1 if less far."""
    span = np.ptp(state, axis=0)
    before, after = (
        (np.abs(state[rows + side] - state[rows]) / np.where(span > 0, span, 1)).sum(1)
        for side in (-1, 1)
    )
    # Distances mean little among numbered states, but the log's first state is a real start.
    return np.where((state[rows] == state[0]).all(1), -1, np.sign(after - before))
