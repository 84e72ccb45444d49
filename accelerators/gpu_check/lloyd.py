"""Ten steps of Lloyd's iteration.

The points lie in groups so far apart that no centre serves two. So float64 can follow a few groups
by themselves, at a small part of the cost.
"""

import warnings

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
    some_rows,
    squared_distances,
)

STEPS, GROUPS = 10, 16


def _data(n, d, k):
    """Row i, and centre i, belong to group i % GROUPS."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((GROUPS, d), np.float32)
    x, noise = rng.standard_normal((n, d), np.float32), rng.standard_normal((k, d), np.float32)
    x += means[np.arange(n) % GROUPS]
    return x, means[np.arange(k) % GROUPS] + noise / 10


def _our_lloyd(x, centers):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kx.ConvergenceWarning)
        model = kx.cluster.lloyd(x, centers, max_steps=STEPS, tol=0)
    return model.centers, model.labels


def _jax_lloyd(x, centers):
    def assign(centers):
        halves = jnp.sum(centers * centers, axis=1) / 2
        size = BLOCK // len(centers)
        return jax.lax.map(lambda a: jnp.argmin(halves - centers @ a), x, batch_size=size)

    def step(_, centers):
        labels, k = assign(centers), len(centers)
        return jax.ops.segment_sum(x, labels, k) / jnp.bincount(labels, length=k)[:, None]

    centers = jax.lax.fori_loop(0, STEPS, step, centers)
    return centers, assign(centers)


def _torch_lloyd(x, centers):
    import torch

    def assign(centers):
        halves, blocks = (centers * centers).sum(1) / 2, x.split(BLOCK // len(centers))
        return torch.cat([torch.addmm(halves, a, centers.T, alpha=-1).argmin(1) for a in blocks])

    for _ in range(STEPS):
        labels = assign(centers)
        sums = torch.zeros_like(centers).index_add_(0, labels, x)
        centers = sums / torch.bincount(labels, minlength=len(centers))[:, None]
    return centers, assign(centers)


def _exact_inertia(x, centers):
    for _ in range(STEPS):
        members = np.eye(len(centers))[squared_distances(x, centers).argmin(1)]
        centers = members.T @ x / members.sum(0)[:, None]
    return squared_distances(x, centers).min(1).sum()


def _error(answer, x, start):
    (centers, labels), errors = answer, []
    for group in some_rows(GROUPS, 2):
        points = np.float64(x[group::GROUPS])
        inertia = np.sum((points - centers[labels[group::GROUPS]]) ** 2)
        errors.append(abs(inertia / _exact_inertia(points, np.float64(start[group::GROUPS])) - 1))
    return np.max(errors)


LLOYD = Job(
    name="Lloyd",
    label=f"{STEPS} steps, {{:,}} × {{}}, k = {{:,}}",
    full=(10**6, 128, 1024),
    small=(8000, 128, 64),
    data=_data,
    solvers={
        OURS: _our_lloyd,
        FUSED: _our_lloyd,
        TORCH: _torch_lloyd,
        PLAIN: exact_jit(_jax_lloyd),
    },
    error=_error,
    meaning="the relative error of the inertia in two groups of points",
    tolerance=1e-4,
    work=lambda _, x, centers: Work(2 * x.size * len(centers) * (STEPS + 1)),
)
