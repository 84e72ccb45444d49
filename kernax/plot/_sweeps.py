"""The panels and curves into which a sweep falls."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from kernax.bandits import Sweep
from kernax.bandits._internal import members_of, title_of
from kernax.plot._curves import Curve

_MOST_PANELS = 36


def panels_of(sweep: Sweep, against: str | None) -> dict[str, list[Curve]]:
    """The curves of each panel, by its title."""
    members = list(members_of(sweep))
    if against is not None:
        known = {name: None for m in members for name in m.policy_setting | m.environment_setting}
        if against not in known:
            raise ValueError(f"against must be one of {[*known]}, but is {against!r:.80}.")
        if any(against in member.environment_setting for member in members):
            members = [member for member in members if against in member.environment_setting]

    def title(name: Hashable, setting: dict[str, Hashable]) -> str:
        return title_of(name, {axis: label for axis, label in setting.items() if axis != against})

    found: dict[str, dict[str, list[Any]]] = {}
    for member in members:
        lines = found.setdefault(title(member.environment, member.environment_setting), {})
        lines.setdefault(title(member.policy, member.policy_setting), []).append(member)
    if len(found) > _MOST_PANELS:
        raise ValueError(f"This would take {len(found)} panels. Draw it against= a parameter.")
    return {panel: _curves(lines, against) for panel, lines in found.items()}


def _curves(lines: dict[str, list[Any]], against: str | None) -> list[Curve]:
    if against is None:
        runs = {name: member.runs for name, (member,) in lines.items()}
        return [
            Curve(name, own.times, own.regret.astype(float), style)
            for style, (name, own) in enumerate(runs.items())
        ]
    settings = {
        n: [m.policy_setting | m.environment_setting for m in own] for n, own in lines.items()
    }
    labels = {n: [s[against] for s in own if against in s] for n, own in settings.items()}
    every = [label for own in labels.values() for label in own]
    kind = float if all(type(label) in (int, float) for label in every) else str
    curves = []
    for style, (name, members) in enumerate(lines.items()):
        x = np.array([kind(label) for label in labels[name] or dict.fromkeys(every)])
        final = np.stack([member.runs.regret[:, -1] for member in members], axis=1).astype(float)
        final, order = np.broadcast_to(final, (len(final), len(x))), np.arange(len(x))
        order = np.argsort(x) if kind is float else order
        is_level = not labels[name] and len(x) > 1
        curves.append(Curve(name, x[order], final[:, order], style, is_level))
    return curves
