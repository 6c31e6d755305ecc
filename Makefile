VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(VERSION)),python$(VERSION),python3)
BIN := .venv/bin
PYTEST := -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install run test test-slow test-newest test-slurm test-models lock lint bench gpu-check gpu-wheels gallery

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(BIN)/python train.py

test: install
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: install
	$(BIN)/python $(PYTEST) -m slow

# The same tests, in an environment of their own, on the newest releases.
test-newest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/$@
	$(BIN)/uv pip install --quiet --python build/$@ --upgrade --editable ".[dev]"
	build/$@/bin/python $(PYTEST)

# As root, with Debian's slurm-wlm, munge and iproute2. In its own namespace, SLURM listens on a loopback of its own.
test-slurm: install
	OWN_NAMESPACE=1 unshare --net --uts $(BIN)/python -m pytest -m slurm $(ARGS)

test-models: install
	ALL_MODELS=1 $(BIN)/python -m pytest --numprocesses 2 -m zoo $(ARGS)

# Keeps the pinned versions that still fit. ARGS=--upgrade moves them all to the newest.
lock: install
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version $(VERSION) \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# ARGS="--data <folder> loaders presets" chooses the data and the benchmarks.
bench: install
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

# What a machine with PyTorch, Lightning and timm, but no network, usually lacks. gpu-check installs what is in wheels/.
GPU_PYTHON ?= 3.12
WHEELS ?= hydra-core omegaconf platformdirs simplejpeg pydantic pydantic-core annotated-types typing-inspection \
	typing-extensions wandb cwevals distro sniffio opentelemetry-api opentelemetry-sdk opentelemetry-proto \
	opentelemetry-semantic-conventions opentelemetry-exporter-otlp-proto-common
gpu-wheels: install
	rm -rf wheels
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --constraint constraints.txt --dest wheels \
		--python-version $(GPU_PYTHON) --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 $(WHEELS)
	$(BIN)/python -m pip wheel --quiet --no-deps --constraint constraints.txt --wheel-dir wheels antlr4-python3-runtime

gallery: install
	$(BIN)/python docs/make_gallery.py
