# Short commands over CMake. Each first installs the Debian or Ubuntu packages that it needs and that are missing.
#
#   make           build/sprat, libsprat, libsprat-rt, and the Python package if Python's headers are here
#   make demo      compile, verify and time a small model
#   make test      the C and Python tests
#   make install   under PREFIX
#   make deb       build/sprat_VERSION_ARCH.deb
#   make bench     sprat beside its peers; BENCH_FLAGS go to bench/compare.py

BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= python3
VENV ?= .venv
export CMAKE_GENERATOR ?= Ninja
export SPRAT_BUILD = $(BUILD)
export PYTHON

configure = cmake -S . -B $(BUILD) $(CMAKE_FLAGS)

.PHONY: all demo test install deb bench clean
.NOTPARALLEL:

all: needs-build
	$(configure)
	cmake --build $(BUILD) --target product

demo: needs-demo all
	$(PYTHON) examples/make_demo.py $(BUILD)/demo.onnx
	$(BUILD)/sprat compile $(BUILD)/demo.onnx -o $(BUILD)/demo.sprat
	$(BUILD)/sprat bench $(BUILD)/demo.sprat

test: needs-test $(VENV)/tests.installed
	$(configure) -DPython_EXECUTABLE="$(abspath $(VENV))/bin/python"
	cmake --build $(BUILD)
	cd $(BUILD) && ctest --output-on-failure --no-tests=error -j $$(nproc)
	$(VENV)/bin/python -m pytest -q -n auto --dist worksteal $(PYTEST_FLAGS)

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

deb: needs-deb all
	cd $(BUILD) && cpack -G DEB

bench: needs-test all $(VENV)/bench.installed
	$(VENV)/bin/python bench/compare.py $(BENCH_FLAGS)

clean:
	rm -rf $(BUILD)

needs-%:
	@scripts/install-missing $*

$(VENV)/%.installed: %/requirements.txt
	@echo "Installing the Python packages of $< into $(VENV)" >&2
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
