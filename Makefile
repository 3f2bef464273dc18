PYTHON ?= python3
BIN := .venv/bin

# An editable install has no bytecode at first, and the tests start mgc hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo chat serve test test-all fuzz fuzz-files lint bench gpu study check-gpt2 check-models

demo: .venv/installed
	$(BIN)/mgc run examples/book/train.mg

chat: .venv/installed-models
	$(BIN)/mgc run -m chat model=HuggingFaceTB/SmolLM2-135M-Instruct weights=q8_0

serve: .venv/installed-serve
	$(BIN)/mgc serve model=HuggingFaceTB/SmolLM2-135M-Instruct weights=q8_0 \
		embed=sentence-transformers/all-MiniLM-L6-v2

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal

test-all: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal --all

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.properties.fuzz $(or $(SECONDS),1200)

fuzz-files: .venv/installed-dev
	$(BIN)/python -m tests.files.fuzz $(or $(SECONDS),1200)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mgc fmt --check $(shell find src examples benchmarks -name '*.mg')

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(if $(TEXT),--text $(TEXT)) \
		$(if $(MODELS),--models $(MODELS)) $(if $(LLAMA_CPP),--llama-cpp $(LLAMA_CPP))

# Given BIN, it installs nothing and uses that folder's Python as it is.
gpu: $(if $(filter file,$(origin BIN)),.venv/installed-dev .venv/installed-bench)
	$(BIN)/python benchmarks/run_gpu.py $(if $(REHEARSE),--rehearse) \
		$(if $(TEXT),--text $(TEXT)) $(if $(SECONDS),--seconds $(SECONDS)) $(PARTS)

study: .venv/installed-plot
	$(BIN)/python examples/book/study.py

check-gpt2: .venv/installed-bench
	$(BIN)/python examples/gpt2/check.py

check-models: .venv/installed-bench
	$(BIN)/python tests/models/check.py
	$(BIN)/python tests/models/check_others.py
	$(BIN)/python -m tests.models.check_load $(or $(SECONDS),600)
	$(if $(LLAMA_CPP_SOURCE),$(BIN)/python -m tests.models.check_converted $(LLAMA_CPP_SOURCE))
	$(if $(LLAMA_CPP_SOURCE),$(BIN)/python -m tests.models.check_vocabularies $(LLAMA_CPP_SOURCE))
	$(if $(LLAMA_CPP_SOURCE),$(BIN)/python -m tests.models.check_templates $(LLAMA_CPP_SOURCE))
	$(if $(LLAMA_CPP_SOURCE),$(BIN)/python -m tests.models.check_answers $(LLAMA_CPP_SOURCE))
	$(if $(LLAMA_CPP_SOURCE),$(BIN)/python -m tests.models.check_adapters $(LLAMA_CPP_SOURCE))
	$(if $(LLAMA_CPP_SOURCE),$(if $(LLAMA_CPP),\
		$(BIN)/python -m tests.models.check_exports $(LLAMA_CPP_SOURCE) $(LLAMA_CPP)))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
