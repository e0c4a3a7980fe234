"""The checks, in the order in which they run, and what one finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from infersweep.recipes.names import FORMS, parse_recipe
from infersweep.records.record import Outcome

Topic = Literal["versions", "device", "other users", "noise", "timer", "published time", "recipe"]
Status = Literal["pass", "warn", "FAIL", "skip"]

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
        words = [self.recipe or self.topic, self.sparsity, "training" * self.is_training, "compiled" * self.is_compiled]
        return ", ".join(filter(None, words))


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
        return cls(check, "warn" if outcome.notes else "pass", " ".join([outcome.details["seen"], *outcome.notes]))


def seen(text: str, *warnings: str) -> Outcome:
    return Outcome(details={"seen": text}, notes=list(warnings))


def all_checks() -> Iterator[Check]:
    topics: tuple[Topic, ...] = ("versions", "device", "other users", "noise", "timer", "published time")
    yield from map(Check, topics)
    yield from (Check("recipe", name) for name in _one_recipe_of_each_kind())
    yield from (Check("recipe", name, sparsity) for name, sparsity in _SPARSE)
    yield from (Check("recipe", name, is_training=True) for name in _TRAINED)
    yield from (Check("recipe", name, is_compiled=True) for name in _COMPILED)


def _one_recipe_of_each_kind() -> list[str]:
    kinds: dict[object, str] = {}
    for name in (name for form in FORMS if not form.successor for name in form.examples):
        recipe = parse_recipe(name)
        kinds.setdefault((recipe.family, recipe.variant, bool(recipe.group)), name)
    return [name for name in kinds.values() if name not in ("float8dq", "rowwise_with_gw_hp")]
