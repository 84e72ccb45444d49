"""What a new program waits for: a first small fit, and fits on rows that grow.

Each runs in an interpreter of its own with no cache, and loading kernax's packages counts.
"""

import os
import statistics
import subprocess
import sys

from benchmarks.harness import check
from benchmarks.report import seconds

PROGRAM = """
import time, jax, numpy as np, kernax as kx
rng = np.random.default_rng(0)
x, new = rng.standard_normal((500, 10), "f"), rng.standard_normal((200, 10), "f")
y = x[:, 0] * x[:, 1] + x[:, 2]
key = jax.block_until_ready(jax.random.key(0))
start = time.perf_counter()
kernel = kx.kernels.Gaussian(3.0)
jax.block_until_ready({job})
print(time.perf_counter() - start)
"""


def fresh(name, job, limit):
    @check(name, target=f"under {limit} s")
    def measure(quick):
        command = [sys.executable, "-c", PROGRAM.format(job=job)]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        taken = statistics.median(
            float(subprocess.check_output(command, env=uncached)) for _ in range(1 if quick else 3)
        )
        return seconds(taken), taken < limit


def first(name, job, limit=1):
    fresh(f"First fit and prediction: {name}, 500 × 10", job, limit)


first("svc", "kx.svm.svc(kernel, x, y > 0).predict(new)")
first("svc of 3 classes", "kx.svm.svc(kernel, x, np.digitize(y, [-1, 1])).predict(new)")
first("svr", "kx.svm.svr(kernel, x, y).predict(new)")
first("kernel_ridge", "kx.regression.kernel_ridge(kernel, x, y, ridge=0.1).predict(new)")
first("gaussian_process", "kx.regression.gaussian_process(kernel, x, y, noise=0.1).predict(new)")
first("kmeans", "kx.cluster.kmeans(key, x, 8).predict(new)")
first("kernel_pca", "kx.decomposition.kernel_pca(kernel, x, 5).transform(new)")
first("spectral", "kx.cluster.spectral(key, kx.cluster.similarity_graph(kernel, x), 4).labels", 2)

fresh(
    "Growing rows: 60 GP fits with means and variances, from 20",
    "[(m.predict(new), m.variance(new)) for n in range(20, 80) "
    "for m in [kx.regression.gaussian_process(kernel, x[:n], y[:n], noise=0.1)]]",
    5,
)
fresh(
    "Growing rows: 60 SVC fits with predictions, from 400",
    "[kx.svm.svc(kernel, x[:n], y[:n] > 0).predict(new) for n in range(400, 460)]",
    5,
)
