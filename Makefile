PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest --numprocesses 2 --dist loadfile

.PHONY: install run test test-newest test-oldest lock lint bench gpu-check gallery

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(BIN)/python train.py

test: install
	$(BIN)/python $(PYTEST)

# The same tests, in an environment of their own, on the newest releases or on the lower bounds in pyproject.toml.
test-newest: RESOLUTION := highest
test-oldest: RESOLUTION := lowest-direct
test-newest test-oldest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/$@
	$(BIN)/uv pip install --quiet --python build/$@ --upgrade --resolution $(RESOLUTION) --editable ".[dev]"
	build/$@/bin/python $(PYTEST)

# Keeps the pinned versions that still fit. ARGS=--upgrade moves them all to the newest.
lock: install
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11.4 \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS="--data <folder> loaders presets" chooses the data and the benchmarks.
bench: install
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

gallery: install
	$(BIN)/python docs/make_gallery.py
