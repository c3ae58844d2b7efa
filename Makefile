PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOP := .venv/.installed-dev

STEPS := 0 1 2 3a 3b 4 5a 5b 6 7a 7b 7c 8
ROWS ?= resnet50 $(addprefix convnext-step,$(STEPS)) cvt-13 swin-tiny
RESULTS ?= results/reference

.PHONY: run test test-slow test-all test-gpu test-slurm lint bench bench-gpu results report install

run: $(INSTALLED)
	$(BIN)/harness run convnext-step4

# One test file at a time on each core, since the tests' small networks gain little from threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test: $(DEVELOP)
	$(PYTEST)

test-slow: $(DEVELOP)
	$(PYTEST) -m slow

test-all: test test-slow

test-gpu: $(DEVELOP)
	$(BIN)/pytest -m '' tests/test_gpu.py tests/test_triton.py

# Needs Debian's slurmctld, slurmd, slurm-client and munge, and root.
test-slurm: $(DEVELOP)
	$(BIN)/pytest -m slurm tests/test_slurm.py

lint: $(DEVELOP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEVELOP)
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.study
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.tuning

CIFAR ?= cifar10
ON_GPU := --device cuda --sides tuned,stock,eager,compiled,reduce-overhead

bench-gpu: $(DEVELOP)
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

install: $(DEVELOP)

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 15))'

$(INSTALLED): pyproject.toml
	@$(PYTHON) $(NEW_ENOUGH) || { echo "harness needs Python 3.15 or later, and $(PYTHON) is" \
		"$$($(PYTHON) -V 2>&1). Name a newer one, as in: make run PYTHON=python3.15" >&2; exit 1; }
	@$(BIN)/python $(NEW_ENOUGH) 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable .
	@touch $@

$(DEVELOP): $(INSTALLED)
	$(BIN)/pip install --editable ".[dev]"
	@touch $@
