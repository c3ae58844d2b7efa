PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

STEPS := 0 1 2 3a 3b 4 5a 5b 6 7a 7b 7c 8
ROWS ?= resnet50 $(addprefix convnext-step,$(STEPS)) cvt-13 swin-tiny
RESULTS ?= results/reference

.PHONY: run test test-gpu test-slurm lint bench bench-gpu results report install

run: $(INSTALLED)
	$(BIN)/harness run convnext-step4

test: $(INSTALLED)
	$(BIN)/pytest

test-gpu: $(INSTALLED)
	$(BIN)/pytest tests/test_gpu.py tests/test_triton.py

# Needs Debian's slurmctld, slurmd, slurm-client and munge, and root.
test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm tests/test_slurm.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.study
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.verdicts

CIFAR ?= cifar10
ON_GPU := --device cuda --sides tuned,stock,eager,compiled,reduce-overhead

bench-gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.steps --device cuda
	$(BIN)/python -m benchmarks.study convnext-step0 convnext-step4 convnext-step8 \
		--data $(CIFAR) --protocol cifar $(ON_GPU)
	$(BIN)/python -m benchmarks.study --photos 20000 --protocol paper --batch-size 128 \
		--epochs 40 --seeds 1 $(ON_GPU)

# What is stored is reused. OPTIONS go to `harness run`, such as "--data cifar10 --device cuda".
results: $(INSTALLED)
	$(BIN)/harness run $(ROWS) --seeds 3 --results $(RESULTS) --no-wandb $(OPTIONS)

report: $(INSTALLED)
	$(BIN)/harness report --results $(RESULTS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
