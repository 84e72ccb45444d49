"""K @ v, and kernel ridge regression by conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from accelerators.gpu_check.job import (
    BLOCK,
    FUSED,
    OURS,
    PLAIN,
    TORCH,
    Job,
    Work,
    exact_jit,
    exact_product,
    some_rows,
)

LENGTHSCALE, RIDGE_ADDED, TOL, MAX_STEPS = 8.0, 10.0, 1e-3, 1000
KERNEL, GAMMA = kx.kernels.Gaussian(LENGTHSCALE), 1 / (2 * LENGTHSCALE**2)


def _data(n, d):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d), np.float32)
    return x, np.sin(x[:, 0]) + rng.standard_normal(n, np.float32) / 4


def _our_product(x, v):
    return kx.gram_matvec(KERNEL, x, x, v)


def _jax_product(x, v):
    norms = jnp.sum(x * x, axis=1)

    def row(a):
        return jnp.sum(jnp.exp(-GAMMA * (a @ a + norms - 2 * x @ a)) * v)

    return jax.lax.map(row, x, batch_size=BLOCK // len(x))


def _torch_product(x, v):
    import torch

    # The norms' factors go outside the tile, which is then written twice and read twice.
    factors = torch.exp(-GAMMA * (x * x).sum(1))
    blocks, v = (2 * GAMMA * x).split(BLOCK // len(x)), factors * v
    return factors * torch.cat([(block @ x.T).exp_() @ v for block in blocks])


def _product_error(answer, x, v):
    rows = some_rows(len(x), 256)
    exact = exact_product(x, rows, v, LENGTHSCALE)
    return np.abs(answer[rows] - exact).max() / np.abs(exact).max()


PRODUCT = Job(
    name="K @ v",
    label="{:,} × {}",
    full=(200_000, 64),
    small=(2000, 64),
    data=_data,
    solvers={
        OURS: _our_product,
        FUSED: _our_product,
        TORCH: _torch_product,
        PLAIN: exact_jit(_jax_product),
    },
    error=_product_error,
    meaning="the largest error in 256 entries, over the largest entry",
    tolerance=1e-4,
    work=lambda _, x, v: Work(2 * len(x) * x.size),
)


def _our_ridge(x, y):
    model = kx.regression.kernel_ridge(KERNEL, x, y, ridge=RIDGE_ADDED, solver="iterative", tol=TOL)
    return model.function.coefficients


def _conjugate_gradients(product, while_loop, x, y):
    def step(state):
        solution, residual, direction, steps = state
        image = product(x, direction) + RIDGE_ADDED * direction
        length = (residual @ residual) / (direction @ image)
        new = residual - length * image
        turned = new + (new @ new) / (residual @ residual) * direction
        return solution + length * direction, new, turned, steps + 1

    def unfinished(state):
        _, residual, _, steps = state
        return (residual @ residual > TOL**2 * (y @ y)) & (steps < MAX_STEPS)

    return while_loop(unfinished, step, (0 * y, y, y, 0))[0]


def _python_loop(unfinished, step, state):
    while unfinished(state):
        state = step(state)
    return state


def _ridge_error(answer, x, y):
    rows, coefficients = some_rows(len(x), 1024), np.float64(answer)
    fitted = exact_product(x, rows, coefficients, LENGTHSCALE) + RIDGE_ADDED * coefficients[rows]
    return np.linalg.norm(fitted - y[rows]) / np.linalg.norm(y[rows])


RIDGE = Job(
    name="kernel ridge",
    label="{:,} × {}",
    full=(50_000, 64),
    small=(1500, 64),
    data=_data,
    solvers={
        OURS: _our_ridge,
        FUSED: _our_ridge,
        TORCH: lambda x, y: _conjugate_gradients(_torch_product, _python_loop, x, y),
        PLAIN: exact_jit(lambda x, y: _conjugate_gradients(_jax_product, jax.lax.while_loop, x, y)),
    },
    error=_ridge_error,
    meaning="the relative residual in 1,024 rows",
    tolerance=3 * TOL,
    work=PRODUCT.work,
)
