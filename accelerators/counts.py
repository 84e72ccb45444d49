"""A compiled program's launches and read-backs, as a row of a table or loop by loop."""

from fractions import Fraction
from typing import NamedTuple

from accelerators.hlo import Cost, Loop

HEADER = (
    "| program | loops (of unknown length) | launches a step | read-backs a step | scratch "
    "| at most |\n|---|---|---|---|---|---|"
)


class Steps(NamedTuple):
    """So many steps, and what they cost together."""

    count: int
    cost: Cost

    @property
    def launches(self):
        return Fraction(self.cost.launches, self.count)

    @property
    def read_backs(self):
        return Fraction(self.cost.read_backs, self.count)


def steps_of(entry, numbered, pick=max):
    """A trip of each `while_loop` that takes steps, or else the whole program if it takes any."""
    trips = [Steps(numbered.source(loop.name).steps, loop.trip(pick)) for loop in entry.loops()]
    whole = Steps(numbered.steps, entry.cost(pick))
    return [trip for trip in trips if trip.count] or [whole] * bool(whole.count)


def row(name, hot, entry, numbered, scratch):
    """A row under `HEADER`, and whether even the costliest steps meet the targets."""
    loops = list(entry.loops())
    cells = [name, f"{len(loops)} ({sum(loop.trips is None for loop in loops)})"]
    found = [
        steps
        for pick in (min, max)
        for steps in (
            steps_of(entry, numbered, pick) if hot.scope else [Steps(1, entry.cost(pick))]
        )
    ]
    if not found:
        return _line(*cells, "", "", _bytes(scratch), f"**no scope `{hot.scope}`**"), False
    launches, read_backs = [s.launches for s in found], [s.read_backs for s in found]
    bounded = all(steps.cost.bounded for steps in found)
    targets = {}
    if hot.launches:
        targets[f"launches {hot.launches}"] = bounded and max(launches) <= hot.launches
    if hot.steps:
        rate = Fraction(1, hot.steps)
        targets[f"read-backs {_rate(rate)}"] = bounded and max(read_backs) <= rate
    verdicts = (f"{target}, {'met' if met else '**missed**'}" for target, met in targets.items())
    more = "" if bounded else ", or more"
    cells += [_range(_number, launches) + more, _range(_rate, read_backs) + more, _bytes(scratch)]
    return _line(*cells, "; ".join(verdicts)), all(targets.values())


def outline(block, numbered, *, launches=False, indent=""):
    """The lines of a tree of the loops and conditionals, and with `launches` of those too."""
    if launches:
        yield from (f"{indent}- {name}" for name in block.launches)
    for part in block.parts:
        source = numbered.source(part.name)
        if isinstance(part, Loop):
            title = "while" if part.trips is None else f"{part.trips:,} trips"
            title += f" unrolled {source.unroll} times" * (source.unroll > 1)
            title += f" of {source.steps:,} steps" * (source.steps > 0)
            yield f"{indent}{title}, each {summary(part.trip())}  [{source.place}]"
        else:
            yield f"{indent}conditional  [{source.place}]"
        for inner in part.blocks:
            depth = indent + "  "
            if not isinstance(part, Loop):
                yield f"{depth}a branch, {summary(inner.cost())}"
                depth += "  "
            yield from outline(inner, numbered, launches=launches, indent=depth)


def summary(cost):
    return f"{cost.launches:,} launches and {cost.read_backs:,} read-backs" + (
        "" if cost.bounded else " or more"
    )


def _range(show, values):
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def _rate(read_backs):
    return f"1/{_number(1 / read_backs)}" if 0 < read_backs < 1 else _number(read_backs)


def _number(value):
    return f"{float(value):,.2f}".rstrip("0").rstrip(".")


def _bytes(size):
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _line(*cells):
    return f"| {' | '.join(cells)} |"
