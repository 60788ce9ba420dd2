PYTHON ?= python3
# The release that the project is tested on. `make TORCH=torch` takes any that setup.cfg allows.
TORCH ?= torch==2.13.0
# The tests check against these. SimulEval pins a tqdm that datasets refuses, so the dev extra lists what it imports.
SCORERS := simuleval==1.1.4 omnisteval==0.1.10
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-oldest bench install

demo: $(INSTALLED)
	@$(BIN)/python examples/live_demo.py

test: $(INSTALLED)
	$(BIN)/pytest -n 2

# The lower bound in setup.cfg, laid over the environment.
test-oldest: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/oldest 'transformers==5.20.0'
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest tests/test_checkpoints.py tests/test_generate.py tests/test_llms.py -m "not download"

# docs/performance.md says which data it needs.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet -e '.[bench]'
	$(BIN)/python benchmarks/speed.py $(BENCH_FLAGS)

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)'
	$(BIN)/pip install -e '.[dev]'
	$(BIN)/pip install --no-deps $(SCORERS)
	touch $@
