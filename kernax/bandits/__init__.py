"""Multi-armed bandits: policies, environments, and a compiled simulator that joins them."""

from kernax.bandits._environments.actions import Combinatorial, Continuous
from kernax.bandits._environments.adversaries import Adversary, RewardTable
from kernax.bandits._environments.contexts import Classification, ExpertAdvice, Linear, Logistic
from kernax.bandits._environments.delayed import Delayed
from kernax.bandits._environments.markov import IndexPolicy, Markov
from kernax.bandits._environments.stochastic import Bernoulli, Beta, Exponential, Gaussian, Poisson
from kernax.bandits._environments.wrappers import Budgeted, Piecewise
from kernax.bandits._evaluation import Evaluation, Log, evaluate
from kernax.bandits._families import kl_confidence_limits
from kernax.bandits._identification.fixed_budget import SuccessiveHalving, SuccessiveRejects
from kernax.bandits._identification.fixed_confidence import (
    MedianElimination,
    SuccessiveElimination,
    UniformSampling,
)
from kernax.bandits._identification.identify import Identification, Identifier, identify
from kernax.bandits._identification.lucb import LUCB
from kernax.bandits._identification.track_and_stop import TrackAndStop
from kernax.bandits._interface import Environment, Feedback, Policy, Problem
from kernax.bandits._planning.bayes_optimal import BayesOptimal
from kernax.bandits._planning.gittins import Gittins, bernoulli_gittins_index
from kernax.bandits._planning.markov import gittins_index, optimal_value
from kernax.bandits._policies.batched import Batched
from kernax.bandits._policies.bayes_ucb import BayesUCB
from kernax.bandits._policies.budgeted import BiasedRobin, CostUCB, RoundRobin
from kernax.bandits._policies.combinatorial import CombThompson, CombUCB
from kernax.bandits._policies.drifting import DiscountedUCB, SlidingWindowUCB
from kernax.bandits._policies.exponential import Exp3, Exp3IX, Exp4, Hedge
from kernax.bandits._policies.gaussian_process import GPUCB, GPThompson
from kernax.bandits._policies.greedy import (
    EpsilonGreedy,
    ExploreThenCommit,
    ForcedExploration,
    Softmax,
)
from kernax.bandits._policies.kernel_ucb import KernelUCB
from kernax.bandits._policies.linear import LinearThompson, LinUCB, LogisticThompson
from kernax.bandits._policies.mixtures import Exp3P, Exp3S
from kernax.bandits._policies.restarting import Restarting
from kernax.bandits._policies.thompson import GaussianThompson, Thompson
from kernax.bandits._policies.tsallis import TsallisINF
from kernax.bandits._policies.ucb import IMED, KLUCB, MOSS, UCB1, UCBV
from kernax.bandits._random.draws import random_argmax
from kernax.bandits._regret_bounds import lai_robbins_constant, regret_bound
from kernax.bandits._simulator.results import History, Simulation, Summary
from kernax.bandits._simulator.simulate import simulate
from kernax.bandits._sweeps.grids import Grid, grid
from kernax.bandits._sweeps.results import Sweep, join
from kernax.bandits._sweeps.sweep import sweep

__all__ = [
    "GPUCB",
    "IMED",
    "KLUCB",
    "LUCB",
    "MOSS",
    "UCB1",
    "UCBV",
    "Adversary",
    "Batched",
    "BayesOptimal",
    "BayesUCB",
    "Bernoulli",
    "Beta",
    "BiasedRobin",
    "Budgeted",
    "Classification",
    "CombThompson",
    "CombUCB",
    "Combinatorial",
    "Continuous",
    "CostUCB",
    "Delayed",
    "DiscountedUCB",
    "Environment",
    "EpsilonGreedy",
    "Evaluation",
    "Exp3",
    "Exp3IX",
    "Exp3P",
    "Exp3S",
    "Exp4",
    "ExpertAdvice",
    "ExploreThenCommit",
    "Exponential",
    "Feedback",
    "ForcedExploration",
    "GPThompson",
    "Gaussian",
    "GaussianThompson",
    "Gittins",
    "Grid",
    "Hedge",
    "History",
    "Identification",
    "Identifier",
    "IndexPolicy",
    "KernelUCB",
    "LinUCB",
    "Linear",
    "LinearThompson",
    "Log",
    "Logistic",
    "LogisticThompson",
    "Markov",
    "MedianElimination",
    "Piecewise",
    "Poisson",
    "Policy",
    "Problem",
    "Restarting",
    "RewardTable",
    "RoundRobin",
    "Simulation",
    "SlidingWindowUCB",
    "Softmax",
    "SuccessiveElimination",
    "SuccessiveHalving",
    "SuccessiveRejects",
    "Summary",
    "Sweep",
    "Thompson",
    "TrackAndStop",
    "TsallisINF",
    "UniformSampling",
    "bernoulli_gittins_index",
    "evaluate",
    "gittins_index",
    "grid",
    "identify",
    "join",
    "kl_confidence_limits",
    "lai_robbins_constant",
    "optimal_value",
    "random_argmax",
    "regret_bound",
    "simulate",
    "sweep",
]
