"""One option for each unit, at the least total cost within a budget of summed scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

# The solver's tolerances are absolute, so each total is scaled to this.
_SCALE = 1e6


@dataclass(frozen=True)
class Option:
    recipe: str
    cost: float
    score: float


Menu = Sequence[Sequence[Option]]
"""Each unit's options."""
Choice = tuple[Option, ...]
"""One for each unit."""


def cost_of(choice: Choice) -> float:
    return sum(option.cost for option in choice)


def score_of(choice: Choice) -> float:
    return sum(option.score for option in choice)


def safest(menu: Menu) -> Choice:
    return tuple(min(own, key=lambda option: (option.score, option.cost)) for own in menu)


def cheapest(menu: Menu, most_score: float) -> Choice:
    """Exact. Of equally cheap ones, that with the lowest score. Where none is within the budget, the safest."""
    if score_of(safest(menu)) >= most_score:
        return safest(menu)
    options = [option for own in menu for option in own]
    costs, scores = np.array([[option.cost, option.score] for option in options]).T
    costs, scores = costs * _SCALE / (costs.sum() or 1), scores * _SCALE / most_score
    scores = scores.clip(max=2 * _SCALE)  # Any beyond the budget are as good as ruled out, and huge ones upset it.
    first = _least(menu, costs, scores, _SCALE)
    chosen = _least(menu, scores, costs, costs[first].sum() * (1 + 1e-10))
    return tuple(options[at] for at in (chosen if len(chosen) else first))


def front(menu: Menu) -> list[Choice]:
    """From the safest to the cheapest: the choices that are best at some price of cost in score."""
    choice, choices = list(safest(menu)), []
    while True:
        choices.append(tuple(choice))
        steps = [
            ((option.score - now.score) / (now.cost - option.cost), unit, option)
            for unit, (own, now) in enumerate(zip(menu, choice, strict=True))
            for option in own
            if option.cost < now.cost
        ]
        if not steps:
            return choices
        _, unit, option = min(steps, key=lambda step: step[:2])
        choice[unit] = option


def _least(menu: Menu, objective: np.ndarray, limited: np.ndarray, limit: float) -> np.ndarray:
    """The places of the chosen options, among all the units' in turn."""
    one_each = sparse.block_diag([np.ones((1, len(own))) for own in menu])
    found = optimize.milp(
        objective,
        integrality=np.ones(len(objective)),
        bounds=optimize.Bounds(0, limited <= limit),
        constraints=[optimize.LinearConstraint(one_each, 1, 1), optimize.LinearConstraint(limited, ub=limit)],
        options={"mip_rel_gap": 0},
    )
    return np.flatnonzero(found.x > 0.5) if found.success else np.empty(0, int)
