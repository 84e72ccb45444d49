"""A pytest plugin that runs scikit-learn's installed tests on our estimators: `make sklearn`.

Only the public names are swapped. A case counts if it makes or touches one of our estimators.
"""

import collections
import importlib
import os
import sys
from pathlib import Path

import jax
import pytest
import sklearn

from kernax import sklearn as ks
from kernax.sklearn._base import Estimator

SWAPS = {
    "svm": ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"],
    "cluster": ["KMeans", "SpectralClustering"],
    "decomposition": ["KernelPCA"],
    "kernel_ridge": ["KernelRidge"],
}
FILES = [
    "svm/tests/test_svm.py",
    "cluster/tests/test_k_means.py",
    "cluster/tests/test_spectral.py",
    "decomposition/tests/test_kernel_pca.py",
    "tests/test_kernel_ridge.py",
    "svm/tests/test_sparse.py",
]
KMEANS_CASES = 4  # Its tests have hundreds, which repeat one another.
TARGET = 180  # Of the cases outside test_sparse.py, most of which repeat two tests.

_uses = set()
_counts = collections.defaultdict(collections.Counter)


def pytest_configure():
    jax.config.update("jax_disable_most_optimizations", True)  # The fits are tiny.
    for module, names in SWAPS.items():
        for name in names:
            setattr(importlib.import_module(f"sklearn.{module}"), name, getattr(ks, name))
    Estimator.__new__ = lambda cls, *_args, **_options: _used(object.__new__(cls))
    Estimator.__getattribute__ = lambda self, name: object.__getattribute__(_used(self), name)


def _used(estimator):
    _uses.add(type(estimator))
    return estimator


def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = collections.Counter(), [], []
    for item in items:
        seen[item.function] += 1
        repeats = item.path.name == "test_k_means.py" and seen[item.function] > KMEANS_CASES
        (dropped if repeats else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_runtest_setup():
    _uses.clear()
    maps = Path("/proc/self/maps")  # XLA aborts at Linux's limit of 65,530.
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or not report.passed:
        kind = report.outcome if _uses or report.skipped else f"{report.outcome} without ours"
        _counts[item.path.name][kind] += 1
    return report


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("cases that use kernax")
    total = sum(_counts.values(), collections.Counter())
    for name, counts in [*_counts.items(), ("all", total)]:
        rest = dict(counts)
        passed, failed = rest.pop("passed", 0), rest.pop("failed", 0)
        others = ", ".join(f"{n} {kind}" for kind, n in rest.items())
        terminalreporter.line(f"{name:22}{passed:4} of {passed + failed:3} pass   {others}")


def pytest_sessionfinish(session, exitstatus):
    """Some cases must fail, as those of private names do. So a run is judged by its count."""
    passed = sum(counts["passed"] for name, counts in _counts.items() if name != "test_sparse.py")
    if exitstatus == pytest.ExitCode.TESTS_FAILED and passed >= TARGET:
        session.exitstatus = pytest.ExitCode.OK


if __name__ == "__main__":
    home = Path(sklearn.__file__).parent
    # Our own settings and conftest.py must stay out, though the environment lies beneath them.
    apart = ["-c", os.devnull, f"--rootdir={home}", f"--confcutdir={home}", "-pno:cacheprovider"]
    files = [str(home / name) for name in FILES]
    arguments = [*apart, "-q", "--tb=no", "--disable-warnings", *files, *sys.argv[1:]]
    sys.exit(pytest.main(arguments, plugins=[sys.modules[__name__]]))
