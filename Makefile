PYTHON ?= python3
BIN := .venv/bin

OUT ?= runs/gpu-check

.PHONY: setup demo docs test gpu-check

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Exports must also load in the version of transformers that BabyLM's evaluator pins.
.venv/transformers4/installed: .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) transformers==4.51.3 \
		tokenizers==0.21.1 huggingface-hub==0.31.0 requests urllib3 charset-normalizer certifi idna
	touch $@

# The baseline of benchmarks/scoring_speed.py.
.venv/minicons/installed: .venv/transformers4/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) minicons==0.3.39 pillow wonderwords
	touch $@

# The baselines of benchmarks/tuned_heads.py.
.venv/baselines/installed: .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) scikit-learn==1.9.1 \
		python-crfsuite==0.9.12 joblib narwhals threadpoolctl
	touch $@

demo: setup
	$(BIN)/firstwords demo

docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: setup .venv/transformers4/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q src  # for the tests' subprocesses, where Python keeps no bytecode
	FIRSTWORDS_TRANSFORMERS4=$(CURDIR)/.venv/transformers4 $(BIN)/pytest --numprocesses 2

# Installs nothing: PYTHON must have a CUDA build of torch, our dependencies, pytest and hypothesis.
gpu-check: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
gpu-check:
	$(PYTHON) -m pytest tests/pretraining/test_static.py -k gpu --junitxml=$(OUT)/tests.xml; tests=$$?; \
		$(PYTHON) benchmarks/gpu_check.py $(OUT) && exit $$tests
