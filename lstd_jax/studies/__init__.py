"""The papers' experiments and ours. They gather data and fit through the public API alone.

Each study is a module or package with `run(*, quick=False) -> Report`.
"""
