"""The kernels that the suite runs over. A new kernel adds one line to `CASES`."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import integrate, interpolate, linalg
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

import kernax as kx
from kernax import kernels as k
from tests.kernels import references as by_hand

N = 7
_rng = np.random.default_rng(0)


def _with_twin(points):
    """The last point repeats the first, so that every case meets distance 0 off the diagonal."""
    points[-1] = points[0]
    return points


NARROW = _with_twin(_rng.uniform(0, 2, (N, 3)).astype(np.float32))
WIDE = _with_twin(_rng.uniform(0, 1, (N, 9)).astype(np.float32))  # Takes the matrix product.
INDICES = _with_twin(_rng.permutation(N))
TABLE = pairwise.rbf_kernel(_rng.normal(size=(N, 2)))
SCALES = np.linspace(0.5, 2, 9)


DNA = ["GATTACA", "", "ACG", "TTTTTTT", "CA", "ACGTACGGTACATTAGCAT", "GATTACA"]
TEXTS = [
    "banana",
    "",
    "añ🙂añ🙂",
    "an",
    "Ananas",
    "".join(map(chr, range(90, 130))) + "ana",
    "banana",
]
SETS = _with_twin([_rng.normal(size=(n, 2)).astype(np.float32) for n in (2, 0, 1, 3, 2, 6, 2)])
GRAPHS = _with_twin([by_hand.random_graph(_rng, n) for n in (5, 1, 7, 0, 6, 19, 5)])


class Case(NamedTuple):
    kernel: Callable[[Any], k.Kernel]
    """The kernel for a parameter near 1."""
    expected: Callable[[float, Any], np.ndarray]
    """Its Gram matrix on `points`, in float64, by other means."""
    points: Any = NARROW
    encode: Callable[[Any], Any] | None = None
    """For points that need it. The last but one is the largest, and so sets the padding."""


class Cauchy(k.Kernel):
    width: float = kx.positive(1.0)

    def __call__(self, a, b):
        return 1 / (1 + jnp.sum((a - b) ** 2) / self.width**2)


def pairs(value):
    """A reference from a function of the parameter and two points."""
    return lambda v, x: np.array([[value(v, a, b) for b in x] for a in x], float)


def separable(factor):
    return pairs(lambda v, a, b: math.prod(map(factor, [v] * len(a), a, b)))


def rbf(v, x):
    return gp.RBF(v)(x)


def normalized(matrix):
    norms = np.sqrt(np.diag(matrix))
    return matrix / np.outer(*[np.where(norms > 0, norms, 1)] * 2)


def _matern(nu, points=NARROW):
    return Case(lambda v: k.Matern(v, nu=nu), lambda v, x: gp.Matern(v, nu=nu)(x), points)


def _centered(v, x):
    shift = np.eye(N) - np.outer(np.ones(N), [1 / 6, 2 / 6, 3 / 6] + [0] * (N - 3))
    return shift @ (rbf(v, x) + x @ x.T) @ shift.T


def _spline(v, a, b):
    return 1 + a * b + integrate.quad(lambda t: (a - t) * (b - t), 0, min(a, b))[0]


def _bspline(degree):
    basis = interpolate.BSpline.basis_element(np.arange(degree + 2) - (degree + 1) / 2, False)
    reference = separable(lambda v, a, b: np.nan_to_num(basis((a - b) / v)))
    return Case(lambda v: k.BSpline(v, degree=degree), reference)


def _heat(t, a, b):
    n = np.arange(-200, 201)
    return np.sum(np.exp(-(n**2) * t) * np.cos(n * (a - b)))


def _sine(t, a, b):
    n = np.arange(1, 201)
    return np.sum(np.exp(-(n**2) * t) * np.sin(n * a) * np.sin(n * b))


def _anova(v, a, b):
    return sum(map(math.prod, itertools.combinations(np.exp(-((a - b) ** 2) / (2 * v * v)), 2)))


def _graphs(kernel, value, *parts):
    """A case on graphs that keep only these `parts`."""
    points = [by_hand.keeping(graph, *parts) for graph in GRAPHS]
    return Case(kernel, pairs(value), points, by_hand.encode)


def _subsequence(length, texts):
    value = pairs(lambda v, a, b: by_hand.subsequence(a, b, length, v / 2))
    return Case(lambda v: k.Subsequence(length, decay=v / 2), value, texts, k.encode_strings)


def _walks(*parts):
    def value(v, a, b):
        return by_hand.random_walk(a, b, v / 25)

    return _graphs(lambda v: k.RandomWalk(v / 25), value, *parts)


def _sum_over_sets(v, a, b):
    return gp.RBF(v)(a.astype(float), b.astype(float)).sum() if len(a) and len(b) else 0


def _log_normal(params, a):
    return -jnp.sum((a - params["mean"]) ** 2) / (2 * params["scale"] ** 2) - 3 * jnp.log(
        params["scale"]
    )


def _fisher(v, x):
    scores = np.column_stack([(x - v) / v**2, np.sum((x - v) ** 2, axis=1) / v**3 - 3 / v])
    return scores @ np.linalg.solve(v * np.eye(4) + 1, scores.T)


def _diffusion(v, indices):
    adjacency = GRAPHS[2].adjacency
    return linalg.expm(v * (adjacency - np.diag(adjacency.sum(1))))[np.ix_(indices, indices)]


def _layer(params, a):
    return jnp.tanh(params["w"] * a)


def _later_entries(a):
    return a[1:]


def tanimoto(x):
    products = x @ x.T
    return products / (products + pairwise.euclidean_distances(x, squared=True))


def tangent(x):
    lengths = np.linalg.norm(x, axis=1)
    units = x / lengths[:, None]
    angles = 2 * np.arcsin(np.linalg.norm(units[:, None] - units[None], axis=2) / 2)
    profile = np.sin(angles) + 2 * (np.pi - angles) * np.cos(angles)
    return np.outer(lengths, lengths) * profile / np.pi


CASES = {
    "Linear": Case(lambda v: v * k.Linear(), lambda v, x: v * pairwise.linear_kernel(x)),
    "Constant": Case(k.Constant, lambda v, x: np.full((N, N), v)),
    "Polynomial": Case(
        lambda v: k.Polynomial(3, offset=v, scale=v / 2),
        lambda v, x: pairwise.polynomial_kernel(x, degree=3, gamma=v / 2, coef0=v),
    ),
    "Tanimoto": Case(lambda v: v * k.Tanimoto(), lambda v, x: v * tanimoto(x)),
    "NeuralTangent": Case(lambda v: v * k.NeuralTangent(1), lambda v, x: v * tangent(x), WIDE),
    "Categorical": Case(
        lambda v: k.Categorical(v * TABLE),
        lambda v, x: v * TABLE[np.ix_(*2 * [x.astype(int)])],
        INDICES,
    ),
    "OnColumns": Case(lambda v: k.Gaussian(v).on([2, 0]), lambda v, x: rbf(v, x[:, [2, 0]])),
    "Gaussian": Case(k.Gaussian, rbf),
    "Gaussian, wide": Case(lambda v: k.Gaussian(v * SCALES), lambda v, x: rbf(v * SCALES, x), WIDE),
    "from_gamma": Case(k.Gaussian.from_gamma, lambda v, x: pairwise.rbf_kernel(x, gamma=v)),
    "Laplacian": Case(k.Laplacian, lambda v, x: gp.Matern(v, nu=0.5)(x), WIDE),
    "Laplacian, manhattan": Case(
        lambda v: k.Laplacian(v, metric="manhattan"),
        lambda v, x: pairwise.laplacian_kernel(x, gamma=1 / v),
        WIDE,
    ),
    "Matern 0.3": _matern(0.3),
    "Matern 1.5": _matern(1.5, WIDE),
    "Matern 2": _matern(2, WIDE),
    "RationalQuadratic": Case(
        lambda v: k.RationalQuadratic(v, alpha=2 * v),
        lambda v, x: gp.RationalQuadratic(v, 2 * v)(x),
    ),
    "Periodic": Case(
        lambda v: k.Periodic(v, period=1.5 * v),
        lambda v, x: math.prod(gp.ExpSineSquared(v, 1.5 * v)(f[:, None]) for f in x.T),
    ),
    "Spline": Case(lambda v: k.Spline(), separable(_spline)),
    "BSpline 1": _bspline(1),
    "BSpline 5": _bspline(5),
    # The suite's parameters lie on both sides of time 1, where the series changes.
    "Circle": Case(k.Circle, separable(_heat), 5 * NARROW[:, :2] - 3),
    "Circle, sine": Case(lambda v: k.Circle(v, kind="sine"), separable(_sine), NARROW[:, :1] * 3),
    "ANOVA": Case(lambda v: k.ANOVA(k.Gaussian(v), 2), pairs(_anova)),
    "Precomputed": Case(
        lambda v: k.Precomputed(v * TABLE), lambda v, i: v * TABLE[np.ix_(i, i)], INDICES
    ),
    "a user's": Case(Cauchy, pairs(lambda v, a, b: 1 / (1 + np.sum((a - b) ** 2) / v**2))),
    "algebra": Case(
        lambda v: (k.Gaussian(v) + v) * k.Linear() ** 2 + k.Exp(v * k.Gaussian()),
        lambda v, x: (rbf(v, x) + v) * (x @ x.T) ** 2 + np.exp(v * rbf(1, x)),
    ),
    "Normalized": Case(
        lambda v: k.Normalized(k.Polynomial(2, offset=v)),
        lambda v, x: normalized((x @ x.T + v) ** 2),
    ),
    "Centered": Case(
        lambda v: k.Centered(k.Gaussian(v) + k.Linear(), NARROW[:3], weights=[1, 2, 3]), _centered
    ),
    "Mapped": Case(
        lambda v: k.Mapped(k.Gaussian(), _layer, {"w": v}), lambda v, x: rbf(1, np.tanh(v * x))
    ),
    "TensorProduct": Case(
        lambda v: k.TensorProduct(k.Gaussian(v), k.Precomputed(TABLE)),
        lambda v, x: rbf(v, x[0]) * TABLE[np.ix_(x[1], x[1])],
        (NARROW, INDICES),
    ),
    "DirectSum": Case(
        lambda v: k.DirectSum(k.Gaussian(v), k.Linear()),
        lambda v, x: rbf(v, x[0]) + x[1] @ x[1].T,
        (NARROW, WIDE),
    ),
    "Spectrum": Case(
        lambda v: k.Spectrum(2),
        pairs(lambda v, a, b: by_hand.spectrum(a, b, 2)),
        TEXTS,
        k.encode_strings,
    ),
    "Mismatch": Case(
        lambda v: k.Mismatch(3, 1, alphabet_size=4),
        pairs(lambda v, a, b: by_hand.mismatch(a, b, 3, 1, "ACGT")),
        DNA,
        k.encode_strings,
    ),
    "Subsequence, few symbols": _subsequence(3, DNA),
    "Subsequence": _subsequence(3, TEXTS),
    "Convolution": Case(
        lambda v: k.Convolution(k.Gaussian(v)), pairs(_sum_over_sets), SETS, k.encode_sets
    ),
    "Convolution, by parts": Case(
        lambda v: k.Convolution(v * k.Linear(), parts=jnp.diff, part_weights=_later_entries),
        pairs(lambda v, a, b: v * (np.diff(a) @ a[1:]) * (np.diff(b) @ b[1:])),
    ),
    "WeisfeilerLehman": _graphs(
        lambda v: k.WeisfeilerLehman(2),
        lambda v, a, b: by_hand.weisfeiler_lehman(a, b, 2),
        "labels",
        "edge_labels",
    ),
    "ShortestPath": _graphs(
        lambda v: k.ShortestPath(), lambda v, a, b: by_hand.shortest_path(a, b), "labels"
    ),
    "RandomWalk": _walks("weights"),
    "RandomWalk, labelled": _walks("weights", "labels", "edge_labels"),
    "diffusion": Case(lambda v: k.diffusion(GRAPHS[2].adjacency, v), _diffusion, INDICES),
    "Fisher": Case(
        lambda v: k.Fisher(
            _log_normal, {"mean": v * np.ones(3), "scale": v}, information=v * np.eye(4) + 1
        ),
        _fisher,
    ),
}
