PYTHON ?= python3
BIN := .venv/bin
# `dev,gym` adds reasoning-gym, which needs a C compiler. Its tests skip without it.
EXTRAS ?= dev
# For `make bench`: a folder with GSM8K's train and test files, or its Hub id.
GSM8K ?= $(if $(HF_COT_TEST_DATA),$(HF_COT_TEST_DATA)/gsm8k,openai/gsm8k)

.PHONY: demo install test test-floors test-gpu gpu-check lint docs bench publish

demo: install
	$(BIN)/hf-cot demo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hf_cot needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

# Two workers of one thread each: the tests are many small jobs. Work stealing keeps neighbours, which share trained
# fixtures, on one worker, and leaves neither idle at the end.
TEST_FLAGS := --numprocesses 2 --dist worksteal -m 'not gpu'
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest $(TEST_FLAGS)

# The same on Python 3.12, with every library that hf_cot needs at the floor that pyproject.toml gives it.
FLOORS := .venv-floors
test-floors: $(FLOORS)/installed
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest $(TEST_FLAGS)

$(FLOORS)/installed: pyproject.toml
	test -x $(FLOORS)/bin/pip || python3.12 -m venv $(FLOORS)
	sed -nE '/^dependencies/,/^]/ s/ *"(.+)>=([0-9.]+).*/\1==\2.*/p' pyproject.toml > $(FLOORS)/constraints.txt
	$(FLOORS)/bin/pip install --disable-pip-version-check --constraint $(FLOORS)/constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

test-gpu: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch finds no CUDA device.")'
	$(BIN)/pytest -m gpu

# It installs nothing, so that it needs no network: without `make install`, it takes the libraries that PYTHON has.
gpu-check:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# The reference pages that come from the code, and then the site, in site/.
docs: install
	$(BIN)/python docs/make_reference.py
	$(BIN)/mkdocs build

# The paper's datasets, and the runs in RUNS="FOLDER ...". New repos are private unless PUBLIC=1. DRY_RUN=1 sends nothing.
publish: install
	@test -n "$(NAMESPACE)" || { echo "Name your account or organisation: make publish NAMESPACE=name" >&2; exit 1; }
	$(BIN)/python recipes/publish.py "$(NAMESPACE)" $(RUNS) $(if $(filter 1,$(PUBLIC)),--public) \
		$(if $(filter-out 0,$(PRIVATE)),--private) $(if $(filter-out 0,$(DRY_RUN)),--dry-run)

bench: install
	$(BIN)/python -m benchmarks.building
	$(BIN)/python -m benchmarks.math_data
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.methods
	$(BIN)/python -m benchmarks.latent
	$(BIN)/python -m benchmarks.long_rows
	$(BIN)/python -m benchmarks.patching
	$(BIN)/python -m benchmarks.heads
	$(BIN)/python -m benchmarks.comparisons
	$(BIN)/python -m benchmarks.finetuning --gsm8k $(GSM8K)
	$(BIN)/python -m benchmarks.generation
	$(BIN)/python -m benchmarks.importance
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.sweeps
	$(BIN)/python -m benchmarks.browser
