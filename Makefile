PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-postgres test-cluster test-browser test-install lint bench requirements

run: .venv/installed
	$(BIN)/aliquot app

test: .venv/installed-dev
	$(BIN)/pytest -n auto

test-slow: .venv/installed-dev
	$(BIN)/pytest -n auto -m slow

test-postgres: .venv/installed-dev
	@test -n "$$ALIQUOT_TEST_CATALOG" || { echo "Set ALIQUOT_TEST_CATALOG to the URL of a scratch database."; exit 2; }
	$(BIN)/pytest -n auto -m 'not cluster' tests/store tests/io/test_databases.py

test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster

test-install: .venv/installed-dev
	$(BIN)/pytest -m install

test-browser: .venv/installed-dev
	$(BIN)/pytest -m browser

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

requirements: .venv/installed-dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --output-file requirements.txt
	echo "-e ." >> requirements.txt

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Aliquot needs Python 3.11 or later: set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet -e '.[$*]'
	touch $@
