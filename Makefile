PYTHON ?= python3
# The release that the project is tested on. `make TORCH=torch` takes any that setup.cfg allows.
TORCH ?= torch==2.13.0
# The tests check against these. SimulEval pins a tqdm that datasets refuses, so the dev extra lists what it imports.
SCORERS := simuleval==1.1.4 omnisteval==0.1.10
BIN := .venv/bin
# Each marks a finished install: of the package alone, and with all that the tests need.
BASE := .venv/base
INSTALLED := .venv/installed
PLAIN := .venv/plain
# A requirement, pinned to its lower bound in setup.cfg.
oldest = '$(shell sed -nE 's/^ +($(1))>=([0-9.]+).*/\1==\2/p' setup.cfg)'

.PHONY: demo test test-oldest test-plain bench install

demo: $(BASE)
	@$(BIN)/python examples/live_demo.py

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal

# The lower bounds that have been wrong, laid over the environment.
test-oldest: $(INSTALLED)
	$(BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/oldest $(call oldest,transformers)
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/oldest $(call oldest,peft)
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest -m "not download" tests/loading/test_checkpoints.py tests/decoding/test_generate.py \
		tests/backends/test_llms.py tests/train/test_fine_tuning.py::test_lora_is_merged_and_resumes

# The wheel with no extras, in an empty environment. The test tools bring packages that would hide a missing one.
test-plain:
	$(PYTHON) -m venv --clear $(PLAIN)
	$(PLAIN)/bin/pip wheel --quiet --no-deps --wheel-dir $(PLAIN) .
	$(PLAIN)/bin/pip install --quiet '$(TORCH)' $(call oldest,protobuf) $(call oldest,filelock) $(PLAIN)/laf_hf-*.whl
	cd tests && ../$(PLAIN)/bin/python -m helpers.plain_install

# docs/results.md says which data it needs.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet -e '.[bench]'
	$(BIN)/python benchmarks/speed.py $(BENCH_FLAGS)

install: $(INSTALLED)

$(BASE): setup.cfg pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)' -e .
	touch $@

$(INSTALLED): $(BASE)
	$(BIN)/pip install -e '.[dev]'
	$(BIN)/pip install --no-deps $(SCORERS)
	touch $@
