PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# An editable install copies the presets and compiles the C engine, so a change to either reinstalls.
PRESETS := $(shell find presets)
AZURITE := $(CURDIR)/$(VENV)/azurite
NATIVE := hatch_build.py $(wildcard core/storagebench/engine/c/*)
ARGS ?=
# `make run` runs quickstart unless ARGS names a command or a preset.
WORDS = $(filter-out --no-ui --json,$(ARGS))
NAMED = $(filter-out -%,$(firstword $(WORDS)))$(filter --preset --preset=% -h --help --version,$(WORDS))

.PHONY: setup run test test-quick lint bench docs screenshots clean

setup: $(VENV)/.product

run: setup
	@$(BIN)/storagebench-tui $(if $(NAMED),,--preset quickstart) $(ARGS)

test: $(VENV)/.dev $(VENV)/.minio $(VENV)/.azurite
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(VENV)/minio/bin:$(AZURITE)/node_modules/.bin:$$PATH" \
		$(BIN)/pytest -n 2 $(ARGS)

test-quick: $(VENV)/.dev
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench $(VENV)/.minio
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/$(VENV)/minio/bin:$$PATH" $(BIN)/python -m benchmarks $(ARGS)

docs: setup
	$(BIN)/python scripts/options_page.py
	$(BIN)/python scripts/checks_page.py

screenshots: setup
	$(BIN)/python scripts/screenshots.py

clean:
	rm -rf $(VENV)

# Set-up talks on stderr, so that stdout holds only a run's result.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or newer is needed: make PYTHON=python3.12" >&2; exit 2; }
	@echo "Creating $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV) >&2 || { rm -rf $(VENV); exit 2; }

$(VENV)/.product: pyproject.toml constraints.txt $(PRESETS) $(NATIVE) | $(BIN)/python
	@echo "Installing storagebench-tui into $(VENV)" >&2
	@$(INSTALL) -e . >&2
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/.product
	$(INSTALL) -e '.[dev,mpich,s3dlio]'
	@touch $@

$(VENV)/.torch: constraints.txt | $(VENV)/.dev
	$(INSTALL) torch 's3torchconnector[dcp]'
	@touch $@

$(VENV)/.bench: constraints.txt | $(VENV)/.torch
	$(INSTALL) dgen-py
	@touch $@

# Without micromamba or a MinIO on PATH, the S3 tests skip and say why.
$(VENV)/.minio: | $(BIN)/python
	@if command -v minio >/dev/null; then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet -p "$(CURDIR)/$(VENV)/minio" -c conda-forge minio-server \
		&& touch $@; \
	fi

# Without npm, the az:// tests skip and say why. Later versions of Azurite need Node.js 21.
$(VENV)/.azurite: | $(BIN)/python
	@if command -v npm >/dev/null; then \
		npm install --prefix "$(AZURITE)" --loglevel=error --ignore-scripts --no-audit --no-fund \
			--no-package-lock azurite@3.35.0 && touch $@; \
	fi
