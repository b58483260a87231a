import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import lstd_jax as lj
from lstd_jax.studies.ope import inventory

KEY = jax.random.key(0)


def bandit(actions=(0, 1, 2), rows=1000, seed=0):
    """The action whose place is the state pays 1 more, beside noise."""
    random = np.random.default_rng(seed)
    state, place = random.integers(3, size=(2, rows))
    reward = (state == place) + random.normal(size=rows)
    return pd.DataFrame({"state": state, "action": np.array(actions)[place], "reward": reward})


def improve(log, **options):
    return lj.improve(log, **{"gamma": 1, "ends": "every_row", **options})


def chosen(policy):
    return [policy(KEY, np.array([x])).item() for x in (0.0, 1.0, 2.0)]


@pytest.mark.parametrize("actions", [(0, 1, 2), (5, -1, 10), (0.5, 1.0, 2.5)])
def test_the_policy_takes_the_logs_own_actions(actions, tmp_path):
    better = improve(bandit(actions))
    assert better.trusted
    assert better.gain_interval[0] < 2 / 3 < better.gain_interval[1]
    better.write(tmp_path)
    assert chosen(lj.load(tmp_path / "policy.npz")) == list(actions)


def test_named_actions_stay_text(tmp_path):
    log = bandit(["=stop", "go", "wait"])
    better = improve(log)
    assert [better.actions[x] for x in chosen(better.policy)] == ["=stop", "go", "wait"]
    assert better.choices["logged"].tolist() == log["action"].tolist()
    better.write(tmp_path)
    assert set(pd.read_csv(tmp_path / "choices.csv")["chosen"]) == {"'=stop", "go", "wait"}


def test_it_is_judged_only_on_rows_that_it_did_not_learn_from():
    log = bandit()
    first = improve(log)
    assert first.choices["learned_from"].sum() == 500
    second = improve(
        log.assign(reward=log["reward"].where(first.choices["learned_from"], -log["reward"]))
    )
    np.testing.assert_array_equal(second.policy.q.weights, first.policy.q.weights)
    assert second.gain == pytest.approx(-first.gain)
    assert not second.trusted
    assert "the new one earns less" in second.summary


def test_noise_is_no_improvement():
    logs = [bandit(seed=seed) for seed in range(8)]
    logs = [x.assign(reward=x["reward"] - (x["state"] == x["action"])) for x in logs]
    assert sum(improve(log).trusted for log in logs) <= 1


def test_an_action_that_a_state_never_saw_is_not_chosen_there():
    log = bandit()
    log = log[(log["state"] != 0) | (log["action"] == 1)]
    # Elsewhere action 2 pays far more, and here all that is known is a loss.
    log = log.assign(reward=log["reward"] + 10 * (log["action"] == 2) - 5 * (log["state"] == 0))
    assert chosen(improve(log).policy) == [1, 2, 2]


def test_a_stream_is_split_in_time_and_delayed_rewards_count():
    env = lj.envs.ChainWalk(4)
    data = lj.rollout(KEY, lj.envs.WithStarts.uniform(env, max_steps=8000), steps=8000)
    better, states = lj.improve(data, gamma=0.9), env.all_states()
    assert better.choices["learned_from"].tolist() == [False] * 4000 + [True] * 4000
    assert better.policy.q(states).argmax(1).tolist() == [1, 1, 0, 0]
    gains = env.true_value(states, 0.9, better.policy) - env.true_value(states, 0.9)
    assert better.gain_interval[0] < gains[int(data.state[0, 0]) - 1] < better.gain_interval[1]


def test_a_state_that_is_reached_late_does_not_seem_to_end_the_episode():
    # Over ten steps, investing earns −2 + 9·2, and never investing 10.
    action = np.random.default_rng(0).integers(2, size=(300, 10))
    after = np.maximum.accumulate(action, axis=1)
    state = np.pad(after[:, :-1], [(0, 0), (1, 0)])
    log = {"state": state, "action": action, "next_state": after, "episode": np.arange(3000) // 10}
    log["reward"] = np.where(state, 2, 1 - 3 * action)
    log = {name: x.ravel() for name, x in log.items()}
    better = lj.improve(log, gamma=1, horizon=10, ends="truncated")
    assert better.policy(KEY, [0.0]) == 1
    assert better.gain > 0


def test_a_distant_reward_counts_though_most_episodes_end_at_once():
    quits = [(0, 0, 1, True)] * 19
    walk = [(step, 1, 10 * (step == 39), step == 39) for step in range(40)]
    log = pd.DataFrame((quits + walk) * 100, columns=["state", "action", "reward", "terminated"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert lj.improve(log, gamma=1).policy(KEY, [0.0]) == 1


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (bandit().drop(columns="action"), "improve needs the logged action"),
        (bandit().assign(action=np.linspace(0, 1, 1000)), "has 1,000 in 1,000 rows. Round"),
        (bandit((1, 1, 1)), "has 1 in"),
        (bandit(rows=10), "at least 20"),
    ],
)
def test_logs_that_it_cannot_learn_from_are_refused(log, message):
    with pytest.raises(ValueError, match=message):
        improve(log)


@pytest.mark.slow
def test_the_inventory_improves():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [lj.improve(inventory.log(500, x), gamma=0.95, behaviour="mu") for x in range(3)]
    assert np.median([inventory.value(jax.vmap(x.policy.probabilities)) for x in found]) > 210
