"""What users of release 0.1.0 hold besides saved records: pickled estimators and paused runs.

    python -m tests.files.write_release_0_1

It was run on that release's code, and refuses to write a file again. Each file also holds the
answers that the release gave.
"""

import pickle
from pathlib import Path

import numpy as np

import kernax as kx
from kernax import bandits as b
from kernax import sklearn as estimators

FOLDER = Path(__file__).parent / "release_0_1"

_rng = np.random.RandomState(0)  # Its stream is frozen.
Y = np.arange(36) % 3
X = np.array([[0, 0], [4, 0], [1, 4]])[Y] + 0.7 * _rng.normal(size=(36, 2))
NEW = _rng.uniform(0, 4, size=(7, 2))
TARGETS = np.sin(X[:, 0]) + X[:, 1] / 4
NAMES = np.array(["ash", "elm", "oak"])[Y]

# Each is an estimator, its training data and its new rows.
ESTIMATORS = {
    "SVC": (estimators.SVC(), X, NAMES, NEW),
    "SVC-float32": (estimators.SVC(), X.astype(np.float32), Y > 0, NEW),
    "SVC-linear": (estimators.SVC(kernel="linear"), X, Y, NEW),
    "SVC-precomputed": (estimators.SVC(kernel="precomputed"), X @ X.T, Y, NEW @ X.T),
    "SVC-function": (estimators.SVC(kernel=np.inner), X, Y, NEW),
    "SVC-record": (estimators.SVC(kernel=kx.kernels.Matern() + kx.kernels.Linear()), X, Y, NEW),
    "NuSVC": (estimators.NuSVC(kernel="poly"), X, Y, NEW),
    "SVR": (estimators.SVR(), X, TARGETS, NEW),
    "NuSVR": (estimators.NuSVR(kernel="laplacian"), X, TARGETS, NEW),
    "OneClassSVM": (estimators.OneClassSVM(), X, None, NEW),
    "KernelRidge": (estimators.KernelRidge(kernel="rbf"), X, TARGETS, NEW),
    "KernelRidge-linear": (estimators.KernelRidge(), X, TARGETS, NEW),
    "KernelPCA": (estimators.KernelPCA(2, kernel="rbf", fit_inverse_transform=True), X, None, NEW),
    "KernelPCA-cosine": (estimators.KernelPCA(1, kernel="cosine"), X, None, NEW),
    "KMeans": (estimators.KMeans(3, random_state=0), X, None, NEW),
    "KMedoids": (estimators.KMedoids(3, random_state=0), X, None, NEW),
    "SpectralClustering": (estimators.SpectralClustering(3, random_state=0), X, None, NEW),
}


def answers(estimator, new):
    """Whatever a fitted estimator says about new rows, and about those that it was fitted on."""
    methods = "predict", "decision_function", "transform"
    found = {name: getattr(estimator, name)(new) for name in methods if hasattr(estimator, name)}
    if hasattr(estimator, "inverse_transform") and estimator.fit_inverse_transform:
        found["inverse_transform"] = estimator.inverse_transform(found["transform"])
    return found | {name: value for name, value in vars(estimator).items() if name.endswith("_")}


KEY, MEANS = np.array([0, 1], np.uint32), np.array([0.4, 0.9, 0.1])
COINS, NORMALS = b.Bernoulli(MEANS), b.Gaussian(MEANS, 0.5)
LINEAR = b.Linear([1, 0], np.array([[0.4, 1.0], [0.9, 0.3], [0.1, -0.5]]), 0.5)
CHAINS = b.Markov(np.full((2, 2, 2), 0.5), np.array([[0.1, 0.9], [0.5, 0.4]]))
HORIZON, PAUSE = 24, 11

# Every policy, and among them every environment that has a state of its own.
SWEEPS = {
    "BayesOptimal": lambda: (b.BayesOptimal(2, HORIZON), b.Bernoulli(MEANS[:2])),
    "BayesUCB": lambda: (b.BayesUCB(), COINS),
    "BiasedRobin": lambda: (b.BiasedRobin(), COINS),
    "CostUCB": lambda: (b.CostUCB(), b.Budgeted(COINS, [0.3, 1.0, 0.5], 12.0)),
    "DiscountedUCB": lambda: (b.DiscountedUCB(0.9), b.Piecewise([COINS, COINS], [15])),
    "EpsilonGreedy": lambda: (b.EpsilonGreedy(0.2), b.Delayed(COINS, 3)),
    "Exp3": lambda: (b.Exp3(), COINS),
    "Exp3IX": lambda: (b.Exp3IX(), b.RewardTable(np.arange(3 * HORIZON).reshape(-1, 3) % 5 / 4)),
    "Exp3P": lambda: (b.Exp3P(), COINS),
    "Exp3S": lambda: (b.Exp3S(1), COINS),
    "Exp4": lambda: (b.Exp4(), b.ExpertAdvice(COINS, np.eye(3))),
    "ExploreThenCommit": lambda: (b.ExploreThenCommit(5), COINS),
    "ForcedExploration": lambda: (b.ForcedExploration(), b.Exponential(MEANS)),
    "GaussianThompson": lambda: (b.GaussianThompson(), NORMALS),
    "Gittins": lambda: (b.Gittins(0.5, depth=14), COINS),
    "Hedge": lambda: (b.Hedge(), b.Adversary(lambda key, pulls, last: 1 / (1 + pulls), 3)),
    "IMED": lambda: (b.IMED(), b.Poisson(MEANS)),
    "IndexPolicy": lambda: (b.IndexPolicy(np.array([[0.1, 0.9], [0.5, 0.4]])), CHAINS),
    "KLUCB": lambda: (b.KLUCB(), COINS),
    "KernelUCB": lambda: (b.KernelUCB(kx.kernels.Gaussian()), LINEAR),
    "LUCB": lambda: (b.LUCB(0.1, 0.05), COINS),
    "LinUCB": lambda: (b.LinUCB(), b.Classification(X, Y)),
    "LinearThompson": lambda: (b.LinearThompson(), LINEAR),
    "MOSS": lambda: (b.MOSS(), COINS),
    "MedianElimination": lambda: (b.MedianElimination(0.1, 0.05), COINS),
    "RoundRobin": lambda: (b.RoundRobin(), COINS),
    "SlidingWindowUCB": lambda: (b.SlidingWindowUCB(8), COINS),
    "Softmax": lambda: (b.Softmax(0.2), COINS),
    "SuccessiveElimination": lambda: (b.SuccessiveElimination(0.1, 0.05), COINS),
    "SuccessiveHalving": lambda: (b.SuccessiveHalving(20), COINS),
    "SuccessiveRejects": lambda: (b.SuccessiveRejects(20), COINS),
    "Thompson": lambda: (b.Thompson(), COINS),
    "TrackAndStop": lambda: (b.TrackAndStop(0.05), COINS),
    "TsallisINF": lambda: (b.TsallisINF(), COINS),
    "UCB1": lambda: (b.UCB1(), COINS),
    "UCBV": lambda: (b.UCBV(), b.Beta(MEANS, 3)),
    "UniformSampling": lambda: (b.UniformSampling(0.1, 0.05), COINS),
}


def sweep(name, **options):
    sizes = {"horizon": HORIZON, "n_runs": 4, "checkpoints": 4}
    return b.simulate(KEY, *SWEEPS[name](), **sizes, record=True, discount=0.9, **options)


def write():
    FOLDER.mkdir()
    for name, (estimator, x, y, new) in ESTIMATORS.items():
        stored = estimator.fit(x, y), answers(estimator, new)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(stored))
    for name in SWEEPS:
        paused = sweep(name, until=PAUSE)
        arms = sweep(name, init=paused).history.arms
        kx.save(FOLDER / f"{name}.npz", {"paused": paused, "arms": arms})


if __name__ == "__main__":
    write()
