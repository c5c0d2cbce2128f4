PYTHON ?= python3
VENV ?= .venv
# Which torch to install, for example TORCH=torch==2.13.0.
TORCH ?= torch

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

.PHONY: install demo test test-full lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("raygraph needs Python 3.11 or newer: set PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raygraph demo

test: install
	$(BIN)/pytest -m 'not slow'

test-full: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks
