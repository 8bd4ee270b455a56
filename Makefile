PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-external lint soak bench reference bundle pin

demo: .venv/installed
	$(BIN)/pve-steward --demo tour

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not external"

test-external: .venv/installed-dev
	$(BIN)/pytest -q -m external

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/mypy --strict --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --strict --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

soak: .venv/installed-dev
	$(BIN)/python -m tests.campaign
	FUZZ_EFFORT=10 $(BIN)/pytest -q -n auto --dist worksteal tests/robustness

bench: .venv/installed-dev
	$(BIN)/python -m bench

reference: .venv/installed
	$(BIN)/python scripts/reference.py > docs/tools.md

bundle: .venv/installed
	$(BIN)/python scripts/bundle.py dist

pin: .venv/installed-dev
	$(BIN)/uv pip compile -q pyproject.toml --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.txt

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements-dev.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
