"""The structured SVM's entry point."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_key, is_traced
from kernax._core.inputs.checks import Checks, require_choice, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_points, count, rows_at
from kernax._core.inputs.weights import as_weights, without_removed
from kernax._core.limits import Limits, check_limits
from kernax._core.status import has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import no_derivative
from kernax._core.transforms.progress import close_progress
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, check_sample, takes_points, usable_sample
from kernax.rkhs import Function
from kernax.svm._structured.derivatives import objective, refuse_derivative
from kernax.svm._structured.graphical import Forest
from kernax.svm._structured.model import StructuredModel
from kernax.svm._structured.problem import Problem
from kernax.svm._structured.sites import flatten_sites, pack, within_lengths
from kernax.svm._structured.solve import SOLVERS, Solution, solve
from kernax.svm._structured.structure import Form, Structure, find_form

_ROUNDING = (
    "Large terms cancel in the scores. Standardise x, raise regularization or tol, or enable "
    "jax_enable_x64."
)
_NO_GAIN = (
    "The optimum is no better than w = 0, for which all outputs tie. Standardise x, lower "
    "regularization, or use a narrower kernel."
)
_SLOW = "Steps grow with k(x, x) / regularization. Standardise x, or raise max_steps."


@takes_points(sparse=False)
def structured(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    y: PyTree,
    structure: Structure,
    *,
    regularization: ArrayLike,
    solver: str = "frank_wolfe",
    weights: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    progress: bool = False,
) -> StructuredModel:
    """A support vector machine whose outputs are classes, sequences, trees or a user's own.

    With λ = `regularization` and the score s(x, y) = ⟨w, Φ(x, y)⟩ of `structure`, it minimises

        (λ/2)‖w‖² + meanᵢ max_y [loss(yᵢ, y) + s(xᵢ, y) - s(xᵢ, yᵢ)],

    where the mean is weighted by `weights`. For a `Chain` or `Tree`, x is `(n, T, ...)`, y is
    `(n, T)`, the kernel compares single sites, and whatever lies beyond `lengths` is ignored.

    `solver` is "frank_wolfe", "exponentiated_gradient", "mirror_descent", "cutting_plane" or
    "bundle"; `key` orders the examples for the first two. Each stops once the duality gap,
    `info.residual`, is at most `tol`, in units of the loss. A step is a pass over the examples:
    O(N²k) for N sites with k features each, or O(Ndk) with a linear kernel. Memory is linear in
    N, beyond a Gram matrix that is kept if it fits in 256 MB. `objective` has a first derivative
    with respect to the kernel, x, `weights` and `regularization`; other derivatives raise.
    Without `max_steps`, a fit that is still far off after 10,000 is refused. `progress` shows a
    bar. There is no warm start. See Taskar, Guestrin and Koller, Max-Margin Markov Networks, NIPS
    2003.

    >>> x, y = [[-1.0, 0.0, 0.0], [1.0, 0.0, 0.0]], [[0, 0, 0], [1, 1, 1]]
    >>> model = kx.svm.structured(
    ...     jax.random.key(0), kx.kernels.Linear(), x, y, kx.svm.Chain(2), regularization=0.1
    ... )
    >>> model.predict([[1.0, 0.0, 0.0, 0.0], [-1.0, 0.0, 0.0, 0.0]], lengths=[4, 2])
    Array([[ 1,  1,  1,  1],
           [ 0,  0, -1, -1]], dtype=int32)
    """
    checks, key = Checks(), as_key(key)
    _check_structure(checks, structure, solver)
    x, y = as_points("x", x), as_points("y", y)
    if count(x) != count(y):
        raise ValueError(f"y must have a row for each of x's {count(x)}, but has {count(y)}.")
    weights = as_weights(checks, weights, count(x))
    present = within_lengths(checks, structure, x, lengths, weights == 0)
    if present is not None and jnp.shape(y) != present.shape:
        raise ValueError(f"y must have shape {present.shape}, but has shape {jnp.shape(y)}.")
    y = structure._outputs(checks, y, weights, present)
    form, n_sites, k = find_form(structure, y)
    _require_size(count(x), n_sites, k, form, structure, solver)
    sites, present = flatten_sites(checks, form, x, present, weights == 0)
    if present.shape[1] != n_sites:
        raise ValueError(f"x has {present.shape[1]} sites in each example, but y has {n_sites}.")
    sample = check_sample(
        checks, kernel, sites, (present.astype(weights.dtype) * weights[:, None]).ravel()
    )
    regularization = checks.scalar("regularization", regularization)
    limits = check_limits(
        checks,
        tol,
        10_000 if max_steps is None else max_steps,
        keep_iterate=np.bool_(max_steps is not None),
        progress="structured" if progress else None,
    )
    examples = pack(present), y, weights
    model, consistent = _fit(
        key, kernel, sample, examples, structure, form, regularization, limits, solver
    )
    if limits.progress:
        close_progress(limits.progress, model.info.steps)
    if not is_traced(consistent) and not consistent:
        raise ValueError(
            "structured found bounds that contradict each other. "
            f"{type(structure).__name__}.argmax must maximise score plus loss exactly, loss(y, y) "
            "must be 0, and the kernel must be positive semidefinite."
        )

    def cause() -> str:
        if model.info.steps >= limits.max_steps:
            return _SLOW
        return _NO_GAIN if model.info.refused and model.info.residual <= 1e-5 else _ROUNDING

    report("structured", model, cause, _SLOW)
    return model


def _check_structure(checks: Checks, structure: Structure, solver: str) -> None:
    require_type("structure", structure, Structure, "kx.svm.Multiclass(3)")
    checks.record("structure", structure)
    require_choice("solver", solver, tuple(SOLVERS))
    if SOLVERS[solver].needs_marginals and type(structure).log_partition is Structure.log_partition:
        others = tuple(name for name, other in SOLVERS.items() if not other.needs_marginals)
        raise TypeError(
            f"The solver {solver!r} needs marginals, but {type(structure).__name__} defines no "
            f"log_partition. Define it, or use one of {others}."
        )


def _require_size(
    n: int, n_sites: int, k: int, form: Form, structure: Structure, solver: str
) -> None:
    copies = 160 if solver in ("cutting_plane", "bundle") else 16
    each = copies * n_sites * k + 8 * math.prod(form.shared_shape or ())
    if isinstance(structure, Forest):  # The states of each edge.
        each += 4 * n_sites * k * k
    what = f"A fit of {n:,} examples with {n_sites:,} sites of {k:,} features"
    require_room(what, n * each, "Use fewer examples, or a structure with fewer labels.")


@compiled("solver")
def _fit(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    examples: tuple[tuple[jax.Array, jax.Array], PyTree, jax.Array],
    structure: Structure,
    form: Form,
    regularization: jax.Array,
    limits: Limits,
    solver: str,
) -> tuple[StructuredModel, jax.Array]:
    (order, slots), y, weights = examples
    (sites, _, _), valid = usable_sample(kernel, sample, limits.valid)
    sites, shares = rows_at(sites, order), weights / weights.sum()
    # The loss is included for the sake of parameters that a user's function closes over.
    structure, y, own_loss = refuse_derivative((structure, y, jax.vmap(structure.loss)(y, y)))
    truth_costs_nothing = jnp.all(jnp.abs(own_loss) <= limits.tol / 1000)

    def run() -> Solution:
        gram = Gram.square(kernel, sites).stored()
        problem = Problem(gram, structure, form, y, slots, shares, regularization)
        sound = valid & truth_costs_nothing
        return solve(key, problem, SOLVERS[solver], limits.replace(valid=sound))

    solution = solve_apart(run)
    value = objective(solution, kernel, sites, shares, regularization)
    valid = has_answer(solution.info)
    coefficients, shared = (
        nan_unless(valid, part) + no_derivative(value) for part in solution.best.point[:2]
    )
    kept = without_removed(sites, jax.lax.stop_gradient(sample.weights[order]))
    function = Function(kernel, kept, coefficients)
    value = nan_unless(valid, value)
    shared = shared if shared.size else jnp.zeros(1)  # orbax refuses an array without entries.
    model = StructuredModel(structure, value, solution.info, function, shared, form)
    return model, solution.consistent & truth_costs_nothing
