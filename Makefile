PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOP := .venv/.installed-dev

STEPS := 0 1 2 3a 3b 4 5a 5b 6 7a 7b 7c 8
ROWS ?= resnet50 $(addprefix convnext-step,$(STEPS)) cvt-13 swin-tiny
RESULTS ?= results/reference

.PHONY: run test test-slow test-all test-gpu test-stand-in test-slurm lint bench bench-gpu results report install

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

# The GPU tests that a stand-in for CUDA can run on a CPU: as one GPU, as two, and as a T4.
STAND_IN ?= ../shared/cuda-stand-in/run
ON_STAND_IN = OMP_NUM_THREADS=1 $(STAND_IN) $(BIN)/python -m pytest tests/test_gpu.py -k

test-stand-in: $(DEVELOP)
	$(ON_STAND_IN) 'not (main_job or timing_waits or compiled or follows_the_cpu or replays_give)' -n 2
	STAND_IN_GPUS=2 $(ON_STAND_IN) 'every_gpu'
	STAND_IN_SM=75 $(ON_STAND_IN) 'unasked and 1'

# Needs Debian's slurmctld, slurmd, slurm-client and munge, and root.
test-slurm: $(DEVELOP)
	$(BIN)/pytest -m slurm tests/test_slurm.py

lint: $(DEVELOP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

CIFAR ?= cifar10
ROADMAP := $(addprefix convnext-step,$(STEPS))

bench: $(DEVELOP)
	$(BIN)/python -m benchmarks.study
	$(BIN)/python -m benchmarks.study $(ROADMAP) swin-tiny --data $(CIFAR) --images 5120 \
		--protocol night --epochs 2 --seeds 1 --sides harness,eager
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.grid
	$(BIN)/python -m benchmarks.predict
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.tuning

bench-gpu: $(DEVELOP)
	$(BIN)/python -m benchmarks.steps --device cuda
	$(BIN)/python -m benchmarks.study convnext-step0 convnext-step4 convnext-step8 --seeds 3 \
		--data $(CIFAR) --protocol cifar --epochs 3 --device cuda --sides harness,eager
	$(BIN)/python -m benchmarks.streaming 5120 --device cuda

# What is stored is reused. OPTIONS go to `harness run`, such as "--data cifar10".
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
