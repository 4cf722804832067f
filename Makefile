# The front door. CMake and Ninja do the building; these targets also install what is missing.
#
#   make          build
#   make demo     compile, verify and time an example
#   make python   build the Python package, for PYTHONPATH=build/python
#   make test     run every test
#   make lint     check format and lint; `make format` mends what it can
#
# BUILD=DIR names the build folder, and LLVM_PREFIX=DIR an LLVM/MLIR 22 of your own.
# CMAKE_FLAGS go to the first configuration.

BUILD ?= build
LLVM_PREFIX ?= $(if $(MLIR_DIR)$(LLVM_DIR),$(abspath $(or $(MLIR_DIR),$(LLVM_DIR))/../../..),/usr/lib/llvm-22)
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
export LLVM_PREFIX JOBS
export TILEWRIGHT_BUILD := $(abspath $(BUILD))

EXAMPLE := examples/matmul_bias_relu.mlir
TILEWRIGHT := $(BUILD)/bin/tilewright

.PHONY: all configure demo python test lint format clean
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
	@scripts/python.sh scripts/run_tests.py

# clang-tidy reads the generated headers and the precompiled one.
lint: python all
	@scripts/lint.sh check

format:
	@scripts/lint.sh format

clean:
	rm -rf $(BUILD)
