"""The keys of an experiment, which depend on nothing but the user's key, the run and the step.

A key is held as its two 32-bit words, which are hashed into new ones.
"""

import enum
from typing import NamedTuple

import jax

from kernax._core.inputs.arrays import ArrayLike, on_host
from kernax.bandits._random.draws import as_threefry, derive, key_words


class Stream(enum.IntEnum):
    """The independent sources of chance."""

    RUN = 0
    INSTANCE = 1
    START = 2
    CONTEXT = 3
    POLICY = 4
    REWARD = 5
    ANSWER = 6
    POLICY_START = 7


class Keys(NamedTuple):
    """The keys of one run at one step, one for each stream.

    The words of the run and of the step are hashed apart and then joined by an exclusive or, so a
    step's key costs each run one instruction.
    """

    experiment: jax.Array
    run: jax.Array
    step: jax.Array | int

    def __call__(self, stream: Stream) -> jax.Array:
        return as_threefry(self.run ^ derive(self.experiment, self.step, stream))


def seed_runs(key: jax.Array, runs: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The words of the experiment, `(2,)`, and of the runs with these numbers, `(n_runs, 2)`."""
    seed = on_host(key_words(key))
    experiment = derive(seed, 0) ^ derive(seed[::-1], 1)  # So that close seeds are unrelated.
    return experiment, derive(experiment, runs, Stream.RUN)
