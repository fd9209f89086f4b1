PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
COMPILE := uv pip compile --quiet --universal --no-annotate --no-header
C_SOURCES := $(wildcard kernels/*/*.[ch] kernels/java/*/*.c tests/*/*.[ch] examples/*/*.c)
BUILD_FILES := pyproject.toml kernels/setup.py kernels/CMakeLists.txt kernels/compile_flags.txt $(filter kernels/%,$(C_SOURCES))
# For the tests and the demo. QKeras lists packages that it does not use, and Larq runs on the
# NumPy 2 that it forbids.
WITHOUT_DEPENDENCIES := qkeras==0.9.0 larq==0.14.0
PLATFORMS := manylinux_2_17_x86_64 manylinux_2_17_aarch64 win_amd64 macosx_12_0_arm64
# Around the oldest releases that the manual names.
OLDER_LITERT := $(addprefix build/litert/,2.1.1 2.1.2 2.2.0 2.3.0)
INSTALL := pip install --quiet --no-compile
PYTEST := -m pytest -q -n 2 --dist loadgroup
# Only these files are collected, since the others may import what an environment lacks.
marked = $$(grep -rlE 'mark\.($(1))' tests --include='*.py')

.PHONY: demo quick test test-oldest test-newest lint bench bench-trained wheels lock

demo: .venv/installed
	$(BIN)/python examples/digits.py build/demo

quick: .venv/installed
	$(BIN)/python -m pytest -q tests/compiler

test: .venv/installed .venv-torch/pinned $(OLDER_LITERT)
	$(BIN)/python $(PYTEST)

test-oldest: .venv-tf216/installed
	EXAMPLES=12 .venv-tf216/bin/python $(PYTEST) -m oldest $(call marked,oldest)

test-newest: .venv-newest/installed
	EXAMPLES=12 .venv-newest/bin/python $(PYTEST) -m 'oldest or newest' $(call marked,oldest|newest)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p lce_convert
	$(BIN)/mypy examples benchmarks
	$(BIN)/mypy setup.py
	$(BIN)/mypy kernels/setup.py
	$(BIN)/lint-imports
	clang-format --dry-run --Werror $(C_SOURCES)
	$(CC) $$(cat kernels/compile_flags.txt) -Werror -fsyntax-only -Ikernels/include $(wildcard kernels/*/*.c)
	$(CC) $$(cat kernels/compile_flags.txt) -std=c99 -Werror -fsyntax-only kernels/firmware/*.h

bench: bench-trained .venv-zoo/pinned
	.venv-zoo/bin/python benchmarks/make_zoo.py build/bench/zoo
	$(BIN)/python benchmarks/run.py

# The quantizer's own requirements would replace the pinned LiteRT.
bench-trained: .venv/installed
	$(BIN)/$(INSTALL) --no-deps ai-edge-quantizer==0.10.0 immutabledict==4.3.1
	$(BIN)/python benchmarks/trained.py

wheels: .venv/pinned
	for platform in $(PLATFORMS); do \
		LCE_PLATFORM=$$platform $(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheels ./kernels || exit; \
	done

lock:
	$(COMPILE) --python-version 3.10 pyproject.toml requirements/dev.in -o requirements/dev.txt
	$(COMPILE) --python-version 3.10 pyproject.toml requirements/oldest.in -o requirements/oldest.txt
	$(COMPILE) --python-version 3.10 requirements/zoo.in -o requirements/zoo.txt

.venv/pinned: requirements/dev.txt
.venv-tf216/pinned: requirements/oldest.txt
.venv-zoo/pinned: requirements/zoo.txt
.venv-torch/pinned: requirements/torch.txt
.venv/pinned .venv-tf216/pinned .venv-zoo/pinned .venv-torch/pinned:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/$(INSTALL) -r $^
	touch $@

%/installed: %/pinned $(BUILD_FILES)
	$(@D)/bin/$(INSTALL) --no-deps --editable . $(WITHOUT_DEPENDENCIES)
	touch $@

# As a user installs it, with nothing pinned. It must convert before the tests' tools are there,
# and they may not change a version that it chose.
.venv-newest/installed: requirements/newest.in $(BUILD_FILES)
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/$(INSTALL) --editable .
	$(@D)/bin/lce-convert tests/exports/torch.new.onnx -o $(@D)/first.tflite
	$(@D)/bin/pip freeze --exclude-editable >$(@D)/chosen.txt
	$(@D)/bin/$(INSTALL) -r $< -c $(@D)/chosen.txt
	$(@D)/bin/$(INSTALL) --no-deps tensorflow-model-optimization $(WITHOUT_DEPENDENCIES)
	touch $@

build/litert/%: | .venv/pinned
	$(BIN)/$(INSTALL) --no-deps --target $@ ai-edge-litert==$*

build/arm/python: .ci/arm-python | .venv/installed
	.ci/arm-python $(@D) $(BIN)/pip

build/windows/python: .ci/windows-python | .venv/pinned
	.ci/windows-python $(@D) $(BIN)/pip
