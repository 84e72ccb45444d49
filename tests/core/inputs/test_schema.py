"""Timestamps, large ids, frames and dicts keep their meaning in every method."""

import datetime
import decimal
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.experimental import sparse
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from kernax import cluster, decomposition, kernels, regression, rkhs, stats, svm
from kernax._core.inputs.points import as_points

KEY = jax.random.key(0)
_rng = np.random.default_rng(0)
LABELS = np.arange(36) % 2
X = 30 * _rng.normal(size=(36, 2)) + 60 * LABELS[:, None] * [1, -0.3]
NEW = X[:7] + 3.3
Y = np.sin(X[:, 0] / 30)
G, LINEAR = kernels.Gaussian(40.0), kernels.Linear()
OFFSET = np.array([1.7e9, 0])

# Each gives an answer from points and new points. Those that are points have names that end in ".".
METHODS = {
    "gram": lambda x, new: kx.gram(G, x, new),
    "gram_matvec": lambda x, new: kx.gram_matvec(G, new, x, Y),
    "median_lengthscale": lambda x, _: kernels.median_lengthscale(x),
    "standardize": lambda x, new: kx.standardize(x)(new),
    "svc": lambda x, new: svm.svc(G, x, LABELS).compact().decision_function(new),
    "svc_linear": lambda x, new: svm.svc(LINEAR, x, LABELS, C=1e-3).decision_function(new),
    "nu_svc": lambda x, new: svm.nu_svc(G, x, LABELS).function(new),
    "svr": lambda x, new: svm.svr(G, x, Y).predict(new),
    "nu_svr": lambda x, new: svm.nu_svr(G, x, Y).predict(new),
    "one_class": lambda x, new: svm.one_class(G, x).decision_function(new),
    "calibrate": lambda x, new: svm.calibrate(svm.svc(G, x, LABELS), x, LABELS).predict_proba(new),
    "structured": lambda x, new: svm.structured(
        KEY, G, x, LABELS, svm.Multiclass(2), regularization=0.1
    ).predict(new),
    "minimize": lambda x, new: kx.risk.minimize(
        G, x, LABELS, loss=kx.risk.Logistic(), regularization=0.1
    ).predict_proba(new),
    "least_squares": lambda x, new: regression.least_squares(x, Y, intercept=True).predict(new),
    "kernel_ridge": lambda x, new: regression.kernel_ridge(G, x, Y, ridge=0.1).predict(new),
    "nystrom_ridge": lambda x, new: regression.nystrom_ridge(KEY, G, x, Y, 9, ridge=1).predict(new),
    "ridge_path": lambda x, new: regression.ridge_path(G, x, Y, [0.1, 1]).model().predict(new),
    "gaussian_process": lambda x, new: regression.gaussian_process(G, x, Y, noise=0.1).variance(
        new
    ),
    "laplace": lambda x, new: regression.gaussian_process_classifier(G, x, LABELS).predict_proba(
        new
    ),
    "local_linear": lambda x, new: regression.local_linear(G, x, Y).predict(new),
    "nadaraya_watson": lambda x, new: regression.nadaraya_watson(G, x, Y).predict(new),
    "kernel_pca": lambda x, new: decomposition.kernel_pca(G, x, 2).transform(new),
    "denoise.": lambda x, new: decomposition.kernel_pca(LINEAR, x, 1).denoise(new),
    "nystrom_pca": lambda x, new: decomposition.nystrom_pca(KEY, G, x, 2, 9).transform(new),
    "kernel_cca": lambda x, new: decomposition.kernel_cca(LINEAR, G, Y, x, 1, ridge=1).transform(
        y=new
    ),
    "kernel_ica": lambda x, new: decomposition.kernel_ica(KEY, x).transform(new),
    "kde": lambda x, new: stats.kde(x).log_density(new),
    "kde_sample.": lambda x, _: stats.kde(x).sample(KEY, 3),
    "mmd": lambda x, new: stats.mmd(G, x, new),
    "mmd_test": lambda x, new: stats.mmd_test(KEY, G, x, new).p_value,
    "mmd_fuse_test": lambda x, new: stats.mmd_fuse_test(KEY, x, new).statistic,
    "linear_time_mmd": lambda x, new: stats.linear_time_mmd(KEY, G, x, new),
    "mmd_witness": lambda x, new: stats.mmd_witness(G, x, new)(new),
    "hsic_test": lambda x, _: stats.hsic_test(KEY, G, LINEAR, x, Y).statistic,
    "hsic": lambda x, _: stats.hsic(LINEAR, G, Y, x),
    "function": lambda x, new: rkhs.Function(G, x, Y)(new),
    "function_points.": lambda x, _: (2 * rkhs.mean_embedding(G, x)).points,
    "fourier_features": lambda x, new: rkhs.fourier_features(KEY, G, x, 6)(new),
    "nystrom_features": lambda x, new: rkhs.nystrom_features(KEY, G, x, 6)(new),
    "mercer": lambda x, new: rkhs.mercer(G, x, 2).eigenfunctions(new),
    "kmeans": lambda x, new: cluster.kmeans(KEY, x, 3).predict(new),
    "centers.": lambda x, new: cluster.update(cluster.lloyd(x, new[:2]), new).centers,
    "assign": lambda x, new: cluster.assign(x, new)[1],
    "seeds.": lambda x, _: cluster.seed_kmeans_plus_plus(KEY, x, 3),
    "kmedoids": lambda x, new: cluster.kmedoids(KEY, x, 3).predict(new),
    "kernel_kmeans": lambda x, new: cluster.kernel_kmeans(KEY, G, x, 3).predict(new),
    "silhouette": lambda x, _: cluster.silhouette(x, LABELS),
    "spectral": lambda x, new: cluster.spectral(KEY, cluster.similarity_graph(G, x), 2).transform(
        new
    ),
    "neighbors": lambda x, new: cluster.spectral_embedding(
        cluster.neighbor_graph(x, 6), 2
    ).transform(new),
}
QUICK = ["gram", "standardize", "svc", "kernel_ridge", "kde_sample.", "function", "centers.", "mmd"]


def frame(points, order=("height", "width")):
    return pd.DataFrame(points, columns=["height", "width"])[list(order)]


@pytest.mark.slow(unless=QUICK)
@pytest.mark.parametrize("name", METHODS)
def test_an_offset_and_the_order_of_new_columns_change_nothing(name):
    expected = np.asarray(METHODS[name](X, NEW))
    found = METHODS[name](frame(X + OFFSET), frame(NEW + OFFSET, ("width", "height")))
    found = np.asarray(found) - (OFFSET if name.endswith(".") else 0)
    assert_allclose(found, expected, rtol=0, atol=3e-3 * np.abs(expected).max(), equal_nan=False)


@pytest.mark.slow
def test_julian_dates_give_the_likelihood_of_a_periodic_process():
    t = 2459000 + np.linspace(0, 300, 150)
    y = np.sin(2 * np.pi * t / 0.7)
    matrix = np.exp(-2 * np.sin(np.pi * (t[:, None] - t[None]) / 0.7) ** 2) + 0.01 * np.eye(150)
    exact = -(y @ np.linalg.solve(matrix, y) + np.linalg.slogdet(2 * np.pi * matrix)[1]) / 2

    def likelihood(period):
        kernel = kernels.Periodic(period=period)
        return regression.gaussian_process(kernel, t, y, noise=0.01).log_marginal_likelihood

    assert_allclose([likelihood(0.7), jax.jit(likelihood)(0.7)], exact, rtol=1e-3)


T = 1.7e9 + 60.0 * np.arange(200)
WAVE = np.sin(np.arange(200))


def ridge(t, lengthscale=60.0):
    return regression.kernel_ridge(kernels.Gaussian(lengthscale), t, WAVE, ridge=0.1)


def exact_ridge(new):
    def gram(a):
        return np.exp(-(((a[:, None] - T[None]) / 60) ** 2) / 2)

    return gram(new) @ np.linalg.solve(gram(T) + 0.1 * np.eye(200), WAVE)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t,
        lambda t: t.astype(np.int64),
        lambda t: jnp.asarray(t.astype(np.int32)),
        lambda t: t.astype(">f8").tolist(),
        lambda t: t.astype("datetime64[s]").astype("datetime64[ns]"),
        lambda t: pd.Series(pd.to_datetime(t, unit="s", utc=True)).dt.tz_convert("Asia/Tokyo"),
        lambda t: pl.DataFrame({"time": t.astype("datetime64[s]").astype("datetime64[ms]")}),
    ],
)
def test_epoch_seconds_in_any_form(convert):
    assert_allclose(ridge(convert(T)).predict(convert(T + 17)), exact_ridge(T + 17), atol=1e-3)


def test_an_origin_survives_jit_vmap_files_and_pickles(tmp_path):
    model, new = ridge(T), T[:9] + 17
    kx.save(tmp_path / "model", model)
    batch = jax.vmap(lambda lengthscale: ridge(T, lengthscale))(jnp.array([60.0, 90.0]))
    answers = [
        jax.jit(lambda model: model.predict(new))(model),
        jax.jit(model.predict)(new.astype(np.int32)),
        jax.vmap(lambda model: model.predict(new))(batch)[0],
        kx.load(tmp_path / "model").predict(new),
        pickle.loads(pickle.dumps(model)).predict(new),
        model.function.replace(coefficients=2 * model.coefficients)(new) / 2,
    ]
    assert_allclose(answers, np.tile(exact_ridge(new), (len(answers), 1)), atol=1e-3)
    assert_array_equal(batch.function.points, [T, T])


def test_functions_with_different_origins_meet():
    kernel, later = kernels.Gaussian(60.0), T[:50] + 9000.5
    f, g = rkhs.mean_embedding(kernel, T), rkhs.mean_embedding(kernel, later)
    exact = np.exp(-(((T[:, None] - later[None]) / 60) ** 2) / 2).mean()
    assert_allclose([rkhs.inner(f, g), jax.jit(rkhs.inner)(f, g)], exact, rtol=1e-3)
    assert_allclose((f - g)(later), f(later) - g(later), atol=1e-5)
    assert_allclose(kernel(T[0], T[1]), np.exp(-0.5), rtol=1e-6)


def test_what_cannot_be_kept_is_refused():
    with pytest.raises(kx.NumericalError, match="x is float32"):
        jax.jit(ridge(T).predict)(T)
    with pytest.raises(kx.NumericalError, match="Rounding x to float32"):
        kx.gram(kernels.Mapped(kernels.Gaussian(), lambda t: t / 60), T)
    apart = np.r_[T[:100] - T[0], T[100:]]
    with pytest.raises(kx.NumericalError, match="Rounding x to float32"):
        ridge(apart)
    with pytest.raises(kx.NumericalError, match="no one origin"):
        cluster.kmeans(KEY, np.r_[np.arange(50.0), 1.7e9 + np.arange(50)], 4)
    traced = jax.jit(lambda t: ridge(t).info.status)(T.astype(np.int32))
    assert traced == kx.Status.INVALID_INPUT
    assert np.isnan(jax.jit(kernels.median_lengthscale)(1_700_000_000 + np.arange(9)))


@pytest.mark.slow(unless=["svc", "least_squares"])
@pytest.mark.parametrize("name", ["svc", "least_squares", "kernel_ridge", "ridge_path"])
def test_slopes_and_intercepts_are_those_about_zero(name):
    x, new = X + OFFSET, NEW + OFFSET
    if name == "svc":
        model = svm.svc(LINEAR, x, LABELS, C=1e-3)
        found = [new @ model.w, model.function(new)]
    elif name == "least_squares":
        model = regression.least_squares(x, Y, intercept=True)
        found = [new @ model.coefficients]
    elif name == "kernel_ridge":
        model = regression.kernel_ridge(LINEAR, x, Y, ridge=10.0, intercept=True)
        found = [model.function(new)]
    else:
        model = regression.ridge_path(G + 1e-4 * LINEAR, x, Y, [0.1, 1.0], intercept=True).model()
        found = [model.function(new)]
    expected = getattr(model, "decision_function", model.predict)(new)
    for values in found:
        assert_allclose(values + model.intercept, expected, atol=1e-4)


def test_a_kernels_own_frame_orders_the_columns():
    kernel = kernels.Centered(G, frame(X))
    assert_array_equal(
        kx.gram(2 * kernel, frame(NEW, ("width", "height"))), kx.gram(2 * kernel, NEW)
    )


def test_an_origin_that_the_kernel_cannot_notice_refuses_nothing():
    model = regression.kernel_ridge(kernels.Gaussian(1e6), [12345678.9], [1.0], ridge=1.0)
    assert_allclose(jax.jit(model.predict)(np.array([12345678.9])), 0.5, rtol=1e-5)
    assert cluster.lloyd(np.float32([1e7, 2e7]), [12345678.9]).centers.tolist() == [[1.5e7]]


def test_rounding_that_no_kernel_value_notices_is_no_fault():
    x = 1e7 * X
    assert_array_equal(kx.gram(kernels.Gaussian(), x), np.eye(len(x)))
    assert kx.gram(kernels.Polynomial(2), X, [NEW[0], NEW[0] + 1e-9]).shape == (len(X), 2)


class Same(kernels.Kernel):
    def __call__(self, a, b):
        return 1.0 * (a == b)


def test_large_ids_keep_their_values_or_are_refused():
    ids = np.array([3, 20_000_000, 20_000_001])
    for points in ids, ids + 2**40:
        with pytest.raises(kx.NumericalError, match="number ids from 0"):
            kx.gram(Same(), points)
    with pytest.raises(kx.NumericalError, match="number ids from 0"):
        rkhs.Function(Same(), ids[:2], [1, 1])(ids[2:])
    assert np.isnan(jax.jit(kx.gram)(Same(), ids)).all()
    assert_array_equal(kx.gram(Same(), ids - 3 * 2**22), np.eye(3))
    assert kx.take(np.array([7, 3_000_000_001]), [1]).tolist() == [3_000_000_001]
    assert kx.concatenate([[7], [3_000_000_001]]).tolist() == [7, 3_000_000_001]
    assert_array_equal(kx.concatenate([kx.take(T, [0, 1]), T[2:]]), T)


def test_columns_are_matched_by_name():
    model = svm.svc(G, frame(X), LABELS)
    expected = model.decision_function(NEW)
    swapped = {"width": NEW[:, 1], "height": NEW[:, 0]}
    for new in pd.DataFrame(swapped), pl.DataFrame(swapped):
        assert_array_equal(model.decision_function(new), expected)
    assert_allclose(jax.jit(lambda m: m.decision_function(new))(model), expected, atol=1e-5)
    assert_allclose(kx.concatenate([frame(X), new])[len(X) :], NEW, rtol=1e-6)
    with pytest.raises(ValueError, match=r"lacks \['width'\] and adds \['depth'\]"):
        model.predict(frame(NEW).rename(columns={"width": "depth"}))


def test_lengthscales_meet_a_frames_columns_by_name():
    found = kx.gram(kernels.Gaussian({"width": 20.0, "height": 50.0}), frame(X), frame(NEW))
    assert_allclose(found, kx.gram(kernels.Gaussian([50.0, 20.0]), X, NEW), atol=1e-6)


def test_centres_are_keyed_as_the_points_are():
    model = cluster.kmeans(KEY, {"width": [0.0, 2.0], "height": [10.0, 30.0]}, 1)
    assert jax.tree.map(lambda v: v.tolist(), model.centers) == {"width": [1], "height": [20]}
    with pytest.raises(ValueError, match=r"lacks \['width'\]"):
        model.predict({"depth": [0.0], "height": [1.0]})


def test_rows_whose_index_is_in_another_order_are_refused():
    x, y = frame(X), pd.Series(LABELS)
    for call in (
        lambda: svm.svc(G, x, y[::-1]),
        lambda: svm.svc(G, x, y, weights=y[::-1]),
        lambda: stats.hsic(G, G, x, x[::-1]),
        lambda: cluster.adjusted_rand_index(y, y[::-1]),
    ):
        with pytest.raises(ValueError, match="in another order"):
            call()
    assert_allclose(stats.mmd(G, x, x[::-1], unbiased=False), 0, atol=1e-6)  # They are not paired.


def test_columns_of_every_kind_give_their_numbers():
    half, day = decimal.Decimal("0.5"), datetime.timedelta(days=1)
    columns = {"list": [[1, 2], [3, 4]], "decimal": [half, 3 * half], "flag": [True, False]}
    for make in pd.DataFrame, pl.DataFrame:
        found = as_points("x", make(columns | {"wait": [day, 2 * day]}))
        assert_array_equal(found, [[1, 2, 0.5, 1, 86400], [3, 4, 1.5, 0, 172800]])
        with pytest.raises(TypeError, match=r"Column 'colour' of x .* 'red'.*get_dummies"):
            as_points("x", make({"size": [1, 2], "colour": ["red", "blue"]}))
        with pytest.raises(ValueError, match=r"row 1 holds NaN.* Impute"):
            kx.standardize(make({"flag": [True, None], "size": [1, 2]}))
    assert_array_equal(as_points("x", sparse.BCOO.fromdense(jnp.eye(2))), np.eye(2))


@pytest.mark.parametrize("unit", ["datetime64[s]", "timedelta64[D]"])
def test_a_missing_time_is_refused(unit):
    times = np.array([1, 2, "NaT"], object).astype(unit)
    for x in times, pd.DataFrame({"time": times, "size": [1, 2, 3]}):
        with pytest.raises(ValueError, match="row 2 holds NaN"):
            kx.standardize(x)


def test_points_without_features_are_refused():
    with pytest.raises(ValueError, match="at least one feature"):
        kx.gram(G, np.ones((5, 0)))


def test_a_record_does_not_change_with_the_callers_array():
    x = X.astype(np.float32)
    records = rkhs.Function(G, x, Y), kernels.Centered(G, x)
    before = records[0](NEW), kx.gram(records[1], NEW)
    x *= 2
    assert_array_equal(records[0](NEW), before[0])
    assert_array_equal(kx.gram(records[1], NEW), before[1])


def test_a_model_knows_its_precision(tmp_path):
    x, new = np.linspace(-3, 3, 300), np.arange(3.0)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=300)
    single = regression.kernel_ridge(kernels.Gaussian(), x, y, ridge=1.0)
    with jax.enable_x64():
        model = regression.kernel_ridge(kernels.Gaussian(), x, y, ridge=1e-8)
        expected, pickled = np.asarray(model.predict(new)), pickle.dumps(model)
        kx.save(tmp_path / "model", jax.device_get(model))
        promoted = single.predict(new)
        assert promoted.dtype == np.float64
    assert_allclose(expected, [-0.017, 0.831, 0.904], atol=1e-3)
    assert_allclose(np.asarray(promoted), single.predict(new), atol=1e-5)
    for copy in model, pickle.loads(pickled), kx.load(tmp_path / "model"):
        assert_allclose(copy.predict(new), expected, atol=1e-6)
        assert_allclose(copy.function(new), expected, atol=1e-6)
    for call in jax.jit(copy.predict), jax.jit(lambda model: model)(copy).predict:
        with pytest.raises(ValueError, match="fitted in float64"):
            call(new)


def test_a_few_rows_far_from_the_rest_are_not_rounded_silently():
    x = np.r_[np.arange(1000.0), T[:12]]
    for call in (
        lambda: kx.gram(kernels.Gaussian(60.0), x),
        lambda: cluster.kmeans(KEY, x, 3),
        lambda: rkhs.fourier_features(KEY, kernels.Gaussian(60.0), [0.0], 8)(T),
    ):
        with pytest.raises(kx.NumericalError, match="float32"):
            call()


def test_ids_beside_other_columns_do_not_merge():
    table = pd.DataFrame({"id": [20_000_000, 20_000_001, 90_000_000], "size": [0.5, 0.2, 0.1]})
    with pytest.raises(kx.NumericalError, match="number ids from 0"):
        kx.gram(kernels.Mapped(Same(), lambda row: row[0]), table)


def test_a_linear_function_far_from_zero_is_its_own_formula():
    x = X + OFFSET
    model = svm.svc(LINEAR, x, LABELS, C=1e-3).compact()
    assert_allclose(model.function(x) + model.intercept, model.decision_function(x), atol=1e-4)
    ones = model.function.replace(coefficients=np.ones(len(model.support)))
    assert_allclose(ones(x), x @ ones.points.sum(axis=0), rtol=1e-6)
    with pytest.raises(kx.NumericalError, match="only its values"):
        rkhs.value_bound(ones, x)
    batch = jax.vmap(lambda r: regression.least_squares(x, Y, ridge=r, intercept=True))(np.ones(2))
    single = regression.least_squares(x, Y, ridge=1.0, intercept=True)
    assert_allclose(batch.intercept, single.intercept, rtol=1e-4)


def test_frames_and_dicts_meet_by_name():
    swapped = frame(X, ("width", "height"))
    columns = {name: swapped[name].to_numpy() for name in swapped}
    model = cluster.kmeans(KEY, swapped, 3)
    assert_array_equal(model.predict(columns), model.labels)
    scaler = kx.standardize(frame(X))
    assert_allclose(scaler.inverse(frame(scaler(X), ("width", "height"))), X, atol=1e-4)
    assert_allclose(
        np.diag(stats.kde(frame(X), bandwidth=swapped.std()).bandwidth), X.std(0, ddof=1), 1e-6
    )
    with pytest.raises(ValueError, match="columns of y in another order"):
        kx.risk.empirical_risk("squared", frame(X), swapped)


def test_ordinary_rows_are_taken_and_joined_as_jax_arrays():
    assert jax.jit(lambda x: kx.concatenate([x, [[0.1, 0.2]]]))(X).shape == (len(X) + 1, 2)
    for x in np.c_[X, np.full(len(X), 0.1)], X * 3e-5 + [48.85, 2.35]:
        assert_allclose(jax.jit(lambda i, x=x: kx.take(x, i))(np.arange(2)), x[:2], rtol=1e-6)
    assert isinstance(kx.take(np.random.default_rng(0).normal(size=10**5), [0]), jax.Array)


def test_timestamps_in_a_float32_model_work_in_float64_too():
    model = ridge(T)
    assert_array_equal(kx.gram_diagonal(G, T), 1)
    with jax.enable_x64():
        assert_allclose(model.predict(T + 17), exact_ridge(T + 17), atol=1e-3)


def test_a_masked_row_in_a_list_is_missing():
    with pytest.raises(ValueError, match="row 0 holds NaN"):
        kx.standardize([np.ma.array([1.0, 999], mask=[0, 1]), np.ma.array([1.0, 2])])
