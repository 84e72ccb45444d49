"""How release 0.1.0 wrote the files in `version1/`.

They stand for those that users hold, so none may be written again: change the loader instead.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from kernax import (
    bandits,
    cluster,
    decomposition,
    kernels,
    linalg,
    regression,
    risk,
    rkhs,
    stats,
    svm,
)

FOLDER = Path(__file__).parent / "version1"

KEY = np.array([0, 1], np.uint32)
X = np.array([[0, 0], [0.5, 1], [3, 0.5], [4, 1.5], [1, 4], [2.5, 5]], np.float32)
Y = np.array([0, 0, 1, 1, 2, 2])
G, L = kernels.Gaussian(2.0), kernels.Linear()
PATH = np.eye(6, k=1) + np.eye(6, k=-1)
MEANS = [0.2, 0.7]
ARMS = bandits.Bernoulli(MEANS)


def distance(a, b):
    return jnp.sum(jnp.abs(a - b))


def sweep(**options):
    return bandits.simulate(KEY, bandits.UCB1(), ARMS, horizon=4, n_runs=2, **options)


def sparse_graph():
    from scipy.sparse import csr_array

    return csr_array(PATH)


# A record inside one of these needs no line of its own.
KINDS = {
    "plain_values": lambda: {
        "numbers": [None, True, 2**70, -0.1, float("inf"), "é"],
        (1, "arrays"): (np.arange(3), np.float16(2), jnp.ones(2, jnp.bfloat16), jax.random.key(3)),
    },
    "Standardizer": lambda: kx.standardize(X),
    "unconstrained": lambda: kx.unconstrain(2 * kernels.Precomputed(np.eye(2))),
    "bandits.Adversary": lambda: bandits.Adversary(distance, 2),
    "bandits.BayesOptimal": lambda: bandits.BayesOptimal(2, 2),
    "bandits.BayesUCB": bandits.BayesUCB,
    "bandits.Bernoulli": lambda: ARMS,
    "bandits.Beta": lambda: bandits.Beta(MEANS),
    "bandits.BiasedRobin": bandits.BiasedRobin,
    "bandits.Budgeted": lambda: bandits.Budgeted(ARMS, [1, 2], 10),
    "bandits.Classification": lambda: bandits.Classification(X, Y),
    "bandits.CostUCB": bandits.CostUCB,
    "bandits.Delayed": lambda: bandits.Delayed(ARMS, 2),
    "bandits.DiscountedUCB": lambda: bandits.DiscountedUCB(0.9),
    "bandits.EpsilonGreedy": lambda: bandits.EpsilonGreedy(0.1),
    "bandits.Exp3": bandits.Exp3,
    "bandits.Exp3IX": bandits.Exp3IX,
    "bandits.Exp3P": bandits.Exp3P,
    "bandits.Exp3S": lambda: bandits.Exp3S(2),
    "bandits.Exp4": bandits.Exp4,
    "bandits.ExpertAdvice": lambda: bandits.ExpertAdvice(ARMS, np.eye(2)),
    "bandits.ExploreThenCommit": lambda: bandits.ExploreThenCommit(3),
    "bandits.Exponential": lambda: bandits.Exponential(MEANS),
    "bandits.Feedback": lambda: bandits.Feedback(1, 0.5),
    "bandits.ForcedExploration": bandits.ForcedExploration,
    "bandits.Gaussian": lambda: bandits.Gaussian(MEANS),
    "bandits.GaussianThompson": bandits.GaussianThompson,
    "bandits.Gittins": lambda: bandits.Gittins(0.5, depth=14),
    "bandits.Hedge": bandits.Hedge,
    "bandits.IMED": bandits.IMED,
    "bandits.Identification": lambda: bandits.identify(KEY, bandits.SuccessiveHalving(20), ARMS),
    "bandits.IndexPolicy": lambda: bandits.IndexPolicy(np.eye(2)),
    "bandits.KLUCB": bandits.KLUCB,
    "bandits.KernelUCB": lambda: bandits.KernelUCB(G),
    "bandits.LUCB": lambda: bandits.LUCB(0.1, 0.05),
    "bandits.LinUCB": bandits.LinUCB,
    "bandits.Linear": lambda: bandits.Linear(MEANS, X),
    "bandits.LinearThompson": bandits.LinearThompson,
    "bandits.MOSS": bandits.MOSS,
    "bandits.Markov": lambda: bandits.Markov(np.full((2, 2, 2), 0.5), np.eye(2)),
    "bandits.MedianElimination": lambda: bandits.MedianElimination(0.1, 0.05),
    "bandits.Piecewise": lambda: bandits.Piecewise([ARMS, ARMS], [5]),
    "bandits.Poisson": lambda: bandits.Poisson(MEANS),
    "bandits.Problem": lambda: ARMS.problem(10),
    "bandits.RewardTable": lambda: bandits.RewardTable(np.eye(2)),
    "bandits.RoundRobin": bandits.RoundRobin,
    "bandits.Simulation": lambda: sweep(until=2, record=True),
    "bandits.SlidingWindowUCB": lambda: bandits.SlidingWindowUCB(5),
    "bandits.Softmax": lambda: bandits.Softmax(0.1),
    "bandits.SuccessiveElimination": lambda: bandits.SuccessiveElimination(0.1, 0.05),
    "bandits.SuccessiveHalving": lambda: bandits.SuccessiveHalving(20),
    "bandits.SuccessiveRejects": lambda: bandits.SuccessiveRejects(20),
    "bandits.Summary": lambda: sweep(until=4, record=True).summary(),
    "bandits.Thompson": bandits.Thompson,
    "bandits.TrackAndStop": lambda: bandits.TrackAndStop(0.05),
    "bandits.TsallisINF": bandits.TsallisINF,
    "bandits.UCB1": bandits.UCB1,
    "bandits.UCBV": bandits.UCBV,
    "bandits.UniformSampling": lambda: bandits.UniformSampling(0.1, 0.05),
    "cluster.DenseGraph": lambda: cluster.spectral_embedding(PATH, 2),
    "cluster._InFeatureSpace": lambda: cluster.pam(X, 3, metric=G),
    "cluster.KMeans": lambda: cluster.lloyd(X, X[::2]),
    "cluster.KMedoids": lambda: cluster.pam(X, 3),
    "cluster.KernelKMeans": lambda: cluster.kernel_kmeans(KEY, G, X, 3),
    "cluster.LandmarkGraph": lambda: cluster.landmark_graph(KEY, G, X, 3),
    "cluster.NeighborGraph": lambda: cluster.neighbor_graph(X, 2),
    "cluster._Pairwise": lambda: cluster.pam(X, 3, metric=distance),
    "cluster.RecursiveSpectral": lambda: cluster.recursive_spectral(PATH, 2),
    "cluster.SparseGraph": lambda: cluster.spectral_embedding(sparse_graph(), 2),
    "cluster.Spectral": lambda: cluster.spectral(KEY, cluster.similarity_graph(G, X), 3),
    "cluster._Table": lambda: cluster.pam(1 - np.eye(6), 3, metric="precomputed"),
    "decomposition.KernelCCA": lambda: decomposition.kernel_cca(G, G, X, Y, 1, ridge=0.1),
    "decomposition.KernelICA": lambda: decomposition.kernel_ica(KEY, X),
    "decomposition.KernelPCA": lambda: decomposition.kernel_pca(G, X, 2),
    "kernels.ANOVA": lambda: kernels.ANOVA(G, 2),
    "kernels.BSpline": kernels.BSpline,
    "kernels.Centered": lambda: kernels.Centered(G, X),
    "kernels.Circle": kernels.Circle,
    "kernels.Convolution": lambda: kernels.Convolution(G),
    "kernels.DirectSum": lambda: kernels.DirectSum(G, L),
    "kernels.Exp": lambda: kernels.Exp(L),
    "kernels.Fisher": lambda: kernels.Fisher(distance, np.ones(2)),
    "kernels.Graphs": lambda: kernels.encode_graphs([PATH, PATH[:2, :2]]),
    "kernels.Laplacian": kernels.Laplacian,
    "kernels.Mapped": lambda: kernels.Mapped(G, distance, params=np.ones(2)),
    "kernels.Matern": kernels.Matern,
    "kernels.Mismatch": lambda: kernels.Mismatch(3, alphabet_size=4),
    "kernels.Normalized": lambda: kernels.Normalized(L),
    "kernels.Periodic": kernels.Periodic,
    "kernels.Polynomial": lambda: kernels.Polynomial(3),
    "kernels.Precomputed": lambda: kernels.Precomputed(np.eye(2)),
    "kernels.RandomWalk": lambda: kernels.RandomWalk(0.1),
    "kernels.RationalQuadratic": kernels.RationalQuadratic,
    "kernels.Sets": lambda: kernels.encode_sets([X[:2], X[2:]]),
    "kernels.ShortestPath": kernels.ShortestPath,
    "kernels.Spectrum": lambda: kernels.Spectrum(3),
    "kernels.Spline": kernels.Spline,
    "kernels.Strings": lambda: kernels.encode_strings(["gattaca", "cat"]),
    "kernels.Subsequence": lambda: kernels.Subsequence(2, decay=0.5),
    "kernels.Sum": lambda: 2 * G * L**2 + 1,
    "kernels.TensorProduct": lambda: kernels.TensorProduct(G, L),
    "kernels.WeisfeilerLehman": lambda: kernels.WeisfeilerLehman(2),
    "linalg.Eigenpairs": lambda: linalg.leading_eigenpairs(PATH, 2),
    "linalg.PivotedCholesky": lambda: linalg.pivoted_cholesky(KEY, X @ X.T, 2),
    "linalg.Solution": lambda: linalg.conjugate_gradients(PATH + 3 * np.eye(6), Y),
    "regression.GaussianProcess": lambda: regression.gaussian_process(G, X, Y, noise=0.1),
    "regression.GaussianProcessClassifier": lambda: regression.gaussian_process_classifier(G, X, Y),
    "regression.KernelRidge": lambda: regression.kernel_ridge(L, X, Y, ridge=1, intercept=True),
    "regression.LeastSquares": lambda: regression.least_squares(X, Y, intercept=True),
    "regression.RidgePath": lambda: regression.ridge_path(G, X, Y, [0.1, 1]),
    "regression.Smoother": lambda: regression.local_linear(G, X, Y),
    "risk.Absolute": risk.Absolute,
    "risk.Classifier": lambda: risk.minimize(G, X, Y, loss=risk.Softmax(), regularization=0.1),
    "risk.Custom": lambda: risk.minimize(G, X, Y, loss=distance, regularization=0.1),
    "risk.EpsilonInsensitive": risk.EpsilonInsensitive,
    "risk.Exponential": risk.Exponential,
    "risk.Hinge": risk.Hinge,
    "risk.Huber": risk.Huber,
    "risk.Logistic": risk.Logistic,
    "risk.Pinball": risk.Pinball,
    "risk.Regressor": lambda: risk.minimize(G, X, Y, loss=risk.Squared(), regularization=0.1),
    "risk.ZeroOne": risk.ZeroOne,
    "rkhs.FourierFeatures": lambda: rkhs.fourier_features(KEY, G, X, 4),
    "rkhs.Mercer": lambda: rkhs.mercer(G, X, 2),
    "rkhs.NystromFeatures": lambda: rkhs.nystrom_features(KEY, G, X, 3),
    "stats.KernelDensity": lambda: stats.kde(X),
    "stats.PermutationTest": lambda: stats.mmd_test(KEY, G, X[:3], X[3:], n_permutations=9),
    "svm.CalibratedClassifier": lambda: svm.calibrate(svm.svc(G, X, Y), X, Y),
    "svm.Chain": lambda: svm.Chain(2),
    "svm.Classifier": lambda: svm.svc(G, X, Y),
    "svm.OneClass": lambda: svm.one_class(G, X),
    "svm.Regressor": lambda: svm.svr(G, X, Y),
    "svm.StructuredModel": lambda: svm.structured(
        KEY, G, X, Y, svm.Multiclass(3), regularization=0.1
    ),
    "svm.Tree": lambda: svm.Tree(2, [-1, 0, 0]),
}

# Records that live only within a call, so that no result holds one.
NEVER_SAVED = {
    "Limits",
    "_backend.Problem",
    "_backend.Vectors",
    "bandits.InFamily",
    "bandits.Noise",
    "kernels.Counts",
    "kernels.RadialStein",
    "linalg._Operand",
    "regression._Mean",
    "risk.Optimizer",
    "risk._Task",
    "svm.Problem",
    "svm.SVC",
    "svm._NuSVR",
    "svm._OneClass",
}
