"""On four devices a function gives the answer of one, and each device holds only its share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from tests.devices.helpers import X, Y, automatic, put, run_divided

KERNEL, GAMMA = kx.kernels.Gaussian(2.0), 1 / 8
KEY = jax.random.key(0)
V = np.cos(np.arange(len(X)), dtype=np.float32)


@pytest.mark.parametrize(("m", "n"), [(41, 30), (41, 3), (2, 30)])
def test_product_of_any_shape(mesh, m, n):
    v = np.stack([V[:n], V[:n] ** 2], axis=1)
    product = kx.gram_matvec(KERNEL, X[:m], X[-n:], v, mesh=mesh)
    assert_allclose(product, rbf_kernel(X[:m], X[-n:], GAMMA) @ v, atol=1e-5)


def test_product_and_its_gradient_stay_divided(mesh):
    def gradients(x, mesh):
        def loss(kernel, x):
            return jnp.sum(jnp.sin(kx.gram_matvec(kernel, x, x, V, mesh=mesh)))

        return jax.value_and_grad(loss, (0, 1))(KERNEL, x)

    actual, expected = run_divided(gradients, mesh), jax.jit(lambda x: gradients(x, None))(X)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-3), actual, expected)


@pytest.mark.parametrize(
    "how", ["eager", "jit", "set_mesh", "jit in set_mesh", "vmap", "grad", "grad in set_mesh"]
)
@pytest.mark.parametrize("kind", ["explicit", "automatic"])
@pytest.mark.cpu
def test_every_kind_of_mesh_and_call(kind, how):
    mesh = jax.make_mesh((2, 2), ("hosts", "cards"), devices=jax.devices("cpu"))
    mesh = mesh if kind == "explicit" else automatic(mesh)
    x, v = put(mesh, X[:8]), V[:8]

    def product(x, v):
        return kx.gram_matvec(KERNEL, x, x, v, mesh=mesh)

    with jax.set_mesh(mesh if "set_mesh" in how else None):
        if how == "vmap":
            result = jax.vmap(product, (None, 0))(x, v[None])[0]
        elif "grad" in how:
            result = jax.grad(lambda u: jnp.sum(product(x, u) * v))(v)
        else:
            result = (jax.jit(product) if "jit" in how else product)(x, v)
        # A result must be of use in the caller's own operations.
        assert_allclose(result - rbf_kernel(X[:8], X[:8], GAMMA) @ v, 0, atol=1e-5)


@pytest.mark.parametrize("how", ["eager", "jit", "set_mesh"])
def test_explicit_axes_need_no_mesh_argument(mesh, how):
    f, x, y = kx.rkhs.Function(KERNEL, put(mesh, X[:8]), V[:8]), put(mesh, X[:8]), put(mesh, Y[:8])
    run = jax.jit if how == "jit" else lambda function: function
    with jax.set_mesh(mesh if how == "set_mesh" else None):
        values, folds = run(lambda f, x, y: (f(x), kx.folds(KEY, y, 2)))(f, x, y)
    assert_allclose(values, rbf_kernel(X[:8], X[:8], GAMMA) @ V[:8], atol=1e-5)
    assert_array_equal(folds, kx.folds(KEY, Y[:8], 2))


@pytest.mark.parametrize("how", ["eager", "jit", "set_mesh"])
def test_points_on_explicit_axes_can_be_taken_and_joined(mesh, how):
    x, indices = put(mesh, X[:8]), put(mesh, np.array([5, 0, 7, 7]))
    run = jax.jit if how == "jit" else lambda function: function
    with jax.set_mesh(mesh if how == "set_mesh" else None):
        some, both = run(lambda x, i: (kx.take(x, i), kx.concatenate([x, X[8:11]])))(x, indices)
    assert_array_equal(some, X[[5, 0, 7, 7]])
    assert_array_equal(both, X[:11])


def test_sharded_constants_stay_concrete_within_jit(mesh):
    x, y, wrong = put(mesh, X[:8]), put(mesh, Y[:8]), put(mesh, -np.ones(8))
    model = jax.eval_shape(lambda C: kx.svm.svc(KERNEL, x, y, C=C, mesh=mesh), 1.0)
    assert model.classes.shape == (3,)
    with pytest.raises(ValueError, match="weights must be"):
        jax.jit(lambda C: kx.svm.svc(KERNEL, x, y, C=C, weights=wrong, mesh=mesh))(1.0)


@pytest.mark.parametrize("how", ["eager", "jit"])
def test_standardized_points_stay_divided(mesh, how):
    def standardized(x, weights):
        return kx.standardize(x, weights=weights)(x)

    x, weights = X[:8].copy(), np.arange(8) % 3
    x[0] = np.nan
    run = jax.jit(standardized) if how == "jit" else standardized
    z, repeated = run(put(mesh, x), put(mesh, weights)), x.repeat(weights, axis=0)
    assert {len(shard.data) for shard in z.addressable_shards} == {2}
    assert_allclose(z, (x - repeated.mean(0)) / repeated.std(0), atol=1e-5)


def test_timestamps_on_devices_are_kept_or_refused(mesh):
    seconds = 1_700_000_000 + np.arange(8)
    scaler = kx.standardize(seconds)
    assert_allclose(scaler(put(mesh, seconds)), (np.arange(8) - 3.5) / np.sqrt(5.25), rtol=1e-6)
    for apply in (
        jax.jit(scaler),
        jax.jit(lambda w: kx.standardize(seconds, weights=w > 0)(seconds)),
    ):
        assert_allclose(apply(seconds), (np.arange(8) - 3.5) / np.sqrt(5.25), rtol=1e-6)
    with pytest.raises(kx.NumericalError, match="x is float32"):
        jax.eval_shape(scaler, 1.0 * seconds)
    with pytest.raises(kx.NumericalError, match="Rounding x"):
        kx.gram_matvec(kx.kernels.Gaussian(), put(mesh, seconds), None, np.ones(8), mesh=mesh)


def test_strings(mesh):
    texts = kx.kernels.encode_strings(["abab", "ba", "", "bab", "aab"])
    product = kx.gram_matvec(kx.kernels.Spectrum(2), texts, texts, np.ones(5), mesh=mesh)
    assert_array_equal(product, [11, 3, 0, 7, 5])


def test_sharded_data_stays_where_it_is(mesh):
    x = put(mesh, X)
    model = kx.svm.svc(KERNEL, x, put(mesh, Y), mesh=mesh)
    decisions = model.decision_function(x, mesh=mesh)
    for array in (model.function.points, decisions):
        assert {len(shard.data) for shard in array.addressable_shards} == {len(X) // 4}
    assert np.mean(decisions.argmax(1) == svm.SVC(gamma=GAMMA).fit(X, Y).predict(X)) > 0.997
    assert_array_equal(model.predict(X[:9]), decisions[:9].argmax(1))


def test_bad_input_is_named(mesh):
    spoilt = X.copy()
    spoilt[900, 1] = np.nan
    with pytest.raises(ValueError, match="row 900"):
        kx.cluster.kmeans(KEY, put(mesh, spoilt), 3, mesh=mesh)
    with pytest.raises(TypeError, match="mesh must be a Mesh"):
        kx.cluster.kmeans(KEY, X, 3, mesh=4)


MACHINES = {
    "nu_svc": (kx.svm.nu_svc, svm.NuSVC, (Y > 0,)),
    "nu_svr": (kx.svm.nu_svr, svm.NuSVR, (V,)),
    "svr": (kx.svm.svr, svm.SVR, (V,)),
    "one_class": (kx.svm.one_class, svm.OneClassSVM, ()),
}


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.slow(unless=["svr", "nu_svr"])
def test_machines_equal_libsvm(mesh, name):
    fit, peer, y = MACHINES[name]
    peer = peer(gamma=GAMMA).fit(X, *y)
    expected = getattr(peer, "decision_function", peer.predict)(X)
    decisions = run_divided(
        lambda x, mesh: fit(KERNEL, x, *y, mesh=mesh).decision_function(x, mesh=mesh), mesh
    )
    assert_allclose(decisions, expected, atol=1e-2)


@pytest.mark.slow
def test_gradient_through_a_classifier(mesh):
    def slope(x, mesh):
        def loss(kernel):
            model = kx.svm.svc(kernel, x, Y, mesh=mesh)
            return jnp.mean(model.machine_decisions(x, mesh=mesh) ** 2)

        return jax.grad(loss)(KERNEL).lengthscale

    def peer(lengthscale):
        model = svm.SVC(gamma=0.5 / lengthscale**2, tol=1e-8, decision_function_shape="ovo")
        return np.mean(model.fit(X, Y).decision_function(X) ** 2)

    assert_allclose(run_divided(slope, mesh), (peer(2.001) - peer(1.999)) / 0.002, rtol=0.02)


def test_kmeans(mesh):
    x = np.tile(X, (8, 1)) + V.repeat(8)[:, None]  # Enough rows for each device to skip some.

    def fit(x, mesh):
        return kx.cluster.kmeans(KEY, x, 4, n_init=2, tol=0, mesh=mesh)

    actual, expected = run_divided(fit, mesh, x), fit(x, None)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.centers, expected.centers, atol=1e-5)
    assert_allclose(actual.inertia, expected.inertia, rtol=1e-5)
    assert_array_equal(actual.predict(x[:-1], mesh=mesh), expected.labels[:-1])


def test_an_empty_cluster_takes_the_furthest_point_of_any_device(mesh):
    def centers(x):
        return kx.cluster.lloyd(x, [0, 10, 100], weights=[1, 1, 1, 3, 1], mesh=mesh).centers[:, 0]

    values, backwards = jax.vjp(centers, jnp.array([0.0, 1, 10, 11, 30]))
    assert_allclose(values, [0.5, 10.75, 30])
    assert_allclose(backwards(jnp.ones(3))[0], [0.5, 0.5, 0.25, 0.75, 1])


def test_runs_are_the_same_on_any_mesh(mesh):
    def sweep(**options):
        arms = kx.bandits.Bernoulli([0.2, 0.5, 0.4])
        return kx.bandits.simulate(KEY, kx.bandits.UCB1(), arms, horizon=200, n_runs=12, **options)

    divided, expected = sweep(mesh=mesh, init=sweep(mesh=mesh, until=70)), sweep()
    assert_array_equal(divided.pulls, expected.pulls)
    assert_allclose(divided.regret, expected.regret, rtol=1e-6)
    assert {len(shard.data) for shard in divided.regret.addressable_shards} == {3}
