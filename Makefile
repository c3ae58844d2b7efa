PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-gpu test-slurm lint bench install

run: $(INSTALLED)
	$(BIN)/harness run convnext-step4

test: $(INSTALLED)
	$(BIN)/pytest

test-gpu: $(INSTALLED)
	$(BIN)/pytest tests/test_gpu.py

# Needs Debian's slurmctld, slurmd, slurm-client and munge, and root.
test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm tests/test_slurm.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/train_loop.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.verdicts

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
