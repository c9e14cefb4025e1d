PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick test-gpu lint clean

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mpiprof needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[local,dev]'
	$(BIN)/python -m mpiprof.workflows.compile_loops
	touch $@

demo: install
	$(BIN)/mpiprof submit jacobi --ranks 4 -- --slow-rank 2 --delay-ms 20
	$(BIN)/mpiprof merge reports/

test: install
	$(BIN)/python -m pytest --numprocesses=3 --dist=worksteal

# These tests need no MPI, Slurm, nsys or browser.
test-quick: install
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal tests/unit

# Not in .venv, whose MPI is not CUDA-aware: PYTHON has CuPy and the machine's own MPI.
test-gpu:
	@$(PYTHON) -c 'import cupy; cupy.cuda.runtime.getDeviceCount()' || \
		{ echo "$(PYTHON) cannot use a GPU through CuPy. See docs/jacobi.md, Tests." >&2; exit 1; }
	$(PYTHON) -m pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .tools dist
