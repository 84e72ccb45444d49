"""Multi-armed bandits: policies, environments, and a compiled simulator that joins them."""

from kernax.bandits._bounds import lai_robbins_constant
from kernax.bandits._families import kl_confidence_limits
from kernax.bandits._greedy import EpsilonGreedy, ExploreThenCommit, ForcedExploration, Softmax
from kernax.bandits._interface import Environment, Feedback, Policy, Problem
from kernax.bandits._random import random_argmax
from kernax.bandits._results import History, Simulation, Summary
from kernax.bandits._simulate import simulate
from kernax.bandits._stochastic import Bernoulli, Beta, Exponential, Gaussian, Poisson
from kernax.bandits._thompson import GaussianThompson, Thompson
from kernax.bandits._ucb import IMED, KLUCB, MOSS, UCB1, UCBV

__all__ = [
    "IMED",
    "KLUCB",
    "MOSS",
    "UCB1",
    "UCBV",
    "Bernoulli",
    "Beta",
    "Environment",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "Exponential",
    "Feedback",
    "ForcedExploration",
    "Gaussian",
    "GaussianThompson",
    "History",
    "Poisson",
    "Policy",
    "Problem",
    "Simulation",
    "Softmax",
    "Summary",
    "Thompson",
    "kl_confidence_limits",
    "lai_robbins_constant",
    "random_argmax",
    "simulate",
]
