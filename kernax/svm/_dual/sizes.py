"""How many variables each level of the solver takes."""

from typing import NamedTuple

from kernax._backend.choice import backend


class Sizes(NamedTuple):
    whole: int  # a problem up to this size is not divided into parts
    part: int
    dense: int  # up to this size all rows are computed, if that is cheap
    single: int  # up to this size all variables form one working set
    working: int
    fetched: int  # the rows of a matrix that are computed at once
    stripes: int  # a multiple of `fetched` / 2 and of `working` / 4


def sizes() -> Sizes:
    if backend().platform == "cpu":
        return Sizes(
            whole=4096, part=2048, dense=2048, single=256, working=64, fetched=64, stripes=64
        )
    # An accelerator pays for each step of a loop, so it takes few.
    return Sizes(
        whole=2048, part=2048, dense=2048, single=1024, working=512, fetched=512, stripes=1024
    )
