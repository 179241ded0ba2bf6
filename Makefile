PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
FIRST_FITS := import commoncurve as cc; s = cc.simulate("paper", n=200, p=20, sites=2); \
	[cc.fit(s.formula, s.data, **s.options, method=m) for m in ("pooled", "projected")]

# Tests start many interpreters, and each would otherwise compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lowest bench docs

demo: .venv/installed
	$(BIN)/commoncurve demo

test: .venv/compiled
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# The demo and a slice of the tests, with each dependency at the oldest version that we allow.
lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	$(LOWEST)/bin/commoncurve demo
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest \
		tests/data tests/model tests/cli tests/report tests/test_regressor.py tests/test_storage.py

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# Refresh the results of the manual's examples. DATA is the folder of the case studies' files.
docs: .venv/installed-dev
	$(BIN)/python -m scripts.examples $(if $(DATA),--data $(DATA))
	$(BIN)/python -m scripts.tables docs/features.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

# uv is many times as fast as pip here, and compiles none of the modules that are never imported.
.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@ .venv/installed

# Compile the tests' imports and Numba's loops once, or both workers would at the same time.
# Whatever fails here, the tests will report.
.venv/compiled: .venv/installed-dev
	-$(BIN)/python -m pytest --collect-only > /dev/null
	-$(BIN)/python -c '$(FIRST_FITS)'
	touch $@
