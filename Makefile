# `make demo` and `make test` need only Python 3.11+ and make.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= 3
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: help install docs docs-serve demo test test-fast simulate race compare peers scale chaos live lint format pins

help:
	@echo "make demo     a killed worker, a second ticket, and one refund (ARGS=--yes approves it)"
	@echo "make docs     build the manual into site/; make docs-serve shows it, with search"
	@echo "make test     all the tests (ARGS go to pytest; JOBS=$(JOBS) processes)"
	@echo "make test-fast  those that need no server"
	@echo "make simulate 100,000 random runs in memory, most competing, held to the promises (ARGS=--help)"
	@echo "make chaos    500 runs compete for 100 refunds, then 100 orders are fulfilled, under faults (ARGS=--help for more)"
	@echo "make live     the scenarios on the configured model, beside a plain loop (ARGS=--help)"
	@echo "make race     speed beside other runtimes, which go into $(VENV)-race"
	@echo "make compare  one refund agent on those runtimes, through the same faults (ARGS=--help)"
	@echo "make scale    one worker under thousands of runs, and large ones"
	@echo "make lint     ruff, mypy and import-linter"
	@echo "make format   let ruff mend what it can"
	@echo "make install  only build $(VENV)"
	@echo "make pins     write constraints.txt again (ARGS=--upgrade for newer versions)"

install: $(VENV)/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Stepwell needs Python 3.11 or newer. Name one: make PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the development tools into $(VENV). This takes a minute or two, once." >&2
	@$(PIP_INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.installed-core

$(VENV)/.installed-core: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Stepwell into $(VENV), once." >&2
	@$(PIP_INSTALL) --no-compile -e .
	@touch $@

demo: $(VENV)/.installed-core
	@$(BIN)/stepwell demo $(ARGS)

docs: install
	$(BIN)/zensical build --strict --clean

docs-serve: install
	$(BIN)/zensical serve

test: install
	@$(BIN)/python -c 'from stepwell.worker import temporal_cli; temporal_cli.find()'
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

test-fast: install
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m 'not server' $(ARGS)

simulate: install
	$(BIN)/python -m benchmarks.simulation $(ARGS)

peers: install
	@test -d $(VENV)-race || $(BIN)/uv venv --quiet -p $(BIN)/python $(VENV)-race
	@$(BIN)/uv pip install --quiet -p $(VENV)-race/bin/python -r benchmarks/race/requirements.txt -e .

race: peers
	$(VENV)-race/bin/python -m benchmarks.race $(ARGS)

compare: peers
	$(VENV)-race/bin/python -m benchmarks.compare $(ARGS)

scale: install
	$(BIN)/python -m benchmarks.scale $(ARGS)

chaos: install
	$(BIN)/python -m benchmarks.chaos $(ARGS)

live: install
	$(BIN)/python -m benchmarks.live $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

pins: install
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make pins' -o constraints.txt $(ARGS)
