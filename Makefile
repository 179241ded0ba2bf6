PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test lint lowest bench

demo: .venv/installed
	$(BIN)/commoncurve demo

# Tests start many interpreters, each of which would compile the package where none may cache it.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# The demo and a slice of the tests, with each dependency at the oldest version that we allow.
lowest: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	$(LOWEST)/bin/commoncurve demo
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest \
		tests/data tests/formula tests/cli tests/present tests/test_regressor.py tests/test_storage.py

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
