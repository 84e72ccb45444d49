"""Fixtures for the tests and the doctests."""

import contextlib
import gc
import importlib.util
import itertools
import os
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest

import kernax as kx
from tests import emulation

# Otherwise the first worker, or any program that a test starts, would take most of a card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)
# Tracing makes many small objects and source locations. These save a tenth of its time.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 50, 1000)

_started = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile every test as users do")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--noisy", action="store_true", help="round as badly as an accelerator may")


def pytest_configure(config):
    # These halve a CPU's time to compile, and a GPU ignores them. XLA aborts on an unknown flag.
    if not config.getoption("--optimized") and jaxlib.__version__.startswith("0.10."):
        quick = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = f"{quick} {os.environ.get('XLA_FLAGS', '')}"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Each worker holds memory on the card. This process must not, so it looks for a plugin."""
    if importlib.util.find_spec("jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu":
        return min(4, os.cpu_count())
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    mark = item.get_closest_marker("slow")
    parts = item.callspec.id.split("-") if hasattr(item, "callspec") else ()
    return mark is not None and not set(parts) & set(mark.kwargs.get("unless", ()))


@pytest.fixture(autouse=True)
def _free_compiled_programs():
    """Each compiled loop maps a few pages, and XLA aborts at Linux's limit of 65,530 maps."""
    maps = Path("/proc/self/maps")
    if next(_started) % 8 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def mesh():
    """Four CPU devices, on the explicit axis that `jax.make_mesh` gives by default."""
    return jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu"))


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, kx=kx)


@pytest.fixture(autouse=True)
def _compile_quickly(request):
    """Most tests are tiny and spend their time compiling, which XLA's optimiser doubles.

    Tests on real data, and those marked `optimized`, run for long enough to repay it.
    """
    full = "dataset" in request.fixturenames or request.node.get_closest_marker("optimized")
    full = full or request.config.getoption("--optimized")
    jax.config.update("jax_disable_most_optimizations", not full)


@pytest.fixture(autouse=True)
def _device_and_arithmetic(request):
    """Only the CPU has four devices, and can be made noisy."""
    noisy = request.config.getoption("--noisy") or request.node.get_closest_marker("noisy")
    marked, name = request.node.get_closest_marker("cpu"), os.environ.get("KERNAX_BACKEND")
    with contextlib.ExitStack() as contexts:
        if jax.default_backend() == "cpu":
            if marked and name:
                contexts.enter_context(emulation.using("cpu"))
        elif marked or noisy or "mesh" in request.fixturenames:
            contexts.enter_context(_on_the_cpu())
            contexts.enter_context(emulation.using("cpu" if marked else name or "cpu"))
        else:  # The tests' own products would be rounded to TF32.
            contexts.enter_context(jax.default_matmul_precision("highest"))
        if noisy:
            contexts.enter_context(emulation.noisy())
        yield


@contextlib.contextmanager
def _on_the_cpu():
    """As `jax.default_device`, but for every thread."""
    if "cpu" not in (jax.config.jax_platforms or "cpu"):
        pytest.skip("it runs on the CPU, which JAX_PLATFORMS leaves out")
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    try:
        yield
    finally:
        jax.config.update("jax_default_device", None)


@pytest.fixture
def no_leaks():
    """Fail if a tracer leaks. JAX searches the heap after each trace, so hide what is there now."""
    gc.freeze()
    with jax.checking_leaks():
        yield
    gc.unfreeze()


@pytest.fixture
def hears_ctrl_c():
    """A process that a shell started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def x64():
    """Run the test in float64."""
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def dataset():
    """Loads a real data set by name. Without the default folder, the test is skipped."""
    folder = Path(os.environ.get("KERNAX_DATA", Path(__file__).parent.parent / "shared" / "data"))
    if "KERNAX_DATA" not in os.environ and not folder.is_dir():
        pytest.skip(f"no data sets in {folder}: point KERNAX_DATA at them")
    return lambda name: dict(np.load(folder / f"{name}.npz"))
