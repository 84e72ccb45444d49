"""Writes the files that `version2/` lacks: one for each record that is new in format 2.

    python -m tests.files.write_version2

A new kind of record takes one line in `KINDS`. Once a release has shipped a file, it stays.
"""

import networkx as nx
import numpy as np
import pandas as pd

import kernax as kx
from tests.files import write_version1
from tests.files.write_version1 import G, X, Y

FOLDER = write_version1.FOLDER.with_name("version2")
FRAME = pd.DataFrame(X + np.array([1.7e9, 0]), columns=["time", "size"])

KINDS = {
    "Schema": lambda: kx.rkhs.Function(G, FRAME, Y),
    "kernels.Lowered": lambda: kx.decomposition.kernel_pca(G, X, 2),
    "kernels.OnVertices": lambda: kx.kernels.diffusion(nx.Graph([(1, 2)]), 1.0),
    "StringLabels": lambda: kx.svm.svc(G, X, np.array(["a", "b", "c"])[Y]),
    "rkhs.ZeroSum": lambda: kx.svm.svc(kx.kernels.Linear(), X, Y > 0).function,
    "TargetOrigin": lambda: kx.svm.svr(G, FRAME, 1.7e9 + Y),
    "decomposition.Plane": lambda: kx.decomposition.kernel_pca(kx.kernels.Linear(), X, 1),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in KINDS.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            kx.save(path, make())
            print(path.name)
