PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt
BENCHMARKS := thermometer throughput accuracy tables commands diagnosis recording modalities search faults gpu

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
peers: .peers/jax/.installed .peers/tables/.installed

.peers/jax/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) jax==0.10.2 optax==0.2.9
	touch $@

.peers/tables/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) torch
	$(@D)/bin/python $(PIP) pytabkit==1.8.0 scikit-learn==1.9.1 scikit-surprise==1.1.5
	touch $@
