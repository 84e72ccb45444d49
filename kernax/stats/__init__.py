"""Kernel statistics, permutation tests and density estimates."""

from kernax.stats._fuse import mmd_fuse_test
from kernax.stats._hsic import cka, hsic, hsic_test
from kernax.stats._kde import KernelDensity, kde
from kernax.stats._ksd import ksd, ksd_test
from kernax.stats._mmd import linear_time_mmd, mmd, mmd_witness
from kernax.stats._mmd_test import mmd_test
from kernax.stats._permutations import PermutationTest

__all__ = [
    "KernelDensity",
    "PermutationTest",
    "cka",
    "hsic",
    "hsic_test",
    "kde",
    "ksd",
    "ksd_test",
    "linear_time_mmd",
    "mmd",
    "mmd_fuse_test",
    "mmd_test",
    "mmd_witness",
]
