PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PIP ?= $(BIN)/pip
# A file goes to one worker, so its fixtures are made once. tests/conftest.py puts the long files first.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: study report test test-slow test-slurm lint docs site bench gpu-check install

study: $(READY)  ## Run a profile, print its verdicts and write its report
	$(BIN)/girm run --profile $(or $(PROFILE),quick)

report: $(READY)  ## Write the published study's report again, from its store alone
	$(BIN)/girm report --profile $(or $(PROFILE),extended)

test: $(READY)
	$(PYTEST)

test-slow: $(READY)  ## Long reproductions, calibrations and compilation; not in CI
	$(PYTEST) -m slow

test-slurm: $(READY)  ## Needs root
	scripts/loopback_slurm.sh

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(READY)  ## The manual and its generated reference, in site/
	$(BIN)/python -m scripts.manual
	$(MAKE) site

site: $(READY)  ## The same from the reference as it stands
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --quiet

bench: $(READY)  ## The runner against the usual loop
	$(BIN)/python -m benchmarks.throughput

# Installs nothing, so it also works in a bare checkout whose Python has the dependencies.
gpu-check: HERE := $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))
gpu-check:  ## The GPU tests, then the benchmark on the GPU
	@$(HERE) -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "gpu-check: torch finds no CUDA device")'
	$(HERE) -m pytest -q -m gpu $$(grep -rl --include='test_*.py' mark.gpu tests)
	$(HERE) -m benchmarks.throughput --device cuda

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
