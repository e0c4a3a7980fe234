"""What defines a case of the load study."""

from typing import Annotated, Any, Literal

from pydantic import Field

from infersweep.inputs.schema import Section
from infersweep.traffic.load import Load


class _Subject(Section):
    source: dict[str, Any]
    """The server, as the case's key covers it."""
    traffic: dict[str, Any]
    """With a trace's fingerprint in place of its path."""


class PointSpec(_Subject):
    role: Literal["point"] = "point"
    load: Load

    def in_words(self) -> str:
        """Two points with the same words sent the same traffic."""
        load, words = self.load, []
        words.append(f"{load.duration_s:g} s" if load.duration_s else f"{load.requests} requests")
        words += [f"rate {load.rate_per_s:g}/s"] if load.rate_per_s else []
        words += [f"concurrency {load.concurrency}"] if load.concurrency else []
        words += (f"{key.replace('_', ' ')} {_setting(value)}" for key, value in self.traffic.items())
        return ", ".join(words)


class RateSpec(_Subject):
    """A placeholder that reads the points so far. It gives a search's next point, or else the rate that holds."""

    role: Literal["rate"] = "rate"
    question: dict[str, Any]
    """The entry's keys that bear on the answer."""
    points: list[str]
    """Their keys, in the order in which they ran."""


def _setting(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)[:12]  # Enough of a trace's fingerprint.
    if value.keys() == {"min", "max"}:
        return " to ".join(dict.fromkeys(str(value[end]) for end in ("min", "max")))
    return " ".join(f"{key} {each:g}" for key, each in value.items())


LoadSpec = Annotated[PointSpec | RateSpec, Field(discriminator="role")]
