"""Writes the files that `version2/` lacks: one for each record that is new in format 2.

    python -m tests.files.write_version2

A new kind of record takes one line in `KINDS`. Once a release has shipped a file, it stays.
"""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse

import kernax as kx
from kernax import bandits as b
from kernax import regression as r
from tests.files import write_version1
from tests.files.write_version1 import G, X, Y, distance

FOLDER = write_version1.FOLDER.with_name("version2")
FRAME = pd.DataFrame(X + np.array([1.7e9, 0]), columns=["time", "size"])
KEY = jax.random.key(0)
ARMS, LOG = b.Bernoulli([0.2, 0.8]), b.Log([0, 1], [1.0, 0.0], [0.5, 0.5])

KINDS = {
    "Schema": lambda: kx.rkhs.Function(G, FRAME, Y),
    "kernels.Lowered": lambda: kx.decomposition.kernel_pca(G, X, 2),
    "kernels.OnVertices": lambda: kx.kernels.diffusion(nx.Graph([(1, 2)]), 1.0),
    "StringLabels": lambda: kx.svm.svc(G, X, np.array(["a", "b", "c"])[Y]),
    "rkhs.ZeroSum": lambda: kx.svm.svc(kx.kernels.Linear(), X, Y > 0).function,
    "TargetOrigin": lambda: kx.svm.svr(G, FRAME, 1.7e9 + Y),
    "decomposition.Plane": lambda: kx.decomposition.kernel_pca(kx.kernels.Linear(), X, 1),
    "Root": lambda: kx.unconstrain(kx.kernels.Categorical(np.eye(2))),
    "Sparse": lambda: kx.sparse(scipy.sparse.eye_array(2, 1000)),
    "cluster.SphericalKMeans": lambda: kx.cluster.kmeans(KEY, X + 9, 2, metric="cosine"),
    "kernels.Categorical": kx.kernels.Categorical,
    "kernels.NeuralTangent": lambda: kx.kernels.NeuralTangent(2),
    "kernels.OnColumns": lambda: G.on(["size"]),
    "kernels.Tanimoto": kx.kernels.Tanimoto,
    "regression.Draws": lambda: r.gaussian_process(G, X, Y, noise=1).sample_function(
        KEY, n_features=4
    ),
    "regression.IterativeGaussianProcess": lambda: r.iterative_gaussian_process(
        KEY, G, X, Y, noise=1
    ),
    "regression.SparseGaussianProcess": lambda: r.sparse_gaussian_process(G, X, Y, X[:2], noise=1),
    "risk.Tuned": lambda: kx.tune(lambda z: (z - 1) ** 2, 0.0),
    "bandits.Batched": lambda: b.Batched(b.UCB1(), 4),
    "bandits.CombThompson": b.CombThompson,
    "bandits.CombUCB": b.CombUCB,
    "bandits.Combinatorial": lambda: b.Combinatorial(ARMS, 1),
    "bandits.Continuous": lambda: b.Continuous(distance, 0, 1, best=0),
    "bandits.Evaluation": lambda: b.evaluate([1, 0], LOG),
    "bandits.GPThompson": lambda: b.GPThompson(G),
    "bandits.GPUCB": lambda: b.GPUCB(G, X),
    "bandits.Log": lambda: LOG,
    "bandits.Logistic": lambda: b.Logistic([1, 2], X),
    "bandits.LogisticThompson": b.LogisticThompson,
    "bandits.Restarting": lambda: b.Restarting(b.UCB1()),
    "bandits.Sweep": lambda: b.sweep(jax.random.key(0), b.grid(b.UCB1, scale=[1]), ARMS, horizon=3),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in KINDS.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            kx.save(path, make())
            print(path.name)
