# Each target sets up what it needs, in .venv. Set PYTHON to choose the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/emsl demo

# The tests of a file share their clusters, so each file stays in one process.
test: .venv/installed-test
	EMSL_TEST_CRDS=.venv/operator $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

# The Kubernetes operator is only unpacked, for the schemas that the manifests are checked against.
.venv/installed-test: .venv/installed
	$(INSTALL) --editable ".[test]"
	$(INSTALL) --no-deps --upgrade --target .venv/operator dask-kubernetes
	touch $@
