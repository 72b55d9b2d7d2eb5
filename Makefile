# The tests need ONNX Runtime, which has no build for a later Python yet.
VERSION := $(shell cat $(dir $(MAKEFILE_LIST)).python-version)
SUPPORTED := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
PYTHON ?= python$(VERSION)
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt
BENCHMARKS := thermometer ablation throughput honesty accuracy tables commands diagnosis recording modalities pretrained search faults intervals evaluating exports gpu

# Makes the environment $(1), or makes it anew if a wrong Python has left one there.
define environment
@$(1)/bin/python $(SUPPORTED) && $(1)/bin/python -m pip --version >/dev/null 2>&1 || { \
	$(PYTHON) $(SUPPORTED) || { \
		echo "nnfit needs Python $(VERSION), and $(PYTHON) is not that." \
			"Install it, or name it: make PYTHON=/path/to/python$(VERSION)" >&2; exit 1; }; \
	$(PYTHON) -m venv --clear $(1); }
endef

.PHONY: setup train test test-sklearn test-pretrained lint bench peers

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(call environment,.venv)
	$(BIN)/python $(PIP) -e ".[dev]"
	touch $@

train: setup
	$(BIN)/python src/train.py optimizer=adam

test: setup
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

# SciPy and torchvision stay out of .venv, since Lightning would import them at every start.
test-sklearn test-pretrained: test-%: .peers/%/.installed
	.peers/$*/bin/python -m pytest tests/$*

ADDS_sklearn := scikit-learn==1.10.0
ADDS_pretrained := timm transformers
ADDS_tables := pytabkit==1.8.0 scikit-learn==1.10.0 scikit-surprise==1.1.5 catboost==1.2.10

# Each of these environments adds its packages to everything in .venv.
$(foreach name,sklearn pretrained tables,.peers/$(name)/.installed): .peers/%/.installed: .venv/.installed
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> $$($(@D)/bin/python -c "import site; print(site.getsitepackages()[0])")/nnfit-venv.pth
	$(@D)/bin/python $(PIP) $(ADDS_$*)
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup peers
	set -e; for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python benchmarks/$$name.py; done

# Peers live apart from .venv: they bring SciPy, which slows every `import lightning` by a second.
peers: .peers/jax/.installed .peers/tables/.installed .peers/pretrained/.installed

.peers/jax/.installed:
	$(call environment,$(@D))
	$(@D)/bin/python $(PIP) jax==0.12.2 optax==0.2.9
	touch $@
