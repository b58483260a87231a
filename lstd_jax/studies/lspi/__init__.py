"""LSPI on hand-placed, ELM and Nyström features, after Lagoudakis and Parr (2003)."""

import dataclasses

import pandas as pd
import xarray as xr

from lstd_jax.io.report import Report
from lstd_jax.studies.lspi import figures, tasks
from lstd_jax.studies.lspi.method import Results, on_chain, on_episodic
from lstd_jax.studies.lspi.summary import summarise
from lstd_jax.studies.reporting import status_names


def run(*, quick: bool = False) -> Report:
    """Run the study. The quick form has 3 seeds, the short chain and the pendulum."""
    chains, episodic, seeds = tasks.chains(), tasks.episodic(), 3 if quick else 20
    if quick:
        chains, episodic = [_only(chains[0], tasks.PAPERS)], [_only(episodic[0], tasks.ELM)]
    return report(
        Results(
            [(task, on_chain(task, seeds)) for task in chains],
            [(task, on_episodic(task, seeds)) for task in episodic],
        )
    )


def report(results: Results) -> Report:
    """The table, summary and figures of these results."""
    rows = [
        _rows(task.name, found.assign(wrong_states=found["wrong"].sum("state")))
        for task, found in results.chains
    ] + [_rows(task.name, found) for task, found in results.episodic]
    table = pd.concat(rows).convert_dtypes()
    drawn = {"chains": figures.chains(results), "steps": figures.steps(results)}
    return Report(table, summarise(results), drawn)


def _only(task: tasks.AnyTask, kind: str) -> tasks.AnyTask:
    return dataclasses.replace(task, features={kind: task.features[kind]})


def _rows(name: str, found: xr.Dataset) -> pd.DataFrame:
    rows = found.drop_dims(["state", "action"], errors="ignore").to_dataframe().reset_index()
    rows.insert(0, "task", name)
    return rows.assign(status=status_names(rows.pop("status")))
