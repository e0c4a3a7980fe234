"""Summed scores rank plans well, but miss the true KL by up to a half. So the budget of scores is tuned on text."""

from collections.abc import Callable
from dataclasses import dataclass

from infersweep.records.record import Metric
from infersweep.studies.quantize import solver
from infersweep.studies.quantize.solver import Choice, Menu

_MOST_TRIALS = 6
_CLOSE_ENOUGH = 0.975
_AIM = 0.99
_ERRORS_IN_AN_INTERVAL = 2.3
"""Student's t for the nine blocks that a KL's interval comes from."""


@dataclass(frozen=True)
class Trial:
    choice: Choice
    kl: Metric

    def holds(self, max_kl: float) -> bool:
        return self.cautious_kl <= max_kl

    @property
    def cautious_kl(self) -> float:
        """A standard error above the mean, so that the plan is likely to hold on other text too."""
        return self.kl.value + ((self.kl.high or self.kl.value) - self.kl.value) / _ERRORS_IN_AN_INTERVAL


def tune(menu: Menu, max_kl: float, kl_of: Callable[[Choice], Metric]) -> tuple[Trial, list[Trial]]:
    """The cheapest plan that held, or else the safest, and all that were tried."""
    trials: dict[Choice, Trial] = {}
    most_score, holding, missing = max_kl / 2, 0.0, float("inf")
    while len(trials) < _MOST_TRIALS and (choice := solver.cheapest(menu, most_score)) not in trials:
        trials[choice] = trial = Trial(choice, kl_of(choice))
        if _CLOSE_ENOUGH * max_kl <= trial.cautious_kl <= max_kl:
            break
        score = solver.score_of(choice)
        holding, missing = (max(holding, score), missing) if trial.holds(max_kl) else (holding, min(missing, score))
        most_score = score * _AIM * max_kl / trial.cautious_kl if trial.cautious_kl and score else 2 * most_score
        if not holding < most_score < missing:
            most_score = (holding + missing) / 2
    if not any(trial.holds(max_kl) for trial in trials.values()) and (safest := solver.safest(menu)) not in trials:
        trials[safest] = Trial(safest, kl_of(safest))
    held = [trial for trial in trials.values() if trial.holds(max_kl)]
    best = min(held, key=lambda trial: solver.cost_of(trial.choice)) if held else trials[solver.safest(menu)]
    return best, list(trials.values())
