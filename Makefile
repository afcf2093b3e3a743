PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
# An editable install compiles nothing, and where Python may not write bytecode, every start would.
COMPILE = $(BIN)/python -m compileall -q src

.PHONY: demo test lint docs bench

demo: .venv/.product
	$(BIN)/backtrail demo

test: .venv/.dev
	$(COMPILE)
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.product
	$(BIN)/python -m scripts.reference

# MLflow pins many packages, so it gets an environment of its own.
bench: .venv/.product
	$(INSTALL) --editable '.[clickhouse,mcp]' --group test --group bench
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-mlflow
	$(BIN)/uv pip install --quiet --python .venv-mlflow/bin/python mlflow==3.19.0
	$(COMPILE)
	$(BIN)/python -m benchmarks --mlflow-python $(CURDIR)/.venv-mlflow/bin/python

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[clickhouse,mcp,otel]' --group dev
	touch $@
