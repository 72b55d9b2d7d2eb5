PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt
BENCHMARKS := thermometer throughput accuracy tables diagnosis recording modalities search faults gpu

.PHONY: setup train test lint bench peers

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) torch
	$(BIN)/python $(PIP) -e ".[dev]"
	touch $@

train: setup
	$(BIN)/python src/train.py optimizer=adam

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup peers
	set -e; for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python benchmarks/$$name.py; done

# Peers live apart from .venv: they bring SciPy, which slows every `import lightning` by a second.
peers: .peers/jax .peers/tables

.peers/jax:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet jax optax

.peers/tables:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.13.0
	$@/bin/pip install --quiet pytabkit scikit-surprise
