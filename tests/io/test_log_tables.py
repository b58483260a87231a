"""Tables as analysts have them: names, gaps, people and single decisions."""

import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.io.logs import read_log
from tests.io.test_log_layouts import STEPS, assert_is_the_chain
from tests.io.test_logs import assert_reads_as

VISITS = pd.DataFrame(
    {
        "user_id": ["bo", "bo", "bo", "al", "al", "cy"],
        "step": [0, 1, 2, 0, 1, 0],
        "plan": ["pro", "free", "None", "free", "pro", "free"],
        "age": [30.0, 31, 32, 50, 51, 20],
        "action": ["low", "high", "low", "none", "high", "low"],
        "reward": [1.0, 2, 3, 4, 5, 6],
        "done": [0, 0, 1, 0, 1, 1],
    }
)
BOTH = {"state": ["plan", "age"]}
ONE_HOT = np.eye(3)[[2, 0, 1, 0, 2, 0]]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(params=[*WRITERS, "frame", "dict"])
def held(request, tmp_path):
    def hold(frame):
        if request.param not in WRITERS:
            return frame if request.param == "frame" else frame.to_dict("list")
        WRITERS[request.param](frame, path := tmp_path / f"log.{request.param}")
        return path

    return hold


def test_text_is_a_category(held):
    log = read_log(held(VISITS), **BOTH)
    np.testing.assert_array_equal(log.fields["state"], np.c_[ONE_HOT, VISITS.age])
    assert log.dimensions == ["plan=free", "plan=None", "plan=pro", "age"]
    assert [log.actions[x] for x in log.fields["action"]] == VISITS.action.tolist()
    assert_reads_as({"state": ONE_HOT.argmax(1)[:, None]}, held(VISITS), state="plan")


def test_next_states_share_their_categories(held):
    log = {"state": ["b", "c"], "next_state": ["c", "a"], "reward": [0, 1], "done": [0, 1]}
    assert_reads_as({"state": [[1], [2]], "next_state": [[2], [0]]}, held(pd.DataFrame(log)))


def test_pandas_may_declare_the_categories():
    plans = pd.CategoricalDtype(["pro", "team", "free", "None"])
    frame = VISITS.astype({"plan": plans})
    assert_reads_as({"state": frame.plan.cat.codes.to_numpy()[:, None]}, frame, state="plan")
    bands = VISITS.assign(state=pd.cut(VISITS.age, [0, 40, np.inf]))
    assert lj.read_transitions(bands).state[:, 0].tolist() == [0, 0, 0, 1, 1, 0]
    sizes = VISITS.assign(state=pd.Categorical(["1", "2", "3+"] * 2))
    assert lj.read_transitions(sizes).state[:, 0].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (["1", "2", "old", "4", "5", "6"], r"'age': 'old' is not a number"),
        (["a", "b", "c", "d", "e", "6"], r"'age': 'a' is not a number"),
        (["$1.50"] * 6, "is not a number"),
        (["12%"] * 6, "is not a number"),
        (["x", "X", "x", "y", "y", "y"], "'X' hardly differs from 'x'"),
        (["x", "x.", "x", "y", "y", "y"], r"'x\.' hardly differs from 'x'"),
        (["x", None, "x", "y", "y", "y"], "is empty.*--missing indicate"),
    ],
)
def test_what_is_no_category_is_placed(cells, fault, held):
    with pytest.raises(ValueError, match=rf"row \d.*{fault}"):
        lj.read_transitions(held(VISITS.assign(age=cells)), **BOTH)


def test_spaces_and_unicode_forms_make_no_new_category():
    names = ["café", " café", "cafe\u0301", "ｃａｆé", "tea", "tea"]
    assert lj.read_transitions(VISITS.assign(state=names)).state[:, 0].tolist() == [0] * 4 + [1] * 2


def test_free_text_is_no_category():
    log = {"obs": np.arange(99), "reward": np.ones(99), "done": np.arange(99) == 98}
    log["action"] = [f"say {i}" for i in range(99)]
    with pytest.warns(UserWarning, match="Not used: 'action'"):
        assert lj.read_transitions(log).action is None
    with pytest.raises(ValueError, match="99 different texts"):
        lj.read_transitions(log, state="action")


def test_text_that_an_unnamed_state_leaves_out_is_listed():
    with pytest.warns(UserWarning, match="taken to be 'age'.* to add 'plan', use --state"):
        lj.read_transitions(VISITS)


def test_missing_covariates_are_filled_and_flagged_on_request(held):
    frame = VISITS.copy()
    frame.loc[1, "age"], frame.loc[3, "plan"] = np.nan, None
    log = read_log(held(frame), missing="indicate", **BOTH)
    assert log.dimensions[3:] == ["age", "plan missing", "age missing"]
    rows = np.arange(6)[:, None]
    expected = np.c_[ONE_HOT * (rows != 3), frame.age.fillna(32), rows == 3, rows == 1]
    np.testing.assert_array_equal(log.fields["state"], expected)
    assert read_log(held(VISITS), missing="indicate", **BOTH).dimensions[3:] == ["age"]


def test_a_missing_next_state_is_filled_as_its_state_is():
    log = {"obs": [[1, 5], [2, np.nan], [3, 7]], "reward": [0, 0, 1], "done": [0, 0, 1]}
    log["next_obs"] = [[2, np.nan], [3, 7], [np.nan, np.nan]]
    data = lj.read_transitions(log, missing="indicate")
    assert data.state.tolist() == [[1, 5, 0], [2, 6, 1], [3, 7, 0]]
    np.testing.assert_array_equal(data.next_state[:2], data.state[1:])
    with pytest.raises(ValueError, match="'reward' is empty"):
        lj.read_transitions(log | {"reward": [0, np.nan, 1]}, missing="indicate")


CHANCES = {"none": 0.5, "low": 0.3, "high": 0.2}


@pytest.mark.parametrize("form", ["pi_{}", "pi[{}]", "PI {}"])
@pytest.mark.parametrize("one_hot", [False, True])
def test_named_actions_find_the_targets_columns(one_hot, form):
    frame = VISITS.assign(mu=0.5, **{form.format(name): x for name, x in CHANCES.items()})
    frame = pd.get_dummies(frame, columns=["action"]) if one_hot else frame
    data = lj.read_transitions(frame, target="pi", behaviour="mu", **BOTH)
    np.testing.assert_allclose(data.ratio, VISITS.action.map(CHANCES) / 0.5)


def test_names_that_the_target_does_not_share_are_told():
    frame = VISITS.assign(mu=0.5, pi_low=0.3, pi_high=0.2)
    with pytest.raises(ValueError, match="a column named after each"):
        lj.read_transitions(frame.assign(pi_nil=0.5), target="pi", behaviour="mu", **BOTH)
    with pytest.warns(UserWarning, match="takes action 'huge', and the log never does"):
        lj.read_transitions(
            frame.assign(pi_none=0, pi_huge=0.5), target="pi", behaviour="mu", **BOTH
        )


def test_one_hot_actions_are_numbers():
    frame, choices = VISITS.drop(columns="action"), ONE_HOT.argmax(1)
    assert_reads_as({"action": choices}, frame.assign(action=list(ONE_HOT)), **BOTH)
    from_1 = {f"action_{i + 1}": x for i, x in enumerate(ONE_HOT.T)}
    assert_reads_as({"action": choices + 1}, frame.assign(**from_1), **BOTH)
    assert_reads_as({"action": 1 - ONE_HOT}, frame.assign(action=list(1 - ONE_HOT)), **BOTH)


@pytest.mark.parametrize("name", ["userid", "Patient ID", "subject"])
def test_each_person_has_an_episode(name):
    frame = VISITS.rename(columns={"user_id": name}).drop(columns="done")
    ends = {"reward": VISITS.reward, "terminated": VISITS.done}
    assert_reads_as(ends, frame.drop(columns="step"), ends="terminated", **BOTH)
    assert_reads_as(ends, frame.iloc[[2, 4, 5, 0, 3, 1]], ends="terminated", **BOTH)
    assert_reads_as(ends, frame.assign(session=1), ends="terminated", **BOTH)


def test_an_id_of_an_unusual_name_is_pointed_out():
    log = pd.DataFrame(STEPS)[["obs", "reward", "terminated"]]
    log["shop_id"] = np.append(0, STEPS["last"].cumsum()[:-1])
    with pytest.warns(UserWarning, match="If 'shop_id' tells episodes apart, use --episode"):
        lj.read_transitions(log)
    assert_is_the_chain(log, episode="shop_id")


@pytest.mark.parametrize("row", [0, 1, 2])
def test_an_id_typed_in_another_case_is_placed(row):
    frame = VISITS.copy()
    frame.loc[row, "user_id"] = "Bo"
    with pytest.raises(ValueError, match=rf"row {row} .*'Bo' hardly differs from 'bo'"):
        lj.read_transitions(frame, **BOTH)


def test_ids_may_differ_in_case_alone_where_they_lie_apart():
    log = {"episode": [*"aabbAA"], "obs": range(6), "reward": np.ones(6)}
    assert read_log(log, ends="truncated").fields["first"].sum() == 3


def test_an_episode_that_vanishes_is_told():
    frame = VISITS.rename(columns={"user_id": "episode"})
    frame.loc[3, "episode"] = "ak"
    with pytest.warns(UserWarning, match="1 episodes were left out.*row 3 "):
        lj.read_transitions(frame, **BOTH)


def test_every_row_may_be_an_episode(held):
    whole = {"reward": VISITS.reward, "terminated": np.ones(6), "truncated": np.zeros(6)}
    for frame in [VISITS, bare := VISITS[["plan", "age", "reward"]]]:
        assert_reads_as(whole, held(frame), ends="every_row", **BOTH)
    with pytest.warns(UserWarning, match="--ends every_row"):
        lj.read_transitions(held(bare), ends="terminated", **BOTH)


@pytest.mark.parametrize("words", [("no", "yes"), ("N", "Y"), (False, True)])
def test_yes_and_no_find_their_columns(words, held):
    frame = VISITS.assign(action=np.array(words)[VISITS.done], mu=0.5)
    frame = frame.assign(**{f"pi_{words[1]}": 0.9, f"pi_{words[0]}": 0.1})
    ratio = np.where(VISITS.done, 1.8, 0.2)
    assert_reads_as({"ratio": ratio}, held(frame), target="pi", behaviour="mu", **BOTH)


@pytest.mark.parametrize(
    ("logged", "names"),
    [([-1, 1], ["pi_1", "pi_-1"]), (["no dose", "5%"], ["pi.5%", "pi.no.dose"])],
)
def test_actions_may_be_negative_or_have_punctuation(logged, names):
    frame = VISITS.assign(action=logged * 3, mu=0.5, **dict(zip(names, [0.9, 0.1], strict=True)))
    assert_reads_as({"ratio": [0.2, 1.8] * 3}, frame, target=names, behaviour="mu", **BOTH)


@pytest.mark.parametrize("form", [str, pd.Timestamp, lambda x: pd.Period(x, "D")])
def test_dates_put_rows_in_order(form):
    dates = [form(f"2024-0{1 + step}-15") for step in VISITS.step]
    frame = VISITS.assign(date=dates).drop(columns="step").iloc[[2, 1, 0, 4, 3, 5]]
    assert_reads_as({"reward": VISITS.reward}, frame, step="date", **BOTH)
    with pytest.warns(UserWarning, match="'date' runs backwards.*--step"):
        lj.read_transitions(frame.drop(columns="done"), ends="terminated", **BOTH)


@pytest.mark.parametrize("form", [pd.Timestamp, lambda x: pd.Timestamp(x).date()])
def test_dates_may_be_ids(form):
    days = VISITS.user_id.map({"bo": "2024-01-01", "al": "2024-01-02", "cy": "2024-01-03"})
    frame = VISITS[["age", "reward"]].assign(episode=[form(day) for day in days])
    assert_reads_as({"terminated": VISITS.done}, frame, state="age", ends="terminated")


def test_columns_that_only_share_a_roles_name_change_nothing(held):
    others = {"last": "Smith", "start": "2024-01-01", "agent": ["Ann", "Bob"] * 3}
    assert_reads_as({"reward": VISITS.reward}, held(VISITS.assign(**others)), **BOTH)


def test_rows_that_a_rule_drops_are_told():
    log = {
        "patient": np.arange(20).repeat(5),
        "time": [0, 1, 2, 3, 6] * 20,
        "state": np.arange(100),
    }
    log |= {"reward": np.ones(100), "done": np.arange(100) == 4}
    told = " ".join(read_log(log).remarks.warnings)
    assert "20 rows were dropped, since the step skips" in told
    with pytest.warns(UserWarning, match="1 terminal rows were dropped"):
        lj.read_transitions(log, step=False)


@pytest.mark.parametrize("cells", [["1.5 m", "2.5 m"], ["0.1 -0.2", "0.3 0.1"], ["[1.5]", "[2.5"]])
def test_numbers_that_cannot_be_read_are_no_categories(cells):
    with pytest.raises(ValueError, match="is not a number"):
        lj.read_transitions(VISITS.assign(state=cells * 3))


@pytest.mark.parametrize("name", ["user_id", "episode"])
@pytest.mark.parametrize(("sep", "mark"), [(",", "."), (";", ",")])
def test_ids_that_are_equal_as_numbers_stay_apart(name, sep, mark, tmp_path):
    rows = [
        (name, "obs", "reward"),
        *zip(["1.1"] * 3 + ["1.10"] * 2, "01234", "56789", strict=True),
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(map(sep.join, rows)).replace(".", mark))
    data = lj.read_transitions(path, ends="terminated")
    np.testing.assert_array_equal(data.terminated, [0, 0, 1, 0, 1])


@pytest.mark.parametrize("flag", ["done", "terminated"])
@pytest.mark.parametrize("name", ["user_id", "episode"])
def test_an_outcome_on_all_of_an_episodes_rows_ends_only_the_last(name, flag, held):
    ids = {name: [4, 4, 4, 2, 2, 2, 7, 7], flag: [1, 1, 1, 0, 0, 0, 1, 1]}
    log = read_log(held(pd.DataFrame(ids | {"obs": np.arange(8.0), "reward": 1.0})))
    assert not log.remarks.warnings
    np.testing.assert_array_equal(log.fields["state"][:, 0], [0, 1, 2, 3, 4, 6, 7])
    np.testing.assert_array_equal(log.fields["terminated"], [0, 0, 1, 0, 0, 0, 1])
    np.testing.assert_array_equal(log.fields["first"], [1, 0, 0, 1, 0, 1, 0])


@pytest.mark.parametrize("name", ["discounts", "bad_masks"])
@pytest.mark.parametrize(
    ("values", "warns"),
    [([1, 1, 0, 1, 1, 0], True), ([1, 1, 0, 1, 0, 0], False), ([0, 1, 0, 1, 1, 0], False)],
)
def test_a_column_that_tells_time_limits_from_terminal_ends_is_named(name, values, warns):
    log = read_log(VISITS.assign(**{name: values}), state="age")
    assert [name in warning for warning in log.remarks.warnings] == [True] * warns
