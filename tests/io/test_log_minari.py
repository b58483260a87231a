"""Minari's datasets, in each of its formats, with what can be wrong in them."""

import h5py
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

import lstd_jax as lj
from lstd_jax.io.logs import read_log

JPEG = b"\xff\xd8\xff\xe0"


def episodes(observe):
    for number, steps in [(0, 2), (3, 3), (10, 4)]:
        own = {"rewards": np.ones(steps), "terminations": np.arange(steps) == steps - 1}
        yield number, observe(number, steps + 1), own | {"truncations": np.zeros(steps, bool)}


def write_hdf5(folder, observe):
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        for number, parts, others in episodes(observe):
            file.update({f"episode_{number}/{name}": x for name, x in others.items()})
            for name, x in parts.items():
                path = f"episode_{number}/observations/{name}"
                if isinstance(x[0], bytes):
                    x = [np.frombuffer(frame, np.uint8) for frame in x]
                ragged = h5py.vlen_dtype(np.uint8) if len(set(map(np.size, x))) > 1 else None
                file.create_dataset(path, data=x, dtype=ragged)


def write_arrow(folder, observe):
    for number, parts, others in episodes(observe):
        states = pa.StructArray.from_arrays([list(x) for x in parts.values()], list(parts))
        padded = {name: np.pad(x, (0, len(states) - len(x))) for name, x in others.items()}
        (folder / str(number)).mkdir()
        table = pa.table(padded | {"observations": states})
        feather.write_feather(table, folder / str(number) / "part-0.arrow")


@pytest.fixture(params=[write_hdf5, write_arrow])
def saved(request, tmp_path):
    (tmp_path / "data").mkdir()
    return lambda observe: request.param(tmp_path / "data", observe) or tmp_path


def test_every_key_of_a_dict_is_in_the_state(saved):
    def observe(_, rows):
        return {"1": np.arange(rows), "next_goal": np.ones(rows), "pos": np.zeros((rows, 2))}

    data = lj.read_transitions(saved(observe))
    assert data.state[:2].tolist() == [[0, 1, 0, 0], [1, 1, 0, 0]]
    np.testing.assert_array_equal(data.next_state - data.state, [[1, 0, 0, 0]] * 9)


@pytest.mark.parametrize("short", [[0], [3], [10], [0, 3]])
def test_an_episode_that_lacks_an_observation_is_named(short, saved):
    path = saved(lambda number, rows: {"x": np.arange(rows - (number in short), dtype=float)})
    with pytest.raises(ValueError, match=f"episode {short[0]} "):
        lj.read_transitions(path)


@pytest.mark.parametrize(("size", "growth"), [(300, 0), (300, 1), (5000, 0)])
def test_jpeg_frames_are_refused_by_name(size, growth, saved):
    def observe(_, rows):
        return {"image": [JPEG + bytes(size + growth * i) for i in range(rows)], "x": np.ones(rows)}

    with pytest.raises(ValueError, match="JPEG frames"):
        lj.read_transitions(path := saved(observe))
    assert len(read_log(path, state="observations/x").dimensions) == 1


def test_an_empty_episode_is_not_passed_over(tmp_path):
    write_hdf5(tmp_path, lambda _, rows: {"x": np.arange(rows)})
    with h5py.File(tmp_path / "main_data.hdf5", "a") as file:
        file.create_group("episode_4")
    with pytest.raises(ValueError, match="episode 4 has no 'rewards'"):
        lj.read_transitions(tmp_path)
