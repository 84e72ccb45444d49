"""The sizes in which platforms differ: of tiles, of chunks of steps, and of working sets.

A CPU's are measured. An accelerator's follow from its compiler's counts of launches and read-backs.
"""

from typing import NamedTuple

import numpy as np

from kernax._backend.choice import backend

# On a card, about this many multiply-adds take as long as ten tests of a loop's condition.
_CHUNK_WORK = 2**32


class Chunk(NamedTuple):
    """The steps that `repeat_until` takes between two tests, and how many it unrolls."""

    steps: int = 1
    unroll: int = 1

    def for_work(self, multiply_adds: int) -> "Chunk":
        """Fewer steps if each is long, since those after the end are wasted and a test is cheap."""
        steps = max(1, min(self.steps, _CHUNK_WORK // max(1, multiply_adds)))
        return Chunk(steps, min(steps, self.unroll))


class SVM(NamedTuple):
    whole: int  # up to this many variables, a problem is not divided into parts
    part: int
    dense: int  # up to this many, all rows of its Gram matrix are computed at the start
    dense_if_long: int  # the same, where each value is costly
    grain: int  # a larger whole problem is padded to a multiple of this
    steps: Chunk


class Rollouts(NamedTuple):
    """For stepping many independent runs, as the bandits do."""

    block_bytes: int  # of the states that are stepped side by side
    chunk: Chunk  # between tests, where the length is not static. Its unrolling divides 256
    search: Chunk  # of one that ends when all runs have stopped, and wastes the rest of a chunk
    halvings: Chunk  # of a binomial draw, which takes log₂(count) of them
    alone: float = np.inf  # from this many pulls, a sweep plays its simulations one by one
    strips: int = 1  # the most into which a triangle that fills up is cut


class KMeansSizes(NamedTuple):
    distances: int  # from points to centres, to hold at once for all members of a batch
    sums: int  # the numbers that sums by label hold at once
    one_hot: int  # up to this many labels, those sums are a matrix product and not a scatter
    steps: Chunk  # of Lloyd's iteration, of mini-batches and of anomalous patterns
    unroll: int  # of the loops over seeds and over single rows


class Sizes(NamedTuple):
    tile: tuple[int, int]  # the rows and columns of pairwise values to hold at once
    narrow: int  # the columns of a tile, where only a few may be needed
    batch_bytes: int  # for the largest array of problems that are solved side by side
    dense_block: int  # the rows of a matrix that are factorised, or solved with, in one call
    svm: SVM
    cg_steps: Chunk  # of conjugate gradients, and other steps of about one product
    eigen_steps: Chunk
    rollouts: Rollouts
    kmeans: KMeansSizes
    host_waits: bool  # whether the host must read back the condition of each loop and branch

    @property
    def side_by_side(self) -> bool:
        """Whether independent problems are solved in lockstep at all, or one by one."""
        return self.batch_bytes > 0


# The tile stays in the second-level cache. From 256 × 1024 to 1024 × 2048 the speed is the same.
_CPU = Sizes(
    tile=(512, 1024),
    narrow=64,
    batch_bytes=0,
    dense_block=2**31,
    svm=SVM(whole=4096, part=2048, dense=2048, dense_if_long=256, grain=64, steps=Chunk()),
    cg_steps=Chunk(),
    eigen_steps=Chunk(),
    rollouts=Rollouts(
        2**19, chunk=Chunk(1024), search=Chunk(), halvings=Chunk(), alone=2**18, strips=8
    ),
    host_waits=False,
    kmeans=KMeansSizes(distances=2**19, sums=2**19, one_hot=0, steps=Chunk(), unroll=1),
)

# A launch costs the same for little work as for much, and the host waits at every test of a loop.
_GPU = Sizes(
    tile=(4096, 8192),
    narrow=1024,
    batch_bytes=2**31,
    dense_block=2**31,
    svm=SVM(whole=4096, part=1024, dense=4096, dense_if_long=4096, grain=1, steps=Chunk(64, 8)),
    cg_steps=Chunk(8),
    eigen_steps=Chunk(2),
    rollouts=Rollouts(2**30, chunk=Chunk(1024, 16), search=Chunk(256, 4), halvings=Chunk(8, 8)),
    host_waits=True,
    kmeans=KMeansSizes(distances=9 * 2**25, sums=2**28, one_hot=128, steps=Chunk(8), unroll=4),
)

# A TPU tests a loop's condition on the device, so a chunk would only waste steps.
_TPU = _GPU._replace(
    dense_block=512,
    svm=_GPU.svm._replace(steps=Chunk()),
    cg_steps=Chunk(),
    eigen_steps=Chunk(),
    rollouts=Rollouts(2**30, chunk=Chunk(1024, 4), search=Chunk(), halvings=Chunk()),
    host_waits=False,
    kmeans=_GPU.kmeans._replace(
        distances=2**26, sums=2**26, one_hot=2**31, steps=Chunk(), unroll=1
    ),
)

# The fused SMO holds a whole working set in the registers of one block.
_HOPPER = _GPU._replace(svm=_GPU.svm._replace(whole=2048))


def sizes() -> Sizes:
    if backend().fused:
        return _HOPPER
    return {"cpu": _CPU, "gpu": _GPU, "tpu": _TPU}[backend().platform]


def tile_shape() -> tuple[int, int]:
    return sizes().tile


def tile_area() -> int:
    height, width = tile_shape()
    return height * width
