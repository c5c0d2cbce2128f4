PYTHON ?= python3
VENV ?= .venv
# Which torch to install, for example TORCH=torch==2.13.0.
TORCH ?= torch

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
SPARSE := $(VENV)/sparse
LIGHTNING := $(VENV)/lightning

# The tests start many Python processes, several of them at a time. None should compile the source
# again, or keep a core busy while it waits.
unexport PYTHONDONTWRITEBYTECODE
test test-full: export OMP_WAIT_POLICY = passive

.PHONY: install demo test test-full test-sparse test-lightning lint benchmark dist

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
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadgroup

test-full: $(SPARSE)/installed $(LIGHTNING)/installed
	$(BIN)/pytest
	$(MAKE) test-sparse test-lightning

# Lightning comes as two packages, and the other tests use pytorch_lightning.
test-lightning: $(LIGHTNING)/installed
	PYTHONPATH=$(abspath $(LIGHTNING)) $(BIN)/pytest -m lightning

$(LIGHTNING)/installed: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(LIGHTNING) 'lightning<2.7'
	touch $@

# Off the path of every other test, which thereby shows that nothing needs these packages.
test-sparse: $(SPARSE)/installed
	PYTHONPATH=$(SPARSE) $(BIN)/pytest -m adjacency --torch-sparse

# They compile for many minutes, once for each torch: pip's cache alone does not tell those apart.
$(SPARSE)/installed: $(INSTALLED)
	$(BIN)/pip install --quiet ninja wheel
	rm -rf $(SPARSE)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --target $(SPARSE) \
		--cache-dir "$$($(BIN)/pip cache dir)/torch-$$($(BIN)/python -c 'import torch; print(torch.__version__)')" \
		--no-deps torch_scatter torch_sparse
	$(BIN)/pip install --quiet scipy
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dist: install
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .

benchmark: install
	$(BIN)/python -m benchmarks
