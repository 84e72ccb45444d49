"""The Gram matrix of the sites: factored, stored while it is small, or recomputed."""

import jax

from kernax._core.arrays import PyTree, float_dtype
from kernax._core.blocks import CACHE_BYTES
from kernax._core.points import Points, count, rows_at
from kernax._core.record import Record, data
from kernax.kernels._gram.products import dense, multiply
from kernax.kernels._kernel import Kernel


class SiteGram(Record):
    """K = left @ rightᵀ. Without `right`, `left` is K; without either, K is recomputed."""

    kernel: Kernel
    rows: PyTree = data()
    cols: PyTree = data()
    diagonal: jax.Array = data()
    left: jax.Array | None = data()
    right: jax.Array | None = data()

    def multiply(self, coefficients: jax.Array) -> jax.Array:
        if self.left is None:
            return multiply(self.kernel, self.rows, self.cols, coefficients)
        return self.left @ self.expansion(coefficients)

    def expansion(self, coefficients: jax.Array) -> jax.Array:
        """The function in its cheapest form: a `band` times this is its values."""
        return coefficients if self.right is None else self.right.T @ coefficients

    def band(self, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The rows for some sites, and the Gram matrix of those sites alone."""
        if self.left is None:
            band = self.kernel._block(rows_at(self.rows, slots), self.cols)
        else:
            band = rows_at(self.left, slots)
        return band, band[:, slots] if self.right is None else band @ self.right[slots].T

    def add(self, expansion: jax.Array, slots: jax.Array, change: jax.Array) -> jax.Array:
        """The `expansion` after a change in the coefficients of some sites."""
        if self.right is None:
            return expansion.at[slots].add(change)
        return expansion + self.right[slots].T @ change


def site_gram(kernel: Kernel, sites: Points) -> SiteGram:
    rows, cols = kernel._prepare(sites, sites)
    left, right = kernel._factors(rows, cols) or (None, None)
    if left is None and count(sites) ** 2 * float_dtype().itemsize <= CACHE_BYTES:
        left = dense(kernel, rows, cols)
    return SiteGram(kernel, rows, cols, kernel._diagonal(sites), left, right)
