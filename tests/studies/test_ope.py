import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.studies import ope
from lstd_jax.studies.ope import (
    cart_pole,
    decisions,
    inventory,
    sepsis,
    simulator,
    summary,
    switching,
)
from lstd_jax.studies.ope.estimates import Case, Outcome, table

# The truth is 0 throughout.
COVERS, MISSES = Outcome(0.1, -0.4, 0.6, False), Outcome(1, 0.5, 1.5, False)
WARNED, FAILED = MISSES._replace(warned=True), Outcome(np.nan, np.nan, np.nan, True)


def case(outcomes, task=cart_pole.TASK, **goal):
    return Case(task, "made up", 0.0, outcomes, **goal)


def lines(cases, start):
    return [line for line in summary.summarise(cases).splitlines() if line.startswith(start)]


def test_a_row_has_the_counts_the_error_and_the_median_length():
    wide = Outcome(0.1, -9, 9, False)
    _, _, *numbers, _, _ = summary.case_row(case([COVERS, wide, MISSES, WARNED]))
    np.testing.assert_allclose(numbers, [4, 3, 2, 1, (2.02 / 4) ** 0.5, 1])


def test_the_results_have_the_documented_columns():
    assert list(table([case([COVERS])])) == [
        *("task", "case", "seed", "well_covered", "truth", "value", "low", "high", "warned"),
        *("covers", "in_best", "model_right", "trusted"),
    ]


@pytest.mark.parametrize(
    ("covering", "published", "verdict"),
    [
        (92, 1, "holds"),
        (98, 1, "holds"),
        (91, 1, "fails"),
        (99, 1, "fails"),
        (95, 0.92, "holds"),
        (95, 0.9, "fails"),
        (95, 1.1, "holds"),
        (95, 1.12, "fails"),
    ],
)
def test_coverage_and_length_are_judged_from_both_sides(covering, published, verdict):
    outcomes = [COVERS] * covering + [MISSES] * (100 - covering)
    assert summary.case_row(case(outcomes, published_length=published))[-1] == verdict


@pytest.mark.parametrize(
    ("outcomes", "goal", "verdict"),
    [
        ([COVERS, MISSES], {"most_error": 0.72}, "holds"),
        ([COVERS, MISSES], {"most_error": 0.7}, "fails"),
        ([COVERS, FAILED], {"most_error": 9}, "fails"),
        ([COVERS] * 19 + [FAILED], {"published_length": 1}, "fails"),
        ([WARNED, FAILED], {"task": sepsis.TASK}, "holds"),
        ([WARNED, COVERS], {"task": sepsis.TASK}, "fails"),
        ([WARNED, COVERS], {}, "holds"),
        ([WARNED, MISSES], {}, "fails"),
    ],
)
def test_the_other_goals(outcomes, goal, verdict):
    assert summary.case_row(case(outcomes, **goal))[-1] == verdict


def test_the_overall_goals_leave_out_what_they_should():
    def row(missing, warned):
        right = case([COVERS] * (80 - missing) + [MISSES] * missing + [WARNED] * warned)
        wrong = case([COVERS] * 20 + [WARNED] * 50, misspecified=True)
        return summary.overall_row(table([right, wrong, case([WARNED] * 50, well_covered=False)]))

    assert row(7, 20) == ["93 of 100", "holds", "80 of 100", "holds"]
    assert row(8, 21) == ["92 of 100", "fails", "80 of 101", "fails"]


def test_no_trusted_interval_is_no_evidence_of_coverage():
    assert summary.overall_row(table([case([WARNED])]))[1].startswith("undecided")


def test_the_switching_task_does_not_hide_the_others():
    assert lines([case([COVERS] * 99, switching.TASK), case([MISSES, WARNED])], "| all") == [
        "| all | 99 of 100 | holds | 100 of 101 | holds |",
        "| all but switching | 0 of 1 | fails | 1 of 2 | fails |",
    ]


@pytest.mark.parametrize(
    ("task", "covering", "missing", "verdict"),
    [
        ("ward", 0, 8, "holds"),
        ("ward", 91, 9, "fails"),
        ("contract", 85, 8, "holds"),
        ("contract", 84, 0, "fails"),
        ("contract", 91, 9, "fails"),
    ],
)
def test_the_goals_of_the_hard_tasks(task, covering, missing, verdict):
    outcomes = [COVERS] * covering + [MISSES] * missing + [WARNED] * (100 - covering - missing)
    assert lines([case(outcomes, task)], f"| {task} | right")[0].endswith(f"| {verdict} |")


@pytest.mark.parametrize(("best", "worst", "verdict"), [(9, 4, "holds"), (8, 5, "fails")])
def test_the_goals_of_choosing_a_policy(best, worst, verdict):
    def candidate(truth, listed, episodes):
        outcomes = [COVERS._replace(in_best=seed < listed) for seed in range(10)]
        return Case(inventory.TASK, f"{truth}, {episodes}", truth, outcomes, episodes=episodes)

    candidates = [(1, 7), (2, best), (0, worst)]
    cases = [candidate(*each, episodes) for episodes in (500, 5000) for each in candidates]
    assert [line.split(" | ")[1:] for line in lines([case([COVERS]), *cases], "| `best`")] == [
        ["500", f"{best} of 10", f"{verdict} |"],
        ["5,000", f"{best} of 10", f"{verdict} |"],
        ["5,000", f"{10 - worst} of 10", f"{verdict} |"],
    ]


@pytest.mark.parametrize("task", decisions.TASKS.values(), ids=decisions.TASKS)
def test_a_task_has_its_stated_truth(task):
    returns = simulator.returns(task, task.target, 10 * task.episodes, seed=0)
    assert abs(returns.mean() - task.truth) < 3.5 * returns.std() / len(returns) ** 0.5


@pytest.mark.parametrize("task", decisions.TASKS.values(), ids=decisions.TASKS)
def test_a_log_has_whole_episodes_and_the_right_probabilities(task):
    log = simulator.log(task, seed=0)
    last = log.episode != log.episode.shift(-1)
    assert last.sum() == task.episodes
    assert log.terminated.equals(last & (not task.truncates))
    assert log.truncated.equals(last & task.truncates)
    assert ("next_obs_0" in log) == task.truncates
    if task.truncates:
        assert log.next_obs_0[~last].equals(log.obs_0.shift(-1)[~last].astype(log.obs_0.dtype))
    np.testing.assert_allclose(log.filter(like="pi_").sum(axis=1), 1)
    ratio = np.asarray(lj.read_transitions(log, target="pi", behaviour="mu").ratio)
    assert len(ratio) == len(log)
    assert abs(ratio.mean() - 1) < 4 * ratio.std() / len(ratio) ** 0.5


def test_the_inventorys_values_agree_with_its_simulator():
    tasks = [inventory.Inventory(level) for level in inventory.LEVELS]
    values = [inventory.value(task.target) for task in tasks]
    np.testing.assert_allclose(values, [216.84, 226.98, 230.22, 227.47, 225.38], atol=0.01)
    returns = simulator.returns(tasks[2], tasks[2].target, 10_000, seed=0)
    assert abs(returns.mean() - values[2]) < 3.5 * returns.std() / len(returns) ** 0.5


def test_each_candidate_gets_its_own_row_of_the_comparison(monkeypatch):
    def compare(log, *, targets, **options):
        rows = pd.DataFrame({"value": range(5), "low": -1, "high": 9}, index=list(targets))
        return SimpleNamespace(table=rows.assign(trusted=rows.value > 0)[::-1], best=["S = 20"])

    monkeypatch.setattr(lj, "compare", compare, raising=False)
    rows = table(inventory.cases(10, logs=1))
    assert rows.value.tolist() == [0, 1, 2, 3, 4]
    assert rows.warned.tolist() == [True, False, False, False, False]
    assert rows.in_best.tolist() == (rows.truth == rows.truth.max()).tolist()


def test_an_endless_interval_does_not_flatten_the_figure():
    endless = Outcome(0.2, -1e11, np.inf, True)
    (ax,) = ope.report([case([COVERS, endless, FAILED])]).figures["intervals"].axes
    np.testing.assert_allclose(ax.get_ylim(), [-0.66, 0.66])


def test_without_its_package_icu_sepsis_is_skipped_with_a_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "icu_sepsis", None)
    assert sepsis.cases(1) == []
    report = ope.report([case([COVERS, FAILED], switching.TASK), case([WARNED])])
    assert "pip install 'lstd-jax[icu]'" in report.summary
    assert len(report.figures["intervals"].axes) == 2
    assert "skipped" not in summary.summarise([case([WARNED], sepsis.TASK)])


@pytest.mark.slow
def test_icu_sepsis_has_its_known_values():
    if (model := sepsis.Model.installed()) is None:
        pytest.skip("needs the icu extra")
    policies = {"clinicians": model.clinicians, **model.targets()}
    expected = {"clinicians": 0.78184, "tilted": 0.79660, "optimal": 0.87514, "uniform": 0.78007}
    found = {name: model.value(policy) for name, policy in policies.items()}
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_quick_study_runs_every_task():
    report = ope.run(quick=True)
    rows, tasks = report.results, {switching.TASK, cart_pole.TASK, inventory.TASK, *decisions.TASKS}
    if sepsis.Model.installed() is not None:
        tasks.add(sepsis.TASK)
    assert set(rows.task) == tasks
    assert len(report.figures["intervals"].axes) == len(tasks)
    known = rows[rows.task.isin([switching.TASK, sepsis.TASK])]
    assert (known.warned != known.well_covered).all()
    assert known.covers[known.well_covered].mean() > 0.8
