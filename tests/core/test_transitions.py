import jax
import numpy as np
import pytest

import lstd_jax as lj

PATH = {"state": [0, 1, 5, 7], "next_state": [1, 2, 6, 8], "reward": [1, 2, 3, 4]}


def test_defaults():
    data = lj.Transitions(**PATH, terminated=[0, 0, 1, 0])
    assert data.state.shape == data.next_state.shape == (4, 1)
    assert not data.truncated.any()
    assert data.weight.tolist() == data.ratio.tolist() == [1, 1, 1, 1]
    assert (len(data), data.num_episodes, data.action) == (4, 2, None)


def test_padding_neither_breaks_a_stream_nor_ends_an_episode():
    data = lj.Transitions(
        state=[0, np.nan, 1],
        next_state=[1, np.nan, 2],
        reward=[0, np.nan, 0],
        terminated=[False, True, False],
        weight=[1, 0, 1],
    )
    assert not data.truncated.any()
    assert data.num_episodes == 0


def test_a_scalar_reward_makes_one_row():
    data = lj.Transitions(state=[1, 2, 3], next_state=[2, 3, 4], reward=1, action=2)
    assert (data.state.shape, data.action.tolist()) == ((1, 3), [2])


def test_slices_keep_their_flags_and_pass_through_jit():
    data = lj.Transitions(**PATH, truncated=[0, 1, 0, 0])
    piece = jax.jit(lambda rows: rows[1:2])(data)
    assert (piece.reward.tolist(), piece.truncated.tolist()) == ([2], [True])
    with pytest.raises(IndexError):
        data[np.array([1, 4])]
    assert [row.reward.item() for row in data] == [1, 2, 3, 4]


def test_numbers_follow_the_dtype_of_the_states():
    data = lj.Transitions(**PATH | {"state": np.float32(PATH["state"])}, weight=np.ones(4))
    assert {x.dtype for x in (data.next_state, data.reward, data.weight)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state": [0, 1]}, "state has 2 rows, but reward has 4"),
        ({"next_state": np.zeros((4, 2))}, "next_state has dimension 2"),
        ({"state": np.zeros((4, 2, 2))}, "state must have shape"),
        ({"state": [[0], [1, 2], [3], [4]]}, "state must be a rectangular"),
        ({"reward": list("abcd")}, "reward must hold real numbers"),
        ({"terminated": [0, 2, 0, 0]}, "terminated must hold only true and false"),
        ({"weight": [1, -1, 1, 1]}, "weight must lie in .* row 1"),
        ({"ratio": [1, 1, np.inf, 1]}, "ratio must lie in .* row 2"),
        ({"action": [0]}, "action must have 4 rows"),
    ],
)
def test_malformed_rows_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        lj.Transitions(**PATH | change)
