PYTHON ?= python3
BIN := .venv/bin

# INSTALLER=uv installs the same versions several times faster, but knows only PIP_FIND_LINKS of pip's settings.
INSTALLER ?= pip
install_with_pip = $(1)/bin/python -m pip install --quiet --no-compile
install_with_uv = $(install_with_pip) uv && \
	$(1)/bin/uv pip install --quiet --no-cache --python $(1) $(addprefix --find-links ,$(PIP_FIND_LINKS))

# One thread for each worker: busy multi-threaded processes slow each other down tenfold.
# With work stealing, few files are split between the workers, so few fixtures are built twice.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# Packages are installed without bytecode, so every process that a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup train test test-all test-slow test-cluster test-floors lint docs gpu

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(call install_with_$(INSTALLER),.venv) --constraint constraints.txt --editable ".[dev]"
	touch $@

train: setup
	$(BIN)/python launch/train.py $(ARGS)

test: setup
	$(PYTEST) -m "not slow" $(ARGS)

# Side by side, since the cluster's tests spend much of their time waiting.
test-all: .venv/.deepspeed
	$(MAKE) --jobs 2 --keep-going --output-sync test-slow test-cluster

test-slow: .venv/.deepspeed
	$(PYTEST) -m slow

# Several ranks, DeepSpeed and SLURM, which it installs. It needs root, or sudo.
test-cluster: .venv/.deepspeed
	tests/cluster/run $(ARGS)

.venv/.deepspeed: .venv/.installed
	$(call install_with_$(INSTALLER),.venv) --constraint constraints.txt --editable ".[deepspeed]"
	touch $@

# A smoke run of every game, and of `make gpu`, on the oldest torch, transformers and accelerate, in a clean environment of about 6 GB.
test-floors: .venv-floors/.installed
	OMP_NUM_THREADS=1 SELFPLAY_FLOORS=1 .venv-floors/bin/python -m pytest tests/test_floors.py

.venv-floors/.installed: pyproject.toml floors.txt
	test -x .venv-floors/bin/python || $(PYTHON) -m venv .venv-floors
	$(call install_with_uv,.venv-floors) --constraint floors.txt --editable . hypothesis pytest
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python docs/generate.py

# It installs nothing, since a cluster's node may have no network.
gpu:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) benchmarks/gpu.py $(ARGS)
