PYTHON ?= python3
BIN := .venv/bin
COMPILE := uv pip compile --quiet --universal --no-annotate --no-header

.PHONY: demo test lint bench lock

demo: .venv/installed
	$(BIN)/python examples/digits.py build/demo

test: .venv/installed .venv-tf216/installed
	.venv-tf216/bin/python -m pytest -q -m oldest $$(grep -l mark.oldest tests/*.py)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p lce_convert
	$(BIN)/mypy examples benchmarks
	$(BIN)/lint-imports

bench: .venv/installed .venv-zoo/installed
	.venv-zoo/bin/python benchmarks/make_zoo.py build/bench/zoo
	$(BIN)/python benchmarks/run.py

lock:
	$(COMPILE) --python-version 3.10 pyproject.toml requirements/dev.in -o requirements/dev.txt
	$(COMPILE) --python-version 3.10 pyproject.toml requirements/oldest.in -o requirements/oldest.txt
	$(COMPILE) --python-version 3.10 requirements/zoo.in -o requirements/zoo.txt

.venv/installed: requirements/dev.txt pyproject.toml
.venv-tf216/installed: requirements/oldest.txt pyproject.toml
.venv/installed .venv-tf216/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $(filter %.txt,$^)
	$(@D)/bin/pip install --quiet --no-deps --editable .
	touch $@

.venv-zoo/installed: requirements/zoo.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@
