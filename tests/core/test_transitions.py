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


def test_concatenate_undoes_a_split_also_under_jit():
    data = lj.rollout(jax.random.key(0), lj.envs.CartPole(), steps=50)
    for join in lj.Transitions.concatenate, jax.jit(lj.Transitions.concatenate):
        joined = join([data[:20], data[20:20], data[20], data[21:]])
        jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), joined, data)


def test_concatenate_fills_in_discounts_and_keeps_the_wider_dtype():
    first = lj.Transitions(state=np.float32([0]), reward=[1], next_state=[1], discount=0.5)
    second = lj.Transitions(state=[1.0], reward=[0.1], next_state=[2])
    joined = lj.Transitions.concatenate(x for x in (first, second))
    assert (joined.discount.tolist(), joined.reward.tolist()) == ([0.5, 1], [1, 0.1])
    assert joined.action is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": None}, "part 1 has no action"),
        ({"action": [[0.0, 1.0]]}, r"action.*\(2,\) in part 1"),
        ({"state": [[0, 0]], "next_state": [[1, 1]]}, r"state.*\(2,\) in part 1"),
    ],
)
def test_concatenate_refuses_parts_that_differ(change, message):
    data = lj.Transitions(state=[0], reward=[1], next_state=[1], action=[0])
    with pytest.raises(ValueError, match=message):
        lj.Transitions.concatenate([data, data.replace(**change)])
    for wrong in [], data:
        with pytest.raises(ValueError, match="list of at least one"):
            lj.Transitions.concatenate(wrong)
