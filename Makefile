# h5py and clevercsv have no wheels for later versions of Python yet.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_OPTIONS)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --dist worksteal

.PHONY: demo test test-all lint benchmarks

demo: .venv/installed
	mkdir -p build
	$(BIN)/sklar fit examples/penguins.csv --model build/penguins.json --report build/penguins.html
	$(BIN)/sklar sample build/penguins.json -n 5 --seed 0

test: .venv/installed-test
	$(PYTEST) -m "not slow"

test-all: .venv/installed-test
	$(PYTEST)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-peers
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml .python-version
	@$(PYTHON) -c "" 2>/dev/null || { echo "$(PYTHON) was not found. Install it (uv python install $(PYTHON_VERSION), or python.org/downloads), or pass PYTHON=/path/to/python."; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable ".[all]" --group $*
	touch $@
