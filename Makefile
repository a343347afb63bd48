# Each target sets up what it needs. All paths are relative, so the checkout's own may hold spaces.
PYTHON ?= python3
# One more than the two cores that the tests are made for, since each often waits for a server.
WORKERS ?= 3

# Many containers set this, and each command then spends seconds on compiling its imports anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --python $(BIN)/python --editable

.PHONY: demo test lint bench soak
.NOTPARALLEL:

demo: .venv/.product
	$(BIN)/kms demo

test: lint
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder -rfEs $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

bench: .venv/.tools
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/.tools
	$(BIN)/python -m kms_pipeline_tests.faults.soak $(ARGS)

.venv/.product: pyproject.toml | $(BIN)/uv
	$(INSTALL) . || $(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.tools: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[dev]" || $(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ .venv/.product

# uv installs in seconds what takes pip minutes. It does not read pip's settings, such as a
# company's index, so pip gets a turn where uv fails.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or newer is needed. Name it: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
