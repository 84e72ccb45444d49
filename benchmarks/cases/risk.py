"""Kernel logistic regression beside exact solutions with scikit-learn, SciPy and plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import BY_HAND, Entry, benchmark

GAMMA, C = 0.1, 10


@jax.jit
def by_hand(x, signs):
    """Newton's method on the stored Gram matrix, to the same duality gap as SciPy's below."""
    norms = jnp.sum(x**2, axis=1)
    matrix = jnp.exp(-GAMMA * (norms[:, None] + norms[None] - 2 * x @ x.T))

    def step(state):
        alpha, wrong, gap = state
        roots = jnp.sqrt(C * wrong * (1 - wrong) + 1e-8)
        system = jnp.eye(len(x)) + roots[:, None] * matrix * roots[None]
        alpha += roots * jax.scipy.linalg.solve(system, gap / roots, assume_a="pos")
        wrong = jax.nn.sigmoid(-signs * (matrix @ alpha))
        return alpha, wrong, C * signs * wrong - alpha

    start = jnp.zeros(len(x)), jnp.full(len(x), 0.5), C * signs / 2
    return jax.lax.while_loop(lambda s: s[2] @ matrix @ s[2] > 2e-6 * C * len(x), step, start)[0]


@benchmark("Kernel logistic regression, magic 6,340 × 10", quality="objective", speedup=1)
def kernel_logistic_regression(quick):
    arrays, every = data.load("magic"), 60 if quick else 3
    (x,), y = data.standardized(arrays["x"][::every]), arrays["y"][::every]
    n, signs = len(x), np.where(y > 0, 1, -1).astype("f")
    regularization = 1 / (2 * C * n)

    def gram(points):
        from sklearn.metrics.pairwise import rbf_kernel

        return rbf_kernel(points, gamma=GAMMA)

    def ours():
        kernel = kx.kernels.Gaussian.from_gamma(GAMMA)
        model = kx.risk.minimize(kernel, x, y, loss="logistic", regularization=regularization)
        return model.function.coefficients

    def on_features():
        """Linear logistic regression on the rows of Cholesky's factor."""
        from scipy.linalg import cholesky, solve_triangular
        from sklearn.linear_model import LogisticRegression

        matrix = gram(x)
        matrix.flat[:: n + 1] += 1e-4  # Or float32 finds it indefinite.
        upper = cholesky(matrix.T, overwrite_a=True, check_finite=False)
        model = LogisticRegression(C=C, fit_intercept=False, solver="newton-cg", tol=1e-5)
        return solve_triangular(upper, model.fit(upper.T, y).coef_[0], check_finite=False)

    def newton_cg():
        """Newton's method on the stored Gram matrix, with a symmetric product that reads half."""
        from scipy.linalg.blas import ssymv
        from scipy.sparse.linalg import LinearOperator, cg
        from scipy.special import expit

        matrix, alpha, f = gram(x).T, np.zeros(n, "f"), np.zeros(n, "f")
        for _ in range(50):
            wrong = expit(-signs * f)
            roots, gap = np.sqrt(C * wrong * (1 - wrong) + 1e-8), C * signs * wrong - alpha
            if (
                gap @ ssymv(1, matrix, gap) / 2 < 1e-6 * C * n
            ):  # The duality gap, in the objective's units.
                break
            system = LinearOperator(
                (n, n), lambda v, s=roots: v + s * ssymv(1, matrix, s * v), dtype="f"
            )
            alpha = alpha + roots * cg(system, gap / roots, rtol=0.1)[0]
            f = ssymv(1, matrix, alpha)
        return alpha

    def objective(alpha):
        alpha = np.asarray(alpha, float)
        with jax.enable_x64():
            f = np.asarray(kx.gram_matvec(kx.kernels.Gaussian.from_gamma(GAMMA), x, x, alpha))
        return f"{np.logaddexp(0, -signs * f).mean() + regularization * alpha @ f:.6f}"

    runs = {"kernax": ours, "scikit-learn": on_features, "SciPy": newton_cg}
    runs[BY_HAND] = lambda: by_hand(x, signs)
    return {who: Entry(run, objective) for who, run in runs.items()}
