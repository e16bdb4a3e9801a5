PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PIP ?= $(BIN)/pip
# A file goes to one worker, so its fixtures are made once. tests/conftest.py puts the long files first.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: study report test test-slow test-slurm test-floors lint docs site bench gpu-check install

study: $(READY)  ## Run a profile, print its verdicts and write its report
	$(BIN)/girm run --profile $(or $(PROFILE),quick)

report: $(READY)  ## Write the published study's report again, from its store alone
	$(BIN)/girm report --profile $(or $(PROFILE),published)

test: $(READY)
	$(PYTEST)

test-slow: $(READY)  ## Long reproductions, calibrations and compilation; not in CI
	$(PYTEST) -m slow

test-slurm: $(READY)  ## Needs root
	scripts/loopback_slurm.sh

# The committed reference and schema are worded by the pinned versions.
test-floors: GENERATED := (committed_pages or published_schema)
test-floors:  ## With the oldest versions that pyproject.toml allows. PYTHON=python3.12 chooses the Python
	$(PYTHON) -m venv build/floors
	build/floors/bin/pip install --quiet uv
	VIRTUAL_ENV=build/floors build/floors/bin/uv pip install --quiet --resolution lowest-direct --editable '.[pdf,slurm,tensorboard,text,timm]'
	VIRTUAL_ENV=build/floors build/floors/bin/uv pip install --quiet hatchling hypothesis import-linter mkdocstrings-python openpyxl pytest pytest-xdist
	$(MAKE) test BIN=build/floors/bin READY= PYTEST_ADDOPTS="-k 'not $(GENERATED)'"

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

# Installs nothing. Without .venv it takes what it lacks from the pack that `girm pack` wrote, if there is one.
gpu-check: HERE := $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON) $(wildcard girm.pyz))
gpu-check:  ## Under five minutes. Writes one file of results, into $OUT or build/
	$(HERE) -m benchmarks.gpu_check --device $(or $(DEVICE),cuda) --folder "$(or $(OUT),build)"

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
