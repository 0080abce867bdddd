PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE := $(VENV)/.installed
READY := $(VENV)/.installed-dev

.PHONY: setup demo test lint docs

setup: $(READY)

# torch goes first and by its exact version, so that pip takes a build that is at hand.
$(BASE): pyproject.toml constraints.txt setup.py $(wildcard fedhpo/engines/native/kernel/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -c constraints.txt -e .
	$(BIN)/python -m compileall -q fedhpo
	touch $@

$(READY): $(BASE)
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

demo: $(BASE)
	$(BIN)/fedhpo tune configs/digits_sha.yaml

test: $(READY)
	$(BIN)/pytest -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(BASE)
	$(BIN)/python docs/make_config_reference.py
