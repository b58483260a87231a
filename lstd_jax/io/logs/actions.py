"""A log's actions, and their probabilities under the target policy and the logged one."""

import itertools
import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

from lstd_jax.io.logs.cells import TRUTH
from lstd_jax.io.logs.episodes import Fields
from lstd_jax.io.logs.names import Roles, kind, option
from lstd_jax.io.logs.table import Column, Remarks, listed
from lstd_jax.ope.choices import ROUNDING

_MOST_ROUNDING, _SELDOM = 0.1, 1e-3


def with_ratios(fields: Fields, roles: Roles, texts: dict[str, list[str]], remarks: Remarks) -> Any:
    """The fields after checks, the actions' names, and the action of each column of each target.

    A column of chosen actions becomes probabilities. With a behaviour, the fields gain a `ratio`.
    """

    def refuse(role: str, values: np.ndarray, wrong: np.ndarray, fault: str) -> None:
        for row, value in zip(fields["row"][wrong], values[wrong], strict=True):
            place = f"in row {row} (counting from 0), {listed(roles[role])}"
            raise ValueError(f"{place} {fault.format(f'{value:.4g}')}")

    names, labels = texts.get("action", []), dict[str, Any]()
    if "action" in roles:
        fields["action"], names = _numbered(fields["action"], roles["action"], names)
    if roles.keys() >= {"ratio", "behaviour"}:
        raise ValueError("give either the behaviour's probability or the ratio, and not both")
    if "ratio" in roles:
        refuse("ratio", fields["ratio"], fields["ratio"] < 0, "is {}, below 0")
    if (chance := fields.get("behaviour")) is not None:
        fault = "is {}. It must be a probability; if it is a logarithm, take its exponential"
        refuse("behaviour", chance, chance < 0, fault)
        fault = "is {}, but the logged action was taken, so its probability must be above 0"
        refuse("behaviour", chance, chance == 0, fault)
        if "action" in fields and fields["action"].dtype.kind == "i":  # A density may be above 1.
            refuse("behaviour", chance, chance > 1 + 1e-6, "is {}, above 1")

    for role in [role for role in roles if kind(role) == "target"]:
        titles, target = [column.name for column in roles[role]], fields[role]
        action = logged_actions(fields, owner := f"the target in {listed(titles)}")
        if action.dtype.kind == "f" and action.size == target.size:
            labels[role] = None
            continue
        if target.shape[1] == 1:
            fault = "is {}. A target needs a probability for each action, or the action it chooses"
            refuse(role, target[:, 0], target[:, 0] % 1 != 0, f"{fault}; or give {option('ratio')}")
            chosen, own = target[:, 0].astype(int), texts.get(role, [])
            if bool(own) != bool(names) or not set(own) <= set(names):
                logged = listed(names) or "numbers"
                theirs = listed([x for x in own if x not in names]) or "numbers"
                raise ValueError(f"{owner} chooses {theirs}, but the log's actions are {logged}")
            chosen = np.array([names.index(x) for x in own])[chosen] if own else chosen
            labels[role] = np.union1d(action, chosen)
            target = 1.0 * (chosen[:, None] == labels[role])
        else:
            least, total = target.min(1), target.sum(1)
            refuse(role, least, least < 0, "has the negative probability {}")
            in_hundredths = np.allclose(target, target.round(2), rtol=0, atol=1e-7)
            rounding = np.clip(in_hundredths * 0.005 * target.shape[1], ROUNDING, _MOST_ROUNDING)
            refuse(role, total, abs(total - 1) > rounding, "sums to {}, not to 1")
            labels[role], names = _labels(titles, target.shape[1], names, "action" in texts)
            amounts = [re.findall(r"\d+(?:\.\d+)?$", title) for title in titles]
            if action.dtype.kind == "f" and all(amounts) and "." in str(amounts):
                labels[role] = np.array(amounts, action.dtype)[:, 0]
            pairs = zip(labels[role], titles[:12], strict=False)
            matches = ", ".join(f"{called(x, names)} with {listed([y])}" for x, y in pairs)
            remarks.notes += [f"Actions were matched: {matches}."] * (len(titles) > 1)
        choice = places(fields, labels[role], names, target, owner, remarks)
        fields[role] = target / target.sum(1, keepdims=True)
        if chance is not None and role == "target":
            fields["ratio"] = fields[role][np.arange(len(choice)), choice] / chance
    return fields, names, labels


def _labels(titles: list[str], width: int, names: list[str], is_text: bool) -> Any:
    """The action of each column of probabilities, and the names with any that only they have."""
    labels = _numbers_in(titles, width)
    if names and (matched := _matched(titles, names)):
        names = names + [name for name in matched if name not in names]
        return np.array([names.index(name) for name in matched]), names
    if is_text or (names and len(titles) > 1 and labels is None):
        fault = f"the actions are {listed(names)}, so the target needs a column named after each"
        raise ValueError(f"{fault}, such as {listed(['pi_' + names[0]])}, and not {listed(titles)}")
    return np.arange(width) if labels is None else labels, names


def places(
    fields: Fields, labels: np.ndarray, names: list[str], target: Any, owner: str, remarks: Remarks
) -> np.ndarray:
    """Which of the `target`'s columns each logged action is, given the columns' `labels`."""
    action = logged_actions(fields, owner)
    if action.dtype.kind not in ("i", labels.dtype.kind) or action.ndim > 1:
        raise ValueError(f"{owner} has numbered actions, so each logged one must be a whole number")
    seen, top = np.sort(pd.unique(action)), labels[target.any(0)].max()
    own, logged = (f"numbered from {x.min()} to {x.max()}" for x in (labels, seen))
    known = f"{owner} has {len(labels)} actions, {own}, and the log's are {logged}"
    is_from_1 = seen[0] == 1 and np.isin(seen - 1, labels).all()
    remedy = "Number them alike" + ": if the log counts from 1, subtract 1" * bool(is_from_1)
    if len(unknown := np.setdiff1d(seen, labels)):
        row = fields["row"][np.argmax(action == unknown[0])]
        raise ValueError(f"{known}: row {row} (counting from 0) has action {unknown[0]}. {remedy}")
    if top > max(seen[-1], len(names) - 1):
        raise ValueError(f"{known}. The target takes action {top}, of which this log says nothing")
    if is_from_1 and not names:
        remarks.warnings.append(f"Actions were matched by number, but {known}. {remedy}.")
    for untried in np.setdiff1d(labels[target.mean(0) > _SELDOM], seen)[:1]:
        fault = f"The target takes action {called(untried, names)}, and the log never does"
        remarks.warnings.append(f"{fault}. Nothing in the log says what that action earns.")
    order = np.argsort(labels)
    return order[np.searchsorted(labels[order], action)]


def logged_actions(fields: Fields, owner: str) -> np.ndarray:
    """The actions, which the target that is called `owner` cannot do without."""
    if "action" not in fields:
        raise ValueError(f"{owner} needs the logged action; name it with {option('action')}")
    return fields["action"]


def called(action: Any, names: Sequence[str]) -> str:
    """An action's name in quotes, or else its number."""
    return listed([names[action]]) if names and 0 <= action < len(names) else str(action)


def _numbered(values: np.ndarray, columns: Sequence[Column], names: list[str]) -> tuple[Any, Any]:
    """Whole numbers and one-hot vectors are discrete actions, and anything else continuous."""
    titles, width = [column.name for column in columns], values.shape[1]
    if width > 1 and (values == values.astype(bool)).all() and (values.sum(1) == 1).all():
        if (labels := _numbers_in(titles, width)) is None and len(titles) == width:
            stem = re.sub(r"[^\W_]+$", "", commonprefix(titles))  # noqa: RUF071
            names = [title.removeprefix(stem) for title in titles]
        labels = np.arange(width) if labels is None else labels
        return labels[values.argmax(1)].astype(np.int32), names
    if width > 1 or (len(columns[0].shape) > 1 and values.dtype.kind == "f"):
        return values, names
    with np.errstate(invalid="ignore"):
        whole = values[:, 0].astype(np.int32)
    return whole if (whole == values[:, 0]).all() else values[:, 0], names


def _matched(titles: Sequence[str], names: Sequence[str]) -> list[str]:
    """The action that each column is named after, between what all their names have in common."""
    own, known = ([re.sub(r"[\s_.]|-\b", "", x).lower() for x in each] for each in (titles, names))
    before, after = (len(commonprefix([x[::i] for x in own])) for i in (1, -1))  # noqa: RUF071
    for start, cut in itertools.product(range(before + 1), range(after + 1)):
        stems = [x[start : len(x) - cut] for x in own]
        if set(known) <= set(stems) and len(set(known)) == len(known):
            return [names[known.index(stem)] if stem in known else stem for stem in stems]
    return []


def _numbers_in(titles: Sequence[str], width: int) -> np.ndarray | None:
    """The last whole number that tells the columns' names apart, or else their yes and no."""
    numbers = (re.findall(r"(?:(?<=[_ (\[])-)?\d+(?:\.\d+)?", name)[::-1] for name in titles)
    for texts in zip(*numbers, strict=False):
        labels = np.array(texts, float)
        if len(set(labels)) == width and labels.max() < 2**31 and not (labels % 1).any():
            return labels.astype(int)
    truths = [TRUTH.get(re.findall(r"[^\W_]+|^", name.lower())[-1]) for name in titles]
    return np.array(truths, int) if truths in ([True, False], [False, True]) else None
