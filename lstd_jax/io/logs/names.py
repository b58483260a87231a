"""Which column is which."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lstd_jax.io.logs import table as limits
from lstd_jax.io.logs.table import Column, listed, shown, within_limit

# Names without case or punctuation. Those after a bar count only if none before it is there.
_USUAL = {
    "reward": "reward rewards rew rews | r rt rewardt nextreward",
    "terminated": "terminated terminal terminals termination terminations absorbing isterminal"
    " isterminated terminateds | term nextterminated",
    "truncated": "truncated truncation truncations timeout timeouts istruncated truncateds |"
    " trunc timelimittruncated infotimelimittruncated infostimelimittruncated nexttruncated",
    "done": "done dones isdone | nextdone",
    "last": "last islast episodeend episodeends episodeterminals",
    "start": "episodestart episodestarts isfirst | first start",
    "episode": "episode episodes episodeid episodeids episodeindex episodeidx episodenumber"
    " episodenum episodeno | ep epid epsid trajectory trajectoryid traj trajid trial game"
    " | sessionid stayid icustayid | id",
    "step": "step steps timestep timesteps stepid stepindex stepidx stepnumber stepcount"
    " episodestep frameindex | t | time",
    "lane": "env envid envindex envidx worker workerid | agent agentid agentindex | run runid"
    " | seed",
    "person": "userid | patientid | subjectid | participantid | personid | customerid | clientid"
    " | studentid | memberid | user | patient | subject | participant | person | customer",
    "action": "action actions act acts acs | a",
    "state": "state states obs observation observations currentstate | s st",
}
_TIERS = {role: [tier.split() for tier in names.split("|")] for role, names in _USUAL.items()}
_STATE_STEM = f"(?:{'|'.join(sorted(re.findall('[a-z]+', _USUAL['state']), key=len)[::-1])})"
_VECTORS = ("state", "next_state", "action", "target")
_NEVER_STATE = re.compile(
    r"unnamed\d*|index|idx|row|rownumber|no|nr|level\d|indexlevel\d|timestamp|date|datetime"
    r"|globalstep|totalsteps?|gamma|discounts?|masks?|notdones?|epsilon|notes?|comments?|infos?"
    r"|steptype|file|propensity|pscore"
    r"|(episode|total|cum|cumulative)?(returns?|rewards?)|values?|logp|logprobs?|actionprobs?"
)
_NEXT = re.compile(r"next|^new|(prime|new|after|tp1)(?=\d*$)|(?<=^s)p(?=\d*$)|^n(?=s\d*$)")
_LIKE_STATE = re.compile(r".*(state|obs|successor).*|(n?s|next)\d*")
_CONTAINER = re.compile(r"^(steps|_meta|experience)[/.]")  # of RLDS, Tianshou and flashbax
_MEMBER = re.compile(rf"{_STATE_STEM}[/.](?!next\b)")

ROLES = [role for role in _USUAL if role != "person"]
ROLES += ["next_state", "continues", "valid", "weight", "ratio", "target", "behaviour"]
END_FLAGS = ("terminated", "truncated", "done", "last")
MARKS = (*END_FLAGS, "continues", "start", "episode", "step", "lane", "gap")

Roles = dict[str, list[Column]]
Keys = Mapping[Column, str]


@functools.lru_cache(2**14)
def key(name: object) -> str:
    """A name without its case, spaces, punctuation and unit. A prime reads as "next"."""
    text = unicodedata.normalize("NFKC", _CONTAINER.sub("", str(name)[:200])).casefold().strip()
    text = re.sub(r"(?<=\S)\s+[(\[][^\d()\[\]][^()\[\]]*[)\]]$", "", text)
    text = re.sub(r"^(['’])(.*)\1$", r"\2", text)
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\w)['’′]|t\+1", "next", text))


def kind(role: str) -> str:
    """A role without its number. There may be several targets: `target 1`, `target 2`, …"""
    return "target" if role.startswith("target ") else role


def reward_test(given: Mapping[str, Any]) -> Callable[[str], bool]:
    """Whether a name is that of the reward."""
    names = given.get("reward") or _USUAL["reward"].split()
    names = [names] if isinstance(names, str | int) else names
    keys = {key(name) for name in names} - {""}
    return lambda name: name.strip() in names or key(name) in keys


def assign(columns: Sequence[Column], given: Mapping[str, Any]) -> tuple[Roles, bool]:
    """The columns of each role, and whether the state is merely what was left over."""
    keys = {column: key(column.name) for column in columns}
    roles = {role: _named(role, names, keys) for role, names in given.items()}

    def free() -> dict[Column, str]:
        taken = {column for chosen in roles.values() for column in chosen}
        return {column: name for column, name in keys.items() if column not in taken}

    successors = _successors(keys)
    for role in _USUAL:
        if role not in roles:
            # A file may keep one number, such as its seed or its count of episodes.
            usable = {c: k for c, k in free().items() if c.shape and c not in successors}
            roles[role] = _usual(role, usable)
            if role in ("terminated", "truncated", "done"):
                # Beside `next/done`, as in TorchRL, `done` is about the state the row starts in.
                later = [c for c in free() if successors.get(c) in map(keys.get, roles[role])]
                roles[role] = later or roles[role]
    if not roles["reward"]:
        remedy = f"it needs a header near its top, and {option('reward')} if the name is unusual"
        raise ValueError(f"the log has no reward among its columns {listed(columns)}; {remedy}")
    if guessed := not roles["state"]:
        beside = [c for c in free() if c.shape[:1] == roles["reward"][0].shape[:1]]
        roles["state"] = [c for c in beside if c not in successors and may_be_state(c.name)]
    if not roles["state"]:
        raise ValueError(f"the log has no state among {listed(columns)}; use {option('state')}")
    for role, chosen in roles.items():
        if len(chosen) > (len({c.name for c in chosen}) if kind(role) in _VECTORS else 1):
            raise ValueError(f"the {role} is in more than one column among {listed(chosen)}")
    if "next_state" not in roles:
        candidates = {column: successors[column] for column in free() if column in successors}
        roles["next_state"] = _following([keys[c] for c in roles["state"]], candidates)
    return {role: chosen for role, chosen in roles.items() if chosen}, guessed


def may_be_state(name: str) -> bool:
    """Whether a column of no known role could be a state variable, and is not mere bookkeeping."""
    return not (re.match(r"[# ]*$|(infos?|metadata)/", name) or _NEVER_STATE.fullmatch(key(name)))


def resembles_state(name: str) -> bool:
    """Whether a column is named like a state of some kind, such as `prev_obs` or `s1`."""
    return may_be_state(name) and bool(_LIKE_STATE.fullmatch(key(name)))


def is_usual(role: str, name: str) -> bool:
    """Whether a column has one of a role's usual names. A bare `id` may be of anything."""
    return key(name) != "id" and any(key(name) in tier for tier in _TIERS[role])


def option(name: str, value: str = "") -> str:
    """How a user gives an option."""
    return f"--{name.replace('_', '-')}{value and ' ' + value} ({name}= in Python)"


def check_sizes(roles: Roles) -> None:
    """Refuse columns that are too large, before any is unpacked."""
    (reward,), used = roles["reward"], [column for each in roles.values() for column in each]
    within_limit(math.prod(reward.shape[:2]), limits.MAX_ROWS, "rows")
    within_limit(sum(column.numbers for column in used), limits.MAX_NUMBERS, "numbers")
    leading = 2 if reward.shape[1:] or reward.lists else 1
    dimensions = sum(math.prod(column.shape[leading:]) for column in roles["state"])
    within_limit(dimensions, limits.MAX_DIMENSIONS, "dimensions in its state")


def _named(role: str, names: Any, keys: Keys) -> list[Column]:
    chosen = []
    for name in [] if names is False else [names] if isinstance(names, str | int) else names:
        found = [column for column in keys if column.name == str(name)]
        if stem := key(name):
            found = found or [column for column in keys if keys[column] == stem]
            if not found and kind(role) in _VECTORS:
                found = _components([stem], keys, shortest=2 if kind(role) == "target" else 3)
        if not found:
            raise ValueError(f"{role} names {shown(name)}, but the log has only {listed([*keys])}")
        chosen += found
    return chosen


def _usual(role: str, keys: Keys) -> list[Column]:
    for stems in _TIERS[role]:
        found = [column for column in keys if keys[column] in stems]
        if len(found := found[:1] if role == "person" else found) > 1:
            raise ValueError(f"the {role} could be any of {listed(found)}; use {option(role)}")
        if found := found or (_components(stems, keys) if role in _VECTORS else []):
            return found
    return []


def _components(stems: Sequence[str], keys: Keys, shortest: int = 3) -> list[Column]:
    """A vector's columns: `obs_0`, `obs_1`, … in numeric order, or else `obs_x`, `obs/goal`, …"""
    pattern = re.compile(rf"({'|'.join(map(re.escape, stems))})(\d+)")
    numbered = {column: match for column in keys if (match := pattern.fullmatch(keys[column]))}
    if len({match[1] for match in numbered.values()}) > 1:
        raise ValueError(f"{listed([*numbered])} form more than one vector; name the one to use")

    def is_part(column: Column) -> bool:
        words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", _CONTAINER.sub("", column.name.strip()))
        heads = {key("".join(words[:end])) for end in range(1, min(len(words), 4))}
        return any(len(stem) >= shortest and stem in heads for stem in stems)

    ordered = sorted(numbered, key=lambda column: int(numbered[column][2]))
    parts = list(filter(is_part, keys))
    # All the members of a dict belong to it, also if some of its keys are numbers.
    is_dict = any(re.search("[/.]", c.name) for c in parts if c not in numbered)
    return ordered if ordered and not is_dict else parts


def _successors(keys: Keys) -> dict[Column, str]:
    """The columns that hold the next value of something, with the key of that something."""
    present, found = set(keys.values()), {}
    for column, name in keys.items():
        base = _NEXT.sub("", name, count=1)
        stem = name.removesuffix("2")
        if re.fullmatch(_STATE_STEM, stem) and stem in present and f"{stem}1" not in present:
            base = stem  # s and s2, obs and obs2
        is_state = re.fullmatch(rf"{_STATE_STEM}\d*", base) or base.startswith(("state", "obs"))
        is_member = _MEMBER.match(_CONTAINER.sub("", column.name))  # such as obs/next_goal
        if base and base != name and (base in present or is_state) and not is_member:
            found[column] = base
    return found


def _following(state: Sequence[str], candidates: Keys) -> list[Column]:
    """The next state's columns, in the order of the state's."""
    part = functools.partial(re.sub, f"^{_STATE_STEM}", "")
    for form in (str, part):
        bases = [(column, form(base)) for column, base in candidates.items()]
        matches = [[c for c, base in bases if base == name] for name in map(form, state)]
        if all(len(match) == 1 for match in matches):
            return [match[0] for match in matches]
    whole = [column for column, base in candidates.items() if not part(base)]
    if len(whole) == 1 and not any(matches):
        return whole
    if stray := [c for match in matches for c in match] or _usual("state", candidates):
        remedy = f"name them with {option('state')} and {option('next_state')}"
        raise ValueError(f"{listed(stray)} look like a next state, but do not match; {remedy}")
    return []
