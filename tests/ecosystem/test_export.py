"""`jax.export` with a symbolic number of rows."""

import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from scipy.spatial.distance import cdist

import kernax as kx
from kernax._core.fitted import Fitted
from kernax._core.transforms.symbolic import BLOCK
from kernax.kernels import Gaussian, Linear
from tests.conformance.fits import FITS
from tests.ecosystem.models import KEY, WORDS, X, Y, fitted
from tests.files import write_version1, write_version2

(N,) = jax.export.symbolic_shape("n")
NEW = np.random.default_rng(1).uniform(-0.5, 2.5, (9 * BLOCK + 5, 2)).astype(np.float32)
SIZES = 1, BLOCK, len(NEW)
JOINT = "covariance", "sample"  # Their results for one row depend on the others.


def spec(points):
    return jax.tree.map(lambda v: jax.ShapeDtypeStruct((N, *v.shape[1:]), v.dtype), points)


def exported(function, *points, **options):
    whole = jax.export.export(jax.jit(function))(*spec(points))
    return jax.export.deserialize(whole.serialize(**options))


def assert_exports(function, *points, sizes=SIZES):
    """It gives the first rows of the direct call's answer, at each size."""
    call, expected = exported(function, *points).call, function(*points)
    for n in sizes:
        found = call(*jax.tree.map(lambda v, n=n: v[:n], points))
        for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            theirs = np.asarray(theirs, float)
            assert np.isfinite(theirs).all()
            assert ours.shape == theirs[:n].shape
            np.testing.assert_allclose(ours, theirs[:n], rtol=0, atol=2e-4 * np.abs(theirs).max())


def methods_of(model):
    """All that take points, so that a new one cannot be forgotten."""
    return {
        name: getattr(model, name)
        for name, member in inspect.getmembers(type(model), inspect.isfunction)
        if (name == "__call__" or not name.startswith("_")) and name not in JOINT
        if list(inspect.signature(member).parameters)[1:2] == ["x"]
    }


def stored(name):
    folder = (write_version1 if name in write_version1.KINDS else write_version2).FOLDER
    return kx.load(folder / f"{name}.npz")


def test_every_kind_of_model_exports_every_method():
    """Saved models need no fit, and an export that is not run compiles nothing."""
    by_matrix = "DenseGraph", "SparseGraph", "RecursiveSpectral", "_Table"
    needs_code_or_float64 = "_Pairwise", "Custom", "Schema", "TargetOrigin"
    seen = set()
    for name in (*write_version1.KINDS, *write_version2.KINDS):
        if name.startswith(("bandits", "kernels")) or name.endswith(needs_code_or_float64):
            continue
        x = np.zeros((1, 6 if name.endswith(by_matrix) else 2), np.float32)
        if isinstance(model := stored(name), Fitted | kx.decomposition.KernelCCA):
            for label, method in methods_of(model).items():
                (result,) = exported(method, x).out_avals
                assert "n" in map(str, result.shape), name
                seen.add(label)
    assert seen >= {"predict", "transform", "variance", "log_density", "denoise", "__call__"}


@pytest.mark.slow(unless=["svc", "kmeans"])
@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_the_direct_numbers_at_any_size(name):
    methods = methods_of(FITS[name].fit(np.float32(1.5), X, Y, np.ones(len(X), np.float32)))
    if name == "minimize":  # Its hinge loss has no probabilities.
        del methods["predict_proba"], methods["predict_log_proba"]
    assert methods
    assert_exports(lambda x: {label: method(x) for label, method in methods.items()}, NEW)


def chain():
    x, y = X[:, 0].reshape(10, 3), Y.reshape(10, 3)
    model = kx.svm.structured(KEY, Gaussian(), x, y, kx.svm.Chain(3), regularization=0.1)
    lengths = np.arange(len(NEW), dtype=np.int32) % 2 + 1
    return lambda x, lengths: model.predict(x, lengths=lengths), NEW, lengths


def far_linear():
    model = kx.svm.svr(Linear(), X.astype(float) + 3e4, Y)
    assert model._schema.anchored
    return lambda x: (model.predict(x), model.function(x)), NEW + 3e4


def preimages():
    model = stored("decomposition.KernelPCA")
    return model.inverse_transform, model.transform(NEW)


def timestamps():
    times = 1_700_000_000 + 7 * np.arange(len(NEW), dtype=np.int32)
    sizes = np.int32(30 * NEW[:, 1])
    frame = pd.DataFrame({"time": times[:300:10], "size": sizes[:30]})
    model = kx.regression.kernel_ridge(Gaussian(60.0), frame, Y, ridge=0.1)
    return model.predict, {"size": sizes, "time": times}


def strings():
    words = kx.kernels.encode_strings([f"{i * 7919 % 4096:012b}" for i in range(len(NEW))])
    return kx.rkhs.Function(kx.kernels.Spectrum(3), kx.take(words, np.arange(30)), Y), words


def graphs():
    cycles = [np.roll(np.eye(3 + i % 4), 1, axis=0) for i in range(len(NEW))]
    points = kx.kernels.encode_graphs([cycle + cycle.T for cycle in cycles])
    kernel = kx.kernels.WeisfeilerLehman(2)
    return kx.rkhs.Function(kernel, kx.take(points, np.arange(30)), Y), points


def sparse_rows():
    matrix = scipy.sparse.random_array((len(NEW), 500), density=0.02, rng=0, dtype=np.float32)
    rows = kx.sparse(matrix)
    return kx.rkhs.Function(Gaussian(), kx.take(rows, np.arange(30)), Y), rows


def from_leaves(function, points):
    """A record in a signature cannot be serialised, but its arrays can."""
    leaves, structure = jax.tree.flatten(points)
    return lambda *leaves: function(structure.unflatten(leaves)), *map(np.asarray, leaves)


CALLS = {
    "timestamps": timestamps,
    "booleans": lambda: (fitted("booleans").predict, NEW),
    "chain": chain,
    "far_linear": far_linear,
    "strings": lambda: from_leaves(*strings()),
    "graphs": lambda: from_leaves(*graphs()),
    "precomputed": lambda: (fitted("precomputed").predict, np.float32(cdist(NEW, X))),
    "sparse": lambda: from_leaves(*sparse_rows()),
    "both_views": lambda: (fitted("kernel_cca").transform, NEW, NEW[:, 0]),
    "calibrated": lambda: (stored("svm.CalibratedClassifier").predict_proba, NEW),
    "log_proba": lambda: (stored("risk.Classifier").predict_log_proba, NEW),
    "kernel_kmeans": lambda: (stored("cluster.KernelKMeans").predict, NEW),
    "fourier": lambda: (stored("rkhs.FourierFeatures").__call__, NEW),
    "nystrom": lambda: (stored("rkhs.NystromFeatures").__call__, NEW),
    "draws": lambda: (lambda x: stored("regression.Draws")(x).T, NEW),
    "inverse": lambda: (stored("Standardizer").inverse, NEW),
    "preimages": preimages,
    "assign": lambda: (lambda x: kx.cluster.assign(x, X), NEW),
    "nearest": lambda: (lambda x: jax.tree.leaves(kx.cluster.nearest(x, X, 2)), NEW),
}


@pytest.mark.slow(unless=["timestamps"])
@pytest.mark.parametrize("name", CALLS)
def test_other_points_and_calls(name):
    assert_exports(*CALLS[name]())


def test_strings_keep_their_names_in_another_process(tmp_path):
    model = kx.svm.svc(Gaussian(), X, WORDS)
    (tmp_path / "model").write_bytes(exported(model.predict, X).serialize())
    code = f"""
import jax, kernax.svm, numpy as np
call = jax.export.deserialize(bytearray(open({str(tmp_path / "model")!a}, "rb").read())).call
assert call(np.float32({X.tolist()})).tolist() == {model.predict(X).tolist()!a}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_bad_row_spoils_no_other_and_gradients_are_kept():
    function = kx.rkhs.Function(Gaussian(), X, Y)
    call, x = exported(function.__call__, X, vjp_order=1).call, NEW[: BLOCK + 2].copy()
    slopes = [jax.jit(jax.grad(lambda x, f=f: f(x).sum()))(x) for f in (call, function)]
    np.testing.assert_allclose(*slopes, atol=1e-4)
    x[-1] = np.nan
    assert np.flatnonzero(np.isnan(call(x))).tolist() == [BLOCK + 1]


def test_memory_does_not_hold_the_gram_matrix():
    function = kx.rkhs.Function(Gaussian(), np.resize(NEW, (20_000, 2)), np.ones(20_000))
    x = jax.ShapeDtypeStruct((100_000, 2), np.float32)
    program = jax.jit(exported(function.__call__, X).call).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**25  # The matrix takes 8 GB.


def test_a_concrete_shape_gets_no_loop():
    text = str(jax.make_jaxpr(stored("regression.LeastSquares").predict)(NEW))
    assert "dot_general" in text
    assert "scan" not in text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: stored("regression.GaussianProcess").covariance(x),
        lambda x: stored("regression.GaussianProcess").sample(KEY, x),
        lambda x: stored("regression.KernelRidge").predict(x.T),
        lambda x: kx.gram(Gaussian(), x, X),
        lambda x: kx.stats.mmd(Gaussian(), x, X),
        lambda x: kx.svm.svr(Gaussian(), x, jnp.sum(x, axis=1)),
        lambda x: kx.cluster.kmeans(KEY, x, 2),
        lambda x: kx.standardize(x),
    ],
)
def test_what_needs_all_rows_at_once_says_so(function):
    with pytest.raises(TypeError, match=r"x has the symbolic shape .* Export this call with a"):
        exported(function, X)


def test_the_entries_of_a_sparse_matrix_are_not_taken_for_rows():
    def predict(values, places):
        return stored("regression.LeastSquares").predict(BCOO((values, places), shape=X.shape))

    matrix = BCOO.fromdense(X)
    found = exported(predict, matrix.data, matrix.indices).call(matrix.data, matrix.indices)
    np.testing.assert_allclose(found, stored("regression.LeastSquares").predict(X), atol=1e-6)


def test_float32_cannot_stand_for_timestamps():
    with pytest.raises(kx.NumericalError, match="cannot resolve"):
        exported(fitted("strings").predict, X)
