# Each target makes the environment that it needs. `VENV=path make test` uses another one.
VENV ?= .venv
PYTHON ?= python3

# The second Python, on which ArviZ is 1.x. PYENV_VERSION lets pyenv find an inactive one.
VENV312 ?= .venv312
PYTHON312 ?= env PYENV_VERSION=3.12 python3.12

# The release that the project is tested on. An environment that has torch keeps its own.
TORCH ?= torch==2.13.0

# Every dependency at the lower bound that setup.cfg gives it.
VENV_OLDEST ?= .venv-oldest
OLDEST = $(shell sed -n '/^install_requires/,/^$$/s/^ *\([a-z0-9]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg)

BIN := $(VENV)/bin
JUPYTER := $(BIN)/jupyter
NOTEBOOKS ?= $(wildcard tutorials/*.ipynb benchmarks/*.ipynb)
INSTALLED := $(VENV)/.ace-sbi-installed

.PHONY: test lint pytest test-all test-install test-python312 test-oldest test-notebooks docs notebooks demo benchmark
.NOTPARALLEL:

test: lint pytest

test-all: test docs test-notebooks test-install test-python312

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The networks are so small that a process on each core gains more than threads do.
pytest: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-install: $(INSTALLED)
	$(BIN)/python tests/check_install.py

test-python312:
	$(MAKE) pytest VENV="$(VENV312)" PYTHON="$(PYTHON312)"

test-oldest:
	$(MAKE) pytest VENV="$(VENV_OLDEST)" TORCH="$(filter torch==%,$(OLDEST))" PINS="$(OLDEST)"

# On tiny budgets, and without changing the stored outputs.
test-notebooks: $(INSTALLED)
	ACE_SBI_QUICK=1 $(JUPYTER) execute $(NOTEBOOKS)

# Replaces the stored outputs.
notebooks: $(INSTALLED)
	env -u ACE_SBI_DATA $(JUPYTER) nbconvert --to notebook --execute --inplace \
		--ExecutePreprocessor.record_timing=False \
		--Exporter.preprocessors=nbconvert.preprocessors.CoalesceStreamsPreprocessor $(NOTEBOOKS)

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

demo: $(INSTALLED)
	$(BIN)/python tutorials/outbreak.py

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.comparison
	$(BIN)/python -m benchmarks.speed

$(INSTALLED): setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip show --quiet torch 2>/dev/null || $(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable ".[test]" $(PINS)
	touch $@
