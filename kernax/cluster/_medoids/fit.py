"""k-medoids: on all n² dissimilarities, and from samples of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import require_choice
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, rows_at
from kernax._core.numerics.sampling import uniform
from kernax._core.transforms.blocks import n_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import padding_for
from kernax.cluster._kmeans.plus_plus import greedy_rows
from kernax.cluster._medoids.model import KMedoids, Problem, as_model, check_problem, reported
from kernax.cluster._medoids.swaps import (
    Costs,
    Search,
    alternate,
    build,
    computed_costs,
    stored_costs,
    swap,
)
from kernax.cluster._metric import MetricLike
from kernax.cluster._restarts import as_n_init, best_of
from kernax.kernels._internal import takes_points


@takes_points()
def kmedoids(
    key: jax.Array,
    x: Points,
    n_clusters: int,
    *,
    metric: MetricLike = "euclidean",
    weights: ArrayLike | None = None,
    method: str = "swap",
    init: ArrayLike | None = None,
    n_init: int = 1,
    max_steps: int = 100_000,
    tol: ArrayLike = 1e-6,
) -> KMedoids:
    """k rows that locally minimise the loss Σᵢ wᵢ minⱼ d(xᵢ, medoidⱼ), by FasterPAM.

    From a greedy, random start it swaps a medoid for another row as soon as it finds that this
    lowers the loss, until no swap does. It is dense: it holds the n × n dissimilarities, and a
    pass over them takes O(n²) time whatever k is. See Schubert and Rousseeuw, Information Systems
    101 (2021).

    Args:
        key: a random key.
        x: the n points.
        n_clusters: k, at most the number of rows of positive weight.
        metric: "euclidean", "sqeuclidean", "manhattan" or "cosine"; "precomputed", where x[i, j]
            is the cost of serving i from j; a non-negative function of a point and a medoid; or a
            kernel, for the distance in its feature space. That counts as 0 below about
            3√(ε k(x, x)), and the fit is refused if rounding may move the loss by over about 1%.
        weights: `(n,)` counts. A row of weight 0 is never a medoid.
        method: "swap", or "alternate" for the weaker heuristic that makes each cluster's most
            central member its medoid.
        init: `(k,)` row numbers to start from.
        n_init: how many starts to try. The one of least loss is returned.
        max_steps: the most moves to make.
        tol: a move must save more than this share of the loss.

    >>> model = kx.cluster.kmedoids(jax.random.key(0), [0, 1, 3, 10, 11, 20], 2)
    >>> model.medoids, float(model.loss)
    (Array([1, 4], dtype=int32), 13.0)
    """
    require_choice("method", method, ("swap", "alternate"))
    problem, k = check_problem(x, n_clusters, metric, weights, init, tol, max_steps)
    _require_matrix(count(problem.sample.x))
    n_init = as_n_init(n_init, k) if init is None else 1
    return reported("kmedoids", _kmedoids(as_key(key), problem, k, method, n_init))


@compiled("k", "method", "n_init")
def _kmedoids(key: jax.Array, problem: Problem, k: int, method: str, n_init: int) -> KMedoids:
    def solve() -> tuple[Search, jax.Array]:
        costs = stored_costs(*problem.parts())

        def attempt(key: jax.Array) -> Search:
            start = _start(key, problem, costs, k)
            if method == "alternate":
                return alternate(costs, start, problem.limits)
            return swap(costs, start, problem.limits, patience=len(costs.candidates))

        return best_of(attempt, lambda search: search.loss, key, n_init), costs.sound

    return as_model(problem, *solve_apart(solve))


@takes_points()
def pam(
    x: Points,
    n_clusters: int,
    *,
    metric: MetricLike = "euclidean",
    weights: ArrayLike | None = None,
    init: ArrayLike | None = None,
    max_steps: int = 100_000,
    tol: ArrayLike = 1e-6,
) -> KMedoids:
    """Partitioning around medoids: a greedy start, then the best of all swaps until none helps.

    This is the textbook answer, which needs no key. It is dense, and each medoid added and each
    swap takes O(n²) time, so `kmedoids` is much faster. The arguments are as there. See Kaufman
    and Rousseeuw, Finding Groups in Data (1990), chapter 2.

    >>> kx.cluster.pam([0, 1, 3, 10, 11, 20], 2).labels
    Array([0, 0, 0, 1, 1, 1], dtype=int32)
    """
    problem, k = check_problem(x, n_clusters, metric, weights, init, tol, max_steps)
    _require_matrix(count(problem.sample.x))
    pad = padding_for(problem.sample.x, problem, dense=True)
    model = _pam(problem._replace(sample=problem.sample.padded(pad)), k)
    return reported("pam", pad.trim(model))


@compiled("k")
def _pam(problem: Problem, k: int) -> KMedoids:
    def solve() -> tuple[Search, jax.Array]:
        costs = stored_costs(*problem.parts())
        start = build(costs, k) if problem.init is None else problem.init
        return swap(costs, start, problem.limits), costs.sound

    return as_model(problem, *solve_apart(solve))


@takes_points()
def clara(
    key: jax.Array,
    x: Points,
    n_clusters: int,
    *,
    metric: MetricLike = "euclidean",
    weights: ArrayLike | None = None,
    n_samples: int = 5,
    sample_size: int | None = None,
    init: ArrayLike | None = None,
    max_steps: int = 100_000,
    tol: ArrayLike = 1e-6,
) -> KMedoids:
    """k-medoids on `n_samples` random samples, keeping the medoids that serve all rows best.

    Each sample has `sample_size` rows, by default 80 + 4k, and holds the best medoids so far.
    Memory is O(nk + sample_size²), and `info` describes the winning sample's search. The other
    arguments are as in `kmedoids`. See Kaufman and Rousseeuw (1990), chapter 3.

    >>> kx.cluster.clara(jax.random.key(0), np.arange(1000) % 2, 2).counts
    Array([500., 500.], dtype=float32)
    """
    problem, k = check_problem(x, n_clusters, metric, weights, init, tol, max_steps)
    size = 80 + 4 * k if sample_size is None else as_size("sample_size", sample_size, minimum=k)
    size, n_samples = min(size, count(problem.sample.x)), as_n_init(n_samples, 0, "n_samples")
    require_room(f"A sample of {size:,} rows", size * size, "Lower sample_size, or use clarans.")
    return reported("clara", _clara(as_key(key), problem, k, size, n_samples))


@compiled("k", "size", "n_samples")
def _clara(key: jax.Array, problem: Problem, k: int, size: int, n_samples: int) -> KMedoids:
    def solve() -> tuple[Search, jax.Array]:
        metric, x, weights = problem.parts()
        everywhere = computed_costs(metric, x, weights, jnp.arange(len(weights)))

        def attempt(best: Search, key: jax.Array) -> tuple[Search, jax.Array]:
            sample_key, start_key = jax.random.split(key)
            priorities = jnp.where(weights > 0, uniform(sample_key, weights.shape), -1)
            rows = jax.lax.top_k(priorities.at[best.medoids].set(2), size)[1]
            costs = stored_costs(metric, rows_at(x, rows), weights[rows])
            start = greedy_rows(start_key, costs.weights, k, costs.to)
            if problem.init is not None:  # The best so far are the sample's first rows.
                start = jnp.arange(k, dtype=np.int32)
            found = swap(costs, start, problem.limits, len(costs.candidates))
            medoids = rows[found.medoids]
            found = found._replace(
                medoids=medoids, loss=jnp.sum(weights * everywhere.to(medoids).min(0))
            )
            wins = ~(found.loss >= best.loss)
            best = jax.tree.map(lambda new, old: jnp.where(wins, new, old), found, best)
            return best, costs.sound & jnp.isfinite(found.loss)

        medoids = jnp.full(k, len(weights), np.int32) if problem.init is None else problem.init
        unknown = jnp.array(jnp.nan, weights.dtype)
        none = Search(medoids, unknown, jnp.int32(0), unknown, jnp.array(False))
        best, sound = jax.lax.scan(attempt, none, jax.random.split(key, n_samples))
        return best, sound.all()

    return as_model(problem, *solve_apart(solve))


@takes_points()
def clarans(
    key: jax.Array,
    x: Points,
    n_clusters: int,
    *,
    metric: MetricLike = "euclidean",
    weights: ArrayLike | None = None,
    n_candidates: int = 256,
    init: ArrayLike | None = None,
    n_init: int = 2,
    max_steps: int = 100_000,
    tol: ArrayLike = 1e-6,
) -> KMedoids:
    """k-medoids by a random search, which ends once `n_candidates` rows in a row offer no swap.

    Each candidate is scored against all k medoids and all n points in O(n) time, and memory is
    O(nk). With `n_candidates` at least n, no swap at all saves more than `tol`. The other
    arguments are as in `kmedoids`. See Ng and Han, IEEE Transactions on Knowledge and Data
    Engineering 14 (2002).

    >>> kx.cluster.clarans(jax.random.key(0), [0, 1, 3, 10, 11, 20], 2).medoids
    Array([1, 4], dtype=int32)
    """
    problem, k = check_problem(x, n_clusters, metric, weights, init, tol, max_steps)
    patience = np.int32(min(as_size("n_candidates", n_candidates), count(problem.sample.x)))
    model = _clarans(as_key(key), problem, patience, k, as_n_init(n_init, k))
    return reported("clarans", model)


@compiled("k", "n_init")
def _clarans(key: jax.Array, problem: Problem, n_candidates: Any, k: int, n_init: int) -> KMedoids:
    def attempt(key: jax.Array) -> Search:
        (order_key, key), (metric, x, weights) = jax.random.split(key), problem.parts()
        n, n_present = len(weights), jnp.sum(weights > 0)
        order = jnp.argsort(uniform(order_key, (n,)) + (weights == 0)).astype(np.int32)
        # Rows of weight 0 are no candidates, so the others take their turns.
        costs = computed_costs(metric, x, weights, order[jnp.arange(n) % n_present])
        patience = n_blocks(n_candidates, costs.candidates.shape[1])
        return swap(costs, _start(key, problem, costs, k), problem.limits, patience)

    return as_model(problem, best_of(attempt, lambda search: search.loss, key, n_init), np.True_)


def _start(key: jax.Array, problem: Problem, costs: Costs, k: int) -> jax.Array:
    return greedy_rows(key, costs.weights, k, costs.to) if problem.init is None else problem.init


def _require_matrix(n: int) -> None:
    require_room(f"A {n:,} × {n:,} distance matrix", n * n, "clara and clarans never store it.")
