# Each target sets up what it needs, in .venv. Set PYTHON to choose the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt $(PIP_OPTIONS)
# The tests of a file share their clusters, so each file stays in one process. Many tests wait for
# other processes, so three keep two cores busy.
PYTEST := -m pytest -n 3 --dist loadfile --no-loadscope-reorder
# The tests that need no torch, and no Slurm.
CORE := $(addprefix tests/test_,$(addsuffix .py,\
	checkpoints claims cli estimators evaluate graph io_features io_labels io_output kernels links store))
QUICK := $(addprefix tests/test_,$(addsuffix .py,\
	estimators io_features io_labels io_output kernels progress solvers store))

# Python must keep its bytecode, since the tests start a few hundred processes.
unexport PYTHONDONTWRITEBYTECODE
# Idle threads of OpenMP and OpenBLAS would spin on the cores that other tests need.
test quick lowest: export OMP_WAIT_POLICY := passive
test quick lowest: export OPENBLAS_THREAD_TIMEOUT := 4

.PHONY: demo test quick lowest lint docs site

demo: .venv/installed
	$(BIN)/emsl demo

test: .venv/installed-test
	EMSL_TEST_CRDS=.venv/operator EMSL_TEST_AXE=.venv/axe/node_modules/axe-core/axe.min.js \
		$(BIN)/python $(PYTEST) $(ARGS)

quick: .venv/installed-test
	$(BIN)/python $(PYTEST) $(QUICK) $(ARGS)

lowest: .venv/lowest/installed
	.venv/lowest/bin/python $(PYTEST) $(CORE) $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/python docs/site/commands.py
	$(MAKE) --no-print-directory site

# CI builds only this, so that a test can tell if the page of commands is out of date.
site: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . build/site
	@echo "Open build/site/docs/index.html"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-docs: .venv/installed
	$(INSTALL) --editable ".[docs]"
	touch $@

# The Kubernetes operator is only unpacked, for the schemas that the manifests are checked against.
# axe-core checks the page's accessibility. That test is skipped where there is no npm.
.venv/installed-test: .venv/installed
	$(INSTALL) --editable ".[test]"
	$(INSTALL) --no-deps --upgrade --target .venv/operator dask-kubernetes
	if command -v npm > /dev/null; then \
		npm install --silent --prefix .venv/axe --no-save --no-package-lock axe-core@4.14.1; fi
	touch $@ .venv/installed-docs

# Every "name>=version" of pyproject.toml becomes "name==version".
.venv/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -Eo '"[a-z][^" ]*>=[0-9.]+"' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/pins.txt \
		--editable ".[dashboard,s3,slurm]" "aiobotocore[boto3]" "moto[s3]" flask flask-cors \
		hypothesis playwright pytest pytest-timeout pytest-xdist
	touch $@
