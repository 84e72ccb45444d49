# Each target sets up what it needs in .venv. Pass options as in `make bench ARGS="--quick"`.
# EXTRA=cuda13, cuda or tpu also installs that build of JAX, which then stays.
PYTHON ?= python3
BIN := .venv/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST = $(BIN)/python -m pytest --numprocesses auto --dist worksteal
DEVICE := $(EXTRA:%=.venv/.extra-%)
NEW_ENOUGH = import sys; sys.version_info >= (3, 11) or sys.exit("kernax needs Python 3.11 or later, \
	but this is %d.%d. Name another, as in: make demo PYTHON=python3.13" % sys.version_info[:2])
# An environment that an older Python left, or that has no pip, is made again.
ENVIRONMENT = $(BIN)/python -c 'import pip; $(NEW_ENOUGH)' 2>/dev/null \
	|| { $(PYTHON) -c '$(NEW_ENOUGH)' && $(PYTHON) -m venv --clear $(@D); }

MAIN_JOB := tests/test_demo.py \
	tests/svm/test_against_libsvm.py::test_svmguide1 \
	tests/devices/test_accelerators.py::test_lloyds_inertia_on_real_data \
	tests/bandits/test_reference_values.py::test_mean_regret_on_ten_rare_arms
MAIN_FITS := $(foreach fit,svc svr kernel_ridge gaussian_process kernel_pca kmeans spectral, \
	'tests/conformance/test_conventions.py::test_eager_equals_jit_and_vmap_with_one_trace[$(fit)]')

.PHONY: demo test optimized backends oldest sklearn lint docs notebooks bench accelerators hopper gpu-check

demo: .venv/.base $(DEVICE)
	$(BIN)/python -m kernax.demo $(ARGS)

test: .venv/.test $(DEVICE)
	$(PYTEST) $(ARGS)

optimized: .venv/.test $(DEVICE)
	$(PYTEST) --optimized $(filter-out tests/test_demo.py,$(MAIN_JOB)) $(MAIN_FITS) $(ARGS)

backends: .venv/.test $(DEVICE)
	KERNAX_BACKEND=gpu $(PYTEST) tests/conformance $(ARGS)
	for name in plain gpu tpu; do \
		echo "KERNAX_BACKEND=$$name"; KERNAX_BACKEND=$$name $(PYTEST) $(MAIN_JOB) $(ARGS) || exit; \
	done

oldest .venv-oldest/.ready: BIN := .venv-oldest/bin
oldest: .venv-oldest/.ready
	$(PYTEST) $(or $(ARGS),kernax tests/plot tests/core/transforms/test_interrupt.py tests/core/transforms/test_programs.py)

sklearn: .venv/.test $(DEVICE)
	$(BIN)/python -m tests.sklearn_plugin $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.boundaries

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict $(ARGS)

notebooks: .venv/.docs
	$(BIN)/python notebooks/execute.py $(ARGS)

bench: .venv/.bench $(DEVICE)
	$(BIN)/python -m benchmarks $(ARGS)

accelerators: .venv-h100/.ready
	.venv-h100/bin/python -m accelerators $(ARGS)

hopper: BIN := .venv-h100/bin
hopper: .venv-h100/.ready
	JAX_PLATFORMS=cpu $(PYTEST) tests/backend/hopper $(ARGS)

gpu-check: .venv/.base $(or $(DEVICE),$(addprefix .venv/.extra-,$(shell sh accelerators/cuda-extra.sh)))
	$(BIN)/python -m accelerators.gpu_check $(ARGS)

.venv/.base: pyproject.toml
	@$(ENVIRONMENT)
	$(PIP) "pip>=25.1"
	$(PIP) --editable ".[plot,sklearn]"
	touch $@

.venv/.extra-cuda13 .venv/.extra-cuda .venv/.extra-tpu: .venv/.extra-%: .venv/.base
	$(PIP) --editable ".[$*]"
	touch $@

# The docs group is large and little of it is imported, so compiling it all would be wasted.
.venv/.test .venv/.lint .venv/.docs .venv/.bench: .venv/.%: .venv/.base
	$(PIP) --group $* $(if $(filter docs,$*),--no-compile)
	touch $@

.venv-oldest/.ready: pyproject.toml
	@$(ENVIRONMENT)
	$(PIP) "pip>=25.1"
	$(PIP) --group test --editable . $$($(BIN)/python tests/oldest.py)
	touch $@

# JAX loads its CUDA plugin at import, so that is kept out of .venv.
.venv-h100/.ready: BIN := .venv-h100/bin
.venv-h100/.ready: pyproject.toml
	test -x $(BIN)/python || { python=$$(sh accelerators/find-python.sh) && "$$python" -m venv $(@D); }
	$(PIP) "pip>=25.1"
	$(PIP) --group h100 --editable ".[sklearn]"
	touch $@
