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

bench: .venv/.product .venv-mlflow/.peers .venv-phoenix/.peers .venv-tracers/.peers
	$(INSTALL) --editable '.[clickhouse,mcp]' --group test --group bench
	$(COMPILE)
	$(BIN)/python -m benchmarks

# These pin many packages, or change what others do once installed, so they get environments of their own.
PEERS_mlflow = mlflow==3.19.0 opentelemetry-sdk==1.46.2 opentelemetry-exporter-otlp-proto-http==1.46.2
PEERS_phoenix = arize-phoenix==20.26.1 opentelemetry-sdk==1.45.0
PEERS_tracers = logfire==6.3.0 reeltime==1.0.0 opentelemetry-sdk==1.46.2

.venv-%/.peers: Makefile | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python $(PEERS_$*)
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[clickhouse,mcp,otel]' --group dev
	touch $@
