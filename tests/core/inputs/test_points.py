import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kernax as kx
from kernax._core.inputs.points import as_points

ROWS = np.array([[1, 0], [0, 200], [3, 4]])


@pytest.mark.parametrize(
    "points",
    [
        ROWS.tolist(),
        ROWS.astype(np.uint8),
        ROWS.astype(np.float16),
        np.asfortranarray(ROWS),
        jax.numpy.asarray(ROWS, "bfloat16"),
        pd.DataFrame(ROWS, index=[7, 2, 5]),
        pd.DataFrame(ROWS).astype("Int64"),
        sparse.csr_array(ROWS),
        (ROWS[:, 0], ROWS[:, 1]),
        {"a": ROWS[:, 0].tolist(), "b": ROWS[:, 1:]},
    ],
    ids=lambda points: type(points).__name__,
)
def test_every_container_gives_the_same_numbers(points):
    matrix = kx.gram(kx.kernels.Linear(), points)
    assert matrix.dtype == np.float32
    np.testing.assert_array_equal(matrix, ROWS @ ROWS.T)


@pytest.mark.parametrize(
    ("points", "error", "cause"),
    [
        (3.0, ValueError, "single number"),
        ([], ValueError, "empty"),
        ([[1, 2], [3]], ValueError, "rectangular"),
        (["a", "b"], TypeError, "real numbers"),
        ([1j], TypeError, "real numbers"),
        (None, TypeError, "None"),
        (([1, 2], [1, 2, 3]), ValueError, "one number of rows"),
    ],
)
def test_refusals(points, error, cause):
    with pytest.raises(error, match=cause):
        as_points("x", points)


def test_take_never_wraps_or_clamps_silently():
    assert kx.take([1.0, 2.0, 3.0], [True, False, True]).tolist() == [1, 3]
    with pytest.raises(IndexError):
        kx.take([1.0, 2.0], [2])
    assert np.isnan(jax.jit(kx.take)(np.ones(2), np.array([2])))


def test_concatenate_refuses_unlike_points():
    with pytest.raises(ValueError, match=r"sets\[1\] has shape \(3,\)"):
        kx.concatenate([np.ones((1, 2)), np.ones((1, 3))])


def test_a_tuple_of_tuples_is_refused_rather_than_transposed():
    with pytest.raises(TypeError, match="Use a list for rows"):
        kx.take(((0, 1), (5, 0)), [0])


def test_records_of_unlike_shapes_are_refused():
    class Pixels(kx.Record):
        values: np.ndarray = kx.data()

    with pytest.raises(ValueError, match=r"has shape Pixels\[\(3,\)\]"):
        kx.gram(kx.kernels.Gaussian(), Pixels(np.ones((1, 2))), Pixels(np.ones((1, 3))))
