import functools

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import lstd_jax as lj
from lstd_jax.ope.estimate import student_quantile
from tests.ope import plain
from tests.ope.plain import ACTIONS, STATES, TARGET, TablePolicy
from tests.ope.test_lstdq import ALL, CUBIC, LARGE_TABLE, POLICY, TABLE, fit

OK, LOW = lj.Status.OK, lj.Status.LOW_SUPPORT
# A behaviour that never takes the last action.
NARROW = np.tile([0.5, 0.5, 0], (STATES, 1))
# Each kind of features takes seconds to compile for.
DENSE_AND_TABLE = [
    pytest.param(CUBIC, id="dense"),
    pytest.param(TABLE, id="table", marks=pytest.mark.slow),
]


def all_three(data, features=CUBIC, gamma=0.9, target=POLICY):
    q = fit(features, data, target, gamma, 1e-9)
    return (
        lj.ope.direct(q, data),
        lj.ope.importance_sampling(data, gamma=gamma),
        lj.ope.doubly_robust(q, data),
    )


@pytest.mark.slow
@pytest.mark.parametrize("features", [CUBIC, TABLE], ids=["dense", "table"])
def test_direct_matches_its_formulas(features):
    data, encoded = plain.logged(0, limit=9), np.asarray(features(ALL))
    found = lj.ope.direct(fit(features, data, ridge=1e-9), data, starts=ALL).check()
    taken, following, matrix, weights = plain.lstdq(encoded, data, TARGET, 0.9, 1e-9)
    start = np.mean([np.kron(TARGET[s], encoded[s]) for s in range(STATES)], axis=0)
    omega = taken @ np.linalg.solve(matrix.T, start)
    errors = np.asarray(data.reward) - (taken - following) @ weights
    leverage = (
        np.full(len(data), len(weights) / len(data))
        if features is CUBIC
        else 1 / (taken @ taken.sum(0))
    )
    variance = sum((omega * errors)[rows].sum() ** 2 for rows in plain.episodes_of(data))
    variance += (errors @ errors) / (1 - leverage).sum() * (leverage @ omega**2)
    sums = np.array([omega[rows].sum() for rows in plain.episodes_of(data)])
    assert_allclose(found.value, start @ weights, rtol=1e-8)
    assert_allclose(found.standard_error, variance**0.5, rtol=1e-8)
    assert_allclose(found.effective_episodes, sums.sum() ** 2 / (sums @ sums), rtol=1e-8)
    assert_allclose(found.support, 1, rtol=1e-8)


def test_direct_is_the_mean_value_of_the_first_states():
    data = plain.logged(0, limit=9)
    q, first = fit(CUBIC, data), np.array([rows[0] for rows in plain.episodes_of(data)])
    assert_allclose(lj.ope.direct(q, data).check().value, q.value(data.state[first]).mean())


@pytest.mark.slow
def test_sampled_starts_add_their_variance():
    data = plain.logged(0, limit=9)
    q = fit(CUBIC, data, ridge=1e-9)
    starts = data.state[np.array([rows[0] for rows in plain.episodes_of(data)])]
    sampled, known = lj.ope.direct(q, data), lj.ope.direct(q, data, starts=starts)
    assert_allclose(sampled.value, q.value(starts).mean())
    extra = scipy.stats.sem(q.value(starts))
    assert_allclose(sampled.standard_error, np.hypot(known.standard_error, extra))


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_the_weighted_estimators_match_a_loop(gamma):
    # Cuts at three different times.
    parts = [plain.columns(seed, 330, limit=limit) for seed, limit in enumerate([4, 9, 99])]
    data = lj.Transitions(**{name: np.concatenate([x[name] for x in parts]) for name in parts[0]})
    found = lj.ope.importance_sampling(data, gamma=gamma)
    assert_allclose(found.value, plain.per_decision(data, gamma, data.reward), rtol=1e-10)

    episodes = plain.episodes_of(data)
    nudged = [
        plain.per_decision(data, gamma, data.reward, 1 + 1e-6 * x) for x in np.eye(len(episodes))
    ]
    influence, effective = (np.array(nudged) - found.value) / 1e-6, found.effective_episodes
    variance = influence @ influence * effective / (effective - 1)
    assert_allclose(found.standard_error, variance**0.5, rtol=1e-4)

    q = fit(CUBIC, plain.logged(7), gamma=gamma)
    onward = gamma * ~data.terminated * q.value(data.next_state)
    errors = data.reward + onward - q(data.state, data.action)
    start = q.value(data.state[np.array([rows[0] for rows in episodes])]).mean()
    expected = start + plain.per_decision(data, gamma, errors)
    assert_allclose(lj.ope.doubly_robust(q, data).value, expected, rtol=1e-10)


@pytest.mark.parametrize("folds", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_on_its_own_data_doubly_robust_refits_without_each_fold(folds):
    data = plain.logged(0, limit=9)
    if folds == 5:  # Two need 64 episodes.
        data = data[: plain.episodes_of(data)[63][0]]
    episodes, values = plain.episodes_of(data), np.zeros((3, len(data)))
    for fold in range(folds):
        mine = [x for i, x in enumerate(episodes) if (i + (i // folds).bit_count()) % folds == fold]
        own = np.isin(np.arange(len(data)), np.concatenate(mine))
        q = fit(CUBIC, data[np.flatnonzero(~own)])
        each = [q(data.state, data.action), q.value(data.state), q.value(data.next_state)]
        values = np.where(own, each, values)
    errors = data.reward + 0.9 * ~data.terminated * values[2] - values[0]
    expected = values[1, [x[0] for x in episodes]].mean() + plain.per_decision(data, 0.9, errors)
    assert_allclose(lj.ope.doubly_robust(fit(CUBIC, data), data).value, expected, rtol=1e-10)


def test_on_policy_importance_sampling_is_the_mean_return():
    data = plain.logged(0, target=plain.BEHAVIOUR)
    data = data[: np.flatnonzero(data.terminated)[-1] + 1]
    returns = [np.asarray(data.reward)[rows].sum() for rows in plain.episodes_of(data)]
    found = lj.ope.importance_sampling(data, gamma=1).check()
    assert_allclose([found.value, found.support], [np.mean(returns), 1])
    assert_allclose(found.effective_episodes, len(returns))
    expected = scipy.stats.t.interval(0.95, len(returns) - 1, found.value, scipy.stats.sem(returns))
    assert_allclose(found.interval, expected, rtol=1e-5)


def test_padding_and_the_scale_of_the_weights_change_nothing():
    columns = plain.columns(0, 700, limit=9)
    places = np.sort(np.random.default_rng(0).integers(701, size=300))
    holed = {name: np.insert(x.astype(float), places, np.nan) for name, x in columns.items()}
    holed |= {name: np.insert(columns[name], places, True) for name in ("terminated", "truncated")}
    holed["action"] = np.insert(columns["action"], places, -1)
    padded = lj.Transitions(**holed, weight=np.insert(np.full(700, 3.0), places, 0))
    expected = all_three(lj.Transitions(**columns))
    assert_allclose(jax.tree.leaves(all_three(padded)), jax.tree.leaves(expected), rtol=1e-7)


def test_an_episode_of_twice_the_weight_counts_twice():
    columns = plain.columns(0, 600, limit=9)
    head = np.flatnonzero(columns["terminated"])[30] + 1
    twice = lj.Transitions(**{name: np.append(x[:head], x) for name, x in columns.items()})
    heavy = lj.Transitions(**columns, weight=np.where(np.arange(600) < head, 2, 1))
    q = fit(CUBIC, plain.logged(7))

    def values(data):
        return [x.value for x in (*all_three(data)[:2], lj.ope.doubly_robust(q, data))]

    assert_allclose(values(heavy), values(twice))


@pytest.mark.parametrize("features", DENSE_AND_TABLE)
def test_an_action_that_is_never_taken_is_low_support(features):
    found = all_three(plain.logged(0, behaviour=NARROW), features)
    assert [each.status for each in found] == [LOW] * 3
    assert all(each.support < 0.6 and np.isfinite(each.value) for each in found)
    assert LOW.usable
    with pytest.raises(ValueError, match="LOW_SUPPORT: the data cannot support"):
        found[0].check()


@pytest.mark.slow
def test_a_table_notices_even_a_seldom_taken_action_that_the_data_avoid():
    target = np.tile([0.49, 0.48, 0.03], (STATES, 1))
    data = plain.logged(0, 4000, behaviour=NARROW)
    found = lj.ope.direct(fit(TABLE, data, TablePolicy(target), ridge=None), data)
    assert 0.8 < found.support < 0.95
    assert found.status == LOW


@pytest.mark.slow
def test_smooth_features_do_not_hide_that_the_target_leaves_the_data():
    # The behaviour takes action 1 at the high states only, and the target at the low ones.
    behaviour = np.repeat([[1, 0, 0], [0, 1, 0]], 3, axis=0)
    data, lines = plain.logged(0, behaviour=behaviour), lj.features.Polynomial((0, 5), 1)
    covered, opposite = (
        lj.ope.direct(fit(lines, data, TablePolicy(x), ridge=None), data)
        for x in (behaviour, behaviour[::-1])
    )
    assert (covered.status, opposite.status) == (OK, LOW)
    assert opposite.support < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("features", [TABLE, LARGE_TABLE], ids=["table", "large"])
def test_pairs_that_a_table_lacks_do_not_pull_the_estimate_to_zero(features):
    columns = plain.columns(0, behaviour=NARROW)
    base, raised = (
        lj.ope.direct(fit(features, data, gamma=0.9, ridge=None), data)
        for offset in (0, 1000)
        for data in [
            lj.Transitions(
                **columns
                | {"reward": columns["reward"] + offset * (1 - 0.9 * ~columns["terminated"])}
            )
        ]
    )
    assert_allclose(raised.value, base.value + 1000)
    assert_allclose(raised.standard_error, base.standard_error)


@pytest.mark.slow
def test_a_large_table_gives_what_a_small_one_does():
    data = plain.logged(0, limit=9)
    small, large = (lj.ope.direct(fit(x, data), data) for x in (TABLE, LARGE_TABLE))
    assert_allclose(jax.tree.leaves(large), jax.tree.leaves(small), rtol=1e-8)


@pytest.mark.slow
def test_one_long_stream_serves_the_direct_method_only():
    direct, *weighted = all_three(plain.logged(0, ending=0), TABLE, gamma=0.8)
    truth = plain.exact(0.8, ending=0)[plain.columns(0)["state"][0]]
    assert direct.status == OK
    assert abs(direct.value - truth) < 3 * direct.standard_error < 0.05 * truth
    assert [(each.status, each.interval[1]) for each in weighted] == [(LOW, np.inf)] * 2


def test_a_stream_that_never_ends_has_no_undiscounted_value():
    direct, sampled, _ = all_three(plain.logged(0, ending=0), gamma=1)
    assert (direct.status, sampled.status) == (LOW, LOW) or not lj.Status(direct.status).usable
    assert sampled.interval[1] == np.inf


def test_importance_sampling_says_when_episodes_are_cut_too_soon():
    found = lj.ope.importance_sampling(plain.logged(0, ending=0, limit=5), gamma=0.9)
    assert found.status == LOW
    assert_allclose(found.support, 1 - 0.9**5, rtol=0.1)
    assert found.interval[0] < plain.exact(0.9, ending=0).mean() < found.interval[1]


def test_ratios_that_were_left_out_are_refused():
    data = lj.Transitions(**plain.columns(0) | {"ratio": None})
    greedy = TablePolicy(np.eye(ACTIONS)[plain.REWARDS.argmax(1)])
    with pytest.raises(ValueError, match="every ratio in data is 1"):
        lj.ope.doubly_robust(fit(CUBIC, data, greedy), data)
    lj.ope.doubly_robust(fit(CUBIC, data, TablePolicy(plain.BEHAVIOUR)), data).check()


def test_ratios_that_were_left_out_are_refused_even_if_the_values_are_close():
    data = lj.Transitions(**plain.columns(0, target=plain.BEHAVIOUR))
    # Rewards that do not depend on the action leave only the actions themselves to tell by.
    noise = lj.Transitions(**plain.columns(0) | {"ratio": None, "reward": np.sin(np.arange(1000))})
    lj.ope.doubly_robust(fit(CUBIC, data, TablePolicy(plain.BEHAVIOUR.round(2))), data).check()
    for table in [np.tile([0.5, 0.3, 0.2], (STATES, 1)), np.tile(0.1 + 0.7 * np.eye(3), (2, 1))]:
        with pytest.raises(ValueError, match="every ratio in data is 1"):
            lj.ope.doubly_robust(fit(CUBIC, noise, TablePolicy(table)), noise)


@pytest.mark.slow
def test_a_target_that_is_drawn_from_may_be_the_behaviour():
    data, behaviour = plain.logged(0, target=plain.BEHAVIOUR), TablePolicy(plain.BEHAVIOUR)
    found = lj.ope.doubly_robust(fit(CUBIC, data, lambda key, x: behaviour(key, x)), data).check()
    assert found.interval[0] < plain.exact(0.9, plain.BEHAVIOUR).mean() < found.interval[1]


@pytest.mark.parametrize("spacing", [1, 2], ids=["packed", "padded"])
def test_shuffled_transitions_are_refused(spacing):
    rows = 1000 // spacing
    order = np.random.default_rng(0).permutation(rows).repeat(spacing)
    shuffled = {name: x[order] for name, x in plain.columns(0, rows).items()}
    data = lj.Transitions(**shuffled, weight=np.arange(1000) % spacing == 0)
    q = fit(CUBIC, data)
    for estimator in [
        functools.partial(lj.ope.direct, q),
        functools.partial(lj.ope.doubly_robust, q),
        functools.partial(lj.ope.importance_sampling, gamma=0.5),
    ]:
        with pytest.raises(ValueError, match="Put them in time order"):
            estimator(data)
        assert jax.jit(estimator)(data).status == lj.Status.INVALID
    lj.ope.direct(q, data, starts=[0.0]).check()


def test_other_data_do_not_make_up_for_what_the_fit_lacked():
    q = fit(CUBIC, plain.logged(0, behaviour=NARROW), ridge=1e-6)
    found = lj.ope.direct(q, plain.logged(1))
    assert (found.status, found.support < 0.1) == (LOW, True)
    lj.ope.direct(fit(CUBIC, plain.logged(0)), plain.logged(1)).check()


@pytest.mark.slow
def test_a_rare_action_is_covered_only_where_it_was_taken():
    # Action 1 pays |x|, and a line through what it paid beyond x = 1 says that it pays x.
    random = np.random.default_rng(0)
    state, chance, noise = random.normal(size=100_000), *random.random((2, 100_000))
    lines, found = lj.features.Polynomial((-3, 3), 1), []
    for action in [(state > 1) & (chance < 0.04), chance < 0.006]:
        data = lj.Transitions(
            state=state,
            action=action.astype(int),
            reward=action * abs(state) + 0.3 * (noise - 0.5),
            next_state=state,
            terminated=True,
        )
        q = lj.ope.lstdq(lines, data, TablePolicy(np.array([[0.0, 1]])), gamma=0.9, num_actions=2)
        found.append(lj.ope.direct(q, data))
    assert [each.status for each in found] == [LOW, OK]
    assert found[0].support < 0.3


def test_refusals():
    data = plain.logged(0)
    q = fit(CUBIC, data)
    for call, message in [
        (lambda: lj.ope.direct(data, q), "q must come from lj.ope.lstdq"),
        (lambda: lj.ope.direct(q, data, confidence=95), "confidence must lie in"),
        (lambda: lj.ope.direct(q, data, starts=np.zeros((4, 2))), "dimension 1"),
        (lambda: lj.ope.direct(q, data, starts=np.zeros((0, 1))), "at least one"),
        (lambda: lj.ope.importance_sampling(data[:0], gamma=0.9), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_quantiles_are_students():
    freedom = np.array([1.0, 2, 3, 10, 100, 1e6])
    ratio = np.asarray(jax.jit(student_quantile)(0.95, freedom)) / scipy.stats.t.ppf(0.975, freedom)
    assert (ratio > 0.9999).all()
    assert (ratio[2:] < 1.012).all()


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_intervals_cover_under_jit_and_vmap(gamma):
    logs = [plain.logged(seed, 1500) for seed in range(300)]
    batch = jax.tree.map(lambda *each: np.stack(each), *logs)
    found = jax.jit(jax.vmap(lambda data: all_three(data, TABLE, gamma)))(batch)
    truth = plain.exact(gamma).mean()
    for each, alone in zip(found, all_three(logs[0], TABLE, gamma), strict=True):
        first = [x[0] for x in jax.tree.leaves(each)]
        assert_allclose(first, jax.tree.leaves(alone), rtol=1e-7)
        assert (each.status == OK).mean() > 0.9
        assert 0.91 < ((each.interval[0] < truth) & (truth < each.interval[1])).mean() < 0.99
