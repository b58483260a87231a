"""The papers' experiments and ours, written on the public API.

Each study is a module or package with `run(*, quick=False) -> Report`.
"""
