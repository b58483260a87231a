import pytest

from lstd_jax.sweeps.program import Program


@pytest.fixture
def computed(monkeypatch):
    """Gains (program, seeds, *grid values) for each chunk that is computed."""
    chunks, compute = [], Program.__call__

    def noting(program, *axes):
        chunks.append((program, *axes))
        return compute(program, *axes)

    monkeypatch.setattr(Program, "__call__", noting)
    return chunks
