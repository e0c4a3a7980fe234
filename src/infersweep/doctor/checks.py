"""The checks, in the order in which they run, and what one finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from infersweep.recipes.kernels import KERNELS
from infersweep.recipes.names import FORMS, parse_recipe
from infersweep.records.record import Outcome

Topic = Literal["versions", "device", "other users", "noise", "timer", "published time", "recipe"]
Status = Literal["pass", "warn", "FAIL", "skip", "open"]
"""`open` is for a check that did not run, or could not tell."""

_SPARSE = (("baseline", "2:4"), ("float8dq-row", "2:4"), ("baseline", "block"))
_TRAINED = ("float8dq-tensor", "float8dq-row", "rowwise_with_gw_hp", "mxfp8")
# Compiling is slow, so these come last, and stand for the rest.
_COMPILED = ("int8wo", "float8dq-row", "int8dq")


@dataclass(frozen=True)
class Check:
    topic: Topic
    recipe: str = ""
    sparsity: str | None = None
    is_training: bool = False
    is_compiled: bool = False

    @property
    def title(self) -> str:
        mode = "training" if self.is_training else "compiled" if self.is_compiled else None
        return ", ".join(filter(None, [self.recipe or self.topic, self.sparsity, mode]))


@dataclass(frozen=True)
class Finding:
    check: Check
    status: Status
    text: str
    """What was seen, and the cure for anything but a pass."""

    @classmethod
    def of(cls, check: Check, outcome: Outcome) -> "Finding":
        if outcome.status != "ok":
            return cls(check, "skip" if outcome.status == "skipped" else "FAIL", outcome.reason)
        status: Status = "open" if outcome.details.get("is_open") else "warn" if outcome.notes else "pass"
        return cls(check, status, " ".join([outcome.details["seen"], *outcome.notes]))


def seen(text: str, *warnings: str) -> Outcome:
    return Outcome(details={"seen": text}, notes=list(warnings))


def undecided(text: str, cure: str) -> Outcome:
    return Outcome(details={"seen": text, "is_open": True}, notes=[cure])


def all_checks() -> Iterator[Check]:
    topics: tuple[Topic, ...] = ("versions", "device", "other users", "noise", "timer", "published time")
    yield from map(Check, topics)
    yield from (Check("recipe", name) for name in one_recipe_of_each_kind())
    yield from (Check("recipe", name, sparsity) for name, sparsity in _SPARSE)
    yield from (Check("recipe", name, is_training=True) for name in _TRAINED)
    yield from (Check("recipe", name, is_compiled=True) for name in _COMPILED)


def one_recipe_of_each_kind() -> list[str]:
    """Of those for inference."""
    families = {kernel.family for kernel in KERNELS if not kernel.training}
    kinds: dict[object, str] = {}
    for recipe in (parse_recipe(name) for form in FORMS if not form.successor for name in form.examples):
        if recipe.family in families:
            kinds.setdefault((recipe.family, recipe.variant, bool(recipe.group)), recipe.name)
    return list(kinds.values())
