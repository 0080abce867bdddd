PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE := $(VENV)/.installed
READY := $(VENV)/.installed-dev
DOCS := $(VENV)/.installed-docs
# pip would compile on one core, and the libraries' own tests too. Some ship files that do not compile.
INSTALL := $(BIN)/pip install -q --no-compile
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ fedhpo $(VENV)/lib || true

.PHONY: setup demo test lint docs

setup: $(READY)

# torch goes first and by its exact version, so that pip takes a build that is at hand.
$(BASE): pyproject.toml constraints.txt setup.py $(wildcard fedhpo/engines/native/kernel/*)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch==2.13.0
	$(INSTALL) -c constraints.txt -e .
	$(COMPILE)
	touch $@

$(READY): $(BASE)
	$(INSTALL) -c constraints.txt -e ".[dev]"
	$(COMPILE)
	touch $@

$(DOCS): $(BASE)
	$(INSTALL) -c constraints.txt -e ".[docs]"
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

docs: $(DOCS)
	$(BIN)/python docs/make_config_reference.py
	$(BIN)/mkdocs build --strict
