"""One load test of a server, whichever tool ran it, in our own definitions.

TPOT is one request's mean time between tokens, the first left out. ITL is each single gap.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, Field

from infersweep.outputs.wording import rounded
from infersweep.studies.leaderboard import causes, labels
from infersweep.studies.leaderboard.frame import UNNAMED_MODEL

Setting = Annotated[float | str, Field(union_mode="left_to_right")]
"""A number, also if it is written as text, or a word such as `trace`."""
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
"""A time, a length or a rate, as a file may state it."""

TOLERATED_FAILURES = 0.05
# A stated mean TPOT weighs requests alike and the implied one weighs tokens, so short replies can raise the first.
_PLAUSIBLE_TPOT_RATIOS = (0.7, 3.0)
_THROUGHPUT_TOLERANCE = 0.05


@dataclass(frozen=True, kw_only=True)
class Times:
    """Of one latency. What the file does not give is None, or 0."""

    median_ms: float | None = None
    mean_ms: float | None = None

    @classmethod
    def of(cls, values_ms: Sequence[float]) -> "Times":
        return cls(median_ms=statistics.median(values_ms), mean_ms=statistics.fmean(values_ms)) if values_ms else cls()


@dataclass(frozen=True, kw_only=True)
class ServedRun:
    tool: str
    test: str
    """What was asked of the server, in words. Nothing in it may depend on how the server did."""
    test_has_lengths: bool = False
    """If not, the board tells tests apart by their mean lengths."""
    model: str | None = None
    label: str | None = None
    backend: str | None = None
    machine: str | None = None
    guessed_machine: str = "unknown"
    versions: str | None = None
    measured_at: str | None = None

    completed: int
    failed: int = 0
    commonest_error: str = ""
    mean_input_tokens: float = 0
    mean_output_tokens: float = 0
    duration_s: float | None = None
    output_tokens_per_s: float | None = None
    ttft: Times = Times()
    tpot: Times = Times()
    itl: Times = Times()
    end_to_end: Times = Times()
    flags: Sequence[str] = field(default_factory=list)
    """What is wrong with the file's own figures."""

    def row(self) -> dict[str, Any]:
        row = self._labels()
        total = self.completed + self.failed
        failures = f"{self.failed:,} of {total:,} requests failed." if self.failed else ""
        if self.failed > TOLERATED_FAILURES * total:
            sentences = [failures, causes.last_error(self.commonest_error) or "Any others had a lighter load."]
            return row | {"cause": "Requests failed", "reason": " ".join(sentences)}
        tpot_ms, tpot_note, tpot_flag = self._tpot()
        if not self.completed or not tpot_ms:
            no_tpot = "The file has no time between tokens. Were replies streamed, and longer than a token?"
            return row | {"cause": causes.NO_RESULT, "reason": no_tpot if self.completed else "No request completed."}
        flags = [tpot_flag, self._throughput_flag(), *self.flags]
        notes = ["Decode is for one user. ttft_s includes queueing.", failures, tpot_note, *flags]
        return row | {
            "per_token_s": tpot_ms / 1e3,
            "decode_tokens_per_s": 1e3 / tpot_ms,
            "ttft_s": _seconds(self.ttft.median_ms),
            "itl_s": _seconds(self.itl.median_ms),
            "end_to_end_s": _seconds(self.end_to_end.median_ms),
            "total_output_tokens_per_s": self.output_tokens_per_s,
            "flag": " ".join(filter(None, flags)),
            "note": " ".join(filter(None, notes)),
        }

    def _labels(self) -> dict[str, Any]:
        named = labels.from_model_name(self.model or "")
        workload = f"served ({self.tool}): {self.test}"
        return {
            "experiment": self.label or self.tool,
            "model": self.model or UNNAMED_MODEL,
            "backend": self.backend,
            "quantization": None if named == labels.UNQUANTIZED else named,  # A server may quantize as it loads.
            "machine": self.machine,
            "guessed_machine": self.guessed_machine,
            "workload": workload,
            "test": None if self.test_has_lengths else workload,
            "mean_input_tokens": self.mean_input_tokens,
            "mean_output_tokens": self.mean_output_tokens,
            "tool": self.tool,
            "kind": "imported",
            "versions": self.versions,
            "measured_at": self.measured_at,
        }

    def _tpot(self) -> tuple[float | None, str, str]:
        """With a note on where it is from, and a flag if the file contradicts itself."""
        stated_ms, implied_ms = self.tpot.mean_ms, self._implied_tpot_ms()
        if not self.tpot.median_ms:
            ttft = "mean" if self.ttft.mean_ms else "median"
            return (
                implied_ms,
                f"The file has no TPOT, so it is estimated from mean end-to-end time and {ttft} TTFT.",
                "",
            )
        lowest, highest = _PLAUSIBLE_TPOT_RATIOS
        if not (stated_ms and implied_ms and self.ttft.mean_ms) or lowest < stated_ms / implied_ms < highest:
            return self.tpot.median_ms, "", ""
        conflict = (
            f"Its mean TPOT is stated as {rounded(stated_ms)} ms, but its latencies imply {rounded(implied_ms)} ms"
        )
        if stated_ms < implied_ms:
            return implied_ms, "", f"{conflict}, which is used."
        return self.tpot.median_ms, "", f"{conflict}."

    def _implied_tpot_ms(self) -> float | None:
        ttft_ms = self.ttft.mean_ms or self.ttft.median_ms
        if not (self.end_to_end.mean_ms and ttft_ms and self.mean_output_tokens > 1):
            return None
        return max(0, self.end_to_end.mean_ms - ttft_ms) / (self.mean_output_tokens - 1)

    def _throughput_flag(self) -> str:
        if not (self.duration_s and self.output_tokens_per_s and self.mean_output_tokens):
            return ""
        implied = self.completed * self.mean_output_tokens / self.duration_s
        if abs(self.output_tokens_per_s / implied - 1) <= _THROUGHPUT_TOLERANCE:
            return ""
        return f"It states {rounded(self.output_tokens_per_s)} output tokens/s, but its counts give {rounded(implied)}."


def without_blanks(result: Any) -> Any:
    """A tool writes null or NaN for what it could not measure, which is the same as leaving it out."""
    if not isinstance(result, dict):
        return result
    return {key: without_blanks(each) for key, each in result.items() if each is not None and each == each}


def at(*paths: str, default: Any = ...) -> Any:
    """A field that is read from the first of these dotted paths that the file has."""
    steps = ([int(step) if step.isdecimal() else step for step in path.split(".")] for path in paths)
    return Field(default, validation_alias=AliasChoices(*(AliasPath(str(first), *rest) for first, *rest in steps)))


def load_in_words(rate_per_s: float | str | None, concurrency: float | None) -> list[str]:
    """Tools write an unlimited rate as a number, as text or not at all."""
    rate = f"{rate_per_s:g}" if isinstance(rate_per_s, float | int) else rate_per_s
    return [*([f"rate {rate}/s"] if rate else []), *([f"concurrency {concurrency:g}"] if concurrency else [])]


def _seconds(ms: float | None) -> float | None:
    return ms / 1e3 if ms else None
