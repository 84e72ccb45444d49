"""Newton's method on the weights w of f = Φw, for a kernel with few features and a smooth loss.

It minimises ½‖w‖² + Σ cᵢ ℓᵢ(φᵢ·w), and does not depend on the features' scales or offsets.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.dense import solve_lower
from kernax._core.limits import Limits
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.transforms.implicit import implicit_solution
from kernax.linalg._internal import ACCURACY, jittered_cholesky, nan_unless_solved, solve
from kernax.risk._line_search import line_search
from kernax.risk._problem import Problem, Solution, apply
from kernax.risk._stopping import Goal, Progress, no_progress, relative, typical_sum
from kernax.risk._system import square_roots, weighted_products

MOST_UNKNOWNS = 1024
"""Beyond this, factorising the Hessian costs more than conjugate gradients on the rows do."""

# An outlier's f may sit near its own rounding for many steps, and these steps are cheap.
_PATIENCE = 30


class Primal(NamedTuple):
    """The `(n, p)` features Φ. Several outputs in one problem are the scores of softmax."""

    features: jax.Array

    def solve(self, problem: Problem, start: jax.Array, goal: Goal) -> Solution:
        """The best iterate, with w as `alpha`. The residual is what one more step would do to f."""
        features, used, eps = self.features, problem.rows.used, jnp.finfo(start.dtype).eps
        goal = goal._replace(patience=_PATIENCE)
        (slope, length), sizes = problem.units(), jnp.sum(features**2, axis=1, keepdims=True)

        def beta_at(f: jax.Array) -> jax.Array:
            return -problem.costs * problem.rows.slopes(f)

        def iterate(state: tuple[jax.Array, Progress]) -> tuple[jax.Array, Progress]:
            w, progress = state
            f = features @ w
            model = problem.local_model(f)
            beta = model.beta
            # The gradient rounds too. A sample of that error shows how far it could move f.
            error = eps * jnp.sqrt(features.T**2 @ beta**2) * hashed_noise(w.shape, 0, w.dtype)
            divide = jax.vmap(partial(self._solve_hessian, model.curvature))
            (direction, noise), unsolved = divide(jnp.stack([features.T @ beta - w, error]))
            change = jnp.where(used, features @ direction, 0)

            counts = jnp.abs(beta) + eps * slope * problem.costs  # An exact fit has no β.
            least = jnp.minimum(length, typical_sum(beta, sizes) / 100)
            noise = jnp.abs(features @ noise) + eps * (jnp.abs(features) @ jnp.abs(w))
            errors = [jnp.abs(change) / (1 - unsolved[0]), noise]
            residual, rounding = relative(errors, f, counts, least, used)

            def gap_at(z: jax.Array) -> jax.Array:
                beta = beta_at(z)
                return jnp.sum((w - features.T @ beta) ** 2) / 2 + problem.misfit(f, z, beta)

            gap = jnp.fmin(gap_at(f), gap_at(f + change))
            found = progress.best._replace(alpha=w, f=f, z=f, beta=beta, gap=gap, residual=residual)
            progress = progress.after(found, rounding, rounding, goal, smooth=True)
            square = jnp.vdot(direction, direction)
            step, _ = line_search(lambda s: beta_at(f + s * change), model, change, square)
            done = progress.done | jnp.isnan(square)
            return _centred(w + step * direction), progress._replace(done=done)

        first = _centred(start), no_progress(start, problem.zeros)
        return jax.lax.while_loop(lambda state: ~state[1].done, iterate, first)[1].best

    def differentiable(
        self, problem: Problem, solution: Solution, sound: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """w and the objective, whose derivatives are NaN unless `sound`."""
        rows, costs = problem.rows.where_finite(solution.f), problem.costs

        def values(w: jax.Array) -> jax.Array:
            return jnp.where(rows.used, self.features @ w, 0)

        def gradient(w: jax.Array) -> jax.Array:
            return w + self.features.T @ (costs * rows.slopes(values(w)))

        def divide(_: object, b: jax.Array) -> jax.Array:
            curvature = problem.local_model(solution.f).curvature
            fixed, curvature = jax.lax.stop_gradient((self, curvature))
            return jnp.where(sound, nan_unless_solved(*fixed._solve_hessian(curvature, b)), jnp.nan)

        w = implicit_solution(gradient, solution.alpha, divide)
        return w, jnp.vdot(w, w) / 2 + costs[:, 0] @ rows.values(values(w))

    def _solve_hessian(self, curvature: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        """(I + ΦᵀDΦ)⁻¹b, and the share of b that is left unsolved."""
        (p, k), identity = b.shape, jnp.eye(len(b), dtype=b.dtype)
        roots = square_roots(curvature)  # A confident row's block may round to an indefinite one.
        curvature = jnp.sum(roots[:, :, None] * roots[:, None], axis=3)
        # QR does not square the condition number. With one output, RᵀR is the whole Hessian.
        traces = jnp.trace(curvature, axis1=1, axis2=2)[:, None]
        upper = jnp.linalg.qr(jnp.vstack([jnp.sqrt(traces) * self.features, identity]), mode="r")
        whiten = solve_lower(upper.T, identity, transposed=True)
        b = whiten.T @ _centred(b)
        if k == 1:
            return whiten @ b, jnp.zeros((), b.dtype)
        z, prior = self.features @ whiten, whiten.T @ whiten
        hessian = weighted_products(z.T, curvature) + jnp.kron(jnp.eye(k, dtype=b.dtype), prior)
        divide = partial(solve_lower, jittered_cholesky(hessian))

        def lift(u: jax.Array) -> jax.Array:
            return divide(u, transposed=True).reshape(k, p).T

        def product(u: jax.Array) -> jax.Array:
            weighted = apply(roots, apply(roots.swapaxes(1, 2), z @ lift(u)))
            return divide((z.T @ weighted + prior @ lift(u)).T.ravel())

        # The jitter hides the directions in which classes are well apart. Products do not.
        end = solve(product, divide(b.T.ravel()), Limits(ACCURACY, 50, valid=True))
        return _centred(whiten @ lift(end.x)), jnp.minimum(end.error, 0.999)


def _centred(w: jax.Array) -> jax.Array:
    """Softmax ignores what all scores share, so at the solution that is 0."""
    return w if w.shape[1] == 1 else w - w.mean(axis=1, keepdims=True)
