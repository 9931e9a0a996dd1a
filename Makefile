PYTHON ?= python3
VENV ?= .venv
OUT ?= hepsom-run
BIN := $(VENV)/bin

.PHONY: quickstart test test-all lint install

quickstart: install
	$(BIN)/hepsom run quick --out $(OUT)

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2

# The rest skip, with a reason, where SLURM, MadGraph or Delphes is absent.
test-all: test
	$(BIN)/pytest -n 2 --dist loadgroup -rs -m "slow or slurm or external"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "hepsom needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Wheels only: building Pythia or FastJet from source takes far too long to start unasked.
$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --only-binary :all: --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --prefer-binary --only-binary pythia8mc,fastjet --editable '.[test,lint]'
	touch $@ $(VENV)/.installed
