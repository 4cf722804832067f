# The front door. CMake and Ninja do the building; these targets also install what is missing.
#
#   make          build
#   make demo     compile, verify and time an example
#   make python   build the Python package, for PYTHONPATH=build/python
#   make test     run every test
#   make install  install the commands and the C API under PREFIX
#   make deb      build a Debian package into build/dist; `make wheel` a Python wheel
#   make sanitize run the tests under ASan and UBSan, and some under TSan
#   make fuzz     fuzz each parser for ten minutes; FUZZ_FLAGS go to tests/fuzz/run_fuzzers.py
#   make amd-report  check and time an AMD card; REPORT_FLAGS go to benchmarks/amd_card.py
#   make lint     check format and lint; `make format` mends what it can
#
# BUILD=DIR names the build folder, and LLVM_PREFIX=DIR an LLVM/MLIR 22 of your own.
# CMAKE_FLAGS go to the first configuration.

BUILD ?= build
PREFIX ?= /usr/local
LLVM_PREFIX ?= $(if $(MLIR_DIR)$(LLVM_DIR),$(abspath $(or $(MLIR_DIR),$(LLVM_DIR))/../../..),/usr/lib/llvm-22)
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
export LLVM_PREFIX JOBS
export TILEWRIGHT_BUILD := $(abspath $(BUILD))

EXAMPLE := examples/matmul_bias_relu.mlir
TILEWRIGHT := $(BUILD)/bin/tilewright

.PHONY: all configure demo python test install deb wheel sanitize fuzz amd-report lint format clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

configure:
	@scripts/install_packages.sh packages.txt
	@scripts/configure.sh $(CMAKE_FLAGS)

demo: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target tilewright tilewright-runtime
	$(TILEWRIGHT) compile $(EXAMPLE) -o $(BUILD)/demo.twm
	$(TILEWRIGHT) verify $(EXAMPLE)
	$(TILEWRIGHT) bench $(BUILD)/demo.twm

python: configure
	@scripts/configure_python.sh
	cmake --build $(BUILD) --parallel $(JOBS) --target tw_python

test: python all
	@scripts/make_venv.sh torch
	@scripts/make_venv.sh iree
	@scripts/install_rocm.sh
	@scripts/python.sh scripts/run_tests.py

sanitize: all
	@scripts/sanitize.sh address
	@scripts/sanitize.sh thread

fuzz: all
	@scripts/sanitize.sh fuzz $(FUZZ_FLAGS)

amd-report: all
	@scripts/python.sh benchmarks/amd_card.py $(REPORT_FLAGS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX) --strip

deb: all
	cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)/dist

# pip builds in a folder of its own, with the flags of pyproject.toml.
wheel: configure
	@scripts/configure_python.sh
	$(BUILD)/python-venv/bin/pip wheel --verbose --no-deps --wheel-dir $(BUILD)/dist .

# clang-tidy reads the generated headers and the precompiled one.
lint: python all
	@scripts/lint.sh check

format:
	@scripts/lint.sh format

clean:
	rm -rf $(BUILD)
