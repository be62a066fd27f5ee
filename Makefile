PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo demo-live chart test test-nodes lint format bench

demo: $(INSTALLED)
	$(BIN)/pumice simulate -f examples/gpu-cluster
	$(BIN)/pumice explain -f examples/gpu-cluster

# ARGS go to `pumice run`.
demo-live: $(INSTALLED)
	@exec $(BIN)/python -m testbed.demo $(ARGS)

# After a change to src/pumice/install or to src/pumice/live/permissions.py.
chart: $(INSTALLED)
	rm -rf deploy/chart
	$(BIN)/python -m pumice.install.chart deploy/chart

# Tests go out one at a time, or one worker is left with a long row of live tests while the other has ended.
test: lint
	$(BIN)/pytest -q -n 2 --maxschedchunk 1

# Real kubelets and containers, in namespaces of their own. It needs root on Linux. ARGS go to pytest.
test-nodes: $(INSTALLED)
	@exec $(BIN)/python -m testbed.nodes $(BIN)/pytest -v -p no:cacheprovider -p no:hypothesispytest -m real_nodes tests/nodes $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# For example: make bench ARGS="basic gang --nodes 500 --pods 1000"
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.race $(ARGS)

# pip compiles no editable install, and with PYTHONDONTWRITEBYTECODE set nothing else would.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

# A half-made environment would pass for a whole one the next time.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pumice needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
