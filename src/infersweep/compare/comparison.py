"""What two runs differ in, as sentences, tables/compare.csv and compare.md."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

from infersweep.compare.config import COMPARISON_FILES, COMPARISON_PLOT, Compare
from infersweep.outputs.files import write_atomically
from infersweep.outputs.printable import printable
from infersweep.outputs.tables import write_table
from infersweep.outputs.wording import counted, figure_in_words
from infersweep.studies.decisions import SLOWER, Decision

# fmt: off
VERDICTS = (
    "regression", "newly failing", "improvement", "newly working", "unclear", "made up for", "newly skipped",
    "not comparable", "added", "removed", "unchanged",
)
# fmt: on
_FAILING = VERDICTS[:2]
_NOUNS = ("regression", "improvement")
_SHOWN_IN_MARKDOWN = 100
_SHOWN_PROBLEMS = 10


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A row of tables/compare.csv: one figure of a case, or the whole case where its status changed."""

    verdict: str
    study: str
    name: str
    case: str
    metric: str = ""
    old: float = math.nan
    new: float = math.nan
    unit: str = ""
    change: float = math.nan
    noise: float = math.nan
    better: str = ""
    old_low: float | None = None
    old_high: float | None = None
    new_low: float | None = None
    new_high: float | None = None
    reason: str = ""

    @property
    def worsening(self) -> float:
        """The change, with a positive sign where it is for the worse."""
        return self.change if self.better == "lower" else -self.change

    def in_words(self) -> str:
        if not self.metric or self.reason:
            return self.reason
        figures = f"{self.metric} {figure_in_words(self.old)} to {figure_in_words(self.new)} {self.unit}"
        return f"{figures} ({self.change:+.1%}, where noise could explain {self.noise:.1%})"


@dataclass(frozen=True)
class Comparison:
    settings: Compare
    rows: list[Difference]
    warnings: list[str]
    has_overlap: bool
    learnt: int
    """How many of the figures were judged by their own drift."""

    @property
    def got_worse(self) -> bool:
        return bool(self._failing)

    @property
    def _failing(self) -> list[Difference]:
        return [row for row in self.rows if row.verdict in _FAILING]

    def findings(self) -> list[str]:
        lines = [self._gist()]
        if worse := [row for row in self.rows if row.verdict == "unclear" and row.worsening > 0]:
            most = max(worse, key=lambda row: row.worsening)
            lines.append(
                f"Worse, but within the noise: {len(worse):,}. Most: {most.name}: {most.case}: {most.in_words()}."
            )
        if self.learnt:
            lines.append(f"The drift of {counted(self.learnt, 'figure')} was learnt from earlier runs.")
        return lines

    def decision(self) -> Decision:
        names = [str(self.settings.baseline), *(text for row in self._failing for text in (row.name, row.case))]
        picture = COMPARISON_PLOT.removeprefix("plots/").removesuffix(".png")
        return Decision(question=SLOWER, finding=self._gist(), names=names, pictures=[picture], is_alarm=self.got_worse)

    def _gist(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(
            counted(counts[verdict], verdict) if verdict in _NOUNS else f"{counts[verdict]:,} {verdict}"
            for verdict in VERDICTS
            if counts[verdict]
        )
        opening = f"Against {self.settings.baseline}"
        if not self.got_worse:
            return f"{opening}, nothing {'clearly got worse' if self.has_overlap else 'could be compared'}: {tally}."
        worst = max(self._failing, key=lambda row: math.inf if math.isnan(row.change) else row.worsening)
        what = worst.in_words().rstrip(".") if worst.verdict == "regression" else "it now fails"
        return f"{opening}, it got worse, most in {worst.name}: {worst.case}: {what}. In all: {tally}."

    def lines(self) -> list[str]:
        return [*self.findings(), *(f"Warning: {each}" for each in self.warnings)]

    def problems(self) -> list[str]:
        failing = self._failing
        lines = [f"{row.verdict}: {row.name}: {row.case}: {row.in_words()}" for row in failing[:_SHOWN_PROBLEMS]]
        more = len(failing) - len(lines)
        if not self.has_overlap:
            lines.append("The two runs have no case in common. Cases match by study, entry name and case.")
        return [*lines, f"... and {more:,} more, in tables/compare.csv"] if more else lines

    def write(self, folder: Path) -> None:
        table, page = (folder / name for name in COMPARISON_FILES)
        write_table(table, [each.name for each in fields(Difference)], map(vars, self.rows))
        write_atomically(page, printable("\n".join(self._markdown())))

    def _markdown(self) -> Iterator[str]:
        yield from ("# Comparison", "", *(f"{_escaped(line)}\n" for line in self.lines()))
        yield f"A change is called if it passes both {self.settings.threshold:.1%} and its own noise.\n"
        for verdict in VERDICTS[:-1]:
            if own := [row for row in self.rows if row.verdict == verdict]:
                yield from (
                    f"## {verdict.capitalize()}: {len(own):,}",
                    "",
                    "| Study | Entry | Case | What |",
                    "|---|---|---|---|",
                )
                for row in own[:_SHOWN_IN_MARKDOWN]:
                    yield f"| {' | '.join(map(_escaped, (row.study, row.name, row.case, row.in_words())))} |"
                yield "\nThe rest are in tables/compare.csv.\n" if len(own) > _SHOWN_IN_MARKDOWN else ""


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|\b_|_\b)", r"\\\1", " ".join(text.split()))
