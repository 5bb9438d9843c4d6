# Each target sets up what it needs: the virtual environment, PostgreSQL and, for tests, Chromium.
PYTHON ?= python3
VENV := .venv
AGENT := packages/tracegrad-agent
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):$(CURDIR)/.tools/bin

.PHONY: demo test lint benchmark check-install postgres browser

demo: $(VENV)/.demo postgres
	@$(VENV)/bin/tracegrad demo $(ARGS)

test: lint postgres browser
	$(VENV)/bin/pytest -n 3 --dist loadgroup $(ARGS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)/.dev postgres
	$(VENV)/bin/python -m benchmarks $(ARGS)

check-install: postgres
	scripts/check-install $(PYTHON)

postgres browser:
	@scripts/ensure $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# A worker starts a process for each replay, and each is twice as quick with compiled bytecode.
$(VENV)/.demo $(VENV)/.dev: $(VENV)/.%: pyproject.toml $(AGENT)/pyproject.toml constraints.txt | $(VENV)/bin/pip
	@echo "Installing into $(VENV); this takes a minute or two the first time."
	$(VENV)/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]' --editable $(AGENT)
	$(VENV)/bin/python -m compileall -qq -j 0 $(VENV)/lib tracegrad_pipeline $(AGENT) || true
	@touch $@
