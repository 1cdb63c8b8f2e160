# Each target sets up .venv in the checkout if it has to. PYTHON chooses the interpreter; a torch
# that it can import is used as it is.
PYTHON ?= python3
BUILD := build/dev
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint format install benchmark study clean

demo: install
	@echo "The demo takes about a minute."
	lambent demo

test: .venv/with-test
	@$(MAKE) --no-print-directory install TESTS=ON
	@echo "The tests take about 10 minutes on two cores, and download five models (2 GB) once."
	ctest --test-dir $(BUILD) --output-on-failure
	pytest $(PYTEST_ARGS)

lint: .venv/with-lint .venv/with-test
	@$(MAKE) --no-print-directory install TESTS=ON
	@echo "The lint takes about 5 minutes on two cores."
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

benchmark: install .venv/with-test
	python benchmarks/run.py $(ARGS)

study: install
	@echo "The study takes about 70 minutes on two cores. If it is stopped, it carries on from there."
	PYTHONPATH=benchmarks python -m study

# An editable install: Python changes show at once, and C++ changes after the next `make install`.
install: .venv/with-build
	@test -f $(BUILD)/src/lambent/liblambent.so || echo "The first build takes about 4 minutes on two cores."
	pip install --quiet --no-build-isolation --no-deps --editable . -C build-dir=$(BUILD) \
	  $(if $(TESTS),-C cmake.define.LAMBENT_TESTS=ON) $(if $(CI),-C cmake.define.LAMBENT_WERROR=ON)

.venv/with-%: pyproject.toml
	@"$(PYTHON)" tools/set_up_venv.py $*
	@touch $@

clean:
	rm -rf build dist

CPP_FILES = $(shell find src python tests examples benchmarks -name '*.cpp' -o -name '*.h')
