"""Reads the loops of an optimised HLO module, and counts what a GPU does to run them.

A launch is a kernel, a copy or a call of a library. A read-back makes the host wait for the card:
XLA needs one for each test of a loop whose length it does not know, and for each conditional.
"""

import re
from typing import NamedTuple

# These only name memory, or order other instructions.
_FREE = {
    "add-dependency",
    "after-all",
    "bitcast",
    "constant",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
# No word of a result's type has both a space before it and a bracket after it.
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = .*? ([a-z][a-z\d-]*)\(")


class Cost(NamedTuple):
    launches: int = 0
    read_backs: int = 0
    bounded: bool = True
    """False if a loop of unknown length was counted as one trip."""

    def plus(self, *others):
        launches, read_backs, bounded = zip(self, *others, strict=True)
        return Cost(sum(launches), sum(read_backs), all(bounded))


_READ_BACK = Cost(read_backs=1)


class Block(NamedTuple):
    launches: tuple[str, ...]
    """The names of its own launches."""
    parts: tuple["Loop | Conditional", ...]

    def cost(self, pick=max):
        """At each conditional, `pick` chooses among the branches' counts."""
        return Cost(len(self.launches)).plus(*(part.cost(pick) for part in self.parts))

    def loops(self):
        """Every loop within, at any depth."""
        for part in self.parts:
            if isinstance(part, Loop):
                yield part
            for block in part.blocks:
                yield from block.loops()


class Loop(NamedTuple):
    name: str
    trips: int | None
    """None if unknown. If it is known, XLA never runs the test."""
    test: Block
    body: Block

    @property
    def blocks(self):
        return (self.test, self.body) if self.trips is None else (self.body,)

    def trip(self, pick=max):
        """The cost of going round once."""
        body = self.body.cost(pick)
        return body.plus(self.test.cost(pick), _READ_BACK) if self.trips is None else body

    def cost(self, pick=max):
        trip = self.trip(pick)
        if self.trips is None:  # One trip, and the test that ends the loop.
            return trip.plus(self.test.cost(pick), _READ_BACK)._replace(bounded=False)
        return Cost(self.trips * trip.launches, self.trips * trip.read_backs, trip.bounded)


class Conditional(NamedTuple):
    name: str
    blocks: tuple[Block, ...]

    def cost(self, pick=max):
        launches, read_backs, bounded = zip(*(b.cost(pick) for b in self.blocks), strict=True)
        return Cost(pick(launches), pick(read_backs), all(bounded)).plus(_READ_BACK)


def read(text):
    """The entry computation of a module, from `compiled.as_text()`."""
    computations, lines = {}, []
    for line in text.splitlines():
        if header := _HEADER.match(line):
            lines = computations["ENTRY" if header[1] else header[2]] = []
        elif line.startswith("}"):
            lines = []
        elif line.strip():
            lines.append(line)
    return _block(computations, "ENTRY")


def _block(computations, name):
    launches, parts = [], []
    for line in computations[name]:
        if not (instruction := _INSTRUCTION.match(line)):
            raise ValueError(f"This is no instruction of HLO: {line[:200]}")
        label, opcode = instruction.groups()
        origin = re.search(r'op_name="([^"]*)"', line)
        origin = origin[1] if origin else ""
        if opcode == "while":
            trips = re.search(r'"known_trip_count":\{(?:"n":"(\d+)")?', line)  # 0 is left out.
            blocks = (
                *_called(computations, line, "condition"),
                *_called(computations, line, "body"),
            )
            parts.append(Loop(origin, trips and int(trips[1] or 0), *blocks))
        elif opcode == "conditional":
            parts.append(Conditional(origin, _called(computations, line, r"\w+_computations?")))
        elif opcode in ("call", "async-start"):  # A command buffer is a call.
            (inner,) = _called(computations, line, "to_apply|calls")
            launches += inner.launches
            parts += inner.parts
        elif opcode not in _FREE and not opcode.endswith(("-done", "-update")):
            launches.append(f"{label}  {origin}")
    return Block(tuple(launches), tuple(parts))


def _called(computations, line, attribute):
    values = re.findall(rf", (?:{attribute})=(\{{[^}}]*\}}|%[^\s,]+)", line)
    names = re.findall(r"%([^\s,}]+)", " ".join(values))
    return tuple(_block(computations, name) for name in names)
