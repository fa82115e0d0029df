# Every target makes the virtual environment itself, from the versions in requirements.lock.
PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11, \
	$(shell $(name) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $(name))))
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c requirements.lock
# A lab is several processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint wheel-check compose-check vm-check chaos bench lock

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/tracefleet demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The demo, from the built wheel and outside the checkout.
wheel-check: $(VENV)/.installed-dev
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --no-isolation --outdir "$$away" . >/dev/null; \
	$(PYTHON) -m venv "$$away/venv"; \
	"$$away/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -c requirements.lock "$$away"/*.whl; \
	cd "$$away"; XDG_STATE_HOME="$$away" venv/bin/tracefleet demo

# The real containers, through work and faults. Needs a Docker engine.
compose-check: $(VENV)/.installed-dev
	$(BIN)/pytest -v -s -x --durations=3 tests/compose/check_lab.py $(ARGS)

# A host on a real kernel under systemd, through a power cut. Needs root on Debian, and QEMU.
vm-check: $(VENV)/.installed-dev
	$(BIN)/pytest -v -s --durations=3 tests/vm/check_host.py $(ARGS)

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m tests.harness.chaos $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o requirements.lock

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "tracefleet needs Python 3.11 or later; set PYTHON=..." >&2; exit 2; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

$(VENV)/.installed-%: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) -e '.[dev,$*]'
	@touch $@ $(VENV)/.installed
