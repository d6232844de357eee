# Each target sets up what it needs in .venv. It takes Python 3.11 and pip.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable
# pip compiles what it installs, but not an editable package.
BYTECODE := $(BIN)/python -m compileall -q bids_app

.PHONY: demo test install install-dev lint wheel generated lock

demo: install  ## Simulate a small cohort, and run both levels on it.
	rm -rf demo
	$(BIN)/morphoflow-simulate demo/bids --controls 8 --patients 8
	$(BIN)/morphoflow demo/bids demo/results participant
	$(BIN)/morphoflow demo/bids demo/results group
	@echo "Open demo/results/group.html. Each person has a page beside it, and the tables are in demo/results/group."

# BLAS's idle threads must sleep: by default they spin, and take the cores from the other test processes.
test: install-dev
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install-dev  ## Install from a wheel and from git outside the checkout, and run both levels.
	scripts/check_install.sh $(BIN)/python

generated: install  ## Rewrite the files that come from bids_app/options.py.
	$(BIN)/morphoflow --bids-exec-spec > descriptor.json
	$(BIN)/python scripts/write_options_page.py > docs/options.md

lock:  ## Pin every dependency again; needs uv.
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) .
	$(BYTECODE)
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) ".[ants,dask,dev]"
	$(BYTECODE)
	touch $@ .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv
