# Each target makes the virtual environment that it needs. PYTHON is any interpreter from 3.11 on.
PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-services test-install lint

demo: $(VENV)/.installed
	$(VENV)/bin/sigemd demo

test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile

# Starts SLURM, a Kubernetes API server, an S3 server and Chromium on loopback; .ci/install-services installs them.
test-services: $(VENV)/.installed-test $(VENV)/.installed-services
	PATH="$(abspath $(VENV))/bin:$$PATH" $(VENV)/bin/python -m pytest -m service

# Builds the package, and installs it in clean environments. python3.11 and python3.13 must be on PATH.
test-install: $(VENV)/.installed-test $(VENV)/.installed-services
	$(VENV)/bin/python -m pytest -m install -n 2

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
