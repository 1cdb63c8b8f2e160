# Each target sets up .venv in the checkout if it has to. PYTHON chooses the interpreter; a torch
# that it can import is used as it is.
PYTHON ?= python3
BUILD := build/dev
# A register spill is a warning, and so an error.
CI_SETTINGS := -C cmake.define.LAMBENT_WERROR=ON -C cmake.define.LAMBENT_CUDA=ON \
  -C 'cmake.define.CMAKE_CUDA_ARCHITECTURES=80-real;90'
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint format oldest-torch sanitize fuzz install benchmark study clean

demo: install
	@echo "The demo takes about a minute."
	lambent demo

# Two workers share the cores, so a thread that waits must not spin. On the card the tests must
# keep their order, which `--dist loadfile` does not.
test: export OMP_WAIT_POLICY = passive
test: .venv/with-test
	@$(MAKE) --no-print-directory install TESTS=ON
	@echo "The tests take about 10 minutes on two cores, and download five models (2 GB) once."
	ctest --test-dir $(BUILD) --output-on-failure
	pytest -n 2 --dist loadfile $(PYTEST_ARGS)
	pytest -n 2 --card stand-in

lint: .venv/with-lint .venv/with-test
	@$(MAKE) --no-print-directory install TESTS=ON
	@echo "The lint takes about 2 minutes on two cores."
	ruff check
	ruff format --check
	mypy
	python tools/check_layers.py
	clang-format --dry-run --Werror $(CPP_FILES)
	python tools/run_clang_tidy.py $(BUILD)

format: install .venv/with-lint
	ruff format
	python tools/options_page.py > docs/options.md
	ruff check --fix
	clang-format -i $(CPP_FILES)

# Builds all the code against the oldest torch that is supported. Only its headers and its own
# libraries are needed, and without optimising it takes half the time.
oldest-torch: .venv/with-build
	test -d build/torch-2.11 || pip install --quiet --no-deps --no-compile --target build/torch-2.11 'torch==2.11.*'
	cmake -B build/oldest -G Ninja -DCMAKE_BUILD_TYPE=None -DLAMBENT_PYTHON=ON \
	  -DLAMBENT_TORCH_ROOT=$(CURDIR)/build/torch-2.11/torch -DCMAKE_CUDA_ARCHITECTURES=80-real
	cmake --build build/oldest

sanitize: sanitize-address sanitize-thread

# OpenMP's runtime is not instrumented, so the thread sanitizer gets one thread for the kernels.
sanitize-address: CHECKS = address,undefined
sanitize-thread: CHECKS = thread
sanitize-thread: export OMP_NUM_THREADS = 1
sanitize-%: .venv/with-build
	cmake -B build/$* -G Ninja -DCMAKE_BUILD_TYPE=None -DLAMBENT_TESTS=ON -DLAMBENT_CUDA=OFF \
	  -DCMAKE_CXX_FLAGS='-g1 -fsanitize=$(CHECKS) -fno-sanitize-recover=all'
	cmake --build build/$* --target lambent_tests
	TSAN_OPTIONS='halt_on_error=1 die_after_fork=0' build/$*/tests/cpp/lambent_tests

# The readers under libFuzzer, which needs clang 16 or later.
FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 300
fuzz: install
	cmake -B build/fuzz -G Ninja -S tests/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DLambent_DIR="$$(lambent info --cmake-dir)"
	cmake --build build/fuzz
	mkdir -p build/fuzz/corpus
	cd build/fuzz && ./fuzz_readers corpus -max_total_time=$(FUZZ_SECONDS) -timeout=10

benchmark: install .venv/with-test
	python benchmarks/run.py $(ARGS)

study: install
	@echo "The study takes about 70 minutes on two cores. If it is stopped, it carries on from there."
	PYTHONPATH=benchmarks python -m study

# An editable install: Python changes show at once, and C++ changes after the next `make install`.
install: .venv/with-build
	@test -f $(BUILD)/src/lambent/liblambent.so || echo "The first build takes about 3 minutes on two cores."
	pip install --quiet --no-build-isolation --no-deps --editable . -C build-dir=$(BUILD) \
	  $(if $(TESTS),-C cmake.define.LAMBENT_TESTS=ON) $(if $(CI),$(CI_SETTINGS))

.venv/with-%: pyproject.toml
	@"$(PYTHON)" tools/set_up_venv.py $*
	@touch $@

clean:
	rm -rf build dist

CPP_FILES = $(shell find src python tests examples benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.cu')
