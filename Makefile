# Each target sets up what it needs in .venv. Pass options as in `make bench ARGS="--quick"`.
PYTHON ?= python3
BIN := .venv/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint docs notebooks bench accelerators

demo: .venv/.base
	$(BIN)/python -m kernax.demo $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict $(ARGS)

notebooks: .venv/.docs
	$(BIN)/python notebooks/execute.py $(ARGS)

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

accelerators: .venv-h100/.ready
	.venv-h100/bin/python -m accelerators $(ARGS)

.venv/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"
	$(PIP) --editable ".[plot,sklearn]"
	touch $@

# The docs group is large and little of it is imported, so compiling it all would be wasted.
.venv/.test .venv/.lint .venv/.docs .venv/.bench: .venv/.%: .venv/.base
	$(PIP) --group $* $(if $(filter docs,$*),--no-compile)
	touch $@

# JAX loads its CUDA plugin at import, so that is kept out of .venv.
.venv-h100/.ready: BIN := .venv-h100/bin
.venv-h100/.ready: pyproject.toml
	test -x $(BIN)/python || { python=$$(sh accelerators/find-python.sh) && "$$python" -m venv $(@D); }
	$(PIP) "pip>=25.1"
	$(PIP) --group h100 --editable ".[sklearn]"
	touch $@
