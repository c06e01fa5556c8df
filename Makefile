# Each target sets up all that it needs in $(VENV). TORCH is what pip is asked for, options included.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0

BIN := $(VENV)/bin
CPP_FILES := $(shell find csrc bench -name '*.h' -o -name '*.cpp' -o -name '*.cu')
TORCH_STAMP := $(VENV)/.torch-$(shell echo '$(TORCH)' | cksum | cut -d' ' -f1)

.PHONY: demo test lint format bench gpu-check sanitize install-check build clean

demo: build
	$(BIN)/python examples/doctor_visits.py

test: export TORCHSTAN_WERROR = 1
test: export TORCHSTAN_TEST_BACKENDS = 1
test: lint build
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 8

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/mypy

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CPP_FILES)

bench: build $(VENV)/.bench
	$(BIN)/python -m bench $(ARGS)

# A copy of the tree, with every CPU backend and the CUDA kernels' code. Python itself is not instrumented, so
# the runtime is preloaded, and its leaks are not ours.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED_TESTS ?= tests/test_properties.py tests/test_layouts.py tests/test_concurrency.py tests/test_abreast.py
sanitize: $(VENV)/.dev
	mkdir -p build/sanitize
	rm -rf $(addprefix build/sanitize/,csrc tests torchstan)
	cp -pr csrc tests torchstan setup.py pyproject.toml README.md LICENSE build/sanitize
	cd build/sanitize && TORCHSTAN_CUDA=0 TORCHSTAN_TEST_BACKENDS=1 LDFLAGS='$(SANITIZERS)' \
	  CXXFLAGS='-O0 -g1 -DTS_COLD_BUILD $(SANITIZERS)' $(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  OMP_NUM_THREADS=1 $(abspath $(BIN))/python -m pytest -q --capture=sys $(SANITIZED_TESTS)

install-check: $(VENV)/.dev
	$(BIN)/python tools/install_check.py --torch='$(TORCH)' $(ARGS)

gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

build: $(VENV)/.tools $(TORCH_STAMP)
	$(BIN)/python setup.py --quiet build_ext --inplace
	@$(BIN)/python -c 'import site; print("$(CURDIR)", file=open(site.getsitepackages()[0] + "/torchstan.pth", "w"))'

clean:
	rm -rf build torchstan/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'

$(TORCH_STAMP): | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH)
	rm -f $(VENV)/.torch-* && touch $@

# The dependency groups of pyproject.toml. torch goes first, so that none of them picks another.
$(VENV)/.tools $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(TORCH_STAMP)
	$(BIN)/pip install --quiet --group $*
	touch $@
