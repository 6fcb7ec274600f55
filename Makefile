# Each target sets up what it needs, in .venv. Set PYTHON to choose the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The tests of a file share their clusters, so each file stays in one process.
PYTEST := -m pytest -n 2 --dist loadfile
# What needs no extra, no server and no browser.
CORE := $(addprefix tests/test_,$(addsuffix .py,\
	checkpoints claims cli estimators evaluate graph io_features io_labels io_output kernels links store))
QUICK := $(addprefix tests/test_,$(addsuffix .py,\
	estimators io_features io_labels io_output kernels progress solvers store))

.PHONY: demo test quick lowest lint

demo: .venv/installed
	$(BIN)/emsl demo

test: .venv/installed-test
	EMSL_TEST_CRDS=.venv/operator $(BIN)/python $(PYTEST) $(ARGS)

quick: .venv/installed-test
	$(BIN)/python $(PYTEST) $(QUICK) $(ARGS)

lowest: .venv/lowest/installed
	.venv/lowest/bin/python $(PYTEST) $(CORE) $(ARGS)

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

# Every "name>=version" of pyproject.toml becomes "name==version".
.venv/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -Eo '"[a-z][^" ]*>=[0-9.]+"' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/pins.txt \
		--editable ".[dashboard,s3,slurm]" "aiobotocore[boto3]" "moto[s3]" flask flask-cors \
		hypothesis pytest pytest-timeout pytest-xdist
	touch $@
