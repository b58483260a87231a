PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The extras that the tests run with.
EXTRAS ?= dev

.PHONY: reproduce test test-slow test-all lint docs examples notebooks bench bench-peers bench-gpu api

reproduce: $(VENV)/.with-nothing
	$(BIN)/lstd-jax reproduce hopworld

test: $(VENV)/.with-$(EXTRAS)
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: $(VENV)/.with-$(EXTRAS)
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m slow

test-all: test test-slow

lint: $(VENV)/.with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.with-$(EXTRAS) $(VENV)/.with-docs
	$(BIN)/python docs/build.py
	$(BIN)/pytest -q tests/manual/test_site.py

examples: $(VENV)/.with-$(EXTRAS)
	$(BIN)/pytest -q -n 2 tests/manual/test_examples.py
	$(BIN)/pytest -q tests/manual/test_docstrings.py

notebooks: $(VENV)/.with-$(EXTRAS) $(VENV)/.with-docs
	$(BIN)/pytest -q -n 2 --durations 4 tests/manual/test_notebooks.py

bench: $(VENV)/.with-$(EXTRAS)
	$(BIN)/python experiments/benchmarks/run.py

# Each peer has a venv of its own. Once that is there, `make bench` measures it too.
bench-peers:
	$(PYTHON) -m venv .venv-mushroom
	.venv-mushroom/bin/python -m pip install --quiet "mushroom-rl==1.10.*"
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet "d3rlpy==2.8.*"
	$(PYTHON) -m venv .venv-sb3
	.venv-sb3/bin/python -m pip install --quiet "stable-baselines3==2.9.*"

# JAX and PyTorch each bring their own CUDA libraries, so each has a venv.
bench-gpu: $(VENV)/.with-dev,cuda .venv-torch/.ready
	$(BIN)/python experiments/benchmarks/gpu.py .venv-torch/bin/python

.venv-torch/.ready:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet torch numpy
	touch $@

api: $(VENV)/.with-nothing
	$(BIN)/python tests/public_api.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-nothing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
