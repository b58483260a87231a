from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_notebooks_are_stored_without_outputs_and_share_their_first_cell():
    notebooks = [nbformat.read(path, as_version=4) for path in NOTEBOOKS]
    assert not any(cell.outputs for notebook in notebooks for cell in code(notebook))
    assert len({code(notebook)[0].source for notebook in notebooks}) == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    # As a reader runs it, without the tests' quick compilation.
    for name in ("JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS", "MPLBACKEND"):
        monkeypatch.delenv(name, raising=False)
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path)
    outputs = [output for cell in code(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
