# Each target sets up what it needs in .venv
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

TEST_WORKERS ?= 2
# Each file stays in one worker, so that module fixtures are built once
PYTEST := $(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist loadfile

.PHONY: demo test test-fast test-training test-browser coverage docs lint hooks

demo: .venv/.base
	$(BIN)/brainseg demo demo

test: .venv/.test
	$(PYTEST)

test-fast: .venv/.test
	$(PYTEST) -m "not slow and not training and not browser and not manual"

coverage: .venv/.test
	$(PYTEST) --cov --cov-report term --cov-report html

test-training: .venv/.test .venv/.train
	$(BIN)/pytest -m training

test-browser: .venv/.test
	$(BIN)/pytest -m browser

docs: .venv/.test .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual
	$(BIN)/pytest -m manual

lint: .venv/.lint .venv/.test .venv/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: .venv/.lint .venv/.test
	$(BIN)/pre-commit install

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
