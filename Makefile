# The everyday commands. Each first installs what is missing (scripts/setup).
#
#   make build                 build/bin/gpumux, and the client libraries in build/lib/gpumux/
#   make older                 the same, and from then on also the libraries for CUDA 11 and 12
#   make demo [DEVICE=sim]     run a CUDA program through a private server
#   make test                  build everything, and run the unit and system tests
#   make install [PREFIX=...]  install the client and the server; the default is /usr/local
#   make packages              portable .deb files and tarballs, in build-portable-ARCH/packages/
#   make test-packages         after `make test`, as root: package a clone of HEAD, install it and run it
#   make bench [ARGS=...]      compare call costs with native; see bench/run.py --help
#   make lint                  formatters, linters and type checks
#   make clean                 remove the build folders, and keep .deps

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

# $(call compile,TESTS,TARGETS). Switching the tests on or off recompiles nothing.
define compile
cmake -S . -B "$(BUILD)" -GNinja --log-level=WARNING -DGPUMUX_TESTS=$(1) -DGPUMUX_CUDA_ROOT="$$(realpath .deps/cuda)"
cmake --build "$(BUILD)" -j$(JOBS) --target $(2)
endef

.PHONY: build older demo build-tests test install packages test-packages bench lint setup clean
.NOTPARALLEL:

build: setup
	$(call compile,OFF,all)

older: setup
	@scripts/setup-older
	$(call compile,OFF,all)

demo: setup
	$(call compile,OFF,all gpumux_examples)
	@scripts/demo "$(BUILD)" $(DEVICE)

build-tests:
	@scripts/setup --test
	@scripts/setup-older --compilers
	$(call compile,ON,all)

test: build-tests
	ctest --test-dir "$(BUILD)" -j$(JOBS) --output-on-failure --no-tests=error
	.deps/venv/bin/python -m pytest -q tests/codegen

install: build
	cmake --install "$(BUILD)" --prefix "$(PREFIX)"

packages:
	JOBS=$(JOBS) scripts/package

test-packages:
	@scripts/setup --packages
	JOBS=$(JOBS) GPUMUX_BUILD="$(BUILD)" .deps/venv/bin/python -m pytest -q --tb=short -p no:cacheprovider tests/packages

bench: setup
	$(call compile,OFF,all gpumux_bench)
	.deps/venv/bin/python bench/run.py --build "$(BUILD)" $(ARGS)

lint:
	@scripts/setup --lint
	$(call compile,ON,all)
	BUILD="$(BUILD)" scripts/lint

setup:
	@scripts/setup

clean:
	rm -rf "$(BUILD)" build-arm build-asan build-fuzz build-tsan build-portable-*
