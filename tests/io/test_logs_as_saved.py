"""Text as people and spreadsheets save it, and files that are too large, damaged or unsafe."""

import io
import json
import pathlib
import zipfile

import h5py
import numpy as np
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import table, text
from tests.io.test_logs import CLEAN, FORMATS, as_lists, assert_reads_as, flat

TEXT = flat().to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = TEXT.splitlines(keepends=True)


def printed(form, **options):
    frame = as_lists()
    for name in ["state", "next_state"]:
        frame[name] = frame[name].map(form)
    return frame.to_csv(index=False, **options)


def by_numpy():
    out = io.StringIO()
    np.savetxt(out, flat().astype(float), header=" ".join(flat().columns))
    return out.getvalue()


SAVED = {
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "decimal commas": flat().to_csv(sep=";", decimal=","),
    "quoted decimal commas": flat().to_csv(decimal=","),
    "byte-order mark": "\ufeff" + TEXT,
    "UTF-16": TEXT.replace(",", "\t").encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "capitals": TEXT.upper(),
    "words": HEADER.replace("_", " ").title().replace("Reward", "Reward (points)") + "".join(ROWS),
    "spaces": TEXT.replace(",", " , "),
    "index column": flat().to_csv(),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "blank rows": "\n" + HEADER + "\n" + ",,,,,,,\n \n".join(ROWS) + "\n\n",
    "title": "Run 7: state, reward, and more\nreward,shaped\n\n" + TEXT,
    "title with semicolons": "Pendulum, 3 May;;;;;;;\n" + TEXT.replace(",", ";"),
    "title as wide as the header": "Reward,for,each,step,of,the,first,run\n" + TEXT,
    "wrapped header": TEXT.replace("reward", '"reward\n(points)"'),
    "wrapped title": '"Run 7\nPendulum"\n' + TEXT,
    "CR below a blank line": ("\n" + TEXT).replace("\n", "\r"),
    "comment with cells": HEADER + "# seeds 1,2,3,4,5\n" + "".join(ROWS),
    "typographic minus and commas": flat().to_csv(sep=";", decimal=",").replace("-", "−"),
    "comments": "# made today\n" + HEADER + "# first\n" + "".join(ROWS),
    "repeated header": HEADER + "# a\n" + "".join(ROWS[:3]) + HEADER + "".join(ROWS[3:]),
    "flags as numbers": TEXT.replace("True", "1.0").replace("False", "0"),
    "mixed flags": TEXT.replace("True", "1.0", 1).replace("False", "false"),
    "typographic minus": TEXT.replace("-", "−"),
    "numpy.savetxt": by_numpy(),
    "lists": printed(str),
    "tuples of NumPy floats": printed(lambda x: str(tuple(np.array(x)))),
    "printed arrays": printed(lambda x: np.array2string(np.array(x), max_line_width=9)),
    "reprs": printed(lambda x: repr(np.float32(x))),
    "tensors": printed(lambda x: f"tensor({x}, device='cuda:0')"),
    "lists with decimal commas": printed(
        lambda x: f"[{x[0]} {x[1]}]".replace(".", ","), sep=";", decimal=","
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("way", SAVED)
def test_same_as_a_clean_file(way, saved):
    assert_reads_as(CLEAN, saved(SAVED[way]))


@pytest.mark.parametrize("reward", ["0.5", "0,5"])
@pytest.mark.parametrize("cell", ["[[1,2],[3,4]]", "((1,2), 3,4)", "[1,2,3,4]", "[1,0 2 3 4,0]"])
def test_commas_in_nested_whole_numbers_are_not_decimal(cell, reward, saved):
    assert_reads_as({"state": [[1, 2, 3, 4]]}, saved(f"s;r;sp\n{cell};{reward};{cell}\n"))


def test_pandas_and_the_careful_parser_agree(saved):
    """One typographic minus sends a whole column to ours, in a file that pandas cuts in chunks."""
    values = np.random.default_rng(0).normal(size=300_000).round(3)
    body = "".join(f"{x},{x},0\n" for x in values)
    for last in ["-1,-1,1", "−1,−1,True"]:
        data = lj.read_transitions(saved(f"obs,reward,done\n{body}{last}\n"))
        np.testing.assert_array_equal(data.reward, [*values, -1])
        np.testing.assert_array_equal(data.state[:, 0], data.reward)
        assert data.terminated.nonzero()[0].tolist() == [len(values)]


def test_ids_keep_all_their_digits_beside_a_row_of_empty_cells(saved):
    rows = [f"{10**17 + i // 2},{i},1" for i in range(3)]
    path = saved("\n".join(["episode,obs,reward", *rows, ",,"]))
    assert_reads_as({"terminated": [0, 1, 1]}, path, ends="terminated")


def test_a_late_cell_may_show_the_decimal_mark(saved):
    path = saved("s;r;done\n" + "1;0;0\n" * 999 + "1;1,250;0\n1;0,5;1\n")
    assert lj.read_transitions(path).reward[-2:].tolist() == [1.25, 0.5]


@pytest.mark.parametrize("row", [0, 5, 600])
def test_a_cell_too_many_is_never_dropped(row, saved):
    lines = ["1,2,0"] * 900
    lines[row] += ",7"
    with pytest.raises(ValueError, match=f"line {row + 2} has 4 cells"):
        lj.read_transitions(saved("\n".join(["obs,reward,done", *lines])))


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("", "is empty"),
        ("NaN", "is empty or NaN"),
        ("inf", "is infinite"),
        ("about 3", "'about 3' is not a number"),
        ("n", "'n' is not a number"),
        ("1_0", "is not a number"),
        ("(0.5)", "is not a number"),
        ('"0,5"', "does not use the decimal mark"),
        ("[1 2]", "has length 2 where earlier rows have 1"),
        ("[1 ... 2]", "shortened"),
    ],
)
def test_a_bad_cell_is_placed(cell, fault, saved):
    path = saved("Title\n\n" + TEXT.replace(",-0.25,", f",{cell},"))
    with pytest.raises(
        ValueError, match=rf"row 4 of the data \(line 7\), column 'reward'.*{fault}"
    ):
        lj.read_transitions(path)


@pytest.mark.parametrize("mark", ".,")
def test_an_ambiguous_mark_needs_a_word(mark, saved):
    path = saved(f"s;r;sp\n1;1{mark}250;2\n2;3;3\n")
    with pytest.raises(ValueError, match=r"'r'.*--decimal"):
        lj.read_transitions(path)
    assert_reads_as({"reward": [1.25, 3]}, path, decimal=mark)
    assert_reads_as({"reward": [1250, 3]}, path, decimal=".,".replace(mark, ""))
    assert_reads_as({"reward": [1.25, 0.5]}, saved(f"s;r;sp\n1;1{mark}250;2\n2;0{mark}5;3\n"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "empty"),
        (HEADER, "log.csv", "no rows"),
        ("".join(ROWS), "log.csv", "needs a header"),
        (TEXT.replace(".", ","), "log.csv", "line 2 has 13 cells, but the header on line 1 has 8"),
        (TEXT.replace("state_1", "state_0"), "log.csv", "more than one column"),
        (("Größe\n" + TEXT).encode("cp1252"), "log.csv", "not UTF-8"),
        ('{"obs": 1, "reward": 1}\n{"obs": 2,', "log.jsonl", "line 2 is not one JSON object"),
        ('{"obs": 1, "reward": 1}\n{"obs": 2}', "log.jsonl", r"line 2\), column 'reward' is empty"),
        ("[" * 100_000, "log.jsonl", "line 1 is not one JSON object"),
        (b"\x80\x04N.", "log.pkl", "'.pkl' files are not read"),
    ],
    ids=range(10),
)
def test_unreadable_text_is_explained(content, name, message, saved):
    with pytest.raises(ValueError, match=message):
        lj.read_transitions(saved(content, name))


@pytest.mark.parametrize("name", ["log.npz", "log.hdf5", "lists.parquet"])
def test_a_cut_file_is_damaged(name, tmp_path):
    FORMATS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        lj.read_transitions(path)


def test_a_saved_object_is_no_log(tmp_path):
    lj.save(tmp_path / "data.npz", lj.read_transitions(CLEAN))
    with pytest.raises(ValueError, match=r"open it with lj\.load"):
        lj.read_transitions(tmp_path / "data.npz")


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_pickles_are_never_loaded(tmp_path):
    trap = np.array([Trap(tmp_path / "ran")] * 9)
    np.savez(tmp_path / "unused.npz", **CLEAN, infos=trap)
    assert_reads_as(CLEAN, tmp_path / "unused.npz")
    np.savez(tmp_path / "used.npz", **CLEAN | {"state": trap})
    with pytest.raises(ValueError, match="pickled"):
        lj.read_transitions(tmp_path / "used.npz")
    assert not (tmp_path / "ran").exists()


def test_hdf5_cannot_pull_in_other_files(tmp_path):
    (tmp_path / "private").write_bytes(bytes(72))
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file["rewards"] = np.ones(9)
        file.create_dataset("obs", (9,), "f8", external=[(tmp_path / "private", 0, 72)])
    with pytest.raises(ValueError, match="kept in another file"):
        lj.read_transitions(tmp_path / "log.hdf5")


@pytest.mark.parametrize(
    ("shape", "unit"), [((10**9, 2), "rows"), ((10**7, 900), "numbers"), ((9, 5000), "dimensions")]
)
def test_declared_sizes_are_refused_unread(shape, unit, tmp_path):
    """These files hold no data at all, so only their headers can have been read."""
    shapes = {"obs": shape, "rewards": shape[:1]}
    with (
        zipfile.ZipFile(tmp_path / "log.npz", "w") as npz,
        h5py.File(tmp_path / "log.h5", "w") as h5,
    ):
        for name, own in shapes.items():
            h5.create_dataset(name, own, "f8", compression="gzip")
            with npz.open(f"{name}.npy", "w") as out:
                header = {"descr": "<f8", "fortran_order": False, "shape": own}
                np.lib.format.write_array_header_1_0(out, header)
    for name in ["log.npz", "log.h5"]:
        with pytest.raises(ValueError, match=f"too large: .* {unit}.* the limit is"):
            lj.read_transitions(tmp_path / name)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "lists.parquet"])
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_NUMBERS"])
def test_limits_hold_in_other_formats(name, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(table, limit, 5)
    FORMATS[name](tmp_path / name)
    with pytest.raises(ValueError, match="too large"):
        lj.read_transitions(tmp_path / name)


def test_an_endless_line_is_refused(saved):
    with pytest.raises(ValueError, match="bytes in one line"):
        lj.read_transitions(saved("1," * 2**20))


@pytest.mark.parametrize(("width", "unit"), [(100_000, "columns"), (2000, "dimensions")])
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_first_line_that_is_too_wide_is_refused_at_once(name, width, unit, saved):
    """The second line cannot be parsed, so the refusal came before it."""
    names = ["r", *(f"s{i}" for i in range(width))]
    first = ",".join(names) if name == "log.csv" else json.dumps(dict.fromkeys(names, 0))
    with pytest.raises(ValueError, match=f"too large: .* {unit}"):
        lj.read_transitions(saved(first + "\n" + "0," * (width + 5), name))


@pytest.mark.parametrize("line", ["", "a note", "# reward shaping: off", "reward,0.5"])
def test_a_header_far_down_is_placed(line, saved):
    long = TEXT + "".join(ROWS) * 29
    assert_reads_as({"reward": np.tile(CLEAN["reward"], 30)}, saved(f"{line}\n" * 199 + long))
    with pytest.raises(ValueError, match="header is on line 201, but at most 199 lines"):
        lj.read_transitions(saved(f"{line}\n" * 200 + long))


def test_a_json_array_may_be_longer_than_a_line_of_a_table(saved, monkeypatch):
    path = saved(as_lists().to_json(orient="records") + " " * 2**21, "log.json")
    assert_reads_as(CLEAN, path)
    monkeypatch.setattr(text, "MAX_JSON_BYTES", 2**20)
    with pytest.raises(ValueError, match=r"too large.* bytes in one"):
        lj.read_transitions(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"obs": 1},\n{"obs" 2}\n]', "line 3 is not"),
        ("[[1, 2]]", "item 1 is not"),
        ("[]", "empty"),
    ],
)
def test_a_bad_json_array_is_explained(content, message, saved):
    with pytest.raises(ValueError, match=message):
        lj.read_transitions(saved(content, "log.json"))


def test_numbers_with_decimal_commas_are_no_categories(saved):
    path = saved("state;reward;done\n−1,5;1;0\n−9,5;1;0\n−10,5;1;1\n")
    assert_reads_as({"state": [[-1.5], [-9.5], [-10.5]]}, path)


def test_an_id_may_be_spelled_like_an_empty_cell(saved):
    path = saved("episode,obs,reward\nNA,1,1\nNA,2,1\nEU,3,1\n")
    assert_reads_as({"terminated": [0, 1, 1]}, path, ends="terminated")
