PYTHON ?= python3
# The release that the project is tested on. `make TORCH=torch` takes any that setup.cfg allows.
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint install

demo: $(INSTALLED)
	@$(BIN)/python examples/live_demo.py

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy laf_hf

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)'
	$(BIN)/pip install -e '.[dev]'
	touch $@
