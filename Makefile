# Every target sets up what it needs in .venv. `make test PYTHON=python3.13` picks the interpreter of a new one.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds test-gpu test-install test-tools lint bench docs site

# The first run also compiles the engine.
demo: .venv/.installed
	$(BIN)/python examples/demo.py demo
	$(BIN)/stagewise fit demo/customers.csv --target left --ignore customer -o demo/churn.sgw --report demo/churn.html
	$(BIN)/stagewise predict demo/churn.sgw demo/new.csv --keep customer --reasons 1 -o demo/predictions.csv
	@head -n 4 demo/predictions.csv
	@echo "The folder demo now has the model churn.sgw, predictions.csv, and the report churn.html."

# The tests of Ctrl-C and CPU quotas need the machine to themselves.
test: .venv/.installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile --ignore tests/test_guest.py $(ARGS)
	$(BIN)/python -m pytest tests/test_guest.py

# The tests that drive the kernels, with every index checked. One that is out of bounds stops the process.
test-bounds: .venv/.installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -n 2 $(ARGS) $(patsubst %,tests/test_%.py,\
		arithmetic binning blocks constraints derived determinism dropout_and_goss forests grower linear_leaves loss_maths losses\
		prediction random_tables recipe sampling shapley shortcuts sparse stopping symmetric)

# The kernels against the CPU's results, on a real card. Without one this fails. Use CUPY=cupy-cuda12x for CUDA 12.
CUPY ?= cupy-cuda13x[ctk]
test-gpu: .venv/.installed-test .venv/.installed-cuda
	$(BIN)/pip install --quiet --disable-pip-version-check "$(CUPY)"
	STAGEWISE_REQUIRE_CARD=1 $(BIN)/python -m pytest $(ARGS) tests/test_cuda_card.py

# As a stranger would install it. ARGS may name the interpreters, the oldest first.
test-install: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/python scripts/check_install.py $(ARGS)

# What `make test` skips for want of heavy packages.
test-tools: .venv/.installed-tools
	$(BIN)/python -m pytest $(ARGS) tests/test_notebook.py "tests/test_manual.py::test_the_examples_run[other-tools]"

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.installed
	$(BIN)/python scripts/parameter_table.py
	$(BIN)/python scripts/family_parameters.py

site: .venv/.installed-docs
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@ .venv/.installed
